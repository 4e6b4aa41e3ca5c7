// The table of Berth's services, from which `berth up`, `berth serve` and `berth agent` start them.
import type { Settings, ValuesOf } from '../libs/basics/process/settings.ts';
import type { RoutesCache } from '../libs/model/routes/routes-cache.ts';
import type { AuthoritySource } from '../libs/transport/rpc/channel.ts';
import type { RunningService, ServiceContext } from '../libs/transport/service/service.ts';
import { settings as agent } from '../services/agent/settings.ts';
import { settings as api } from '../services/api/settings.ts';
import { settings as commandDelivery } from '../services/command-delivery/settings.ts';
import { settings as controller } from '../services/controller/settings.ts';
import { settings as podSource } from '../services/pod-source/settings.ts';
import { settings as router } from '../services/router/settings.ts';
import { settings as scheduler } from '../services/scheduler-offer/settings.ts';
import { settings as storage } from '../services/storage/settings.ts';
import { settings as extender } from '../services/storage-extender/settings.ts';

/** What the services that run on every machine get in place of the service token. */
export interface MachineContext extends Pick<ServiceContext, 'bus' | 'log' | 'home' | 'host' | 'listenHost'> {
  readonly apiAddress: string;
  /** Missing only if the API is in this process. */
  readonly ca?: AuthoritySource;
  readonly token: string;
  /** For an agent: those of a router in the same process. */
  readonly routes?: RoutesCache;
}

export interface ServiceDefinition<Context, Table extends Settings = Settings> {
  readonly summary: string;
  readonly settings: Table;
  /** Imports the service's code, which is not loaded before this call, and starts it. */
  start(context: Context, values: ValuesOf<Table>): Promise<RunningService>;
}

export const controlPlane = {
  storage: {
    summary: 'durable objects, transactions and leases',
    settings: storage,
    start: async (context: ServiceContext, values: ValuesOf<typeof storage>) =>
      (await import('../services/storage/main.ts')).start(context, values),
  },
  api: {
    summary: 'the public gRPC API',
    settings: api,
    start: async (context: ServiceContext, values: ValuesOf<typeof api>) =>
      (await import('../services/api/main.ts')).start(context, values),
  },
  'pod-source': {
    summary: 'commits binds and status, and sends each node its pods',
    settings: podSource,
    start: async (context: ServiceContext, values: ValuesOf<typeof podSource>) =>
      (await import('../services/pod-source/main.ts')).start(context, values),
  },
  'scheduler-offer': {
    summary: "places pods on nodes' offers",
    settings: scheduler,
    start: async (context: ServiceContext, values: ValuesOf<typeof scheduler>) =>
      (await import('../services/scheduler-offer/main.ts')).start(context, values),
  },
  'storage-extender': {
    summary: 'chooses nodes for claims without pods, and for moves',
    settings: extender,
    start: async (context: ServiceContext, values: ValuesOf<typeof extender>) =>
      (await import('../services/storage-extender/main.ts')).start(context, values),
  },
  controller: {
    summary: 'workloads, node health, routes and clean-up',
    settings: controller,
    start: async (context: ServiceContext, values: ValuesOf<typeof controller>) =>
      (await import('../services/controller/main.ts')).start(context, values),
  },
  'command-delivery': {
    summary: 'runs operations and commands on nodes',
    settings: commandDelivery,
    start: async (context: ServiceContext, values: ValuesOf<typeof commandDelivery>) =>
      (await import('../services/command-delivery/main.ts')).start(context, values),
  },
};

export const perMachine = {
  agent: {
    summary: 'offers this machine and runs its pods',
    settings: agent,
    start: async (context: MachineContext, values: ValuesOf<typeof agent>) =>
      (await import('../services/agent/main.ts')).start({ ...context, joinToken: context.token }, values),
  },
  router: {
    summary: 'sends HTTP and TCP to ready pods',
    settings: router,
    start: async (context: MachineContext, values: ValuesOf<typeof router>) =>
      (await import('../services/router/main.ts')).start(context, values),
  },
};
