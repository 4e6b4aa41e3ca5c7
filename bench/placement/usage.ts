// What the system under test costs, from /proc. A trial starts nothing else, so that is this process's children.
import { readFileSync } from 'node:fs';
import { basename } from 'node:path';

const TICK_MS = 10;
/** The trial's own process, which submits the work and plays the nodes. */
export const DRIVER = 'driver';

const read = (pid: number, file: string): string => readFileSync(`/proc/${pid}/${file}`, 'utf8');

export interface ChildInfo {
  readonly pid: number;
  /** A service of Berth's, or a program. */
  readonly name: string;
  readonly args: readonly string[];
}

export function listChildren(): ChildInfo[] {
  const pids = read(process.pid, `task/${process.pid}/children`).split(' ').filter(Boolean).map(Number);
  return pids.map((pid) => {
    const [program = '', ...args] = read(pid, 'cmdline').split('\0').slice(0, -1);
    return { pid, args, name: args.includes('serve') ? `${args[args.indexOf('serve') + 1]}` : basename(program) };
  });
}

/** CPU milliseconds so far: the process's own, and those of its children that have ended. */
export function cpuMsOf(pid: number): { own: number; children: number } {
  const [user = 0, system = 0, childrenUser = 0, childrenSystem = 0] = read(pid, 'stat')
    .replace(/^.*\) /s, '')
    .split(' ')
    .slice(11, 15)
    .map(Number);
  return { own: (user + system) * TICK_MS, children: (childrenUser + childrenSystem) * TICK_MS };
}

/** CPU milliseconds so far, by name. */
export function readUsage(): Record<string, number> {
  const processes = [...listChildren(), { pid: process.pid, name: DRIVER }];
  return Object.fromEntries(processes.map(({ pid, name }) => [name, cpuMsOf(pid).own]));
}

export function cpuSince(before: Record<string, number>): Record<string, number> {
  return Object.fromEntries(Object.entries(readUsage()).map(([name, ms]) => [name, ms - (before[name] ?? 0)]));
}

export function residentMiB(pid: number): number {
  return Number(/VmRSS:\s+(\d+)/.exec(read(pid, 'status'))?.[1] ?? 0) / 1024;
}

/** The resident sets of all but the driver, summed. */
export function memoryMiB(): number {
  return listChildren().reduce((sum, { pid }) => sum + residentMiB(pid), 0);
}
