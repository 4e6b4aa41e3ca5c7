import { randomUUID } from 'node:crypto';
import { existsSync } from 'node:fs';
import { hostname } from 'node:os';
import { join } from 'node:path';
import { settlesWithin } from '../libs/basics/async/wait.ts';
import { readOrCreateSecret, readSecret } from '../libs/basics/files/private-files.ts';
import { overTls } from '../libs/basics/net/address.ts';
import { homeFiles } from '../libs/basics/process/home.ts';
import type { Logger } from '../libs/basics/process/logger.ts';
import type { Settings, ValuesOf } from '../libs/basics/process/settings.ts';
import type { SimulatedDisk } from '../libs/model/volumes/simulated-disk.ts';
import type { Bus } from '../libs/transport/bus/bus.ts';
import type { ServingConfig } from '../libs/transport/rpc/server.ts';
import { addressOf, type LocalServer } from '../libs/transport/service/servers.ts';
import type { RunningService, ServiceContext } from '../libs/transport/service/service.ts';
import { type ClusterKeys, serviceTokenOf } from '../libs/transport/trust/keys.ts';
import type { Teardown } from './lifecycle/shutdown.ts';
import type { Monitor } from './monitor/monitor.ts';
import { controlPlane, type MachineContext, perMachine, type ServiceDefinition } from './services.ts';
import { addressesOf } from './serving.ts';

const STORE_WAIT_MS = 3_000;

interface EmbeddedOptions extends ServingConfig {
  readonly bus: Bus;
  readonly log: Logger;
  /** The caller must hold this folder's lock. */
  readonly home: string;
  readonly keys: ClusterKeys;
  readonly leaseTtlMs: number;
  readonly nodes: number;
  readonly simulatedNodes: number;
  readonly simulatedDisk?: readonly SimulatedDisk[];
  readonly teardown: Teardown;
  readonly monitor?: Monitor;
  readonly server?: LocalServer;
  /** Resolves once a supervised store can be opened. */
  readonly storeReady?: Promise<void>;
  valuesFor<Table extends Settings>(table: Table): ValuesOf<Table>;
}

export interface Embedded {
  readonly apiAddress: string;
  readonly httpAddress: string;
  stopPods(): Promise<void>;
}

/** Starts every service in this process. They still talk only over the bus and gRPC. Resolves once a pod could run. */
export async function startEmbedded(options: EmbeddedOptions): Promise<Embedded> {
  const { bus, log, home, host, listenHost, identity, allowsPlain, keys, server, teardown, valuesFor } = options;
  // Holding the home folder's lock proves that the previous process has ended. Using the same seat lets this process
  // take over its leases without waiting for them to expire.
  const seat = `${hostname()} ${await readOrCreateSecret(join(home, 'seat'), randomUUID)}`;
  const serving: ServingConfig = { host, listenHost, identity, allowsPlain };
  const shared = { bus, home, keys, serviceToken: serviceTokenOf(keys), leaseTtlMs: options.leaseTtlMs, seat, server };
  const contextFor = (service: string): ServiceContext => ({ ...serving, ...shared, log: log.child({ service }) });

  const track = <Service extends RunningService>(name: string, service: Service): Service => {
    teardown.add(service);
    return options.monitor?.watch(name, service) ?? service;
  };

  async function startMachine(apiAddress: string) {
    const token = await readSecret(homeFiles.adminToken(home));
    const machineFor = (service: string): MachineContext => ({
      bus,
      log: log.child({ service }),
      home,
      ...addressesOf({ host: listenHost ?? host, advertise: host }),
      ca: identity?.ca,
      apiAddress,
      token,
    });
    const routerValues = valuesFor(perMachine.router.settings);
    const router = track('router', await perMachine.router.start(machineFor('router'), routerValues));
    const agents: Awaited<ReturnType<typeof perMachine.agent.start>>[] = [];
    for (let number = 1; number <= options.nodes; number++) {
      const nodeName = server ? `${server.name}${number > 1 ? `-${number}` : ''}` : `node-${number}`;
      const values = { ...valuesFor(perMachine.agent.settings), nodeName };
      const context = { ...machineFor(nodeName), routes: router.routes };
      agents.push(track('agent', await perMachine.agent.start(context, values)));
    }
    return { router, agents, machineFor, token };
  }

  // A server that boots with no majority runs its saved pods and routes meanwhile, as a cut-off agent does.
  const { storeReady = Promise.resolve() } = options;
  const isCutOff =
    server && existsSync(homeFiles.adminToken(home)) && !(await settlesWithin(STORE_WAIT_MS, storeReady));
  const early = isCutOff ? await startMachine(overTls(addressOf(server, 'api'))) : undefined;
  await storeReady;

  const { storage, api: apiDefinition, ...elected } = controlPlane;
  track('storage', await storage.start(contextFor('storage'), valuesFor(storage.settings)));
  const api = track('api', await apiDefinition.start(contextFor('api'), valuesFor(apiDefinition.settings)));
  const services: RunningService[] = [api];
  for (const [name, definition] of Object.entries<ServiceDefinition<ServiceContext>>(elected)) {
    const service = track(name, await definition.start(contextFor(name), valuesFor(definition.settings)));
    // With several servers, this replica may stay on standby for ever, so it is not waited for.
    if (server?.alone !== false) services.push(service);
  }
  await api.ready();

  const { router, agents, machineFor, token } = early ?? (await startMachine(api.address));
  if (options.simulatedNodes > 0) {
    const { startSimulatedNodes } = await import('../services/agent/simulated/nodes.ts');
    const context = { ...machineFor('simulated'), joinToken: token };
    const heartbeatMs = valuesFor(perMachine.agent.settings).heartbeat;
    const nodes = { count: options.simulatedNodes, disks: options.simulatedDisk, heartbeatMs };
    services.push(teardown.add(await startSimulatedNodes(context, nodes)));
  }
  await Promise.all([...services, router, ...agents].map((service) => service.ready()));

  return {
    apiAddress: api.address,
    httpAddress: router.httpAddress,
    stopPods: async () => void (await Promise.all(agents.map((agent) => agent.stopPods()))),
  };
}
