import assert from 'node:assert';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { ContainerInspectInfo } from 'dockerode';
import { settlesWithin } from '../../../../../libs/basics/async/wait.ts';
import { messageOf } from '../../../../../libs/basics/errors/berth-error.ts';
import { LOOPBACK } from '../../../../../libs/basics/net/listeners.ts';
import { openRoutesCache, type RoutesCache } from '../../../../../libs/model/routes/routes-cache.ts';
import { containersOf } from '../../../../../libs/model/tenants/pod-specs.ts';
import { hostAliasLines } from '../../../network/dns/pod-files.ts';
import { type PodSetup, type RuntimeContext, StartError } from '../../runtime.ts';
import { SUBDOMAIN_LABEL } from '../container-config.ts';
import type { Engine } from '../engine/engine.ts';
import { belongsTo } from '../local-process.ts';
import { createGatewayAccess, throughRouter } from './gateway-access.ts';
import { createNamedAccess } from './named-access.ts';
import type { NameTools } from './network-namespace.ts';
import type { SandboxMode } from './sandbox-mode.ts';
import { addressesOf, type ServiceAccess } from './service-access.ts';

/** After this wait, a node that has no routes yet starts its pods anyway. They get the names of Services later. */
const FIRST_ROUTES_WAIT_MS = 3_000;
const PORTS_LABEL = 'berth.pod.ports';
/** The lines that the pod adds to its hosts file, for an agent that adopts the sandbox. */
const HOST_ALIASES_LABEL = 'berth.pod.host-aliases';
/** In /proc's fib_trie, an address of the namespace's own that is not loopback. */
const OWN_ADDRESS = /-- (?!127\.)([\d.]+)\n\s+\/32 host LOCAL/;

export interface HostPortsMode extends SandboxMode {
  /** Call it after the engine's `closing` has aborted. */
  close(): Promise<void>;
}

type Bindings = Record<string, { HostIp: string; HostPort: string }[]>;

function bindingsOf(pod: PodSetup, host: string): Bindings {
  const bindings: Bindings = {};
  for (const container of containersOf(pod.spec)) {
    if (container.image === '') continue;
    for (const { containerPort, hostPort, hostIp, protocol } of pod.ports.get(container.name) ?? []) {
      const port = `${containerPort}/${(protocol || 'TCP').toLowerCase()}`;
      bindings[port] = [...(bindings[port] ?? []), { HostIp: hostIp || host, HostPort: String(hostPort) }];
    }
  }
  return bindings;
}

/** An address that the pod's containers can bind. An engine without root may report none, so the kernel is asked. */
async function ownAddressOf(sandbox: ContainerInspectInfo): Promise<string> {
  const { address } = addressesOf(sandbox);
  if (address) return address;
  const { Pid } = sandbox.State;
  const routes = (await belongsTo(Pid, sandbox.Id)) ? await readFile(`/proc/${Pid}/net/fib_trie`, 'utf8') : '';
  return OWN_ADDRESS.exec(routes)?.[1] ?? LOOPBACK;
}

/**
 * The sandbox is on the engine's own network, and the engine publishes its ports. The agent carries its connections to
 * Services, and without `tools` those have no names.
 */
export function createHostPortsMode(
  engine: Engine,
  context: RuntimeContext,
  tools: NameTools | undefined,
): HostPortsMode {
  // Podman and Docker Desktop have a name for the host already.
  const needsHostName = !tools && engine.product === 'docker' && engine.sharesKernel;
  // The bridge of an engine without root, or in a virtual machine, cannot be reached from here.
  const hasLocalBridge = engine.ownerUid === 0 && engine.sharesKernel;
  const closing = new AbortController();
  // Routes are followed only from the first sandbox on.
  let started: Promise<ServiceAccess> | undefined;
  let stopped: Promise<unknown> | undefined;

  function createAccess(routes: RoutesCache): ServiceAccess {
    if (tools) return createNamedAccess(routes, tools, context.log);
    return hasLocalBridge ? createGatewayAccess(routes, context.log) : throughRouter;
  }

  /** Follows the routes, and serves them to containers until the runtime closes. */
  async function startAccess(): Promise<ServiceAccess> {
    const { containers, folder, log } = context;
    assert(containers, 'a node that only stops its pods serves them nothing');
    const { bus, api } = containers;
    const routes =
      containers.routes ?? (await openRoutesCache({ bus, channel: api, file: join(folder, 'routes'), log }));
    const access = createAccess(routes);
    stopped = Promise.all([routes.run(closing.signal), access.run(closing.signal)]);
    await settlesWithin(FIRST_ROUTES_WAIT_MS, routes.loaded);
    return access;
  }

  return {
    config(pod) {
      const { subdomain, hostAliases } = pod.spec;
      const PortBindings = bindingsOf(pod, context.host);
      const aliases = hostAliases.flatMap(({ ip, hostnames }) => hostnames.map((name) => `${name}:${ip}`));
      return {
        Labels: {
          [SUBDOMAIN_LABEL]: subdomain,
          [PORTS_LABEL]: JSON.stringify(PortBindings),
          ...(aliases.length > 0 && { [HOST_ALIASES_LABEL]: `${hostAliasLines(pod.spec).join('\n')}\n` }),
        },
        ExposedPorts: Object.fromEntries(Object.keys(PortBindings).map((port) => [port, {}])),
        HostConfig: {
          PortBindings,
          // For the engine's own hosts file, which containers have where Services have no names.
          ExtraHosts: [...(needsHostName ? ['host.docker.internal:host-gateway'] : []), ...aliases],
        },
      };
    },
    async join(pod, sandbox) {
      const address = await ownAddressOf(sandbox);
      started ??= startAccess();
      const aliases = sandbox.Config.Labels[HOST_ALIASES_LABEL] ?? '';
      const hostsFile = await (await started).join(pod, sandbox, aliases).catch((cause) => {
        const hint = '--container-names off runs containers without them';
        throw new StartError('NetworkNotReady', `cannot set up Service names: ${messageOf(cause)}; ${hint}`, { cause });
      });
      return { address, reachableAddress: (hasLocalBridge && addressesOf(sandbox).address) || undefined, hostsFile };
    },
    leave: async (pod) => (await started)?.leave(pod),
    async close() {
      closing.abort();
      await stopped;
    },
  };
}
