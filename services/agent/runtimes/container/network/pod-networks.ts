import assert from 'node:assert';
import { join as joinPath } from 'node:path';
import { createKeyedLimiter } from '../../../../../libs/basics/async/limiter.ts';
import { settlesWithin } from '../../../../../libs/basics/async/wait.ts';
import { messageOf } from '../../../../../libs/basics/errors/berth-error.ts';
import { openRoutesCache, type RoutesCache } from '../../../../../libs/model/routes/routes-cache.ts';
import { type PodIdentity, type PodSetup, type RuntimeContext, StartError, type StartOptions } from '../../runtime.ts';
import { publishesPortsOf, sandboxConfig } from '../container-config.ts';
import {
  containerIdsOf,
  createContainer,
  type Engine,
  httpStatusOf,
  inspect,
  reasonOf,
  removeContainersOf,
  sandboxNameOf,
  sendSignal,
} from '../engine/engine.ts';
import { ensureSandboxImage } from '../images/sandbox-image.ts';
import { waitForExit } from '../instance.ts';
import { createGatewayAccess, throughRouter } from './gateway-access.ts';
import { createNamedAccess } from './named-access.ts';
import type { NameTools } from './network-namespace.ts';
import { addressesOf, type ServiceAccess } from './service-access.ts';

const RELEASE_WAIT_MS = 10_000;
/** After this wait, a node that has no routes yet starts its pods anyway. They get the names of Services later. */
const FIRST_ROUTES_WAIT_MS = 3_000;

interface PodNetwork {
  readonly sandbox: string;
  /** On the engine's network, if the node can reach it there. */
  readonly address: string | undefined;
  readonly hostsFile: string | undefined;
}

/** Each pod's sandbox, and its access to Services. Calls for one pod run one at a time. */
interface PodNetworks {
  ensure(pod: PodSetup, options: StartOptions): Promise<PodNetwork>;
  /** Adopts a sandbox that an earlier agent started, if it still runs. */
  adopt(pod: PodIdentity): Promise<PodNetwork | undefined>;
  /** Stops the sandbox, which frees its ports. */
  release(pod: PodIdentity): Promise<void>;
  /** Removes the sandbox and every container in it. */
  remove(pod: PodIdentity): Promise<void>;
  /** Call it after the engine's `closing` has aborted. */
  closed(): Promise<void>;
}

