import { mkdir, rmdir, writeFile } from 'node:fs/promises';
import { availableParallelism } from 'node:os';
import { basename, join } from 'node:path';
import { errnoOf } from '../../../../libs/basics/errors/berth-error.ts';
import { readIfPresent } from '../../../../libs/basics/files/private-files.ts';
import { shellQuote } from '../../../../libs/basics/text/shell-quote.ts';
import { ignoring, succeeds } from '../../system/catching.ts';
import type { Resources, RunUsage } from '../runtime.ts';

export const NODE_PREFIX = 'berth-node-';
const PERIOD_US = 100_000;
const QUOTA_MIN_US = 1_000;

/** A cgroup's folder for each controller it has. Version 2 has one folder for all. */
export interface Cgroup {
  readonly version: 1 | 2;
  readonly memory: string;
  readonly cpu?: string;
  readonly cpuacct?: string;
}

function foldersOf({ memory, cpu, cpuacct }: Cgroup): string[] {
  return [...new Set([memory, cpu, cpuacct])].filter((folder) => folder !== undefined);
}

export function childOf({ version, memory, cpu, cpuacct }: Cgroup, name: string): Cgroup {
  return { version, memory: join(memory, name), cpu: cpu && join(cpu, name), cpuacct: cpuacct && join(cpuacct, name) };
}

/** The files that put `resources` in force, and what to write in each. */
export function limitFiles({ version, memory, cpu }: Cgroup, resources: Resources): [path: string, value: string][] {
  const { cpuRequestMilli, cpuLimitMilli, memoryLimitBytes } = resources;
  const quotaUs = cpuLimitMilli && Math.max(QUOTA_MIN_US, (cpuLimitMilli * PERIOD_US) / 1000);
  const files: [folder: string | undefined, name: string, value: string | number][] =
    version === 1
      ? [
          [memory, 'memory.limit_in_bytes', memoryLimitBytes || -1],
          [cpu, 'cpu.cfs_quota_us', quotaUs || -1],
          [cpu, 'cpu.shares', Math.min(262_144, Math.max(2, Math.floor(cpuRequestMilli * 1.024)))],
        ]
      : [
          [memory, 'memory.max', memoryLimitBytes || 'max'],
          [cpu, 'cpu.max', `${quotaUs || 'max'} ${PERIOD_US}`],
          // One core weighs what any other cgroup does by default, as in version 1.
          [cpu, 'cpu.weight', Math.min(10_000, Math.max(1, Math.round(cpuRequestMilli / 10)))],
        ];
  return files.flatMap(([folder, name, value]) => (folder ? [[join(folder, name), String(value)]] : []));
}

export async function setLimits(cgroup: Cgroup, resources: Resources): Promise<void> {
  const writes = limitFiles(cgroup, resources).map(([path, value]) =>
    writeFile(path, value).catch((error) => {
      // Version 1 refuses a quota above the one the agent itself runs under, which then is the limit anyway.
      if (errnoOf(error) !== 'EINVAL' || basename(path) !== 'cpu.cfs_quota_us') throw error;
      return writeFile(path, '-1');
    }),
  );
  await Promise.all(writes);
}

/** For version 2, where a child has only the controllers that its parent hands out. */
export function handOutControllers({ memory, cpu }: Cgroup): Promise<void> {
  return writeFile(join(memory, 'cgroup.subtree_control'), cpu ? '+memory +cpu' : '+memory');
}

/**
 * Also makes the node's own cgroup, which holds every run's. It weighs as much as the machine's cores, so requests
 * rank pods against each other, and a pod without one is not starved by whatever else the machine runs.
 */
export async function createCgroup(cgroup: Cgroup): Promise<void> {
  // First, since a child is what keeps the node's cgroup from being removed.
  await Promise.all(foldersOf(cgroup).map((folder) => mkdir(folder, { recursive: true })));
  const node = childOf(cgroup, '..');
  if (node.version === 2) await handOutControllers(node);
  await setLimits(node, { cpuRequestMilli: availableParallelism() * 1000, cpuLimitMilli: 0, memoryLimitBytes: 0 });
  // Swap would let a process pass its limit. A kernel built without swap has no such file.
  const noSwap = join(cgroup.memory, cgroup.version === 1 ? 'memory.swappiness' : 'memory.swap.max');
  await writeFile(noSwap, '0', { flag: 'r+' }).catch(() => {});
}

/** Shell that moves the shell itself in. In version 1, `tasks` avoids a machine-wide lock that takes milliseconds. */
export function joinScript(cgroup: Cgroup): string {
  const file = cgroup.version === 1 ? 'tasks' : 'cgroup.procs';
  return foldersOf(cgroup)
    .map((folder) => `echo 0 >${shellQuote(join(folder, file))}`)
    .join(' && ');
}

async function read(folder: string | undefined, file: string): Promise<string> {
  return folder === undefined ? '' : ((await readIfPresent(join(folder, file)))?.toString() ?? '');
}

function counter(text: string, name: string): number {
  return Number(new RegExp(`^${name} (\\d+)`, 'm').exec(text)?.[1] ?? 0);
}

export async function pidsIn(cgroup: Cgroup): Promise<Set<number>> {
  return new Set((await read(cgroup.memory, 'cgroup.procs')).split('\n').filter(Boolean).map(Number));
}

export async function ranOutOfMemory({ version, memory }: Cgroup): Promise<boolean> {
  return counter(await read(memory, version === 1 ? 'memory.oom_control' : 'memory.events'), 'oom_kill') > 0;
}

/** Memory is the working set, as in Kubernetes: all of it but the file cache that can be dropped. */
export async function usageOf({ version, memory, cpuacct }: Cgroup): Promise<RunUsage | undefined> {
  if (version === 1 && cpuacct === undefined) return undefined;
  const [used, stat, cpu] = await Promise.all([
    read(memory, version === 1 ? 'memory.usage_in_bytes' : 'memory.current'),
    read(memory, 'memory.stat'),
    version === 1 ? read(cpuacct, 'cpuacct.usage') : read(memory, 'cpu.stat'),
  ]);
  return {
    cpuMs: version === 1 ? Number(cpu) / 1e6 : counter(cpu, 'usage_usec') / 1e3,
    memoryBytes: Math.max(0, Number(used) - counter(stat, 'inactive_file')),
  };
}

/** False while the kernel still counts a process in it. The node's own cgroup goes with its last child. */
export async function removeCgroup(cgroup: Cgroup): Promise<boolean> {
  const removed = await removeFolders(cgroup);
  const node = childOf(cgroup, '..');
  if (removed && basename(node.memory).startsWith(NODE_PREFIX)) await removeFolders(node);
  return removed;
}

async function removeFolders(cgroup: Cgroup): Promise<boolean> {
  const removed = foldersOf(cgroup).map((folder) => succeeds(rmdir(folder).catch(ignoring('ENOENT'))));
  return (await Promise.all(removed)).every(Boolean);
}
