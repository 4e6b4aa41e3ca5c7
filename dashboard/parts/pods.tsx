import type { Pod } from '../../gen/berth/v1/pod_pb.ts';
import { podStatusWord, readyCount, restartsOf, whyPodWaits } from '../../libs/pods/pod-state.ts';
import type { Loaded } from '../client/use-stream.ts';
import { Card } from './layout.tsx';
import { ageOf, byKey, linkedName, namespaceOf, uidOf } from './list-page.tsx';
import { NodeLink, Status } from './marks.tsx';
import { Await, Empty } from './states.tsx';
import { Table } from './table.tsx';

export const podColumns = {
  Name: linkedName,
  Namespace: namespaceOf,
  Status: (pod: Pod) => (
    <>
      <Status word={podStatusWord(pod)} />
      <small>{whyPodWaits(pod)}</small>
    </>
  ),
  Ready: readyCount,
  Restarts: restartsOf,
  Node: (pod: Pod) => <NodeLink name={pod.spec?.nodeName} />,
  Age: ageOf,
};

export function troubledFirst(a: Pod, b: Pod): number {
  return Number(!whyPodWaits(a)) - Number(!whyPodWaits(b)) || byKey(a, b);
}

/** `without` is the column that would say the same in every row. */
export function PodsCard({ pods, without }: { pods: Loaded<readonly Pod[]>; without: 'Node' | 'Namespace' }) {
  const columns = { ...podColumns, [without]: false };
  return (
    <Card title="Pods" count={pods.value?.length}>
      <Await for={pods}>
        {(all) => (
          <Table rows={all.toSorted(troubledFirst)} columns={columns} keyOf={uidOf} empty={<Empty title="No pods" />} />
        )}
      </Await>
    </Card>
  );
}
