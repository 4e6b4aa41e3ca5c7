// What the system under test costs, from /proc. A trial starts nothing else, so that is this process's children.
import { readFileSync } from 'node:fs';
import { basename } from 'node:path';

const TICK_MS = 10;
/** The trial's own process, which submits the work and plays the nodes. */
export const DRIVER = 'driver';

const read = (pid: number, file: string): string => readFileSync(`/proc/${pid}/${file}`, 'utf8');

export interface Child {
  readonly pid: number;
  /** A service of Berth's, or a program. */
  readonly name: string;
  readonly args: readonly string[];
}

export function listChildren(): Child[] {
  const pids = read(process.pid, `task/${process.pid}/children`).split(' ').filter(Boolean).map(Number);
  return pids.map((pid) => {
    const [program = '', ...args] = read(pid, 'cmdline').split('\0').slice(0, -1);
    return { pid, args, name: args.includes('serve') ? `${args[args.indexOf('serve') + 1]}` : basename(program) };
  });
}

/** CPU milliseconds so far, by name. */
export function readUsage(): Record<string, number> {
  const usage = [...listChildren(), { pid: process.pid, name: DRIVER }].map(({ pid, name }) => {
    const [user, system] = read(pid, 'stat')
      .replace(/^.*\) /s, '')
      .split(' ')
      .slice(11, 13);
    return [name, (Number(user) + Number(system)) * TICK_MS];
  });
  return Object.fromEntries(usage);
}

export function cpuSince(before: Record<string, number>): Record<string, number> {
  return Object.fromEntries(Object.entries(readUsage()).map(([name, ms]) => [name, ms - (before[name] ?? 0)]));
}

/** The resident sets of all but the driver, summed. */
export function memoryMiB(): number {
  const sizes = listChildren().map(({ pid }) => Number(/VmRSS:\s+(\d+)/.exec(read(pid, 'status'))?.[1] ?? 0));
  return sizes.reduce((sum, kiB) => sum + kiB, 0) / 1024;
}
