import { backoffMs, createScope, sleep } from '../../../../libs/basics/async/wait.ts';
import {
  type Instance,
  type Launch,
  type Runtime,
  type RuntimeContext,
  StartError,
  type StartOptions,
} from '../runtime.ts';
import { containerConfig } from './container-config.ts';
import type { EngineInfo } from './engine/discovery.ts';
import {
  connectEngine,
  containerNameOf,
  createContainer,
  httpStatusOf,
  inspect,
  reasonOf,
  removeContainer,
} from './engine/engine.ts';
import { readLogs } from './engine/streams.ts';
import { runHelper } from './helper.ts';
import { ensureImage } from './images/images.ts';
import { markOf, watchContainer } from './instance.ts';
import type { NameTools } from './network/network-namespace.ts';
import { createSandboxes, type EngineSandbox } from './network/sandboxes.ts';

const ENGINE_RETRY = { firstMs: 50, maxMs: 2_000 };

/** The part of the runtime that talks to the engine. */
export type Containers = Required<
  Omit<
    Runtime,
    'name' | 'version' | 'socket' | 'isolatesUsers' | 'limitations' | 'serviceAddress' | 'untilAway' | 'isMachineRoot'
  >
>;

/** Only 400 and 500 mean a refusal of the container. No answer, or a lost image or sandbox (404, 409), does not. */
function failAs(reason: string): (cause: unknown) => never {
  return (cause) => {
    const refused = [400, 500].includes(httpStatusOf(cause) ?? 0);
    throw new StartError(reason, reasonOf(cause), { cause, refused });
  };
}

function explainAs(reason: string): (cause: unknown) => never {
  return (cause) => {
    throw cause instanceof StartError ? cause : new StartError(reason, reasonOf(cause), { cause });
  };
}

/** Keeps no record of its own: a container is found again by its name. Without `tools`, Services get no names. */
export function createContainers(info: EngineInfo, context: RuntimeContext, tools: NameTools | undefined): Containers {
  const { log, logFileBytes } = context;
  const closing = createScope();
  const engine = connectEngine(info, context.folder, closing.signal);
  const sandboxes = createSandboxes(engine, context, tools);

  /** The sandbox may have died during a pull, and the run's variables may hold its address. */
  async function sandboxOf({ pod, sandbox }: Launch): Promise<EngineSandbox | undefined> {
    if (sandbox === undefined) return undefined;
    const current = await sandboxes.find(pod);
    if (current?.id === sandbox.id) return current;
    throw new StartError('CreatePodSandboxError', "the pod's sandbox ended before the container started");
  }

  async function start(launch: Launch, options: StartOptions): Promise<Instance> {
    const name = containerNameOf(launch);
    const image = await ensureImage(engine, launch, options);
    const { containerId: sandbox, hostsFile, reachableAddress } = (await sandboxOf(launch)) ?? {};
    const config = containerConfig(launch, { engine, image, logFileBytes, sandbox, hostsFile });
    options.signal.throwIfAborted();
    // An earlier try at this run may have got as far as creating it.
    await removeContainer(engine, name);
    const id = await createContainer(engine, name, config).catch(failAs('CreateContainerError'));
    const container = engine.docker.getContainer(id);
    options.beforeRun?.(markOf(engine, id));
    await container.start().catch(failAs('RunContainerError'));
    return watchContainer(engine, await container.inspect(), reachableAddress);
  }

  /** Waits for an engine that is away, since reporting the container as absent would start a second copy. */
  async function inspectWithRetries(name: string): ReturnType<typeof inspect> {
    for (let failures = 1; ; failures++) {
      try {
        return await inspect(engine, name);
      } catch (error) {
        if (httpStatusOf(error) !== undefined || closing.signal.aborted) throw error;
        await sleep(backoffMs(failures, ENGINE_RETRY), closing.signal);
      }
    }
  }

  return {
    ensureSandbox: (pod, options) => sandboxes.ensure(pod, options).catch(explainAs('CreatePodSandboxError')),
    findSandbox: sandboxes.find,
    start: (launch, options) => start(launch, options).catch(explainAs('CreateContainerError')),
    async adopt(run) {
      const found = await inspectWithRetries(containerNameOf(run));
      if (found === undefined || !(Date.parse(found.State.StartedAt) > 0)) return undefined;
      if (!found.State.Running || !context.containers) return watchContainer(engine, found);
      const sandbox = await sandboxes.find(run.pod).catch((error) => {
        log.error({ pod: run.pod.name, reason: reasonOf(error) }, 'a running pod cannot reach Services');
        return undefined;
      });
      return watchContainer(engine, found, sandbox?.reachableAddress);
    },
    logs: (run, options) => readLogs(engine, containerNameOf(run), options),
    remove: (run) => removeContainer(engine, containerNameOf(run)),
    runAsRoot: (command, options) => runHelper(engine, command, options),
    releasePod: sandboxes.release,
    removePod: sandboxes.remove,
    close() {
      closing.abort();
      return sandboxes.closed();
    },
  };
}
