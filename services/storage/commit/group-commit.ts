import { Action, type Operation } from '../../../gen/berth/internal/v1/storage_pb.ts';
import { createDeferred, type Deferred } from '../../../libs/basics/async/wait.ts';
import { getOrAdd } from '../../../libs/basics/collections/maps.ts';
import { BerthError, invalid } from '../../../libs/basics/errors/berth-error.ts';
import type { Fence } from '../../../libs/transport/manager/term.ts';
import {
  LARGE_TRANSACTION_MAX_BYTES,
  LARGE_TRANSACTION_MAX_WRITES,
  LEASES,
  operationBytes,
  TRANSACTION_MAX_BYTES,
  TRANSACTION_MAX_WRITES,
  type Transaction,
} from '../../../libs/transport/store/operations.ts';
import type { Backend } from '../backends/backend.ts';
import { backendKey, type Collections, checkCollectionName, type StoredEntry } from '../contents/collections.ts';
import type { Envelopes } from '../contents/envelopes.ts';
import type { WriteAhead } from './write-ahead.ts';

const KEY_MAX_BYTES = 1024;
const QUEUE_MAX_BYTES = 256 * 1024 * 1024;
const NO_BYTES = new Uint8Array();

export interface CommitResult {
  /** 0 if a precondition failed. `conflict` then names its key. */
  readonly revision: bigint;
  readonly conflict: string;
}

/** Resolves, with one result for each transaction, once all that passed their preconditions are on disk. */
export type Commit = (transactions: readonly Transaction[], fence?: Fence) => Promise<CommitResult[]>;

interface SizedTransaction {
  readonly operations: Transaction;
  readonly writes: number;
  readonly bytes: number;
}

interface QueuedCommit {
  readonly transactions: readonly SizedTransaction[];
  readonly fence: Fence | undefined;
  readonly results: CommitResult[];
  readonly done: Deferred<CommitResult[]>;
}

const isCreation = ({ action, ifRevision }: Operation): boolean => action === Action.PUT && ifRevision === 0n;

function checkSize({ writes, bytes }: Omit<SizedTransaction, 'operations'>, maxWrites: number, maxBytes: number): void {
  if (writes <= maxWrites && bytes <= maxBytes) return;
  const limits = `the limits are ${maxWrites} keys and ${maxBytes} bytes`;
  throw new BerthError('ResourceExhausted', `a transaction writes ${writes} keys, ${bytes} bytes; ${limits}`);
}

function measure(operations: Transaction): SizedTransaction {
  const written = new Set<string>();
  let bytes = 0;
  /** The part that cannot be written ahead, and so must fit in one write to the back end. */
  const last = { writes: 0, bytes: 0 };
  for (const operation of operations) {
    const { collection, key, action } = operation;
    checkCollectionName(collection);
    if (key === '' || key.includes('\0') || Buffer.byteLength(key) > KEY_MAX_BYTES) {
      invalid(`a key is 1 to ${KEY_MAX_BYTES} bytes of text`);
    }
    if (action === Action.UNSPECIFIED) continue;
    const path = backendKey(collection, key);
    if (written.has(path)) invalid(`a transaction writes ${path} twice`);
    written.add(path);
    const size = operationBytes(operation);
    bytes += size;
    if (isCreation(operation) && size <= TRANSACTION_MAX_BYTES) continue;
    last.writes++;
    last.bytes += size;
  }
  const sized = { operations, writes: written.size, bytes };
  checkSize(last, TRANSACTION_MAX_WRITES, TRANSACTION_MAX_BYTES);
  checkSize(sized, LARGE_TRANSACTION_MAX_WRITES, LARGE_TRANSACTION_MAX_BYTES);
  return sized;
}

