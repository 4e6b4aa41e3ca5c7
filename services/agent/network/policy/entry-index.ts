import { addToGroup, removeFromGroup } from '../../../../libs/basics/collections/maps.ts';

/** Finds the keys of the routes feed that begin alike, without a scan. */
export interface EntryIndex {
  update(key: string, deleted: boolean): void;
  keysIn(group: string): Iterable<string>;
}

/** "member/<set>", "policy/<namespace>" and so on, or "node". Undefined for an entry that policies do not look up. */
export function groupOf(key: string): string | undefined {
  return /^(?:node|(?:member|policy|tenant-pod|endpoint)\/[^/]*)(?=\/)/.exec(key)?.[0];
}

export function createEntryIndex(keys: Iterable<string>): EntryIndex {
  const groups = new Map<string, Set<string>>();
  function update(key: string, deleted: boolean): void {
    const group = groupOf(key);
    if (group) (deleted ? removeFromGroup : addToGroup)(groups, group, key);
  }
  for (const key of keys) update(key, false);
  return { update, keysIn: (group) => groups.get(group) ?? [] };
}
