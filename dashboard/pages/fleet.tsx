import { useMemo, useState } from 'preact/hooks';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { metaOf } from '../../libs/model/resources/metadata.ts';
import { isSimulated } from '../../libs/model/resources/simulated.ts';
import { useWatch } from '../client/use-watch.ts';
import { Choice, FilterInput, Menu, matcherFor } from '../components/controls.tsx';
import { Bar, Status } from '../components/indicators.tsx';
import { Card, Figure, Page } from '../components/layout.tsx';
import { Await, Empty } from '../components/states.tsx';
import { LoadFigures } from '../fleet/load-figures.tsx';
import { type FleetMachine, METRICS, type Metric, useMachines } from '../fleet/machines.ts';
import { FleetMap } from '../fleet/map.tsx';
import { countOf, formatNumber } from '../format.ts';
import { chosenNamespace, linkTo } from '../location.ts';
import { sharedValue } from '../shared-value.ts';
import { shownPods } from './pods.tsx';

const RACK_LABEL = 'rack';

// Kept while a node's page is visited.
const chosenMetric = sharedValue<Metric>('CPU');
const chosenLabel = sharedValue(RACK_LABEL);

function labelsOf(machines: readonly FleetMachine[]): string[] {
  const keys = new Set([RACK_LABEL, chosenLabel.get()]);
  for (const { node } of machines) for (const key in metaOf(node).labels) keys.add(key);
  keys.delete('kubernetes.io/hostname');
  return [...keys].sort();
}

function NodesFigure({ machines }: { machines: readonly FleetMachine[] }) {
  const count = (word: string): number => machines.filter(({ health }) => health.word === word).length;
  const [good, idle] = [count('Ready'), count('Cordoned')];
  const bad = machines.length - good - idle;
  const exceptions = [bad && `${formatNumber(bad)} not ready`, idle && `${formatNumber(idle)} cordoned`];
  const note = exceptions.filter(Boolean).join(', ') || 'All ready';
  return (
    <Figure label="Nodes" value={formatNumber(machines.length)} note={note}>
      <Bar label={note} total={machines.length} parts={{ good, idle, bad }} />
    </Figure>
  );
}

function MapCard({ machines }: { machines: readonly FleetMachine[] }) {
  const [metric, label] = [chosenMetric.use(), chosenLabel.use()];
  const [filter, setFilter] = useState('');
  const labels = useMemo(() => labelsOf(machines), [machines]);
  const shown = useMemo(() => {
    const matches = matcherFor(filter);
    return machines.filter(({ node }) => matches(node));
  }, [machines, filter]);
  const tools = (
    <>
      <Choice label="Fill by" options={METRICS} value={metric} onChange={chosenMetric.set} />
      <Menu label="Group by" options={labels} value={label} onChange={chosenLabel.set} />
      <FilterInput value={filter} onChange={setFilter} />
    </>
  );
  return (
    <Card title="Map" count={filter ? shown.length : undefined} tools={tools}>
      {shown.length > 0 ? (
        <FleetMap machines={shown} metric={metric} label={label} />
      ) : (
        <Empty title="No node matches" />
      )}
    </Card>
  );
}

function WaitingPods() {
  const unplaced = useWatch(kinds.Pod, { node: '' }).value;
  function showThem(): void {
    shownPods.set('Without a node');
    chosenNamespace.set('');
  }
  if (!unplaced?.length) return null;
  return (
    <a href={linkTo('pods')} class="status warn" onClick={showThem}>
      {countOf(unplaced.length, 'pod')} without a node
    </a>
  );
}

export function FleetPage() {
  const { machines, hasOffers } = useMachines();
  const simulated = machines.value?.filter(({ node }) => isSimulated(node.metadata?.labels)).length ?? 0;
  const status = simulated > 0 && <Status word={countOf(simulated, 'simulated node')} tone="idle" />;
  return (
    <Page title="Fleet" status={status} tools={<WaitingPods />}>
      <Await for={machines}>
        {(all) =>
          all.length === 0 ? (
            <Empty title="No nodes yet" command="berth agent --join TOKEN">
              Run an agent on each machine.
            </Empty>
          ) : (
            <>
              <div class="figures">
                <NodesFigure machines={all} />
                <LoadFigures machines={all} hasOffers={hasOffers} />
              </div>
              <MapCard machines={all} />
            </>
          )
        }
      </Await>
    </Page>
  );
}