/** Transactions that will share one write to the back end. Each sees the effects of those before it. */
function createGroup({ collections, envelopes, limits }: GroupCommitOptions, startRevision: bigint) {
  const revisions = new Map<string, bigint>();
  const revisionOf = (collection: string, key: string): bigint =>
    revisions.get(backendKey(collection, key)) ?? collections.get(collection, key)?.revision ?? 0n;

  function addWrite({ action, collection, key, value, labels }: Operation, isAhead: boolean): void {
    const writes = isAhead ? group.ahead : group.writes;
    const { revision } = group;
    const path = backendKey(collection, key);
    const deleted = action === Action.DELETE;
    if (!deleted) writes.set(path, envelopes.pack(path, { revision, value, labels }));
    else if (revisionOf(collection, key) !== 0n) writes.set(path, undefined);
    revisions.set(path, deleted ? 0n : revision);
    const changes = getOrAdd(group.changes, collection, () => []);
    // A copy, since the value is a view that would keep its whole request in memory.
    changes.push({ key, value: deleted ? NO_BYTES : Buffer.from(value), revision, labels, deleted });
  }

  const group = {
    revision: startRevision,
    bytes: 0,
    writes: new Map<string, Uint8Array | undefined>(),
    ahead: new Map<string, Uint8Array | undefined>(),
    changes: new Map<string, StoredEntry[]>(),
    isFenceCurrent: (fence: Fence | undefined): boolean =>
      fence === undefined || (fence.term !== 0n && revisionOf(LEASES, fence.lease) === fence.term),
    add({ operations, writes, bytes }: SizedTransaction): CommitResult {
      const failed = operations.find(
        ({ collection, key, ifRevision }) => ifRevision !== undefined && ifRevision !== revisionOf(collection, key),
      );
      if (failed) return { revision: 0n, conflict: backendKey(failed.collection, failed.key) };
      // Revision 0 would read as a conflict.
      if (writes > 0 || group.revision === 0n) group.revision++;
      group.bytes += bytes;
      const isLarge = writes > limits.maxWrites || bytes > TRANSACTION_MAX_BYTES;
      for (const operation of operations) {
        if (operation.action !== Action.UNSPECIFIED) addWrite(operation, isLarge && isCreation(operation));
      }
      return { revision: group.revision, conflict: '' };
    },
  };
  return group;
}

export interface GroupCommitOptions {
  readonly collections: Collections;
  readonly revision: bigint;
  readonly envelopes: Envelopes;
  readonly limits: Pick<Backend, 'maxWrites' | 'maxBytes'>;
  readonly persist: WriteAhead['persist'];
}

/**
 * A flush costs the same for one write as for a thousand, so whatever arrives while one is under way shares the
 * next. Preconditions are checked in memory; nothing becomes visible, and nobody is answered, before the flush.
 */
export function createGroupCommit(options: GroupCommitOptions): Commit {
  const { collections, revision, limits, persist } = options;
  let committed = revision;
  let queue: QueuedCommit[] = [];
  let queuedBytes = 0;
  let flushing = false;

  /** Adds as many of the request's remaining transactions as fit in the group. */
  function fill(group: ReturnType<typeof createGroup>, { transactions, results }: QueuedCommit): void {
    for (let next = transactions[results.length]; next; next = transactions[results.length]) {
      const overflows =
        group.ahead.size > 0 ||
        group.writes.size + next.writes > limits.maxWrites ||
        group.bytes + next.bytes > limits.maxBytes;
      if (overflows && group.bytes > 0) return;
      results.push(group.add(next));
    }
  }

  async function flushGroup(): Promise<void> {
    const group = createGroup(options, committed);
    const requests = queue;
    queue = [];
    const isFinished = (request: QueuedCommit): boolean => request.results.length === request.transactions.length;
    const admitted = requests.filter((request) => {
      const isCurrent = group.isFenceCurrent(request.fence);
      if (isCurrent) fill(group, request);
      else request.done.reject(new BerthError('FailedPrecondition', `the ${request.fence?.lease} lease has moved on`));
      return isCurrent;
    });
    try {
      if (group.revision !== committed) await persist(group.revision, group.writes, group.ahead);
    } catch (error) {
      for (const request of admitted) request.done.reject(error);
      return;
    }
    committed = group.revision;
    for (const [collection, changes] of group.changes) collections.append(collection, changes);
    for (const request of admitted) {
      // The rest of a large request goes to the back, so that it cannot hold up small ones.
      if (isFinished(request)) request.done.resolve(request.results);
      else queue.push(request);
    }
  }

  async function flush(): Promise<void> {
    flushing = true;
    try {
      while (queue.length > 0) await flushGroup();
    } finally {
      flushing = false;
    }
  }

  return async (batch, fence) => {
    const transactions = batch.map(measure);
    const bytes = transactions.reduce((sum, transaction) => sum + transaction.bytes, 0);
    if (queuedBytes + bytes > QUEUE_MAX_BYTES) throw new BerthError('ResourceExhausted', 'too many writes are waiting');
    const done = createDeferred<CommitResult[]>();
    queue.push({ transactions, fence, results: [], done });
    queuedBytes += bytes;
    if (!flushing) void flush();
    return done.promise.finally(() => {
      queuedBytes -= bytes;
    });
  };
}
