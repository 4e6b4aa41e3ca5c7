import type { AddressInfo } from 'node:net';
import { createDeferred, untilAborted } from '../../../libs/basics/async/wait.ts';
import type { ValuesOf } from '../../../libs/basics/process/settings.ts';
import { createKubeClient } from '../../../libs/client/kubernetes/client.ts';
import { inClusterContext, readKubeconfig } from '../../../libs/client/kubernetes/kubeconfig.ts';
import { createKubeLeases } from '../../../libs/client/kubernetes/lease.ts';
import { createManager } from '../../../libs/transport/manager/manager.ts';
import type { RunningService, ServiceContext } from '../../../libs/transport/service/service.ts';
import { type DiskCache, loadDiskCache } from './disk-cache.ts';
import { listen } from './listener.ts';
import { removeStaleAllocations } from './provisioning.ts';
import { createRoutes } from './routes.ts';
import type { settings } from './settings.ts';

const LEASE = 'berth-storage-extender';

type Values = ValuesOf<typeof settings>;

/** storage-extender for one Kubernetes cluster, which is all that it needs: no bus and no store. */
export async function start(
  { log, host, leaseTtlMs }: Pick<ServiceContext, 'log' | 'host' | 'leaseTtlMs'>,
  values: Values,
): Promise<RunningService> {
  const client = createKubeClient(await (values.inCluster ? inClusterContext() : readKubeconfig(values.kubeconfig)));
  const policy = { strategy: values.schedulerStrategy, antiAffinity: values.enabledNodeAntiAffinity };
  for (const type of ['LVM', 'Quota']) {
    if (type in policy.antiAffinity) log.warn({ type }, 'node anti-affinity has no effect for this type');
  }
  const { schedulerOnly } = values;
  const loaded = createDeferred();
  let cache: DiskCache | undefined;
  const current = (): DiskCache | undefined => (cache?.problem() === undefined ? cache : undefined);
  const needsCertificate = values.tlsClientCa !== '';
  const routes = createRoutes({ log, needsCertificate, schedulerOnly, loaded: loaded.promise, cache: current });
  const server = await listen(values, { host, log }, routes);

  const manager = createManager({
    log,
    // Only the leading kube-scheduler calls its extender, so that replica has all the holds and needs no lease.
    election: schedulerOnly
      ? undefined
      : { leases: createKubeLeases(client, values.leaseNamespace), lease: LEASE, ttlMs: leaseTtlMs },
    setup(term) {
      term.addRunnable('books', async (signal) => {
        cache = await loadDiskCache(term, { client, policy }, values);
        if (cache === undefined) return;
        if (!schedulerOnly) removeStaleAllocations(term, cache);
        loaded.resolve();
        await untilAborted(signal);
        cache = undefined;
      });
    },
  });
  manager.run();

  return {
    address: `${host}:${(server.address() as AddressInfo).port}`,
    ready: () => loaded.promise,
    health: manager.health,
    async close() {
      await manager.close();
      server.close().closeAllConnections();
      client.close();
    },
  };
}