export function createPodNetworks(engine: Engine, context: RuntimeContext, tools: NameTools | undefined): PodNetworks {
  // Podman and Docker Desktop have a name for the host already.
  const needsHostName = !tools && engine.product === 'docker' && engine.sharesKernel;
  const extraHosts = needsHostName ? ['host.docker.internal:host-gateway'] : [];
  // The bridge of an engine without root, or in a virtual machine, cannot be reached from here.
  const hasLocalBridge = engine.ownerUid === 0 && engine.sharesKernel;
  const joined = new Map<string, { network: PodNetwork; startedAt: string }>();
  const perPod = createKeyedLimiter(1);
  const accessClosing = new AbortController();
  // Routes are followed only from the first sandbox on.
  let started: Promise<ServiceAccess> | undefined;
  let stopped: Promise<unknown> | undefined;
  // Shared, so that a burst of pods makes the image once. It is looked for again later, since it may be pruned.
  let image: Promise<string> | undefined;

  function createAccess(routes: RoutesCache): ServiceAccess {
    if (tools) return createNamedAccess(routes, tools, context.log);
    return hasLocalBridge ? createGatewayAccess(routes, context.log) : throughRouter;
  }

  /** Follows the routes, and serves them to containers until the runtime closes. */
  async function startAccess(): Promise<ServiceAccess> {
    const { containers, folder, log } = context;
    assert(containers, 'a node that only stops its pods serves them nothing');
    const { bus, api } = containers;
    const routes = await openRoutesCache({ bus, channel: api, file: joinPath(folder, 'routes'), log });
    const access = createAccess(routes);
    stopped = Promise.all([routes.run(accessClosing.signal), access.run(accessClosing.signal)]);
    await settlesWithin(FIRST_ROUTES_WAIT_MS, routes.loaded);
    return access;
  }

  /** The sandbox may be new, stopped by a reboot, or running already. */
  async function startSandbox(pod: PodSetup, options: StartOptions): Promise<void> {
    const name = sandboxNameOf(pod);
    const found = await inspect(engine, name);
    if (found?.State.Running) return;
    if (found === undefined) {
      image ??= ensureSandboxImage(engine, options).finally(() => {
        image = undefined;
      });
      await createContainer(engine, name, sandboxConfig(pod, await image, context.host, extraHosts));
    }
    await engine.docker.getContainer(name).start();
  }

  async function leave(pod: PodIdentity): Promise<void> {
    if (joined.delete(pod.uid)) await (await started)?.leave(pod);
  }

  /** Containers left in a dead sandbox have no network. Ending them has the agent start them in a new one. */
  async function endWithSandbox(pod: PodIdentity, network: PodNetwork): Promise<void> {
    await waitForExit(engine, network.sandbox);
    await perPod.run(pod.uid, async () => {
      if (joined.get(pod.uid)?.network !== network) return;
      await leave(pod);
      await killContainers(pod);
    });
  }

  async function killContainers(pod: PodIdentity): Promise<void> {
    await Promise.all((await containerIdsOf(engine, pod)).own.map((id) => sendSignal(engine, id, 'SIGKILL')));
  }

  async function join(pod: PodIdentity): Promise<PodNetwork | undefined> {
    const sandbox = await inspect(engine, sandboxNameOf(pod));
    const known = joined.get(pod.uid);
    if (sandbox?.State.Running && known?.startedAt === sandbox.State.StartedAt) return known.network;
    await leave(pod);
    if (sandbox === undefined || engine.closing.aborted) return undefined;
    if (!sandbox.State.Running) return void (await killContainers(pod));
    started ??= startAccess();
    const hostsFile = await (await started).join(pod, sandbox).catch((cause) => {
      const hint = '--container-names off runs containers without them';
      throw new StartError('NetworkNotReady', `cannot set up Service names: ${messageOf(cause)}; ${hint}`, { cause });
    });
    const address = (hasLocalBridge && addressesOf(sandbox).address) || undefined;
    const network = { sandbox: sandbox.Id, address, hostsFile };
    joined.set(pod.uid, { network, startedAt: sandbox.State.StartedAt });
    endWithSandbox(pod, network).catch((error) => {
      context.log.warn({ pod: pod.name, reason: reasonOf(error) }, 'cannot end the containers of a dead sandbox');
    });
    return network;
  }

  return {
    ensure: (pod, options) =>
      perPod.run(pod.uid, async () => {
        const old = await inspect(engine, sandboxNameOf(pod));
        if (old && !publishesPortsOf(old, pod, context.host)) await removeContainersOf(engine, pod);
        const running = await join(pod);
        if (running) return running;
        await startSandbox(pod, options).catch(async (cause) => {
          // Another program may have taken a port while the sandbox was down. Engines have no status code for that, so
          // any refusal picks new ports.
          if (httpStatusOf(cause) !== undefined) await pod.replacePorts();
          throw new StartError('CreatePodSandboxError', `cannot make the pod's network: ${reasonOf(cause)}`, { cause });
        });
        const network = await join(pod);
        if (network) return network;
        throw new StartError('CreatePodSandboxError', "the pod's sandbox ended as soon as it started");
      }),
    adopt: (pod) => perPod.run(pod.uid, () => join(pod)),
    release: (pod) =>
      perPod.run(pod.uid, async () => {
        await leave(pod);
        await sendSignal(engine, sandboxNameOf(pod), 'SIGKILL');
        await settlesWithin(RELEASE_WAIT_MS, waitForExit(engine, sandboxNameOf(pod)));
      }),
    remove: (pod) => perPod.run(pod.uid, () => leave(pod).then(() => removeContainersOf(engine, pod))),
    async closed() {
      await perPod.idle();
      accessClosing.abort();
      await stopped;
    },
  };
}
