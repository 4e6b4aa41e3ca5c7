import { Meter } from '../components/indicators.tsx';
import { Figure } from '../components/layout.tsx';
import { countOf, formatNumber, formatPercent } from '../format.ts';
import { describeLoad, type FleetMachine, type Load, METRICS, type Metric, shareOf, totalOf } from './machines.ts';

function describe(metric: Metric | 'pods', load: Load): { value: string; note: string } {
  if (metric === 'pods') return { value: formatNumber(load.used), note: `of at most ${formatNumber(load.total)}` };
  return { value: load.total ? formatPercent(shareOf(load)) : '–', note: describeLoad(metric, load) };
}

export function LoadFigures({ machines, hasOffers }: { machines: readonly FleetMachine[]; hasOffers: boolean }) {
  const unknown = { value: '–', note: hasOffers ? 'Unknown: no offer has been heard' : 'Asking the scheduler…' };
  return (
    <>
      {(['pods', ...METRICS] as const).map((metric) => {
        const load = totalOf(machines, metric);
        const { value, note } = load ? describe(metric, load) : unknown;
        const uncounted = load ? machines.filter((each) => each[metric] === undefined).length : 0;
        return (
          <Figure
            key={metric}
            label={metric === 'pods' ? 'Pods placed' : `${metric} reserved`}
            value={value}
            note={uncounted > 0 ? `${note}; ${countOf(uncounted, 'node')} unknown` : note}
          >
            {load && <Meter share={shareOf(load)} />}
          </Figure>
        );
      })}
    </>
  );
}
