import { useMemo, useState } from 'preact/hooks';
import { chunksOf } from '../../libs/basics/async/chunks.ts';
import { metaOf, own } from '../../libs/model/resources/metadata.ts';
import { isSimulated } from '../../libs/model/resources/simulated.ts';
import { moveAmongCells } from '../components/arrow-keys.ts';
import { HealthBadge } from '../components/health.tsx';
import { Meter, NEARLY_FULL } from '../components/indicators.tsx';
import { compareNames, countOf, formatPercent, groupBy } from '../format.ts';
import { linkTo } from '../location.ts';
import { describeLoad, type FleetMachine, METRICS, type Metric, shareOf, totalOf } from './machines.ts';

/** The browser skips a box that is out of sight, so a large rack is drawn as several. */
const BOX_NODES_MAX = 200;
const TIP = { width: 260, height: 180, gap: 10 };

interface Box {
  readonly key: string;
  readonly title: string;
  readonly machines: readonly FleetMachine[];
}

function boxesOf(machines: readonly FleetMachine[], label: string): Box[] {
  const racks = groupBy(machines, ({ node }) => own(metaOf(node).labels, label) ?? '');
  return [...racks]
    .sort(([a], [b]) => Number(a === '') - Number(b === '') || compareNames(a, b))
    .flatMap(([value, members]) =>
      [...chunksOf(members, BOX_NODES_MAX)].map((part, index, parts) => ({
        key: `${value} ${index}`,
        title: `${value || `No ${label}`}${parts.length > 1 ? ` (${index + 1}/${parts.length})` : ''}`,
        machines: part,
      })),
    );
}

const sizeFor = (count: number): string => (count <= 36 ? 'large' : count <= 600 ? 'medium' : 'small');

interface Drawing {
  readonly metric: Metric;
  readonly size: string;
}

function Tiles({ machines, metric, size, isFirst }: Drawing & Pick<Box, 'machines'> & { isFirst: boolean }) {
  const tiles = machines.map(({ name, health: { word: state }, [metric]: load }) => {
    const fill = formatPercent(shareOf(load));
    const look = state !== 'Ready' ? state : !load ? 'no-offer' : shareOf(load) >= NEARLY_FULL ? 'full' : '';
    const amount = !load ? 'no offer' : load.total ? fill : 'none offered';
    return { name, fill, look, words: state === 'Ready' ? amount : `${state}, ${amount}` };
  });
  // Between two readings most racks do not change, and then nothing in them is compared or touched.
  return useMemo(
    () =>
      tiles.map(({ name, fill, look, words }, index) => (
        <a
          key={name}
          href={linkTo('fleet', name)}
          class={`tile ${look}`}
          style={{ '--fill': fill }}
          data-cell={name}
          aria-label={`${name}: ${words}`}
          tabIndex={isFirst && index === 0 ? 0 : -1}
        >
          {size === 'large' && [<b key="name">{name}</b>, words]}
        </a>
      )),
    [JSON.stringify(tiles), size, isFirst],
  );
}

function Rack({ title, machines, isFirst, ...drawing }: Drawing & Omit<Box, 'key'> & { isFirst: boolean }) {
  const load = totalOf(machines, drawing.metric);
  return (
    <section class="rack" aria-label={title}>
      <header>
        <h3>{title}</h3>
        <small>{countOf(machines.length, 'node')}</small>
        <span>{load?.total ? formatPercent(shareOf(load)) : ''}</span>
      </header>
      <div>
        <Tiles machines={machines} isFirst={isFirst} {...drawing} />
      </div>
    </section>
  );
}

function Tip({ machine, beside }: { machine: FleetMachine; beside: DOMRect }) {
  const left = Math.max(0, Math.min(beside.left, innerWidth - TIP.width - 2 * TIP.gap));
  const fitsBelow = beside.bottom + TIP.gap + TIP.height < innerHeight;
  const top = fitsBelow ? beside.bottom + TIP.gap : beside.top - TIP.gap - TIP.height;
  return (
    <div class="tip" role="tooltip" style={{ left: `${left}px`, top: `${top}px`, width: `${TIP.width}px` }}>
      <header>
        <strong>{machine.name}</strong>
        <HealthBadge of={machine.health} />
      </header>
      {METRICS.map((metric) => (
        <p key={metric}>
          {metric} <small>{describeLoad(metric, machine[metric])}</small>
          <Meter share={shareOf(machine[metric])} />
        </p>
      ))}
      <small>
        {machine.pods ? countOf(machine.pods.used, 'pod') : 'Pods unknown'}
        {isSimulated(machine.node.metadata?.labels) && ', simulated'}
      </small>
    </div>
  );
}

interface FleetMapProps {
  readonly machines: readonly FleetMachine[];
  readonly metric: Metric;
  readonly label: string;
}

export function FleetMap({ machines, metric, label }: FleetMapProps) {
  const [pointed, setPointed] = useState<HTMLElement>();
  const size = sizeFor(machines.length);
  const boxes = useMemo(() => boxesOf(machines, label), [machines, label]);
  const racks = useMemo(
    () =>
      boxes.map(({ key, ...box }, index) => <Rack key={key} {...box} {...{ metric, size }} isFirst={index === 0} />),
    [boxes, metric, size],
  );
  const point = ({ target }: Event): void => setPointed((target as Element).closest<HTMLElement>('.tile') ?? undefined);
  const leave = (): void => setPointed(undefined);
  const machine = pointed && machines.find(({ name }) => name === pointed.dataset.cell);
  return (
    <>
      <nav
        class={`map ${size}`}
        aria-label="Nodes by rack; move with the arrow keys"
        onKeyDown={(event) => (event.key === 'Escape' ? leave() : moveAmongCells(event))}
        onPointerOver={point}
        onFocusIn={point}
        onPointerLeave={leave}
        onFocusOut={leave}
      >
        {racks}
      </nav>
      {machine && <Tip machine={machine} beside={pointed.getBoundingClientRect()} />}
      <footer class={`legend ${size}`}>
        {[0, 25, 50, 75].map((percent) => (
          <i key={percent} class="tile" style={{ '--fill': `${percent}%` }} />
        ))}
        <span>{metric} reserved</span>
        <i class="tile full" />
        <span>{formatPercent(NEARLY_FULL)} or more</span>
        <i class="tile Cordoned" />
        <span>Cordoned</span>
        <i class="tile NotReady" />
        <span>Not ready</span>
        <i class="tile no-offer" />
        <span>No offer yet</span>
      </footer>
    </>
  );
}
