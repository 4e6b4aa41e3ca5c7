import { DiskService } from '../../gen/berth/internal/v1/disks_pb.ts';
import { ForecastService } from '../../gen/berth/internal/v1/forecast_pb.ts';
import { metrics } from '../../libs/basics/metrics/metrics.ts';
import type { Reading } from '../../libs/basics/metrics/polled-gauge.ts';
import type { ValuesOf } from '../../libs/basics/process/settings.ts';
import { DiskLedger } from '../../libs/decisions/placement/disks/ledger.ts';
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
import { type ChooseForClaim, createReplicaChooser } from './claims/replica-nodes.ts';
import { chooseDestinations } from './moves/choose-destinations.ts';
import type { settings } from './settings.ts';

const ROLE = 'storage-extender';

function reportPools(ledger: DiskLedger, signal: AbortSignal): void {
  function* read(amount: 'bytes' | 'used'): Iterable<Reading<['node', 'type', 'pool']>> {
    for (const node of ledger.storageIndex.inventories.keys()) {
      for (const pool of ledger.spaceOn(node).pools) yield [pool[amount], node, pool.type, pool.name];
    }
  }
  metrics.poolBytes.report(signal, () => read('bytes'));
  metrics.poolAllocated.report(signal, () => read('used'));
}

/** Chooses where data goes in Berth's own cluster. `kubernetes/main.ts` does the same for kube-scheduler. */
export async function start(context: ServiceContext, values: ValuesOf<typeof settings>): Promise<RunningService> {
  const { bus, log } = context;
  if (values.reservationLifetime) log.warn('--reservation-lifetime has no effect; remove it');
  const store = connectStore(context);
  const podSource = createLeaderChannel(context, 'pod-source');
  const scheduler = createLeaderChannel(context, 'scheduler-offer');
  const { findNode, findReplicaNode } = createClient(ForecastService, scheduler);
  const storage = createStorageCaches(store);
  const nodes = store.informer(kinds.Node);
  const catchUp = async (): Promise<void> => void (await Promise.all([catchUpAll(storage), nodes.catchUp()]));
  const leader = createTermSlot<{ ledger: DiskLedger; allocate: AllocateDisk; chooseReplicas: ChooseForClaim }>(ROLE);

  const server = createRpcServer(context);
  server.add(DiskService, servicesOnly(context), {
    bindClaim: (request) =>
      bindClaim(request, { ...leader.get(), catchUp, node: (name) => store.getObject(kinds.Node, name) }),
    async chooseDestinations(request) {
      await catchUp();
      const { ledger } = leader.get();
      return { destinations: await chooseDestinations(request, { ledger, nodes: nodes.items, findNode }) };
    },
    // Only the scheduler knows the pods' rules, what each node runs, and the binds in flight.
    async chooseReplicaNode({ group, leaving }) {
      const { volumes, pods, absentPods, source } = group ?? {};
      return { destination: (await findReplicaNode({ volumes, pods, absentPods, source, leaving })).destination };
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
      const chooseReplicas = createReplicaChooser(ledger, nodes, term.signal);
      leader.set(term, { ledger, allocate: createAllocator(podSource, term.fence), chooseReplicas });
      reportPools(ledger, term.signal);
      announceLeader(bus, { role: ROLE, address, term: term.id, signal: term.signal });
    },
  });
  manager.run();
  server.reportHealth(manager.health);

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
