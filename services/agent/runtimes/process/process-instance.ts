import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { backoffMs, createDeferred, sleep } from '../../../../libs/basics/async/wait.ts';
import type { Wakeup } from '../../../../libs/basics/async/wakeup.ts';
import { BerthError } from '../../../../libs/basics/errors/berth-error.ts';
import { readIfPresent } from '../../../../libs/basics/files/private-files.ts';
import type { Logger } from '../../../../libs/basics/process/logger.ts';
import type { ProcessRow, ReadProcessTable } from '../../system/process-table.ts';
import { identityOf, membersOf, signalIfThere } from '../../system/process-tree.ts';
import { type Exit, type Instance, KILLED } from '../runtime.ts';
import { pidsIn, ranOutOfMemory, removeCgroup, setLimits, usageOf } from './cgroups.ts';
import { markOf } from './entry.ts';
import { lastLogLine } from './logs.ts';
import { attachTo, execIn, type RunFiles } from './sessions.ts';
import { readExit, type StartedProcess, shimIsAlive, watchExit } from './shim.ts';

/** A file watch announces an exit. Polling also finds a shim that was itself killed. */
const POLL_PERIOD_MS = 2_000;
const SWEEP = { firstMs: 2, maxMs: 100 };
/** For the logger to write what is still in the pipe. */
const LOG_DRAIN_MS = 2_000;

interface InstanceOptions extends RunFiles {
  readonly started: StartedProcess;
  /** Wakes the watch when the run may have changed. */
  readonly wakeup: Wakeup;
  readonly processes: ReadProcessTable;
  readonly log: Logger;
  /** Ends the watch, and leaves the run as it is. */
  readonly signal: AbortSignal;
}

