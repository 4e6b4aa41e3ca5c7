import { createServer } from 'node:net';
import { createLimiter } from '../../../../../libs/basics/async/limiter.ts';
import { untilAborted } from '../../../../../libs/basics/async/wait.ts';
import { type Listener, listen } from '../../../../../libs/basics/net/listeners.ts';
import type { Logger } from '../../../../../libs/basics/process/logger.ts';
import { splitKey } from '../../../../../libs/model/resources/metadata.ts';
import { createBackends } from '../../../../../libs/model/routes/backends.ts';
import { createBalancer } from '../../../../../libs/model/routes/balancer.ts';
import type { RoutesCache } from '../../../../../libs/model/routes/routes-cache.ts';
import { forwardConnection } from '../../../../../libs/model/routes/splice.ts';
import { admitPod } from '../../../../../libs/model/routes/tenancy.ts';
import { createTaskQueue } from '../../../../../libs/transport/manager/task-queue.ts';
import { addressesOf, type ServiceAccess } from './service-access.ts';

/**
 * Access to Services on a node that cannot enter its pods' networks. Routers serve only loopback, which a container on
 * a Linux bridge cannot reach. So this serves each Service's router port at the bridge's address, to this node's pods
 * alone.
 */
export function createGatewayAccess(routes: RoutesCache, log: Logger): ServiceAccess {
  const { table } = routes;
  const balancer = createBalancer();
  const podAddresses = new Map<string, { address: string; namespace: string }>();
  const open = new Map<number, Listener>();
  let gateway = '';
  const backends = createBackends(routes);
  let services = new Map<number, { service: string; port: number }>();
  const oneAtATime = createLimiter(1);

  function serve(routerPort: number): Promise<Listener> {
    const accept = () =>
      createServer({ allowHalfOpen: true, noDelay: true }, (client) => {
        const pod = [...podAddresses.values()].find(({ address }) => address === client.remoteAddress);
        const { service = '', port = 0 } = services.get(routerPort) ?? {};
        const source = pod && admitPod(table, pod.namespace, splitKey(service).namespace);
        const targets = () => (source ? backends.targetsOf(service, port, source) : []);
        void forwardConnection(client, balancer, targets, backends.sessionOf(service, port, client.remoteAddress));
      });
    return listen(accept, [gateway], routerPort);
  }

  async function reconcile(): Promise<void> {
    services = new Map();
    for (const [service, { ports }] of podAddresses.size > 0 && gateway ? table.services : []) {
      for (const { port, routerPort } of ports) if (routerPort) services.set(routerPort, { service, port });
    }
    for (const [port, listener] of open) if (!services.has(port) && open.delete(port)) listener.close();
    const missing = [...services.keys()].filter((port) => !open.has(port));
    const results = await Promise.allSettled(missing.map(async (port) => open.set(port, await serve(port))));
    for (const result of results) if (result.status === 'rejected') throw result.reason;
  }

  const reconcileNext = (): Promise<void> => oneAtATime(reconcile);
  const retries = createTaskQueue({ log, handle: reconcileNext });
  const reconcileOrRetry = (): Promise<void> => reconcileNext().catch(() => retries.add('ports'));
  routes.onChange((changed) => changed.services && retries.add('ports'));

  return {
    async join(pod, sandbox) {
      podAddresses.set(pod.uid, { address: addressesOf(sandbox).address, namespace: pod.namespace });
      gateway ||= addressesOf(sandbox).gateway;
      await reconcileOrRetry();
      return undefined;
    },
    async leave(pod) {
      if (podAddresses.delete(pod.uid)) await reconcileOrRetry();
    },
    async run(signal) {
      await retries.start(signal);
      podAddresses.clear();
      await reconcileOrRetry();
    },
  };
}

/** An engine in a virtual machine forwards its name for the host to the host's loopback, and so to the router. */
export const throughRouter: ServiceAccess = { join: async () => undefined, leave: async () => {}, run: untilAborted };
