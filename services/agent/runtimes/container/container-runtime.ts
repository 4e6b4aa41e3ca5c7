import { existsSync } from 'node:fs';
import { mkdir } from 'node:fs/promises';
import { join } from 'node:path';
import { sleep } from '../../../../libs/basics/async/wait.ts';
import { readIfPresent, writePrivateFile } from '../../../../libs/basics/files/private-files.ts';
import { metaOf } from '../../../../libs/model/resources/metadata.ts';
import { type PodIdentity, type Runtime, type RuntimeContext, runtimeFolderOf } from '../runtime.ts';
import type { Containers } from './containers.ts';
import { type EngineDiscovery, findEngine } from './engine/discovery.ts';
import { withReachableUrls } from './network/loopback-urls.ts';
import { findNameTools } from './network/network-namespace.ts';

const AWAY = { pollMs: 2_000, afterMs: 5_000 };
const HOST_NAMES = { docker: 'host.docker.internal', podman: 'host.containers.internal' };

/** Stays with the engine that has the node's containers, and looks for another only when that one is away. */
async function chooseEngine({ containers }: RuntimeContext, lastSocket: string | undefined): Promise<EngineDiscovery> {
  const setting = containers?.engine ?? 'off';
  if (lastSocket === undefined || (containers && setting !== 'auto')) return findEngine(setting, process.env);
  const last = await findEngine('auto', { DOCKER_HOST: lastSocket });
  return last.engine || !containers ? last : findEngine(setting, process.env);
}

async function untilAway(socket: string, signal: AbortSignal): Promise<void> {
  for (let answeredAtMs = performance.now(); performance.now() - answeredAtMs < AWAY.afterMs; ) {
    await sleep(AWAY.pollMs, signal);
    if (signal.aborted) return;
    if ((await findEngine('auto', { DOCKER_HOST: socket })).engine) answeredAtMs = performance.now();
  }
}

/** Runs containers that have an image, on Docker or Podman. Undefined on a machine with neither. */
export async function openContainerRuntime(context: RuntimeContext): Promise<Runtime | undefined> {
  const socketFile = join(context.folder, 'container-engine');
  const lastSocket = (await readIfPresent(socketFile))?.toString();
  const { engine: info, problems } = await chooseEngine(context, lastSocket);
  for (const problem of problems) context.log.warn({ problem }, 'this node will run no images');
  if (info === undefined) return undefined;
  if (info.socket !== lastSocket) await writePrivateFile(socketFile, info.socket);

  const support = context.containers?.names === 'auto' ? findNameTools(info) : { lacking: '--container-names is off' };
  const tools = 'lacking' in support ? undefined : support;
  // dockerode is loaded at the first use, so a machine that merely has an engine starts as fast as any other.
  let loading: Promise<Containers> | undefined;
  const containers = (): Promise<Containers> =>
    (loading ??= import('./containers.ts').then((it) => it.createContainers(info, context, tools)));
  // The folder is made before a pod's first container. A pod without one must not need the engine in order to end.
  const usesEngine = (pod: PodIdentity): boolean => existsSync(runtimeFolderOf(pod, 'container'));
  const containersFor = (pod: PodIdentity): Promise<Containers> =>
    mkdir(runtimeFolderOf(pod, 'container'), { recursive: true }).then(containers);

  return {
    name: 'container',
    version: `${info.product}://${info.version}`,
    socket: info.socket,
    limitations:
      'lacking' in support ? [`Service names do not resolve in containers on host ports: ${support.lacking}`] : [],
    serviceAddress(service, { routerPort }, pod) {
      const { name, namespace } = metaOf(service);
      if (pod.hostNetwork) return { host: '127.0.0.1', port: routerPort };
      return { host: tools?.aliases.of(`${name}.${namespace}`) ?? HOST_NAMES[info.product], port: routerPort };
    },
    ensureSandbox: async (pod, options) => (await containersFor(pod)).ensureSandbox(pod, options),
    findSandbox: async (pod) => (await containers()).findSandbox(pod),
    async start(launch, options) {
      const reachesLoopback = tools || launch.pod.onPodNetwork || launch.pod.spec.hostNetwork;
      const adapted = reachesLoopback ? launch : withReachableUrls(launch, HOST_NAMES[info.product]);
      return (await containersFor(launch.pod)).start(adapted, options);
    },
    adopt: async (run) => (await containers()).adopt(run),
    async *logs(run, options) {
      yield* (await containers()).logs(run, options);
    },
    remove: async (run) => (await containers()).remove(run),
    runAsRoot: async (command, options) => (await containers()).runAsRoot(command, options),
    releasePod: async (pod) => (usesEngine(pod) ? (await containers()).releasePod(pod) : undefined),
    removePod: async (pod) => (usesEngine(pod) ? (await containers()).removePod(pod) : undefined),
    isMachineRoot: info.ownerUid === 0 && info.runsHostPrograms,
    untilAway: (signal) => untilAway(info.socket, signal),
    close: async () => (await loading)?.close(),
  };
}
