import { addToGroup, removeFromGroup } from '../../../../libs/basics/collections/maps.ts';
import type { FeedEntry } from '../../../../libs/transport/feed/feed-source.ts';
import type { AttachedPod, MachineView } from '../machine-view.ts';
import type { Table } from '../rules/table.ts';
import { type EntryIndex, groupOf } from './entry-index.ts';

/** A set of the table, and where its elements come from. */
export interface KernelSet {
  readonly name: string;
  readonly declaration: string;
  /** The entries of the routes feed that fill it. No other set has the same group. */
  readonly group: string;
  fromEntry(entry: FeedEntry): string[];
  fromLocalPod?(pod: AttachedPod): string[];
}

/** Keeps a set in the table, and filled, for as long as some chain uses it. */
export interface KernelSets {
  /** Says which sets `user` needs from now on. */
  use(user: string, sets: readonly KernelSet[]): void;
  entryChanged(key: string): void;
  podChanged(uid: string): void;
}

interface Held {
  readonly set: KernelSet;
  /** The entries' keys and the pods' uids that have elements in it. */
  readonly sources: Set<string>;
}

export function createKernelSets(
  table: Pick<Table, 'put'>,
  { routes, pods }: Pick<MachineView, 'routes' | 'pods'>,
  index: EntryIndex,
): KernelSets {
  // Sets are known here by their groups.
  const held = new Map<string, Held>();
  const usersByGroup = new Map<string, Set<string>>();
  const groupsByUser = new Map<string, Set<string>>();

  function putElements({ set, sources }: Held, source: string, elements: readonly string[] = []): void {
    const owner = `${set.name} ${source}`;
    if (elements.length > 0) {
      sources.add(source);
      table.put(owner, { elements: { [set.name]: elements } });
    } else if (sources.delete(source)) table.put(owner, undefined);
  }

  function putEntry(target: Held, key: string): void {
    const entry = routes.entries.get(key);
    putElements(target, key, entry && target.set.fromEntry(entry));
  }

  function putPod(target: Held, uid: string): void {
    const pod = pods.get(uid);
    putElements(target, uid, pod && target.set.fromLocalPod?.(pod));
  }

  function add(set: KernelSet): void {
    const added = { set, sources: new Set<string>() };
    held.set(set.group, added);
    table.put(set.name, { sets: { [set.name]: set.declaration } });
    for (const key of index.keysIn(set.group)) putEntry(added, key);
    for (const uid of pods.keys()) putPod(added, uid);
  }

  function release(user: string, group: string): void {
    removeFromGroup(usersByGroup, group, user);
    const unused = usersByGroup.has(group) ? undefined : held.get(group);
    if (unused === undefined) return;
    for (const source of unused.sources) putElements(unused, source);
    table.put(unused.set.name, undefined);
    held.delete(group);
  }

  return {
    use(user, sets) {
      const groups = new Set(sets.map(({ group }) => group));
      for (const set of sets) {
        addToGroup(usersByGroup, set.group, user);
        if (!held.has(set.group)) add(set);
      }
      for (const group of groupsByUser.get(user) ?? []) if (!groups.has(group)) release(user, group);
      if (groups.size > 0) groupsByUser.set(user, groups);
      else groupsByUser.delete(user);
    },
    entryChanged(key) {
      const target = held.get(groupOf(key) ?? '');
      if (target) putEntry(target, key);
    },
    podChanged(uid) {
      for (const target of held.values()) putPod(target, uid);
    },
  };
}
