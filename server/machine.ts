import { refuse } from '../libs/basics/errors/berth-error.ts';
import type { Logger } from '../libs/basics/process/logger.ts';
import type { ValuesOf } from '../libs/basics/process/settings.ts';
import type { JoinToken } from '../libs/transport/trust/join-token.ts';
import { openEnrolment } from '../services/agent/protocol/enrol.ts';
import { type Enrolled, saveEnrolment } from '../services/agent/protocol/enrolment-file.ts';
import { addressTowards, isOwnAddress } from '../services/agent/protocol/own-address.ts';
import { openUplink } from '../services/agent/protocol/uplink.ts';
import type { Teardown } from './lifecycle/shutdown.ts';
import { type Monitor, type monitorSettings, startMonitor } from './monitor/monitor.ts';
import { perMachine } from './services.ts';
import { addressesOf } from './serving.ts';

export interface MachineOptions extends ValuesOf<typeof monitorSettings> {
  readonly home: string;
  readonly log: Logger;
  readonly teardown: Teardown;
  readonly joinToken?: JoinToken;
  /** If empty, the address that leads to the API is used. */
  readonly host: string;
  readonly advertise: string;
  readonly agent: ValuesOf<typeof perMachine.agent.settings>;
  readonly router: ValuesOf<typeof perMachine.router.settings>;
}

export interface Machine {
  readonly name: string;
  readonly httpAddress: string;
  readonly monitor: Monitor;
  /** Resolves once the machine is on the bus and has routes. Its saved pods and routes do not wait for that. */
  ready(): Promise<unknown>;
  stopPods(): Promise<void>;
}

/** The saved address is kept while the machine still has it, since the route to the API changes when a link is lost. */
async function ownAddressOf({ address, uplink }: Enrolled): Promise<string> {
  const found = address && isOwnAddress(address) ? address : ((await addressTowards(uplink.apiAddresses)) ?? address);
  if (found) return found;
  refuse("no interface leads to the API; give this machine's address with --host");
}

/** Joins if need be, then runs a node's agent and router on the node's own credentials. */
export async function startMachine(options: MachineOptions): Promise<Machine> {
  const { home, log, teardown, joinToken, advertise } = options;
  const monitorOn = async (host: string): Promise<Monitor> =>
    teardown.add(await startMonitor({ ...options, host }, log));
  const earlyMonitor = options.host === '' ? undefined : await monitorOn(options.host);

  const { nodeName: name, nodeLabel: labels } = options.agent;
  const joined = await openEnrolment({ home, log, joinToken, name, labels });
  const enrolled = options.host === '' ? { ...joined, address: await ownAddressOf(joined) } : joined;
  if (enrolled.address !== joined.address) await saveEnrolment(home, enrolled);
  const given = addressesOf({ host: options.host || (enrolled.address ?? ''), advertise });
  // A machine that boots without its network may have its address back later.
  const listenHost = options.host || (isOwnAddress(given.listenHost) ? given.listenHost : '0.0.0.0');
  const monitor = earlyMonitor ?? (await monitorOn(listenHost));

  const uplink = teardown.add(await openUplink(enrolled, { home, log }));
  const contextFor = (service: string) => ({
    bus: monitor.watchBus(uplink.bus),
    log: log.child({ service }),
    home,
    host: given.host,
    listenHost,
    apiAddress: enrolled.uplink.apiAddresses.join(),
    ca: enrolled.uplink.authority,
    token: enrolled.token,
    nodeApi: uplink.api,
  });
  const router = teardown.add(await perMachine.router.start(contextFor('router'), options.router));
  const agentValues = { ...options.agent, nodeName: enrolled.name };
  const agentContext = { ...contextFor('agent'), routes: router.routes };
  const agent = teardown.add(await perMachine.agent.start(agentContext, agentValues));
  monitor.watch('router', router);
  monitor.watch('agent', {
    ...agent,
    health: () => ({ ...agent.health(), problems: [...agent.health().problems, ...uplink.problems()] }),
  });
  monitor.started();

  return {
    name: enrolled.name,
    httpAddress: router.httpAddress,
    monitor,
    ready: () => Promise.all([uplink.bus.connected, agent.ready(), router.ready()]),
    stopPods: agent.stopPods,
  };
}
