import { sleep } from '../../basics/async/wait.ts';
import { type BerthError, hasCode } from '../../basics/errors/berth-error.ts';
import type { Kind, ObjectOf } from '../../model/resources/kinds.ts';
import { keyOf, metaOf } from '../../model/resources/metadata.ts';
import type { BerthClient, Filter, WatchUpdate } from './client.ts';

export const RETRY_PERIOD_MS = 500;
const RETRIES_MAX = 120;

export interface FollowFilter extends Filter {
  readonly name?: string;
  readonly signal?: AbortSignal;
  /** Called once for each break. */
  onInterruption?(error: BerthError): void;
}

/** Whether a stream's failure is one to sit out. `retries` counts this one. */
export function isPassingBreak(error: unknown, retries: number): error is BerthError {
  return hasCode(error, 'Unavailable', 'Aborted', 'Cancelled', 'ResourceExhausted') && retries <= RETRIES_MAX;
}

/**
 * A watch that outlasts a minute's break in the connection. It resumes on whichever replica answers. Its first
 * update is the whole initial state; after a break, the next holds just what changed meanwhile.
 */
export async function* follow<Of extends Kind>(
  client: BerthClient,
  kind: Of,
  { onInterruption, ...filter }: FollowFilter = {},
): AsyncGenerator<WatchUpdate<ObjectOf<Of>>['changes']> {
  let known: Map<string, ObjectOf<Of>> | undefined;
  let retries = 0;
  while (!filter.signal?.aborted) {
    const present = new Map<string, ObjectOf<Of>>();
    try {
      for await (const { changes, synced } of client.watch(kind, filter)) {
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
      if (known === undefined || !isPassingBreak(error, ++retries)) throw error;
      if (retries === 1) onInterruption?.(error);
    }
    await sleep(RETRY_PERIOD_MS, filter.signal);
  }
}

function differences<Item extends ObjectOf<Kind>>(
  before: ReadonlyMap<string, Item>,
  now: ReadonlyMap<string, Item>,
): WatchUpdate<Item>['changes'] {
  const gone = [...before].filter(([key]) => !now.has(key));
  const changed = [...now].filter(([key, object]) => {
    return before.get(key)?.metadata?.resourceVersion !== metaOf(object).resourceVersion;
  });
  return [
    ...gone.map(([, object]) => ({ object, removed: true })),
    ...changed.map(([, object]) => ({ object, removed: false })),
  ];
}
