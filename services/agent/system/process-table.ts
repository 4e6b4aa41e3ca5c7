import { readdirSync, readFileSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { runTool } from './shell.ts';

/** Every process of a run inherits this variable, which finds one that has left its parent and its group. */
export const RUN_VARIABLE = 'BERTH_RUN_ID';
/** Fixed by Linux's interface to programs, whatever the kernel's own tick. */
const TICK_MS = 10;

export interface ProcessRow {
  readonly pid: number;
  readonly parent: number;
  readonly group: number;
  /** With the pid, tells a process from a later one that has the same id. */
  readonly born: string;
  readonly cpuMs: number;
  /** On Linux, a page that several processes share counts in part for each. */
  residentBytes(): Promise<number>;
  hasRunId(id: string): boolean;
}

/** The machine's live processes. Zombies are left out. */
export type ReadProcessTable = () => Promise<ProcessRow[]>;

/** Empty for a process that has gone or is not ours to read. */
function readProc(pid: string, file: string): string {
  try {
    return readFileSync(`/proc/${pid}/${file}`, 'latin1');
  } catch {
    return '';
  }
}

/** The kernel walks the process's pages for this, so it is read off the main thread. Only its own user may read it. */
async function proportionalBytesOf(pid: string): Promise<number> {
  const text = await readFile(`/proc/${pid}/smaps_rollup`, 'latin1').catch(() => readProc(pid, 'status'));
  return Number(/^(?:Pss|VmRSS):\s*(\d+)/m.exec(text)?.[1] ?? 0) * 1024;
}

export function hasProc(): boolean {
  return readProc('self', 'stat') !== '';
}

export const readFromProc: ReadProcessTable = async () =>
  readdirSync('/proc').flatMap((pid) => {
    const stat = /^\d/.test(pid) ? readProc(pid, 'stat') : '';
    // The name before these is the program's own choice, and may hold spaces and brackets.
    const fields = stat.slice(stat.lastIndexOf(')') + 2).split(' ');
    if (stat === '' || (fields[0] === 'Z' && fields[17] === '1')) return [];
    let variables: string[] | undefined;
    return {
      pid: Number(pid),
      parent: Number(fields[1]),
      group: Number(fields[2]),
      born: fields[19] ?? '',
      cpuMs: fields.slice(11, 15).reduce((sum, ticks) => sum + Number(ticks) * TICK_MS, 0),
      residentBytes: () => proportionalBytesOf(pid),
      hasRunId(id: string) {
        variables ??= readProc(pid, 'environ').split('\0');
        return variables.includes(`${RUN_VARIABLE}=${id}`);
      },
    };
  });

/** "1-02:03:04" on Linux, "123:04.56" on macOS. */
function parseCpuMs(text: string): number {
  const [clock = '', days = '0'] = text.split('-').reverse();
  const seconds = clock.split(':').reduce((total, part) => total * 60 + Number(part), 0);
  return Math.round((Number(days) * 86_400 + seconds) * 1000);
}

export function parsePs(output: string): ProcessRow[] {
  return output.split('\n').flatMap((line) => {
    const match = /^\s*(\d+)\s+(\d+)\s+(\d+)\s+(\S+)\s+(\d+)\s+(\S+)\s+((?:\S+\s+){4}\d{4})(.*)$/s.exec(line);
    const [, pid, parent, group, state, kib, time = '', born = '', rest = ''] = match ?? [];
    if (state === undefined || state.startsWith('Z')) return [];
    return {
      pid: Number(pid),
      parent: Number(parent),
      group: Number(group),
      born,
      cpuMs: parseCpuMs(time),
      residentBytes: async () => Number(kib) * 1024,
      hasRunId: (id: string) => `${rest} `.includes(` ${RUN_VARIABLE}=${id} `),
    };
  });
}

export const readFromPs: ReadProcessTable = async () => {
  const withEnvironment = process.platform === 'darwin' ? '-axwwE' : 'axwwe';
  const names = ['pid', 'ppid', 'pgid', 'stat', 'rss', 'time', 'lstart', 'command'];
  const columns = names.flatMap((name) => ['-o', `${name}=`]);
  return parsePs(await runTool(['ps', withEnvironment, ...columns]));
};

/** Callers that ask together share one reading, which starts after they asked. */
export function coalesced(read: ReadProcessTable): ReadProcessTable {
  let next: Promise<ProcessRow[]> | undefined;
  return () => {
    next ??= new Promise((resolve) => setTimeout(resolve, 1)).then(() => {
      next = undefined;
      return read();
    });
    return next;
  };
}
