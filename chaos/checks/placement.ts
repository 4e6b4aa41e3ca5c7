import { eventsOf, type History, type ResourceAmounts } from '../history.ts';
import { type CheckResult, type HistoryCheck, timeOf, withRunningPods } from './check.ts';

export const noPodIsBoundTwice: HistoryCheck = (history) => {
  const nodes = new Map<string, Set<string>>();
  const sightings = [...eventsOf(history, 'pod-started'), ...eventsOf(history, 'bindings').flatMap(({ pods }) => pods)];
  for (const { uid, node } of sightings) nodes.set(uid, (nodes.get(uid) ?? new Set()).add(node));
  const violations = [...nodes]
    .filter(([, places]) => places.size > 1)
    .map(([uid, places]) => `the pod ${uid} was on ${[...places].join(' and ')}`);
  return { evidence: { pods: nodes.size }, violations };
};

interface Use {
  readonly atMs: number;
  readonly node: string;
  readonly amount: number;
  /** Where the amount was observed. */
  readonly source: string;
}

/** What was running on a node each time a pod started there, according to the pods' own reports. */
function usesByPods(history: History, resource: keyof ResourceAmounts): Use[] {
  return [...withRunningPods(history)].flatMap(([event, running]) => {
    if (event.type !== 'pod-started') return [];
    const { atMs, node } = event;
    const amount = running.reduce((sum, pod) => sum + (pod.node === node ? pod[resource] : 0), event[resource]);
    return [{ atMs, node, amount, source: 'running pods' }];
  });
}

/** A node that was never nearly full could not have been overbooked. */
const NEARLY_FULL = 0.75;

function checkUses(
  history: History,
  resource: keyof ResourceAmounts,
  unit: string,
  committed: readonly Use[],
): CheckResult {
  const capacity = eventsOf(history, 'began')[0]?.nodeRoom[resource] ?? 0;
  const uses = [...usesByPods(history, resource), ...committed];
  return {
    evidence: { 'sightings of a full one': uses.filter(({ amount }) => amount > capacity * NEARLY_FULL).length },
    violations: uses
      .filter(({ amount }) => amount > capacity)
      .map((use) => `${use.source} took ${use.amount}${unit} of ${use.node}'s ${capacity}${unit} at ${timeOf(use)}`),
  };
}

export const noNodeIsOverbooked: HistoryCheck = (history) => {
  const committed = eventsOf(history, 'bindings').flatMap(({ atMs, pods }) => {
    const amounts = new Map<string, number>();
    for (const { node, milliCpu } of pods) amounts.set(node, (amounts.get(node) ?? 0) + milliCpu);
    return Array.from(amounts, ([node, amount]) => ({ atMs, node, amount, source: 'bound pods' }));
  });
  return checkUses(history, 'milliCpu', 'm', committed);
};

export const noDiskIsOverbooked: HistoryCheck = (history) => {
  const committed = eventsOf(history, 'allocations').flatMap(({ atMs, diskMib }) =>
    Object.entries(diskMib).map(([node, amount]) => ({ atMs, node, amount, source: 'volumes' })),
  );
  return checkUses(history, 'diskMib', 'Mi', committed);
};

/** For each pod that was asked for at a fault, how long it was until its process ran, or else the history ended. */
export function placementWaits(history: History): { after: string; atMs: number; waitMs: number; ran: boolean }[] {
  const endMs = history.at(-1)?.atMs ?? 0;
  const startedAtMs = new Map(
    eventsOf(history, 'pod-started')
      .toReversed()
      .map(({ name, atMs }) => [name, atMs]),
  );
  return eventsOf(history, 'placement-wanted').map(({ pod, after, atMs }) => ({
    after,
    atMs,
    waitMs: (startedAtMs.get(pod) ?? endMs) - atMs,
    ran: startedAtMs.has(pod),
  }));
}

export const placementResumes: HistoryCheck = (history) => {
  const boundMs = eventsOf(history, 'began')[0]?.placementBoundMs ?? 0;
  const waits = placementWaits(history);
  const violations = waits
    .filter(({ waitMs }) => waitMs > boundMs)
    .map((wait) => {
      const took = `${wait.ran ? 'ran' : 'had not run'} after ${timeOf({ atMs: wait.waitMs })}`;
      return `the pod asked for at ${timeOf(wait)} ${took} (${wait.after})`;
    });
  return { evidence: { 'pods asked for at a fault': waits.length }, violations };
};
