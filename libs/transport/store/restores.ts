import { type Restore, RestoreSchema } from '../../../gen/berth/internal/v1/stored_pb.ts';
import { createDeferred, sleep, untilAborted } from '../../basics/async/wait.ts';
import { fromBinary } from '../../basics/codec/codec.ts';
import { BerthError, refuse } from '../../basics/errors/berth-error.ts';
import type { Cache, Term } from '../manager/term.ts';
import type { Authenticate } from '../rpc/server.ts';
import type { Store } from './store.ts';

/** The collection that holds the last restore, and a key for each node that has reported its state since. */
export const RESTORES = 'restores';
export const LAST_RESTORE = { collection: RESTORES, key: 'last' } as const;
export const HANDSHAKE_PREFIX = 'nodes/';
/** With a key for each node that has a replica, by another's report, and that the backup does not know. */
export const UNKNOWN_NODE_PREFIX = 'unknown/';
/** On an object that a node had and the backup lacked. Its value is the restore's epoch. */
export const AFTER_BACKUP_LABEL = 'berth/after-backup';
/** The `cancelledBy` of an operation that the backup shows unfinished. No user's name has a space, so none is taken for it. */
export const CANCELLED_BY_RESTORE = 'a restore';

/**
 * A term or revision is (epoch << 10) + counter, and a restore's epoch is its time in ms. A counter may run on into the
 * epoch's bits: it would take a million commits a second to overtake the clock.
 */
const COUNTER_BITS = 10n;
export const epochOf = (termOrRevision: bigint): bigint => termOrRevision >> COUNTER_BITS;
export const startOfEpoch = (epoch: bigint): bigint => epoch << COUNTER_BITS;

export const restoreLabelOf = ({ epochStart }: Restore): string => String(epochOf(epochStart));

const RELEASE_POLL_MS = 250;

/** Undefined for a store that was never restored. */
export async function readRestore(store: Store): Promise<Restore | undefined> {
  const [entry] = await store.get([LAST_RESTORE]);
  return entry && fromBinary(RestoreSchema, entry.value);
}

export const isHeld = (restore: Restore | undefined): boolean => restore?.releaseTime === '';

/** Tenants read this, so it does not name the target. */
export const TARGET_HELD =
  'its target is held since the restore; if this cluster replaces the one that was backed up, run "berth restore --resume-backups"';

/** True while nothing may be written to this backup target. */
export const isTargetHeld = (restore: Restore | undefined, to = ''): boolean =>
  restore?.heldTargets.includes(to) ?? false;

/** Pauses a service's work from a restore until its release. A restore ends every term, so no leader can miss one. */
export interface RestoreHold {
  /** Calls `begin` now, or once the restore is released and `caches` show all that was stored meanwhile. */
  afterRelease(term: Term, caches: readonly Cache[], begin: (term: Term) => void): Promise<void>;
  /** Refuses calls, with the reason, while the work is paused. */
  guard<Caller>(authenticate: Authenticate<Caller>): Authenticate<Caller>;
}

/** Like a term's setup, this starts the work that `begin` adds only once the caches that it adds have caught up. */
async function beginLate(term: Term, begin: (term: Term) => void): Promise<void> {
  const added: Cache[] = [];
  const caughtUp = createDeferred();
  begin({
    ...term,
    addCache(cache) {
      added.push(cache);
      return term.addCache(cache);
    },
    addRunnable: (...work) => void caughtUp.promise.then(() => term.addRunnable(...work)),
    addWorkerLoop: (...work) => void caughtUp.promise.then(() => term.addWorkerLoop(...work)),
  });
  await Promise.all(added.map((cache) => cache.catchUp()));
  caughtUp.resolve();
}

export function createRestoreHold(store: Store): RestoreHold {
  let waiting: Term | undefined;
  return {
    async afterRelease(term, caches, begin) {
      if (!isHeld(await readRestore(store))) return begin(term);
      waiting = term;
      term.log.warn('paused after a restore; see "berth restore --status"');
      term.addRunnable('restore hold', async (signal) => {
        while (!signal.aborted && isHeld(await readRestore(store))) await sleep(RELEASE_POLL_MS, signal);
        await Promise.race([Promise.all(caches.map((cache) => cache.catchUp())), untilAborted(signal)]);
        if (signal.aborted) return;
        waiting = undefined;
        await beginLate(term, begin);
        await untilAborted(signal);
      });
    },
    guard:
      (authenticate) =>
      async (...call) => {
        const caller = await authenticate(...call);
        if (!waiting || waiting.signal.aborted) return caller;
        // Just after the release, the caller has only to try again.
        if (!isHeld(await readRestore(store))) throw new BerthError('Unavailable', 'resuming after a restore');
        refuse('the cluster is paused after a restore; see "berth restore --status"');
      },
  };
}
