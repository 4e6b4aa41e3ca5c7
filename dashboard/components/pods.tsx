import type { Pod } from '../../gen/berth/v1/pod_pb.ts';
import { podHealth } from '../../libs/model/health/pod-health.ts';
import { readyCount, restartsOf, whyPodWaits } from '../../libs/model/pods/pod-state.ts';
import type { Loaded } from '../client/use-stream.ts';
import { HealthCell } from './health.tsx';
import { NodeLink, nowMs } from './indicators.tsx';
import { Card } from './layout.tsx';
import { ageOf, byKey, linkedName, namespaceOf, uidOf } from './list-page.tsx';
import { Await, Empty } from './states.tsx';
import { Table } from './table.tsx';

function PodStatus({ of }: { of: Pod }) {
  return <HealthCell of={podHealth(of, nowMs.use())} />;
}

export const podColumns = {
  Name: linkedName,
  Namespace: namespaceOf,
  Status: (pod: Pod) => <PodStatus of={pod} />,
  Ready: readyCount,
  Restarts: restartsOf,
  Node: (pod: Pod) => <NodeLink name={pod.spec?.nodeName} />,
  Age: ageOf,
};

export function unhealthyFirst(a: Pod, b: Pod): number {
  return Number(!whyPodWaits(a)) - Number(!whyPodWaits(b)) || byKey(a, b);
}

/** `without` is the column that would say the same in every row. */
export function PodsCard({ pods, without }: { pods: Loaded<readonly Pod[]>; without: 'Node' | 'Namespace' }) {
  const columns = { ...podColumns, [without]: false };
  return (
    <Card title="Pods" count={pods.value?.length}>
      <Await for={pods}>
        {(all) => (
          <Table
            rows={all.toSorted(unhealthyFirst)}
            columns={columns}
            keyOf={uidOf}
            empty={<Empty title="No pods" />}
          />
        )}
      </Await>
    </Card>
  );
}
