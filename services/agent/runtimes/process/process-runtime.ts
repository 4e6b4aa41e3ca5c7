import { mkdir } from 'node:fs/promises';
import { join } from 'node:path';
import { createScope, sleep } from '../../../../libs/basics/async/wait.ts';
import { createWakeup, type Wakeup } from '../../../../libs/basics/async/wakeup.ts';
import { errnoOf } from '../../../../libs/basics/errors/berth-error.ts';
import { namesIn, removeFolder } from '../../system/paths.ts';
import {
  type Instance,
  type Launch,
  type Run,
  type Runtime,
  type RuntimeContext,
  runtimeFolderOf,
  StartError,
} from '../runtime.ts';
import { removeCgroup } from './cgroups.ts';
import { prepareEntry, readEntry } from './entry.ts';
import { inspectHost } from './host.ts';
import { lastLogLine, readLogs } from './logs.ts';
import { watchProcess } from './process-instance.ts';
import { announceStart, readStarted, shimIsAlive, spawnShim } from './shim.ts';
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

  async function start(launch: Launch): Promise<Instance> {
    const folder = folderOf(launch);
    await discard(folder);
    await mkdir(folder, { recursive: true, mode: 0o700 });
    const entry = await prepareEntry(launch, folder, host);
    const inside = [...announceStart(folder), ...entry.steps, ...asProgram([...launch.command, ...launch.args])];
    const command = entry.tty ? onTerminal(inside, DEFAULT_SIZE, join(folder, 'terminal')) : inside;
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

  return {
    name: 'process',
    version: '',
    limitations: host.limitations,
    isolatesUsers: host.cannotIsolate === undefined,
    serviceAddress: (_service, { routerPort }) => ({ host: '127.0.0.1', port: routerPort }),
    start,
    adopt: (run) => watch(folderOf(run)),
    logs: (run, options) => readLogs(folderOf(run), options),
    remove: (run) => discard(folderOf(run)),
    async removePod(pod) {
      const runs = runtimeFolderOf(pod, 'process');
      await Promise.all((await namesIn(runs)).map((name) => discard(join(runs, name))));
    },
    close: async () => open.abort(),
  };
}
