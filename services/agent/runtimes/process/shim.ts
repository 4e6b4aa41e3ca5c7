import { spawn } from 'node:child_process';
import { closeSync, constants, openSync, watch } from 'node:fs';
import { stat } from 'node:fs/promises';
import { join } from 'node:path';
import { createDeferred } from '../../../../libs/basics/async/wait.ts';
import { errnoOf } from '../../../../libs/basics/errors/berth-error.ts';
import { readIfPresent } from '../../../../libs/basics/files/private-files.ts';
import { shellQuote } from '../../../../libs/basics/text/shell-quote.ts';
import { before, SH } from '../../system/shell.ts';
import type { Exit } from '../runtime.ts';

/**
 * The parent of every host process. It outlives the agent, so output is still kept and the exit code still recorded
 * while the agent is down. It runs in the run's folder, as the leader of a new session.
 *
 * - `alive` is a FIFO that it holds open. That is how a later agent knows that the recorded process ids are still
 *   these processes: the kernel lets go when the shim dies, whoever gets its id next.
 * - `dd` copies each read at once, and no more reads than fit in the file, so the cap holds for any writer.
 * - `exit` is made first and written over in place, so that it can be watched and needs no space on a full disk.
 * - The command runs in the foreground, since a background one would start with SIGINT ignored.
 */
const SHIM = `
cap=$1 input=$2; shift 2
keep_log() {
  trap '' HUP INT QUIT TERM USR1 USR2
  n=0 size=0
  while :; do
    dd bs=8192 count=$(((cap - size) / 8192)) >>log.$n; failed=$?
    was=$size; size=$(($(wc -c <log.$n || echo -1)))
    [ $size -lt 0 ] && exec cat >/dev/null
    [ $failed = 0 ] && [ $size = $was ] && return
    if [ $size -gt $((cap * 3 / 4)) ]; then rm -f log.$((n - 1)); n=$((n + 1)) size=0; fi
  done
}
trap : HUP INT QUIT TERM USR1 USR2
mkfifo -m 666 alive output input && : >log.0 && echo >exit || exit
exec 4<>alive
keep_log <output 3>&- 4>&- 2>/dev/null &
echo $$ $! >helpers || kill -s KILL 0
(exec "$@" >output 2>&1 <>"$input" 4>&-)
echo $? 1<>exit
wait
kill -s KILL 0
`;

interface Pids {
  /** Also the id of the run's process group. */
  readonly shim: number;
  readonly logger: number;
  readonly main: number;
}

export interface StartedProcess {
  readonly pids: Pids;
  readonly atMs: number;
}

/** Arguments that record the command's process id and tell the agent, if it is still there. */
export function announceStart(folder: string): string[] {
  return before(`echo $$ >${shellQuote(join(folder, 'pid'))} && { (echo started >&3) 2>/dev/null; exec 3>&-; }`);
}

interface ShimOptions {
  readonly folder: string;
  /** Must begin with `announceStart`, or lead to it. */
  readonly command: readonly string[];
  readonly variables: Readonly<Record<string, string>>;
  readonly logFileBytes: number;
  readonly stdin: boolean;
}

/** Resolves once the command has started or failed to. `onExit` is called when the shim itself ends. */
export async function spawnShim(options: ShimOptions, onExit: () => void): Promise<void> {
  const args = [String(options.logFileBytes), options.stdin ? 'input' : '/dev/null', ...options.command];
  const child = spawn(SH, ['-c', SHIM, 'berth-shim', ...args], {
    cwd: options.folder,
    env: options.variables,
    detached: true,
    stdio: ['ignore', 'ignore', 'ignore', 'pipe'],
  });
  const announced = createDeferred();
  child.on('exit', () => announced.resolve());
  child.on('exit', onExit).on('error', announced.reject).unref();
  // Missing when the spawn itself failed.
  const announcements = child.stdio?.[3];
  announcements?.on('data', () => announced.resolve()).on('error', announced.reject);
  await announced.promise.finally(() => announcements?.destroy());
}

/** Calls back when the command's exit is recorded. Where the system has no watch to spare, it never does. */
export function watchExit(folder: string, onExit: () => void): () => void {
  try {
    const watcher = watch(join(folder, 'exit'), { persistent: false }, onExit).on('error', onExit);
    return () => watcher.close();
  } catch {
    return () => {};
  }
}

export function shimIsAlive(folder: string): boolean {
  try {
    closeSync(openSync(join(folder, 'alive'), constants.O_WRONLY | constants.O_NONBLOCK));
    return true;
  } catch (error) {
    if (errnoOf(error) === 'ENXIO' || errnoOf(error) === 'ENOENT') return false;
    throw error;
  }
}

export async function readStarted(folder: string): Promise<StartedProcess | undefined> {
  const [main, helpers] = await Promise.all(['pid', 'helpers'].map((name) => readIfPresent(join(folder, name))));
  const [shim, logger] = String(helpers).split(' ').map(Number);
  const pid = Number(String(main));
  if (!pid || !shim || !logger) return undefined;
  return { pids: { shim, logger, main: pid }, atMs: (await stat(join(folder, 'pid'))).mtimeMs };
}

export async function readExit(folder: string): Promise<Exit | undefined> {
  const path = join(folder, 'exit');
  const text = (await readIfPresent(path))?.toString().trim();
  return text ? { code: Number(text), finishedAtMs: (await stat(path)).mtimeMs } : undefined;
}
