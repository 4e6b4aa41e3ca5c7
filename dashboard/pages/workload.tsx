import type { CronJob } from '../../gen/berth/v1/workload_pb.ts';
import { WorkloadService } from '../../gen/berth/v1/workload_service_pb.ts';
import { kindOf, kinds } from '../../libs/model/resources/kinds.ts';
import { isOwnedBy, metaOf } from '../../libs/model/resources/metadata.ts';
import { desiredReplicas } from '../../libs/model/workloads/rollout-progress.ts';
import {
  isRollingWorkload,
  podSelectorOf,
  type RollingWorkload,
  type Workload,
} from '../../libs/model/workloads/workload.ts';
import { usePoll } from '../client/use-poll.ts';
import type { Loaded } from '../client/use-stream.ts';
import { useObject, useWatch } from '../client/use-watch.ts';
import { EventsCard } from '../components/events.tsx';
import { Age, chipsOf } from '../components/indicators.tsx';
import { Card, Facts, Page } from '../components/layout.tsx';
import { ageOf, linkedName, uidOf } from '../components/list-page.tsx';
import { PodsCard } from '../components/pods.tsx';
import { type AnyWorkload, RolloutBar, RolloutStatus } from '../components/rollout.tsx';
import { Await, Empty } from '../components/states.tsx';
import { Table } from '../components/table.tsx';
import { formatNumber, newestFirst } from '../format.ts';

const KINDS = [kinds.Deployment, kinds.StatefulSet, kinds.DaemonSet, kinds.Job, kinds.CronJob];

function Pods({ of }: { of: Workload }) {
  const { value, error } = useWatch(kinds.Pod, { namespace: metaOf(of).namespace, labelSelector: podSelectorOf(of) });
  return <PodsCard pods={{ value: value?.filter((pod) => isOwnedBy(pod, of)), error }} without="Namespace" />;
}

function Jobs({ of }: { of: CronJob }) {
  return (
    <Card title="Jobs">
      <Await for={useWatch(kinds.Job, { namespace: metaOf(of).namespace })}>
        {(jobs) => (
          <Table
            rows={jobs.filter((job) => isOwnedBy(job, of)).sort(newestFirst)}
            columns={{ Name: linkedName, Status: (job) => <RolloutStatus of={job} />, Age: ageOf }}
            keyOf={uidOf}
            empty={<Empty title="It has not run yet" />}
          />
        )}
      </Await>
    </Card>
  );
}

function Revisions({ of }: { of: RollingWorkload }) {
  const { namespace, name } = metaOf(of);
  const listing = usePoll(WorkloadService.method.listRevisions, { name: { kind: kindOf(of).name, namespace, name } });
  return (
    <Card title="Revisions">
      <Await for={listing}>
        {({ revisions }) => (
          <Table
            rows={revisions.toReversed()}
            keyOf={({ hash }) => hash}
            empty={<Empty title="No revisions yet" />}
            columns={{
              Revision: ({ number, hash }) => `${number}${hash === of.status?.updateRevision ? ' (latest)' : ''}`,
              Pods: ({ pods }) => formatNumber(pods),
              Runs: ({ template }) => template?.spec?.containers.map(({ image }) => image || 'a process').join(', '),
              Cause: ({ changeCause }) => <span class="prose">{changeCause}</span>,
              Age: ({ creationTimestamp }) => <Age of={creationTimestamp} />,
            }}
          />
        )}
      </Await>
    </Card>
  );
}

function countsOf(workload: RollingWorkload): Record<string, number> {
  const { updatedReplicas = 0, readyReplicas: Ready = 0, availableReplicas: Available = 0 } = workload.status ?? {};
  return { Desired: desiredReplicas(workload), Updated: updatedReplicas, Ready, Available };
}

function Details({ workload }: { workload: AnyWorkload }) {
  const isRolling = isRollingWorkload(workload);
  return (
    <>
      <section class="card rollout" aria-label="Rollout">
        <RolloutBar of={workload} />
        {isRolling && (
          <span class="key">
            <span class="good">Latest revision</span>
            <span class="warn">Not available</span>
            <span class="idle">Earlier revisions</span>
          </span>
        )}
      </section>
      <Facts
        of={{
          ...(isRolling && countsOf(workload)),
          Created: <Age of={metaOf(workload).creationTimestamp} suffix=" ago" />,
          Labels: chipsOf(metaOf(workload).labels),
        }}
      />
      {workload.$typeName === 'berth.v1.CronJob' ? <Jobs of={workload} /> : <Pods of={workload} />}
      {isRolling && <Revisions of={workload} />}
      <EventsCard about={workload} />
    </>
  );
}

export function WorkloadPage({ kind: kindName, namespace, name }: { kind: string; namespace: string; name: string }) {
  const kind = KINDS.find((each) => each.name === kindName) ?? kinds.Deployment;
  const workload: Loaded<AnyWorkload> = useObject(kind, name, namespace);
  const status = workload.value && <RolloutStatus of={workload.value} />;
  return (
    <Page title={name} trail={['Workloads', namespace, kind.name]} status={status}>
      <Await for={workload}>{(found) => <Details workload={found} />}</Await>
    </Page>
  );
}
