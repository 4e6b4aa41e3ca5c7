import { constants, open } from 'node:fs/promises';
import type { AddressInfo, Socket } from 'node:net';
import { join } from 'node:path';
import type { ContainerInspectInfo } from 'dockerode';
import type { Logger } from '../../../../../libs/basics/process/logger.ts';
import { createBackends } from '../../../../../libs/model/routes/backends.ts';
import { createBalancer } from '../../../../../libs/model/routes/balancer.ts';
import type { RoutesCache } from '../../../../../libs/model/routes/routes-cache.ts';
import { forwardConnection } from '../../../../../libs/model/routes/splice.ts';
import { admitPod } from '../../../../../libs/model/routes/tenancy.ts';
import { createTaskQueue } from '../../../../../libs/transport/manager/task-queue.ts';
import { type PodIdentity, runtimeFolderOf } from '../../runtime.ts';
import { SUBDOMAIN_LABEL } from '../container-config.ts';
import { type NameTools, openNetworkNamespace } from './network-namespace.ts';
import { addressesOf, type ServiceAccess } from './service-access.ts';
import {
  createDirectoryBuilder,
  directoryOfNamespace,
  hostsFile,
  natRules,
  type ServiceDirectory,
} from './service-directory.ts';

const UPDATE_WORKERS = 2;
/** A StatefulSet that starts in parallel changes the names many times in a moment. */
const UPDATE_DELAY_MS = 20;

interface ServedPod {
  update(): Promise<void>;
  close(): Promise<void>;
}

/** Writes in place, since a mounted file cannot be replaced. Emptying it first would fail look-ups meanwhile. */
async function overwrite(path: string, text: string): Promise<void> {
  const file = await open(path, constants.O_WRONLY | constants.O_CREAT);
  try {
    await file.chmod(0o644);
    await file.writeFile(text.padEnd((await file.stat()).size, '\n'));
    await file.truncate(text.length);
  } finally {
    await file.close();
  }
}

/**
 * Gives containers the names of Services. Each name is a line in the pod's /etc/hosts, with an address of its own.
 * Rules inside the pod's network turn each address and port into a loopback address, where one socket of the agent's
 * accepts them all and passes them to ready pods. So no port of the pod or of the machine is taken up by a Service.
 */
export function createNamedAccess(routes: RoutesCache, tools: NameTools, log: Logger): ServiceAccess {
  const servedPods = new Map<string, ServedPod>();
  const balancer = createBalancer();
  const build = createDirectoryBuilder(tools.aliases, createBackends(routes));
  let built: ServiceDirectory | undefined;
  const directory = (): ServiceDirectory => (built ??= build(routes.table));
  const updates = createTaskQueue({ workers: UPDATE_WORKERS, log, handle: (uid) => servedPods.get(uid)?.update() });

  routes.onChange((changed) => {
    if (!changed.services && !changed.peers) return;
    built = undefined;
    for (const uid of servedPods.keys()) updates.addAfter(uid, UPDATE_DELAY_MS);
  });

  async function servePod(
    pod: PodIdentity,
    sandbox: ContainerInspectInfo,
    hostsPath: string,
    aliases: string,
  ): Promise<ServedPod> {
    const network = await openNetworkNamespace(sandbox, tools, `${hostsPath}.lock`);
    const server = await network.listen().catch(async (error) => {
      await network.close();
      throw error;
    });
    const clients = new Set<Socket>();
    server.on('error', (error) => log.warn({ err: error, pod: pod.name }, "cannot accept a container's connection"));
    server.on('connection', (client) => {
      clients.add(client.once('close', () => clients.delete(client)));
      client.setNoDelay().allowHalfOpen = true;
      const loopback = client.localAddress ?? '';
      const targets = () => {
        const forward = directory().forwards.get(loopback);
        const source = forward && admitPod(routes.table, pod.namespace, forward.namespace);
        return source ? forward.targets(source) : [];
      };
      void forwardConnection(client, balancer, targets, directory().forwards.get(loopback)?.sessionOf?.(pod.uid));
    });
    const { port } = server.address() as AddressInfo;
    const { Hostname: hostname, Labels } = sandbox.Config;
    const subdomain = Labels[SUBDOMAIN_LABEL] ?? '';
    const address = addressesOf(sandbox).address || '127.0.0.1';
    const ownNames = { namespace: pod.namespace, hostname, subdomain, address };
    let applied = { rules: '', hosts: '' };
    return {
      async update() {
        const isTenant = routes.table.tenants.has(pod.namespace);
        const seen = isTenant ? directoryOfNamespace(directory(), pod.namespace) : directory();
        const next = { rules: natRules(seen, port, pod.namespace), hosts: hostsFile(seen, ownNames) + aliases };
        // Rules first, so that a name answers as soon as it resolves.
        if (next.rules !== applied.rules) await network.setRules(next.rules);
        applied = { ...applied, rules: next.rules };
        if (next.hosts !== applied.hosts) await overwrite(hostsPath, next.hosts);
        applied = next;
      },
      close() {
        server.close();
        for (const client of clients) client.destroy();
        return network.close();
      },
    };
  }

  async function leave({ uid }: Pick<PodIdentity, 'uid'>): Promise<void> {
    const served = servedPods.get(uid);
    servedPods.delete(uid);
    await served?.close();
  }

  return {
    async join(pod, sandbox, aliases) {
      const hostsPath = join(runtimeFolderOf(pod, 'container'), 'hosts');
      const served = await servePod(pod, sandbox, hostsPath, aliases);
      await served.update().catch(async (error) => {
        await served.close();
        throw error;
      });
      servedPods.set(pod.uid, served);
      // The routes may have changed during the first update.
      updates.add(pod.uid);
      return hostsPath;
    },
    leave,
    async run(signal) {
      await updates.start(signal);
      await Promise.all([...servedPods.keys()].map((uid) => leave({ uid })));
    },
  };
}
