import { addToGroup, removeFromGroup } from '../../basics/collections/maps.ts';
import { claimKeysOf, usesDisks } from '../volumes/claims.ts';
import type { PodRecord } from './pod-record.ts';
import type { PodTable } from './pod-table.ts';

/** Returns a function that gives the pods that name a claim, placed or not. */
export function indexClaimUsers(pods: PodTable, signal: AbortSignal): (claimKey: string) => PodRecord[] {
  const users = new Map<string, Set<string>>();

  function update(key: string, next: PodRecord | undefined, previous?: PodRecord): void {
    if (next?.spec === previous?.spec) return;
    if (previous && usesDisks(previous.spec)) {
      for (const claim of claimKeysOf(previous.metadata, previous.spec)) removeFromGroup(users, claim, key);
    }
    if (next && usesDisks(next.spec))
      for (const claim of claimKeysOf(next.metadata, next.spec)) addToGroup(users, claim, key);
  }

  for (const [key, pod] of pods.pods) update(key, pod);
  pods.onChange(update, signal);
  return (claimKey) => [...(users.get(claimKey) ?? [])].flatMap((key) => pods.pods.get(key) ?? []);
}
