import type { ContainerCreateOptions, ContainerInspectInfo } from 'dockerode';
import { createKeyedLimiter } from '../../../../../libs/basics/async/limiter.ts';
import { settlesWithin } from '../../../../../libs/basics/async/wait.ts';
import { hostnameOf } from '../../../network/dns/pod-files.ts';
import {
  type PodIdentity,
  type PodSetup,
  type RuntimeContext,
  type Sandbox,
  StartError,
  type StartOptions,
} from '../../runtime.ts';
import { labelsOf, sandboxSysctls } from '../container-config.ts';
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
import { ensureSandboxImage, SANDBOX_COMMAND } from '../images/sandbox-image.ts';
import { waitForExit } from '../instance.ts';
import { createHostPortsMode } from './host-ports-mode.ts';
import type { NameTools } from './network-namespace.ts';
import { isOnPodNetwork, podNetworkMode } from './pod-network-mode.ts';
import type { SandboxMode, SandboxNetwork } from './sandbox-mode.ts';

const RELEASE_WAIT_MS = 10_000;

export interface EngineSandbox extends Sandbox, SandboxNetwork {
  readonly containerId: string;
}

/** The container that holds each pod's network, host name and IPC. Calls for one pod run one at a time. */
interface Sandboxes {
  ensure(pod: PodSetup, options: StartOptions): Promise<EngineSandbox>;
  /** Undefined unless it runs. An earlier agent may have started it. */
  find(pod: PodIdentity): Promise<EngineSandbox | undefined>;
  /** Stops the sandbox, which frees its ports. */
  release(pod: PodIdentity): Promise<void>;
  /** Removes the sandbox and every container in it. */
  remove(pod: PodIdentity): Promise<void>;
  /** Call it after the engine's `closing` has aborted. */
  closed(): Promise<void>;
}

function sandboxConfig(pod: PodSetup, image: string, mode: SandboxMode): ContainerCreateOptions {
  const network = mode.config(pod);
  return {
    ...network,
    Image: image,
    Entrypoint: [SANDBOX_COMMAND],
    Hostname: hostnameOf(pod.spec, pod.name, pod.namespace),
    Labels: { ...labelsOf(pod), ...network.Labels },
    // The sandbox's program handles no signal, so SIGTERM would only delay the engine's shutdown.
    StopSignal: 'SIGKILL',
    HostConfig: {
      ...network.HostConfig,
      CapDrop: ['ALL'],
      SecurityOpt: ['no-new-privileges'],
      IpcMode: 'shareable',
      Sysctls: sandboxSysctls(pod),
    },
  };
}

/** An engine cannot change a container's network, and a pod may get other ports while nothing of it runs. */
function suits({ Config }: ContainerInspectInfo, pod: PodSetup, mode: SandboxMode): boolean {
  return Object.entries(mode.config(pod).Labels ?? {}).every(([name, value]) => (Config.Labels[name] ?? '') === value);
}

export function createSandboxes(engine: Engine, context: RuntimeContext, tools: NameTools | undefined): Sandboxes {
  const hostPortsMode = createHostPortsMode(engine, context, tools);
  const modeOf = (onPodNetwork: boolean): SandboxMode => (onPodNetwork ? podNetworkMode : hostPortsMode);
  const joined = new Map<string, { sandbox: EngineSandbox; mode: SandboxMode }>();
  const perPod = createKeyedLimiter(1);
  // Shared, so that a burst of pods makes the image once. It is looked for again later, since it may be pruned.
  let image: Promise<string> | undefined;

  async function start(pod: PodSetup, exists: boolean, options: StartOptions): Promise<void> {
    const name = sandboxNameOf(pod);
    if (!exists) {
      image ??= ensureSandboxImage(engine, options).finally(() => {
        image = undefined;
      });
      await createContainer(engine, name, sandboxConfig(pod, await image, modeOf(pod.onPodNetwork)));
    }
    await engine.docker.getContainer(name).start();
  }

  async function leave(pod: PodIdentity): Promise<void> {
    const known = joined.get(pod.uid);
    joined.delete(pod.uid);
    await known?.mode.leave(pod);
  }

  async function killContainers(pod: PodIdentity): Promise<void> {
    await Promise.all((await containerIdsOf(engine, pod)).own.map((id) => sendSignal(engine, id, 'SIGKILL')));
  }

  /** Containers left in a dead sandbox have no network. Ending them has the agent start them in a new one. */
  async function endWithSandbox(pod: PodIdentity, sandbox: EngineSandbox): Promise<void> {
    await sandbox.exited;
    await perPod.run(pod.uid, async () => {
      if (joined.get(pod.uid)?.sandbox !== sandbox) return;
      await leave(pod);
      await killContainers(pod);
    });
  }

  async function join(pod: PodIdentity, found: ContainerInspectInfo | undefined): Promise<EngineSandbox | undefined> {
    const startedAtMs = Date.parse(found?.State.StartedAt ?? '');
    const id = `${found?.Id} ${startedAtMs}`;
    const known = joined.get(pod.uid)?.sandbox;
    if (found?.State.Running && known?.id === id) return known;
    await leave(pod);
    if (found === undefined || engine.closing.aborted) return undefined;
    // One that was restarted has a new network, and has left its containers in the old one.
    if (known || !found.State.Running) await killContainers(pod);
    if (!found.State.Running) return undefined;
    const mode = modeOf(isOnPodNetwork(found));
    const network = await mode.join(pod, found);
    const sandbox = { ...network, id, containerId: found.Id, exited: waitForExit(engine, found.Id, startedAtMs) };
    joined.set(pod.uid, { sandbox, mode });
    endWithSandbox(pod, sandbox).catch((error) => {
      context.log.warn({ pod: pod.name, reason: reasonOf(error) }, 'cannot end the containers of a dead sandbox');
    });
    return sandbox;
  }

  const find = async (pod: PodIdentity) => join(pod, await inspect(engine, sandboxNameOf(pod)));

  /** The sandbox may be new, stopped by a reboot, or running already. */
  async function ensure(pod: PodSetup, options: StartOptions): Promise<EngineSandbox> {
    let old = await inspect(engine, sandboxNameOf(pod));
    if (old && !suits(old, pod, modeOf(pod.onPodNetwork))) old = void (await removeContainersOf(engine, pod));
    const running = await join(pod, old);
    if (running) return running;
    await start(pod, old !== undefined, options).catch(async (cause) => {
      // Another program may have taken a port while the sandbox was down. Engines have no status code for that, so
      // any refusal picks new ports.
      if (!pod.onPodNetwork && httpStatusOf(cause) !== undefined) await pod.replacePorts();
      throw new StartError('CreatePodSandboxError', `cannot make the pod's network: ${reasonOf(cause)}`, { cause });
    });
    const sandbox = await find(pod);
    if (sandbox) return sandbox;
    throw new StartError('CreatePodSandboxError', "the pod's sandbox ended as soon as it started");
  }

  return {
    ensure: (pod, options) => perPod.run(pod.uid, () => ensure(pod, options)),
    find: (pod) => perPod.run(pod.uid, () => find(pod)),
    release: (pod) =>
      perPod.run(pod.uid, async () => {
        await leave(pod);
        await sendSignal(engine, sandboxNameOf(pod), 'SIGKILL');
        await settlesWithin(RELEASE_WAIT_MS, waitForExit(engine, sandboxNameOf(pod)));
      }),
    remove: (pod) => perPod.run(pod.uid, () => leave(pod).then(() => removeContainersOf(engine, pod))),
    async closed() {
      await perPod.idle();
      await hostPortsMode.close();
    },
  };
}
