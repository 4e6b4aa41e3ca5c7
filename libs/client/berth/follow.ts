import { sleep } from '../../basics/async/wait.ts';
import { hasCode } from '../../basics/errors/berth-error.ts';
import type { Kind, ObjectOf } from '../../model/resources/kinds.ts';
import { keyOf, metaOf } from '../../model/resources/metadata.ts';
import type { BerthClient } from './client.ts';
import { isTransientBreak, RETRY_PERIOD_MS, type WatchChange, type WatchFilter } from './list-watch.ts';

export type FollowFilter = Omit<WatchFilter, 'revision' | 'bookmarks'>;

/**
 * A watch that also outlasts the expiry of its revision. Its first update is the whole initial state. After a break it
 * resumes, on whichever replica answers. If it must list again instead, the next update holds just the differences.
 */
export async function* follow<Of extends Kind>(
  client: Pick<BerthClient, 'watch'>,
  kind: Of,
  filter: FollowFilter = {},
): AsyncGenerator<readonly WatchChange<ObjectOf<Of>>[]> {
  let known: Map<string, ObjectOf<Of>> | undefined;
  let retries = 0;
  while (!filter.signal?.aborted) {
    const present = new Map<string, ObjectOf<Of>>();
    let wasResumable = false;
    try {
      for await (const { changes, synced, revision } of client.watch(kind, filter)) {
        wasResumable = revision !== '';
        for (const { object, removed } of changes) {
          if (removed) present.delete(keyOf(metaOf(object)));
          else present.set(keyOf(metaOf(object)), object);
        }
        if (known === present) yield changes;
        else if (synced) {
          const missed = differences(known ?? new Map(), present);
          [known, retries] = [present, 0];
          yield missed;
        }
      }
    } catch (error) {
      if (wasResumable && hasCode(error, 'Aborted')) continue;
      // A watch that could resume has already tried for as long as it may.
      if (known === undefined || wasResumable || !isTransientBreak(error, ++retries)) throw error;
      if (retries === 1) filter.onInterruption?.(error);
    }
    await sleep(RETRY_PERIOD_MS, filter.signal);
  }
}

function differences<Item extends ObjectOf<Kind>>(
  before: ReadonlyMap<string, Item>,
  now: ReadonlyMap<string, Item>,
): WatchChange<Item>[] {
  const changes: WatchChange<Item>[] = [];
  for (const [key, object] of before) if (!now.has(key)) changes.push({ object, type: 'deleted', removed: true });
  for (const [key, object] of now) {
    const [earlier, { uid, resourceVersion }] = [before.get(key), metaOf(object)];
    const isSame = earlier?.metadata?.uid === uid;
    if (earlier && !isSame) changes.push({ object: earlier, type: 'deleted', removed: true });
    if (isSame && earlier?.metadata?.resourceVersion === resourceVersion) continue;
    changes.push({ object, type: isSame ? 'modified' : 'added', removed: false });
  }
  return changes;
}
