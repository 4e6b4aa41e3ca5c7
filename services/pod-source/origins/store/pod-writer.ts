import { Action, type TransactionResult } from '../../../../gen/berth/internal/v1/storage_pb.ts';
import { backoffMs, sleep } from '../../../../libs/basics/async/wait.ts';
import { BerthError, hasCode } from '../../../../libs/basics/errors/berth-error.ts';
import type { PodRecord } from '../../../../libs/model/pods/pod-record.ts';
import type { PodCache } from '../../../../libs/model/pods/pod-table.ts';
import type { EventRecorder, NewEvent } from '../../../../libs/model/resources/event-recorder.ts';
import type { FeedFollower } from '../../../../libs/transport/feed/feed-follower.ts';
import type { Term } from '../../../../libs/transport/manager/term.ts';
import { LEASES, type Transaction } from '../../../../libs/transport/store/operations.ts';
import type { Store } from '../../../../libs/transport/store/store.ts';

const RETRY = { firstMs: 50, maxMs: 1_000 };
const ROUNDS_MAX = 5;

/** A transaction planned from the caches. Its events are recorded only if it commits. */
export interface PlannedWrite {
  readonly writes: Transaction;
  readonly events?: readonly NewEvent[];
}

export const NO_WRITE: PlannedWrite = { writes: [] };

export function podWarning({ metadata }: PodRecord, reason: string, message: string): NewEvent {
  return { about: { kind: 'Pod', ...metadata }, type: 'Warning', reason, message };
}

/** Fenced writes whose effects are in the caches by the time they return. */
export interface PodWriter {
  /**
   * Repeats the commit until the store answers, because a write of unknown outcome may hold capacity that nothing else
   * may be given. Every transaction must have a precondition that fails once the transaction has committed.
   */
  commit(transactions: readonly Transaction[]): Promise<TransactionResult[]>;
  /** Commits the write that `decide` plans for each key, and calls `decide` again after a conflict. */
  update(keys: Iterable<string>, decide: (key: string) => PlannedWrite): Promise<void>;
  /** Like `update`, and passes `decide` the cached pod. */
  updatePods(keys: Iterable<string>, decide: (pod: PodRecord | undefined, key: string) => PlannedWrite): Promise<void>;
}

interface Dependencies {
  readonly store: Store;
  readonly pods: PodCache;
  /** The caches to wait for after a write, by collection. They include `pods`. */
  readonly followers: ReadonlyMap<string, FeedFollower>;
  readonly record: EventRecorder;
}

export function createPodWriter(term: Term, { store, pods, followers, record }: Dependencies): PodWriter {
  /** Waits until the caches show the committed writes, and whatever the others conflicted with. */
  async function readBack(transactions: readonly Transaction[], results: readonly TransactionResult[]): Promise<void> {
    const written = new Map<string, bigint>();
    const conflicted = new Set<string>();
    for (const [index, transaction] of transactions.entries()) {
      const revision = results[index]?.revision;
      for (const { collection, action } of transaction) {
        if (!revision) conflicted.add(collection);
        else if (action !== Action.UNSPECIFIED) written.set(collection, revision);
      }
    }
    await Promise.all([
      ...Array.from(written, ([collection, revision]) => followers.get(collection)?.reach(revision)),
      ...Array.from(conflicted, (collection) => followers.get(collection)?.catchUp()),
    ]);
  }

  async function commit(transactions: readonly Transaction[]): Promise<TransactionResult[]> {
    if (transactions.length === 0) return [];
    for (let failures = 1; ; failures++) {
      try {
        const results = await store.commit(transactions, term.fence);
        await readBack(transactions, results);
        if (results.some(({ conflict }) => conflict.startsWith(`${LEASES}/`))) {
          throw new BerthError('FailedPrecondition', "the sender's lease has moved on");
        }
        return results;
      } catch (error) {
        if (term.signal.aborted || !hasCode(error, 'Unavailable', 'DeadlineExceeded')) throw error;
        await sleep(backoffMs(failures, RETRY), term.signal);
      }
    }
  }

  async function update(keys: Iterable<string>, decide: (key: string) => PlannedWrite): Promise<void> {
    let remaining = [...keys];
    for (let round = 0; remaining.length > 0; round++) {
      if (round === ROUNDS_MAX) throw new BerthError('Aborted', `${remaining[0]} keeps changing`);
      const planned = remaining.map((key) => ({ key, ...decide(key) })).filter(({ writes }) => writes.length > 0);
      const results = await commit(planned.map(({ writes }) => writes));
      remaining = [];
      for (const [index, { key, events = [] }] of planned.entries()) {
        if (results[index]?.revision) for (const event of events) record(event);
        else remaining.push(key);
      }
    }
  }

  return { commit, update, updatePods: (keys, decide) => update(keys, (key) => decide(pods.pods.get(key), key)) };
}
