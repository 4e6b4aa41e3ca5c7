import { formatNumber, formatPercent } from '../format.ts';
import { Figure } from '../parts/layout.tsx';
import { Meter } from '../parts/marks.tsx';
import { describeLoad, type Machine, METRICS, shareOf, totalOf } from './machines.ts';

const UNKNOWN = { value: '–', note: 'Asking the scheduler…' };

export function LoadFigures({ machines, hasOffers }: { machines: readonly Machine[]; hasOffers: boolean }) {
  const pods = totalOf(machines, 'pods');
  const room = `of at most ${formatNumber(pods.total)}`;
  return (
    <>
      <Figure label="Pods placed" {...(hasOffers ? { value: formatNumber(pods.used), note: room } : UNKNOWN)}>
        <Meter share={shareOf(pods)} />
      </Figure>
      {METRICS.map((metric) => {
        const load = totalOf(machines, metric);
        const known = { value: load.total ? formatPercent(shareOf(load)) : '–', note: describeLoad(metric, load) };
        return (
          <Figure key={metric} label={`${metric} reserved`} {...(hasOffers || metric === 'Disk' ? known : UNKNOWN)}>
            <Meter share={shareOf(load)} />
          </Figure>
        );
      })}
    </>
  );
}
