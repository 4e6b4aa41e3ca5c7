import fc from 'fast-check';
import type { Replica } from './replica.ts';

export type Pod = { -readonly [Key in keyof Replica]: Replica[Key] };

export function replica(name: string, revision: string, overrides: Partial<Replica> = {}): Pod {
  const state = { node: 'n', ready: true, available: true, stopping: false, unreachable: false, leaving: false };
  return { name, uid: name, revision, replaces: '', createdAt: '', ...state, ...overrides };
}

export const UNREADY = { ready: false, available: false };

/** Which pod moves on next, as numbers to take modulo those that can. */
export const luck = fc.array(fc.nat(), { minLength: 1, maxLength: 30 });

/** Lets one pod exit, or turn ready, or available; none of revision "bad" ever does. False if none can. */
export function moveOne(pods: Pod[], pick: number): boolean {
  const movable = pods.filter((pod) => pod.stopping || (!pod.available && pod.revision !== 'bad'));
  const pod = movable[pick % movable.length];
  if (pod === undefined) return false;
  if (pod.stopping) pods.splice(pods.indexOf(pod), 1);
  else if (pod.ready) pod.available = true;
  else pod.ready = true;
  return true;
}

/** Takes steps, with pods moving in between, until nothing more happens. `step` says whether it acted. */
export function settle(pods: Pod[], picks: number[], step: () => boolean): void {
  for (let round = 0; round < 2_000; round++) {
    const acted = step();
    if (!moveOne(pods, picks[round % picks.length]) && !acted) return;
  }
  throw new Error('it never settled');
}

export function stopAll(pods: readonly Pod[]): void {
  for (const pod of pods) Object.assign(pod, UNREADY, { stopping: true });
}

export const availableIn = (pods: readonly Pod[]) => pods.filter((pod) => pod.available).length;
export const revisionsIn = (pods: readonly Pod[]) => pods.map((pod) => pod.revision).sort();
