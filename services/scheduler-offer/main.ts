import { LOCAL_CLUSTER } from '../../libs/bus/subjects.ts';
import { followPodSource } from '../../libs/kubernetes/attached.ts';
import { createManager, type Manager } from '../../libs/manager/manager.ts';
import { kinds } from '../../libs/resources/kinds.ts';
import { announceLeader, createLeaderChannel } from '../../libs/rpc/leader-channel.ts';
import { createRpcServer } from '../../libs/rpc/server.ts';
import {
  createTermSlot,
  electionFor,
  type RunningService,
  type ServiceContext,
  servicesOnly,
} from '../../libs/service/service.ts';
import type { ValuesOf } from '../../libs/settings/settings.ts';
import { connectStore } from '../../libs/store/store.ts';
import { type Attached, placeInAttached } from './attached.ts';
import { serveQuestions } from './cluster-service.ts';
import { createCourier } from './courier.ts';
import { createOfferPool } from './offer-pool.ts';
import { type Leadership, startPlacing } from './placing.ts';
import type { settings } from './settings.ts';
import { createSources } from './sources.ts';

const ROLE = 'scheduler-offer';

export async function start(context: ServiceContext, values: ValuesOf<typeof settings>): Promise<RunningService> {
  const { bus, log } = context;
  const store = connectStore(context);
  const podSource = createLeaderChannel(context, 'pod-source');
  const extender = createLeaderChannel(context, 'storage-extender');
  const sources = createSources(store, {
    podSource: followPodSource(LOCAL_CLUSTER, { bus, log, podSource }),
    offersOf: () => createOfferPool({ bus, cluster: LOCAL_CLUSTER, lifetimeMs: values.offerLifetime }),
  });
  const clusters = store.informer(kinds.Cluster);

  const leadership = createTermSlot<(cluster: string) => Leadership>(ROLE);
  const server = createRpcServer(context);
  serveQuestions(server, servicesOnly(context), leadership);
  const address = await server.listen(context.host, 0);

  const manager: Manager<Attached> = createManager({
    log,
    election: electionFor(ROLE, store, context),
    caches: [...Object.values(sources), clusters],
    setup(term) {
      const own = startPlacing(term, {
        sources,
        values,
        courier: createCourier(term, { bus, cluster: LOCAL_CLUSTER, timeoutMs: values.bindTimeout }),
        extender,
      });
      const attached = placeInAttached(term, { bus, log, podSource, clusters, values, held: manager.clusters });
      leadership.set(term, (cluster) => (cluster === '' ? own : attached(cluster)));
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
      extender.close();
      store.close();
    },
  };
}
