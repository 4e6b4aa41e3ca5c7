import { kindOf, kinds } from '../../libs/model/resources/kinds.ts';
import { joined, useWatch } from '../client/use-watch.ts';
import { ageOf, ListPage, linkedName, namespaceOf } from '../components/list-page.tsx';
import { type AnyWorkload, RolloutBar, RolloutStatus } from '../components/rollout.tsx';
import { Empty } from '../components/states.tsx';
import { useSeesCluster } from '../identity.ts';
import { chosenNamespace } from '../location.ts';

export function WorkloadsPage() {
  const filter = { namespace: chosenNamespace.use() };
  const mayReadDaemonSets = useSeesCluster();
  const daemonSets = useWatch(kinds.DaemonSet, mayReadDaemonSets && filter);
  const workloads = joined<AnyWorkload>([
    useWatch(kinds.Deployment, filter),
    useWatch(kinds.StatefulSet, filter),
    ...(mayReadDaemonSets ? [daemonSets] : []),
    useWatch(kinds.Job, filter),
    useWatch(kinds.CronJob, filter),
  ]);
  return (
    <ListPage
      title="Workloads"
      objects={workloads}
      columns={{
        Name: linkedName,
        Namespace: namespaceOf,
        Kind: (workload) => kindOf(workload).name,
        Status: (workload) => <RolloutStatus of={workload} />,
        Rollout: (workload) => <RolloutBar of={workload} />,
        Age: ageOf,
      }}
      empty={
        <Empty title="No workloads yet" command="berth apply -f FILE">
          Apply a Deployment, StatefulSet, DaemonSet, Job or CronJob.
        </Empty>
      }
    />
  );
}
