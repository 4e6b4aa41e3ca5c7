import type { ValuesOf } from '../../libs/basics/process/settings.ts';
import { followPodSource } from '../../libs/client/kubernetes/pod-source-feeds.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { LOCAL_CLUSTER } from '../../libs/transport/bus/subjects.ts';
import { createManager, type Manager } from '../../libs/transport/manager/manager.ts';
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
import { serveQueries } from './queries/handlers.ts';
import { type AttachedScheduler, scheduleAttachedClusters } from './scheduling/attached-clusters.ts';
import { createBindClient } from './scheduling/bind-client.ts';
import { createSchedulerCaches } from './scheduling/caches.ts';
import { type ClusterScheduler, startClusterScheduler } from './scheduling/cluster-scheduler.ts';
import { createOfferPool } from './scheduling/offer-pool.ts';
import type { settings } from './settings.ts';

const ROLE = 'scheduler-offer';

/** Turns pending pods and nodes' offers into binds, which pod-source commits. */
export async function start(context: ServiceContext, values: ValuesOf<typeof settings>): Promise<RunningService> {
  const { bus, log } = context;
  const store = connectStore(context);
  const podSource = createLeaderChannel(context, 'pod-source');
  const link = { bus, log, podSource };
  const caches = {
    ...createSchedulerCaches(store, {
      podSource: followPodSource(LOCAL_CLUSTER, link),
      offersOf: () => createOfferPool({ bus, cluster: LOCAL_CLUSTER, lifetimeMs: values.offerLifetime }),
    }),
    networks: store.informer(kinds.Network),
    policies: store.informer(kinds.NetworkPolicy),
    moves: store.informer(kinds.VolumeMove),
  };
  const clusters = store.informer(kinds.Cluster);

  const schedulers = createTermSlot<(cluster: string) => ClusterScheduler>(ROLE);
  const server = createRpcServer(context);
  serveQueries(server, servicesOnly(context), schedulers);
  const address = await server.listen(context.host, 0);

  const manager: Manager<AttachedScheduler> = createManager({
    log,
    election: electionFor(ROLE, store, context),
    caches: [...Object.values(caches), clusters],
    setup(term) {
      const bindClient = createBindClient(term, { bus, cluster: LOCAL_CLUSTER, timeoutMs: values.bindTimeout });
      const own = startClusterScheduler(term, { caches, values, bindClient });
      const attached = scheduleAttachedClusters(term, { ...link, clusters, values, clients: manager.clusters });
      schedulers.set(term, (cluster) => (cluster === '' ? own : attached(cluster)));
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
      store.close();
    },
  };
}
