import type { MessageInitShape } from '@bufbuild/protobuf';
import { type Entry, FeedService } from '../../../gen/berth/internal/v1/feed_pb.ts';
import {
  type ListRequestSchema,
  type ListResponse,
  StorageService,
  type TransactionResult,
} from '../../../gen/berth/internal/v1/storage_pb.ts';
import { LeaseService } from '../../../gen/berth/v1/lease_service_pb.ts';
import { chunksOf } from '../../basics/async/chunks.ts';
import { BerthError } from '../../basics/errors/berth-error.ts';
import type { Logger } from '../../basics/process/logger.ts';
import { subjects } from '../bus/subjects.ts';
import { createFeedFollower, type FeedFollower, type FeedSink, type FeedStartOptions } from '../feed/feed-follower.ts';
import { createInformer, type Informer } from '../feed/informer.ts';
import type { LeaseClient } from '../manager/election.ts';
import type { Fence } from '../manager/term.ts';
import { createClient } from '../rpc/client.ts';
import { createLeaderChannel, outcomeUnknown, type ServiceCaller } from '../rpc/leader-channel.ts';
import { decodeObject, type StoredKind, type StoredObject } from './objects.ts';
import { operationBytes, type Transaction } from './operations.ts';

const REQUEST_MAX_BYTES = 4 * 1024 * 1024;

/** The storage service, as the other services see it. Calls follow its leader. */
export interface Store {
  readonly leases: LeaseClient;
  /** One answer for each key, in order. */
  get(keys: readonly { collection: string; key: string }[]): Promise<(Entry | undefined)[]>;
  /** Any kind but Pod. */
  getObject<Of extends StoredKind>(kind: Of, key: string): Promise<StoredObject<Of> | undefined>;
  list(request: MessageInitShape<typeof ListRequestSchema>): Promise<ListResponse>;
  /**
   * Commits each transaction on its own, and answers when all are on disk. A result with revision 0 met a conflict.
   * A stale fence fails the call as FailedPrecondition. After any other failure the writes may have landed.
   */
  commit(transactions: readonly Transaction[], fence?: Fence): Promise<TransactionResult[]>;
  /** Commits one transaction and returns its revision. A conflict fails as Aborted. */
  write(transaction: Transaction, fence?: Fence): Promise<bigint>;
  follow(collection: string, sink: FeedSink, options?: FeedStartOptions): FeedFollower;
  /** Any kind but Pod, for which there is createPodCache. Hand it to a manager, which runs it. */
  informer<Of extends StoredKind>(kind: Of): Informer<StoredObject<Of>>;
  close(): void;
}

export function connectStore(caller: ServiceCaller & { log: Logger }): Store {
  const { bus, log } = caller;
  const channel = createLeaderChannel(caller, 'storage');
  const storage = createClient(StorageService, channel);
  const feeds = createClient(FeedService, channel);

  const store: Store = {
    leases: createClient(LeaseService, channel),
    async get(keys) {
      const found: (Entry | undefined)[] = [];
      while (found.length < keys.length) {
        const { entries } = await storage.get({ keys: keys.slice(found.length) });
        for (const entry of entries) found.push(entry.deleted ? undefined : entry);
      }
      return found;
    },
    async getObject(kind, key) {
      const [entry] = await store.get([{ collection: kind.collection, key }]);
      return entry && decodeObject(kind, entry);
    },
    list: (request) => storage.list(request),
    async commit(transactions, fence) {
      const bytesOf = (operations: Transaction): number =>
        operations.reduce((sum, each) => sum + operationBytes(each), 0);
      const results: TransactionResult[] = [];
      for (const chunk of chunksOf(transactions, REQUEST_MAX_BYTES, bytesOf)) {
        const request = { transactions: chunk.map((operations) => ({ operations: [...operations] })), fence };
        let wasRepeated = false;
        const onRepeat = (): void => {
          wasRepeated = true;
        };
        for (const result of (await storage.commit(request, { onRepeat })).results) {
          if (wasRepeated && result.revision === 0n) throw outcomeUnknown('storage');
          results.push(result);
        }
      }
      return results;
    },
    async write(transaction, fence) {
      const [result] = await store.commit([transaction], fence);
      if (result?.revision) return result.revision;
      throw new BerthError('Aborted', `${result?.conflict} was changed by someone else`);
    },
    follow: (feed, sink, options) =>
      createFeedFollower({ ...options, bus, subject: subjects.changes(feed), feed, client: feeds, sink, log }),
    informer: (kind) =>
      createInformer(
        (sink) => store.follow(kind.collection, sink),
        (entry) => decodeObject(kind, entry),
      ),
    close: () => channel.close(),
  };
  return store;
}
