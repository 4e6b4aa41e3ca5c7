import { type CheckResult, timeOf } from './checks/check.ts';
import { placementWaits } from './checks/placement.ts';
import { PROMISES } from './checks/promises.ts';
import { eventsOf, type History } from './history.ts';
import { ROLES } from './schedule.ts';

const VIOLATIONS_SHOWN = 3;

export interface PromiseResult extends CheckResult {
  readonly promise: string;
  readonly result: 'held' | 'BROKEN' | 'UNTESTED';
}

export function checkPromises(history: History): PromiseResult[] {
  return Object.entries(PROMISES).map(([promise, check]) => {
    const checked = check(history);
    const isTested = Object.values(checked.evidence).every((count) => count > 0);
    return { promise, ...checked, result: checked.violations.length > 0 ? 'BROKEN' : isTested ? 'held' : 'UNTESTED' };
  });
}

function aligned(rows: readonly (readonly string[])[]): string[] {
  const widthOf = (column: number): number => Math.max(...rows.map((row) => row[column]?.length ?? 0));
  return rows.map((row) =>
    row
      .map((cell, column) => cell.padEnd(widthOf(column)))
      .join('  ')
      .trimEnd(),
  );
}

function faultTable(history: History): string[] {
  const faults = eventsOf(history, 'fault').map(({ fault }) => fault);
  const rows = [...new Set(faults.map(({ kind }) => kind))].sort().map((kind) => {
    const ofKind = faults.filter((fault) => fault.kind === kind);
    const byRole = ROLES.map((role) => ofKind.filter((fault) => 'role' in fault && fault.role === role).length);
    return [kind, ...[ofKind.length, ...byRole].map((count) => String(count || '-'))];
  });
  return aligned([['fault', 'all', ...ROLES], ...rows]);
}

function describeVolumeFaults(history: History): string[] {
  const faults = eventsOf(history, 'volume-fault').map(({ fault }) => fault);
  const counts = [...new Set(faults)].map((kind) => `${kind} ${faults.filter((fault) => fault === kind).length}`);
  return counts.length > 0 ? ['', `To the replicated volume: ${counts.join(', ')}.`] : [];
}

function describeWaits(history: History): string {
  const waits = placementWaits(history)
    .map(({ waitMs }) => waitMs)
    .sort((left, right) => left - right);
  const at = (share: number): string => timeOf({ atMs: waits[Math.floor((waits.length - 1) * share)] ?? 0 });
  return `From a fault until a new pod ran: median ${at(0.5)}, longest ${at(1)}.`;
}

export function formatReport(history: History, results: readonly PromiseResult[]): string {
  const faults = eventsOf(history, 'fault');
  const rounds = new Set(faults.map(({ round }) => round)).size;
  const seed = eventsOf(history, 'began')[0]?.seed;
  const rows = results.map(({ promise, result, evidence }) => [
    result,
    promise,
    Object.entries(evidence)
      .map(([what, count]) => `${what}: ${count}`)
      .join(', '),
  ]);
  const violationLines = results
    .filter(({ violations }) => violations.length > 0)
    .flatMap(({ promise, violations }) => [
      '',
      `Against "${promise}" (${violations.length}):`,
      ...violations.slice(0, VIOLATIONS_SHOWN).map((violation) => `  ${violation}`),
    ]);
  return [
    `Seed ${seed}: ${faults.length} faults in ${rounds} rounds, over ${timeOf(history.at(-1) ?? { atMs: 0 })}.`,
    '',
    ...faultTable(history),
    ...describeVolumeFaults(history),
    '',
    ...aligned(rows),
    '',
    describeWaits(history),
    ...violationLines,
  ].join('\n');
}
