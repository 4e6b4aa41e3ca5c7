import { DiskService } from '../../gen/berth/internal/v1/disks_pb.ts';
import { ForecastService } from '../../gen/berth/internal/v1/forecast_pb.ts';
import type { ValuesOf } from '../../libs/basics/process/settings.ts';
import { DiskLedger } from '../../libs/decisions/placement/disks/ledger.ts';
import { parseAntiAffinity } from '../../libs/decisions/placement/disks/score.ts';
import {
  catchUpAll,
  createStorageCaches,
  feedLedger,
  listCaches,
} from '../../libs/decisions/placement/disks/storage-caches.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { type AllocateDisk, createAllocator } from '../../libs/model/volumes/allocator.ts';
import { createManager } from '../../libs/transport/manager/manager.ts';
import { createClient } from '../../libs/transport/rpc/client.ts';
import { announceLeader, createLeaderChannel } from '../../libs/transport/rpc/leader-channel.ts';
import { createRpcServer } from '../../libs/transport/rpc/server.ts';
import {
  createTermSlot,
  electionFor,
  type RunningService,
  type ServiceContext,
  servicesOnly,
} from '../../libs/transport/service/service.ts';
import { connectStore } from '../../libs/transport/store/store.ts';
import { bindClaim } from './claims/bind-claim.ts';
import { chooseDestinations } from './moves/destinations.ts';
import { reportPools } from './pool-metrics.ts';
import { createReservations, type Reservations } from './reservations.ts';
import type { settings } from './settings.ts';
import { judge } from './verdicts.ts';

const ROLE = 'storage-extender';
const EXPIRY_PERIOD_MAX_MS = 1_000;

export async function start(context: ServiceContext, values: ValuesOf<typeof settings>): Promise<RunningService> {
  const { bus, log } = context;
  const store = connectStore(context);
  const podSource = createLeaderChannel(context, 'pod-source');
  const scheduler = createLeaderChannel(context, 'scheduler-offer');
  const { findNode } = createClient(ForecastService, scheduler);
  const storage = createStorageCaches(store);
  const nodes = store.informer(kinds.Node);
  const catchUp = (): Promise<void> => catchUpAll(storage);
  const leader = createTermSlot<{ ledger: DiskLedger; reservations: Reservations; allocate: AllocateDisk }>(ROLE);

  async function currentLedger(): Promise<DiskLedger> {
    await catchUp();
    return leader.get().ledger;
  }

  const server = createRpcServer(context);
  server.add(DiskService, servicesOnly(context), {
    fit: async (request) => ({ pods: await judge(await currentLedger(), request) }),
    score: async (request) => ({
      pods: await judge(await currentLedger(), request, parseAntiAffinity(request.antiAffinity)),
    }),
    reserve: ({ pods }) => leader.get().reservations.reserve(pods),
    release({ podUids }) {
      leader.get().reservations.release(podUids);
      return {};
    },
    bindClaim: (request) =>
      bindClaim(request, { ...leader.get(), catchUp, node: (name) => store.getObject(kinds.Node, name) }),
    async chooseDestinations(request) {
      const [ledger] = await Promise.all([currentLedger(), nodes.catchUp()]);
      return { destinations: await chooseDestinations(request, { ledger, nodes: nodes.items, findNode }) };
    },
  });
  const address = await server.listen(context.host, 0);

  const manager = createManager({
    log,
    election: electionFor(ROLE, store, context),
    caches: [...listCaches(storage), nodes],
    setup(term) {
      const ledger = new DiskLedger();
      feedLedger(ledger, storage, { signal: term.signal });
      const lifetimeMs = values.reservationLifetime;
      const reservations = createReservations(ledger, { lifetimeMs, catchUp });
      term.addWorkerLoop('reservation expiry', Math.min(lifetimeMs / 2, EXPIRY_PERIOD_MAX_MS), reservations.expire);
      leader.set(term, { ledger, reservations, allocate: createAllocator(podSource, term.fence) });
      reportPools(ledger, term.signal);
      announceLeader(bus, { role: ROLE, address, term: term.id, signal: term.signal });
    },
  });
  manager.run();

  return {
    ready: manager.leading,
    health: manager.health,
    async close() {
      await Promise.all([manager.close(), server.close()]);
      podSource.close();
      scheduler.close();
      store.close();
    },
  };
}
