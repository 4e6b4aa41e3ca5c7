// Berth removes dead locks itself. `restic unlock` takes a lock of this host's name for dead unless its process takes a
// SIGHUP: that breaks a live lock of a machine with the same name, and after a reboot signals a stranger.

import { readdir, readFile, rm } from 'node:fs/promises';
import { hostname, uptime } from 'node:os';
import { join } from 'node:path';
import { writePrivateFile } from '../../basics/files/private-files.ts';
import { parseLine } from './diagnosis.ts';
import { RepositoryError } from './faults.ts';
import { type RunContext, type RunOptions, runRestic, textOf } from './run.ts';

/** restic's own rule. A live process renews its lock every five minutes. */
const STALE_MS = 30 * 60_000;
/** Reading one costs a run of restic. */
const READ_MAX = 16;
const LOCK_FILE = /^locks\/[0-9a-f]{64}$/;

export interface Lock {
  readonly time: string;
  readonly exclusive: boolean;
  readonly hostname: string;
  readonly pid: number;
}

export interface Machine {
  readonly nowMs: number;
  readonly bootMs: number;
  readonly hostname: string;
  /** The processes that were started here for this repository and did not succeed, and whether each id is a restic now. */
  readonly noted: ReadonlyMap<number, boolean>;
}

export function isDead({ time, hostname, pid }: Lock, machine: Machine): boolean {
  const madeMs = Date.parse(time);
  if (machine.nowMs - madeMs > STALE_MS) return true;
  const isRunning = hostname === machine.hostname ? machine.noted.get(pid) : undefined;
  return isRunning === false || (isRunning === true && madeMs < machine.bootMs);
}

const notesOf = ({ folder }: RunContext): string => join(folder, 'processes');

/** For a command that takes a lock. The note is on disk while restic is still deriving its key. */
export function notingProcess(context: RunContext): RunOptions['onStart'] {
  return async (pid) => {
    const note = join(notesOf(context), String(pid));
    await writePrivateFile(note, '');
    return async (succeeded) => (succeeded ? rm(note, { force: true }) : undefined);
  };
}

async function isRestic(pid: number): Promise<boolean> {
  try {
    if (process.platform !== 'linux') return process.kill(pid, 0);
    return (await readFile(`/proc/${pid}/cmdline`, 'latin1')).includes('restic');
  } catch {
    return false;
  }
}

async function describeMachine(context: RunContext): Promise<Machine> {
  const pids = (await readdir(notesOf(context)).catch(() => [])).map(Number).filter((pid) => pid > 0);
  const noted = new Map(await Promise.all(pids.map(async (pid) => [pid, await isRestic(pid)] as const)));
  return { nowMs: Date.now(), bootMs: Date.now() - 1_000 * uptime(), hostname: hostname(), noted };
}

/** A function that removes the locks whose processes are dead, and resolves to the others. */
export function createLockSweep(context: RunContext): () => Promise<Lock[]> {
  let known = new Map<string, Lock>();

  async function read(path: string): Promise<Lock | undefined> {
    try {
      const text = await textOf(runRestic(context, ['cat', 'lock', path.slice('locks/'.length), '--no-lock']));
      const { time = '', exclusive = false, hostname = '', pid = 0 } = parseLine<Lock>(text);
      return { time, exclusive, hostname, pid };
    } catch (error) {
      // Its owner has just renewed or removed it. If it is unreadable, the command that follows says so.
      if (error instanceof RepositoryError && error.fault !== 'passphrase') return undefined;
      throw error;
    }
  }

  return async () => {
    // Before the listing, so that a process seen dead has no lock that the listing lacks.
    const machine = await describeMachine(context);
    const paths = (await context.files.list('locks')).filter((path) => LOCK_FILE.test(path));
    const live = new Map<string, Lock>();
    let isClean = paths.length <= READ_MAX;
    for (const path of paths.slice(0, READ_MAX)) {
      const lock = known.get(path) ?? (await read(path));
      if (lock === undefined) isClean = false;
      else if (!isDead(lock, machine)) live.set(path, lock);
      // Keys that may only read can still restore.
      else await context.files.remove(path).catch(() => (isClean = false));
    }
    for (const [pid, isRunning] of isClean ? machine.noted : []) {
      if (!isRunning) await rm(join(notesOf(context), String(pid)), { force: true });
    }
    known = live;
    return [...live.values()];
  };
}
