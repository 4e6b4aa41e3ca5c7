import { createKeyedLimiter } from '../../../../../libs/basics/async/limiter.ts';
import { settlesWithin } from '../../../../../libs/basics/async/wait.ts';
import { messageOf } from '../../../../../libs/basics/errors/berth-error.ts';
import type { RoutesCache } from '../../../../../libs/model/routes/routes-cache.ts';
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
import { addressesOf, type ServiceAccess, startServiceAccess } from './service-access.ts';

const RELEASE_WAIT_MS = 10_000;

export interface PodNetwork {
  readonly sandbox: string;
  /** On the engine's network. */
  readonly address: string;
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

interface PodNetworksOptions {
  readonly engine: Engine;
  readonly context: RuntimeContext;
  /** For the sandbox, in the engine's "name:address" form. */
  readonly extraHosts: string[];
  createAccess(routes: RoutesCache): ServiceAccess;
}

export function createPodNetworks({ engine, context, extraHosts, createAccess }: PodNetworksOptions): PodNetworks {
  const joined = new Map<string, { network: PodNetwork; startedAt: string }>();
  const perPod = createKeyedLimiter(1);
  const accessClosing = new AbortController();
  // Routes are followed only from the first sandbox on.
  let started: ReturnType<typeof startServiceAccess> | undefined;
  // Shared, so that a burst of pods makes the image once. It is looked for again later, since it may be pruned.
  let image: Promise<string> | undefined;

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
    if (joined.delete(pod.uid)) await (await started)?.access.leave(pod);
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
    started ??= startServiceAccess(context, createAccess, accessClosing.signal);
    const hostsFile = await (await started).access.join(pod, sandbox).catch((cause) => {
      const hint = '--container-names off runs containers without them';
      throw new StartError('NetworkNotReady', `cannot set up Service names: ${messageOf(cause)}; ${hint}`, { cause });
    });
    const network = { sandbox: sandbox.Id, address: addressesOf(sandbox).address, hostsFile };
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
      await (await started)?.stopped;
    },
  };
}
