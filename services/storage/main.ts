import { FeedService } from '../../gen/berth/internal/v1/feed_pb.ts';
import { StorageService } from '../../gen/berth/internal/v1/storage_pb.ts';
import { LeaseService } from '../../gen/berth/v1/lease_service_pb.ts';
import { BerthError } from '../../libs/errors/berth-error.ts';
import { FEED_BEAT_MS } from '../../libs/feed/feed-source.ts';
import { createManager } from '../../libs/manager/manager.ts';
import { announceLeader } from '../../libs/rpc/leader-channel.ts';
import { createRpcServer } from '../../libs/rpc/server.ts';
import { createTermSlot, type RunningService, type ServiceContext, servicesOnly } from '../../libs/service/service.ts';
import { openBackend } from './backends/backend.ts';
import { type Collections, loadCollections } from './collections.ts';
import { type Commit, createGroupCommit } from './group-commit.ts';
import { openHead } from './head.ts';
import { createLeases } from './leases.ts';
import type { StoreSettings } from './settings.ts';
import { meterBackend, reportStore } from './store-metrics.ts';

interface Active {
  readonly term: bigint;
  readonly collections: Collections;
  readonly commit: Commit;
  readonly leases: ReturnType<typeof createLeases>;
}

export async function start(context: ServiceContext, settings: StoreSettings): Promise<RunningService> {
  const { bus, log, leaseTtlMs, seat } = context;
  const backend = meterBackend(await openBackend(settings, context));
  const head = await openHead(backend, leaseTtlMs).catch(async (error) => {
    await backend.close();
    throw error;
  });

  const leader = createTermSlot<Active>('storage');
  function active(): Active {
    if (head.isSurelyLeading(leader.get().term)) return leader.get();
    throw new BerthError('Unavailable', `storage has lost touch with ${backend.location}`);
  }

  const server = createRpcServer(context);
  const authenticate = servicesOnly(context);
  server.add(StorageService, authenticate, {
    get: ({ keys }) => ({ entries: active().collections.getMany(keys) }),
    list: (request) => active().collections.list(request),
    commit: async ({ transactions, fence }) => ({
      results: await active().commit(
        transactions.map(({ operations }) => operations),
        fence,
      ),
    }),
  });
  server.add(FeedService, authenticate, {
    async *sync(request) {
      yield* active().collections.feed(request.feed).sync(request);
    },
  });
  server.add(LeaseService, authenticate, {
    acquireLease: (request, call) => active().leases.acquireLease(request, call),
    releaseLease: (request, call) => active().leases.releaseLease(request, call),
  });
  const address = await server.listen(context.host, 0);

  const manager = createManager({
    log,
    election: { leases: head.leases, lease: 'storage', ttlMs: leaseTtlMs, seat },
    async setup(leadership) {
      const { id: term, signal } = leadership;
      const revision = head.revision();
      const collections = await loadCollections(backend, bus, { term, revision });
      const persist = head.commit.bind(head, term);
      const commit = createGroupCommit({ collections, revision, maxWrites: backend.maxWrites, persist });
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
