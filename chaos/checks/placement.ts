import { eventsOf, type History, type Room } from '../history.ts';
import { type Check, timeOf, type Verdict, withRunningPods } from './check.ts';

export const noPodIsBoundTwice: Check = (history) => {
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
  /** Who says so. */
  readonly source: string;
}

/** What was running on a node each time a pod started there, by the pods' own word. */
function usesByPods(history: History, resource: keyof Room): Use[] {
  return [...withRunningPods(history)].flatMap(([event, running]) => {
    if (event.type !== 'pod-started') return [];
    const { atMs, node } = event;
    const amount = running.reduce((sum, pod) => sum + (pod.node === node ? pod[resource] : 0), event[resource]);
    return [{ atMs, node, amount, source: 'running pods' }];
  });
}

/** A node that was never nearly full could not have been overbooked. */
const NEARLY_FULL = 0.75;

function judgeUses(history: History, resource: keyof Room, unit: string, booked: readonly Use[]): Verdict {
  const room = eventsOf(history, 'began')[0]?.nodeRoom[resource] ?? 0;
  const uses = [...usesByPods(history, resource), ...booked];
  return {
    evidence: { 'sightings of a full one': uses.filter(({ amount }) => amount > room * NEARLY_FULL).length },
    violations: uses
      .filter(({ amount }) => amount > room)
      .map((use) => `${use.source} took ${use.amount}${unit} of ${use.node}'s ${room}${unit} at ${timeOf(use)}`),
  };
}

export const noNodeIsOverbooked: Check = (history) => {
  const booked = eventsOf(history, 'bindings').flatMap(({ atMs, pods }) => {
    const amounts = new Map<string, number>();
    for (const { node, milliCpu } of pods) amounts.set(node, (amounts.get(node) ?? 0) + milliCpu);
    return Array.from(amounts, ([node, amount]) => ({ atMs, node, amount, source: 'bound pods' }));
  });
  return judgeUses(history, 'milliCpu', 'm', booked);
};

export const noDiskIsOverbooked: Check = (history) => {
  const booked = eventsOf(history, 'allocations').flatMap(({ atMs, diskMib }) =>
    Object.entries(diskMib).map(([node, amount]) => ({ atMs, node, amount, source: 'volumes' })),
  );
  return judgeUses(history, 'diskMib', 'Mi', booked);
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

export const placementResumes: Check = (history) => {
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
