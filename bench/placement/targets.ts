import { median, show, showSpread } from '../figures.ts';
import type { TrialResults } from './system.ts';
import type { TrialName } from './trials.ts';

export type Runs = Partial<Record<TrialName, TrialResults[]>>;

export interface TargetRow {
  readonly work: string;
  readonly measured: string;
  readonly against: string;
  readonly target: string;
  /** Undefined when there is no target, or the other side of it was not run. */
  readonly met: boolean | undefined;
}

export const samplesOf = (runs: Runs, trial: TrialName, figure = 'perSecond'): number[] =>
  runs[trial]?.flatMap((results) => results[figure] ?? []) ?? [];

/** Rounded down, so that a miss never reads as its target. */
const timesText = (ratio: number): string =>
  ratio >= 2 ? `${Math.floor(ratio * 10) / 10}×` : `${Math.floor(ratio * 100)}%`;

/** A row for each target whose trial was run. Medians are compared. */
export function compareWithTargets(runs: Runs): TargetRow[] {
  const rows: TargetRow[] = [];
  function add(work: string, ours: number[], unit: string, rest: Partial<TargetRow> = {}): void {
    if (ours.length === 0) return;
    rows.push({ work, measured: showSpread(ours, unit), against: '', target: '', met: undefined, ...rest });
  }
  function rate(work: string, trial: TrialName, [other, otherName]: [TrialName, string], times?: number): void {
    const [ours, theirs] = [samplesOf(runs, trial), samplesOf(runs, other)];
    const ratio = median(ours) / median(theirs);
    const compared = { against: `${timesText(ratio)} ${otherName} ${showSpread(theirs)}` };
    const goal = times !== undefined && {
      target: timesText(times),
      met: theirs.length > 0 ? ratio >= times : undefined,
    };
    add(work, ours, 'a second', { ...(theirs.length > 0 && compared), ...goal });
  }
  function under(work: string, trial: TrialName, figure: string, limit: number, unit: string): void {
    const ours = samplesOf(runs, trial, figure);
    add(work, ours, unit, { target: `under ${show(limit)} ${unit}`, met: median(ours) < limit });
  }
  function count(work: string, name: 'openb' | 'openb-binpack', figure: string, toBeat: number[] = []): void {
    const [ours, theirs] = [samplesOf(runs, `${name}/berth`, figure), samplesOf(runs, `${name}/kubernetes`, figure)];
    const best = Math.max(...toBeat.filter(Number.isFinite));
    add(work, ours, '', {
      against: theirs.length > 0 ? `Kubernetes' ${showSpread(theirs)}` : '',
      ...(best > 0 && { target: `at least ${show(best)}`, met: median(ours) >= best }),
    });
  }
  const kubernetes = (work: 'plain' | 'singles' | 'apart' | 'openb'): [TrialName, string] => [
    `${work}/kubernetes`,
    "Kubernetes'",
  ];
  const plain: [TrialName, string] = ['plain/berth', 'of the plain'];

  rate('Plain: 100 workloads of 100', 'plain/berth', kubernetes('plain'), 25);
  rate('The same, against Nomad', 'plain/berth', ['plain/nomad', "Nomad's"], 10);
  rate('The same, in one process on LMDB', 'plain/embedded', kubernetes('plain'));
  rate('Single pods of varied sizes', 'singles/berth', kubernetes('singles'), 15);
  rate('Zone spread and host anti-affinity', 'apart/berth', kubernetes('apart'), 15);
  rate('Two LVM claims a pod', 'claims/berth', plain, 1 / 3);
  rate('Beside as many that fit nowhere', 'misfits/berth', plain, 0.8);
  rate('Production trace', 'openb/berth', kubernetes('openb'), 15);
  const theirPlaced = (['openb', 'openb-binpack'] as const).map((name) =>
    median(samplesOf(runs, `${name}/kubernetes`, 'placed')),
  );
  count('Production trace: pods placed', 'openb', 'placed', theirPlaced);
  count('Under binpack: pods placed', 'openb-binpack', 'placed');
  count('Under binpack: nodes used', 'openb-binpack', 'nodesUsed');
  rate('Ten times the pods', 'tenfold/berth', plain, 0.7);
  under('Then: the whole control plane', 'tenfold/berth', 'memoryMiB', 2_048, 'MiB');
  under('Then: one more pod, 99th percentile', 'tenfold/berth', 'onePodP99Ms', 25, 'ms');
  under('Then: placing after a leader is killed', 'tenfold/berth', 'resumeSeconds', 15, 's');
  const writes = samplesOf(runs, 'idle/berth', 'writes');
  add('Idle: writes other than leases', writes, '', { target: 'none', met: Math.max(...writes) === 0 });
  under('Idle: CPU', 'idle/berth', 'corePercent', 15, '% of a core');
  add('Decisions alone, nothing stored', samplesOf(runs, 'plain/decisions'), 'a second');
  return rows;
}

export function formatRows(rows: readonly TargetRow[]): string {
  const metText = (met: boolean | undefined): string => (met === undefined ? '' : met ? 'met' : '**missed**');
  const lines = [
    ['Work', 'Berth', 'Against', 'Target', ''],
    ...rows.map(({ work, measured, against, target, met }) => [work, measured, against, target, metText(met)]),
  ];
  const widths = (lines[0] ?? []).map((_, column) => Math.max(3, ...lines.map((line) => line[column]?.length ?? 0)));
  lines.splice(
    1,
    0,
    widths.map((width) => '-'.repeat(width)),
  );
  return lines
    .map((line) => `| ${line.map((cell, column) => cell.padEnd(widths[column] ?? 0)).join(' | ')} |`)
    .join('\n');
}
