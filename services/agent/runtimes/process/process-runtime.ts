import { existsSync } from 'node:fs';
import { mkdir } from 'node:fs/promises';
import { join } from 'node:path';
import { createScope, sleep } from '../../../../libs/basics/async/wait.ts';
import { createWakeup, type Wakeup } from '../../../../libs/basics/async/wakeup.ts';
import { errnoOf } from '../../../../libs/basics/errors/berth-error.ts';
import { namesIn, removeFolder } from '../../system/paths.ts';
import {
  type Instance,
  type Launch,
  type PodIdentity,
  type Run,
  type Runtime,
  type RuntimeContext,
  runtimeFolderOf,
  type Sandbox,
  StartError,
  type StartOptions,
} from '../runtime.ts';
import { removeCgroup } from './cgroups.ts';
import { markOf, prepareEntry, type RunEntry, readEntry, saveEntry } from './entry.ts';
import { inspectHost } from './host.ts';
import { lastLogLine, readLogs } from './logs.ts';
import { watchProcess } from './process-instance.ts';
import { asSandbox, sandboxCommand, sandboxEntry, sandboxFolderOf } from './sandbox.ts';
import { announceStart, readStarted, shimIsAlive, spawnShim } from './shim.ts';
import { releaseSharedMemory } from './temporary-folders.ts';
import { DEFAULT_SIZE, onTerminal } from './terminal.ts';
import { asProgram } from './variables.ts';

const folderOf = ({ pod, container, attempt }: Run): string =>
  join(runtimeFolderOf(pod, 'process'), `${container}.${attempt}`);

/** Runs a container that has no image as a process on the node. */
export async function openProcessRuntime(context: RuntimeContext): Promise<Runtime> {
  const host = await inspectHost(context);
  const open = createScope();
  const watched = new Map<string, Instance>();

  async function watch(folder: string, wakeup: Wakeup = createWakeup()): Promise<Instance | undefined> {
    let started = await readStarted(folder);
    // The last agent may have died just after starting the shim.
    while (started === undefined && shimIsAlive(folder) && !open.signal.aborted) {
      await sleep(10);
      started = await readStarted(folder);
    }
    const entry = started && (await readEntry(folder));
    if (!started || !entry) return undefined;
    const watching = { processes: host.processes, log: context.log, signal: open.signal };
    const instance = watched.get(folder) ?? watchProcess({ folder, entry, started, wakeup, ...watching });
    watched.set(folder, instance);
    return instance;
  }

  async function discard(folder: string): Promise<void> {
    await (watched.get(folder) ?? (await watch(folder)))?.stop(0);
    const cgroup = (await readEntry(folder))?.cgroup;
    if (cgroup) await removeCgroup(cgroup);
    await removeFolder(folder);
    watched.delete(folder);
  }

  async function makeEmpty(folder: string): Promise<void> {
    if (existsSync(folder)) await discard(folder);
    await mkdir(folder, { recursive: true, mode: 0o700 });
  }

  async function spawn(folder: string, entry: RunEntry, command: readonly string[]): Promise<Instance> {
    const wakeup = createWakeup();
    const { logFileBytes } = context;
    try {
      const stdin = entry.stdin || entry.tty;
      await spawnShim({ folder, command, variables: entry.variables, logFileBytes, stdin }, wakeup.notify);
    } catch (cause) {
      if (errnoOf(cause) !== 'E2BIG') throw cause;
      const message = 'the arguments and variables are more than this system passes to a process; use a volume';
      throw new StartError('CreateContainerConfigError', message, { cause, refused: true });
    }
    const instance = await watch(folder, wakeup);
    if (instance) return instance;
    throw new StartError('CreateContainerError', (await lastLogLine(folder)) || `cannot start a shell in ${folder}`);
  }

  async function start(launch: Launch, { beforeRun }: StartOptions): Promise<Instance> {
    const folder = folderOf(launch);
    await makeEmpty(folder);
    const entry = await prepareEntry(launch, folder, host);
    const inside = [...announceStart(folder), ...entry.steps, ...asProgram([...launch.command, ...launch.args])];
    beforeRun?.(markOf(entry));
    return spawn(folder, entry, entry.tty ? onTerminal(inside, DEFAULT_SIZE, join(folder, 'terminal')) : inside);
  }

  async function findSandbox(pod: PodIdentity): Promise<Sandbox | undefined> {
    const folder = sandboxFolderOf(pod);
    const instance = await watch(folder);
    return instance && asSandbox(folder, instance);
  }

  async function startSandbox(pod: PodIdentity): Promise<Sandbox> {
    const [folder, entry] = [sandboxFolderOf(pod), sandboxEntry()];
    await makeEmpty(folder);
    await saveEntry(folder, entry);
    const sandbox = await asSandbox(folder, await spawn(folder, entry, sandboxCommand(folder)));
    if (sandbox) return sandbox;
    throw new StartError('CreatePodSandboxError', "the pod's sandbox ended as soon as it started");
  }

  return {
    name: 'process',
    version: '',
    limitations: host.limitations,
    isolatesUsers: host.cannotIsolate === undefined,
    serviceAddress: (_service, { routerPort }) => ({ host: '127.0.0.1', port: routerPort }),
    ensureSandbox: async (pod) => (await findSandbox(pod)) ?? startSandbox(pod),
    findSandbox,
    start,
    adopt: (run) => watch(folderOf(run)),
    logs: (run, options) => readLogs(folderOf(run), options),
    remove: (run) => discard(folderOf(run)),
    async releasePod(pod) {
      if (existsSync(sandboxFolderOf(pod))) await discard(sandboxFolderOf(pod));
      await releaseSharedMemory(pod);
    },
    async removePod(pod) {
      const runs = runtimeFolderOf(pod, 'process');
      await Promise.all((await namesIn(runs)).map((name) => discard(join(runs, name))));
      await releaseSharedMemory(pod);
    },
    close: async () => open.abort(),
  };
}
