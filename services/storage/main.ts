import { ExportService } from '../../gen/berth/internal/v1/backup_pb.ts';
import { FeedService } from '../../gen/berth/internal/v1/feed_pb.ts';
import { StorageService } from '../../gen/berth/internal/v1/storage_pb.ts';
import { DiagnosisService } from '../../gen/berth/v1/diagnosis_service_pb.ts';
import { LeaseService } from '../../gen/berth/v1/lease_service_pb.ts';
import { BerthError } from '../../libs/basics/errors/berth-error.ts';
import { FEED_BEAT_MS } from '../../libs/transport/feed/feed-source.ts';
import { createManager } from '../../libs/transport/manager/manager.ts';
import { announceLeader } from '../../libs/transport/rpc/leader-channel.ts';
import { createRpcServer } from '../../libs/transport/rpc/server.ts';
import {
  createTermSlot,
  type RunningService,
  type ServiceContext,
  servicesOnly,
} from '../../libs/transport/service/service.ts';
import { diagnoseStore, meterBackend, reportStore } from './backends/metered.ts';
import { openBackend } from './backends/open.ts';
import { exportEntries } from './backup/export.ts';
import { type Commit, createGroupCommit } from './commit/group-commit.ts';
import { createWriteAhead } from './commit/write-ahead.ts';
import { type Collections, loadCollections } from './contents/collections.ts';
import { createEnvelopes, type StoredValue } from './contents/envelopes.ts';
import { openHead } from './leases/head.ts';
import { createLeases } from './leases/leases.ts';
import type { StoreSettings } from './settings.ts';

interface LeaderState {
  readonly term: bigint;
  readonly collections: Collections;
  readonly commit: Commit;
  readonly leases: ReturnType<typeof createLeases>;
}

export async function start(context: ServiceContext, settings: StoreSettings): Promise<RunningService> {
  const { bus, log, leaseTtlMs, seat } = context;
  const backend = meterBackend(await openBackend(settings, context));
  const envelopes = createEnvelopes(context.keys);
  const head = await openHead(backend, leaseTtlMs, envelopes.keyCheck).catch(async (error) => {
    await backend.close();
    throw error;
  });

  const leader = createTermSlot<LeaderState>('storage');
  function active(): LeaderState {
    if (head.isSurelyLeading(leader.get().term)) return leader.get();
    throw new BerthError('Unavailable', `storage has lost touch with ${backend.location}`);
  }

  const server = createRpcServer(context);
  const authenticate = servicesOnly(context);
  server.add(StorageService, authenticate, {
    get: ({ keys }) => ({ entries: active().collections.getMany(keys) }),
    list: (request) => active().collections.list(request),
    async commit({ transactions, fence }) {
      const batch = transactions.map(({ operations }) => operations);
      return { results: await active().commit(batch, fence) };
    },
  });
  server.add(FeedService, authenticate, {
    async *sync(request) {
      yield* active().collections.feed(request.feed).sync(request);
    },
  });
  server.add(ExportService, authenticate, {
    async *export() {
      yield* exportEntries(active().collections);
    },
  });
  server.add(LeaseService, authenticate, {
    acquireLease: (request, call) => active().leases.acquireLease(request, call),
    releaseLease: (request, call) => active().leases.releaseLease(request, call),
  });
  server.add(DiagnosisService, authenticate, { diagnose: () => ({ findings: diagnoseStore(backend) }) });
  const address = await server.listen(context.host, 0);

  async function* load(): AsyncIterable<[string, StoredValue]> {
    for await (const [path, bytes] of backend.load()) yield [path, envelopes.unpack(path, bytes)];
  }

  const manager = createManager({
    log,
    election: { leases: head.leases, lease: 'storage', ttlMs: leaseTtlMs, seat },
    async setup(leadership) {
      const { id: term, signal } = leadership;
      const revision = head.revision();
      const { committedOf, persist } = createWriteAhead(backend, revision, head.commit.bind(head, term));
      const collections = await loadCollections(committedOf(load()), bus, { term, revision });
      const commit = createGroupCommit({ collections, revision, envelopes, limits: backend, persist });
      leader.set(leadership, { term, collections, commit, leases: createLeases(collections, commit, head) });
      reportStore(backend, collections, signal);
      announceLeader(bus, { role: 'storage', address, term, signal });
      leadership.addWorkerLoop('feed-beat', FEED_BEAT_MS, collections.beat);
    },
  });
  manager.run();
  server.reportHealth(manager.health);

  return {
    ready: manager.leading,
    health: manager.health,
    async close() {
      await server.close();
      await manager.close();
      await backend.close();
    },
  };
}