export function watchProcess(options: InstanceOptions): Instance {
  const { folder, entry, started, wakeup, processes, log, signal } = options;
  const { pids } = started;
  const { cgroup } = entry;
  const exited = createDeferred<Exit>();
  let seen = new Set<string>();
  /** On the monotonic clock. Set once a stop has been asked for. */
  let forceAtMs: number | undefined;
  let ended = false;

  async function members(): Promise<ProcessRow[]> {
    const [table, cgroupPids] = await Promise.all([processes(), cgroup && pidsIn(cgroup)]);
    // This is checked after the table was read. If the shim lives now, its ids were its own then.
    const helpers = shimIsAlive(folder) ? pids : undefined;
    // The shim's other children are its own tools, such as the one that holds a terminal.
    const isHelper = (row: ProcessRow): boolean => row.parent === helpers?.shim && row.pid !== pids.main;
    const found = membersOf(table, { helpers, cgroupPids, runId: entry.runId, seen }).filter((row) => !isHelper(row));
    seen = new Set(found.map(identityOf));
    return found;
  }

  async function signalAll(name: NodeJS.Signals | number): Promise<number> {
    const found = await members();
    for (const { pid } of found) signalIfThere(pid, name);
    return found.length;
  }

  const mustForce = (): boolean => forceAtMs !== undefined && performance.now() >= forceAtMs;

  async function mainExit(): Promise<Exit | undefined> {
    for (let checks = 1; !signal.aborted; ) {
      const alive = shimIsAlive(folder);
      const exit = await readExit(folder);
      if (exit || !alive) return exit;
      if (mustForce()) await signalAll('SIGKILL');
      await wakeup.wait(signal, forceAtMs === undefined ? POLL_PERIOD_MS : backoffMs(checks++, SWEEP));
    }
    return undefined;
  }

  /** What the main process left behind is killed, at once unless a stop still has grace to give. */
  async function sweep(): Promise<void> {
    for (let sweeps = 1; !signal.aborted; sweeps++) {
      const left = forceAtMs === undefined || mustForce() ? await signalAll('SIGKILL') : (await members()).length;
      if (left === 0) break;
      await sleep(backoffMs(sweeps, SWEEP), signal);
    }
    const giveUpAtMs = performance.now() + LOG_DRAIN_MS;
    while (!signal.aborted && shimIsAlive(folder)) {
      if (performance.now() > giveUpAtMs) signalIfThere(-pids.shim, 'SIGKILL');
      await wakeup.wait(signal, 10);
    }
  }

  async function explain(exit: Exit | undefined): Promise<Exit> {
    if (exit === undefined) {
      const message = 'the process is gone and left no exit code; the machine may have restarted';
      return { code: KILLED, reason: 'ContainerStatusUnknown', message, finishedAtMs: Date.now() };
    }
    // A marker file keeps the cause, since the cgroup will be gone when a later agent adopts this run.
    const marker = join(folder, 'out-of-memory');
    if (exit.code === KILLED && cgroup && (await ranOutOfMemory(cgroup))) await writeFile(marker, '');
    if (exit.code === KILLED && (await readIfPresent(marker))) return { ...exit, reason: 'OOMKilled' };
    const last = exit.code === 0 ? '' : await lastLogLine(folder);
    // Only an error from Berth's own set-up programs is shown. The command's output may hold secrets.
    return /^(berth|env|mount|chroot|unshare|nsenter|setpriv): /.test(last) ? { ...exit, message: last } : exit;
  }

  async function watch(): Promise<void> {
    const unwatch = watchExit(folder, wakeup.notify);
    const exit = await mainExit().finally(unwatch);
    await sweep();
    if (signal.aborted) return;
    const explained = await explain(exit);
    for (let tries = 1; cgroup && !(await removeCgroup(cgroup)) && tries < 20; tries++) {
      await sleep(backoffMs(tries, SWEEP));
    }
    ended = true;
    exited.resolve(explained);
  }

  async function keepWatching(): Promise<void> {
    while (!ended && !signal.aborted) {
      await watch().catch((err) => {
        log.warn({ err, pid: pids.main }, 'cannot watch a process');
        return sleep(1_000, signal);
      });
    }
  }

  function checkRunning(): void {
    if (ended || !shimIsAlive(folder)) throw new BerthError('FailedPrecondition', 'the container is not running');
  }

  void keepWatching();
  return {
    id: `process://${pids.main}`,
    pid: pids.main,
    mark: markOf(entry),
    startedAtMs: started.atMs,
    exited: exited.promise,
    async signal(name) {
      checkRunning();
      if ((await members()).some(({ pid }) => pid === pids.main)) signalIfThere(pids.main, name);
    },
    async stop(graceMs) {
      const first = forceAtMs === undefined;
      forceAtMs = Math.min(forceAtMs ?? Number.POSITIVE_INFINITY, performance.now() + graceMs);
      if (first && graceMs > 0 && !ended) await signalAll(entry.stopSignal ?? 'SIGTERM');
      wakeup.notify();
      await exited.promise;
    },
    async resize(resources) {
      if (!cgroup || ended) return;
      const usedBytes = (await usageOf(cgroup))?.memoryBytes ?? 0;
      // The kernel would enforce the lower limit by killing the process.
      if (resources.memoryLimitBytes > 0 && usedBytes > resources.memoryLimitBytes) {
        throw new BerthError('FailedPrecondition', 'it uses more memory than the new limit');
      }
      await setLimits(cgroup, resources);
    },
    async exec(command, sessionOptions) {
      checkRunning();
      return execIn(options, command, sessionOptions, processes);
    },
    async attach(sessionOptions) {
      checkRunning();
      return attachTo(options, sessionOptions, exited.promise);
    },
    async usage() {
      const counted = cgroup && (await usageOf(cgroup));
      if (counted) return counted;
      const found = await members();
      const sizes = await Promise.all(found.map((row) => row.residentBytes()));
      return {
        cpuMs: found.reduce((sum, { cpuMs }) => sum + cpuMs, 0),
        memoryBytes: sizes.reduce((sum, bytes) => sum + bytes, 0),
      };
    },
  };
}
