import { kinds } from '../../libs/model/resources/kinds.ts';
import { useWatch } from '../client/use-watch.ts';
import { Choice, NamespaceMenu } from '../components/controls.tsx';
import { ListPage } from '../components/list-page.tsx';
import { podColumns, unhealthyFirst } from '../components/pods.tsx';
import { Empty } from '../components/states.tsx';
import { chosenNamespace } from '../location.ts';
import { sharedValue } from '../shared-value.ts';

const SELECTIONS = ['All', 'Without a node'] as const;

export const shownPods = sharedValue<(typeof SELECTIONS)[number]>('All');

export function PodsPage() {
  const shown = shownPods.use();
  const pods = useWatch(kinds.Pod, { namespace: chosenNamespace.use(), node: shown === 'All' ? undefined : '' });
  const tools = (
    <>
      <Choice label="Show" options={SELECTIONS} value={shown} onChange={shownPods.set} />
      <NamespaceMenu />
    </>
  );
  const empty = <Empty title={shown === 'All' ? 'No pods yet' : 'Every pod has a node'} />;
  return (
    <ListPage title="Pods" objects={pods} columns={podColumns} order={unhealthyFirst} tools={tools} empty={empty} />
  );
}
