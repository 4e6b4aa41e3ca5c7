import { type ChildProcess, spawn } from 'node:child_process';
import { appendFileSync, renameSync, statSync } from 'node:fs';
import { createInterface } from 'node:readline';
import { backoffMs, createDeferred, createScope, settlesWithin, sleep } from '../../libs/basics/async/wait.ts';
import { BerthError, messageOf } from '../../libs/basics/errors/berth-error.ts';
import type { Logger } from '../../libs/basics/process/logger.ts';

const RESTART_BACKOFF = { firstMs: 100, maxMs: 10_000 };
/** After a run this long, the restart back-off is reset. */
const STEADY_MS = 30_000;
const STOP_GRACE_MS = 8_000;
const LOG_MAX_BYTES = 8 * 1024 * 1024;

/**
 * A shell script that execs the program and leaves a watcher in its process group. The watcher's stdin closes when this
 * process dies, even by SIGKILL, and the watcher then kills the group. So no orphan keeps a port or a data folder.
 */
const ORPHAN_GUARD = 'exec 3<&0 </dev/null; (read -r _ <&3; kill -KILL 0) >/dev/null 2>&1 & exec "$@" 3<&-';

interface SuperviseOptions {
  readonly name: string;
  readonly program: string;
  /** Called at every start. */
  args(): readonly string[];
  readonly env?: NodeJS.ProcessEnv;
  readonly logFile: string;
  readonly logMaxBytes?: number;
  /** Matches the log line that shows the program is serving. */
  readonly readyLine: RegExp;
  onLine?(line: string): void;
  readonly log: Logger;
}

export interface Supervised {
  /** Fails if the program ends before it has ever been ready, and it is then not started again. */
  readonly ready: Promise<void>;
  /** Does nothing until the program serves. An earlier signal could kill it, and it reads its files at start anyway. */
  signal(signal: NodeJS.Signals): void;
  close(): Promise<void>;
}

/** Appends lines to `path`, which becomes `path.1` when it passes `maxBytes`. */
function openBoundedLog(path: string, maxBytes: number): (line: string) => void {
  let bytes = statSync(path, { throwIfNoEntry: false })?.size ?? 0;
  return (line) => {
    try {
      if (bytes >= maxBytes) {
        bytes = 0;
        renameSync(path, `${path}.1`);
      }
      appendFileSync(path, `${line}\n`, { mode: 0o600 });
      bytes += Buffer.byteLength(line) + 1;
    } catch {
      // A full disk loses the line, and must not end the server.
    }
  };
}

/** Keeps a program running for as long as this process lives, and no longer. */
export function supervise(options: SuperviseOptions): Supervised {
  const { name, program, logFile, log } = options;
  const record = openBoundedLog(logFile, options.logMaxBytes ?? LOG_MAX_BYTES);
  const open = createScope();
  const ready = createDeferred();
  ready.promise.catch(() => {});
  let child: ChildProcess | undefined;
  let serving = false;
  let hasServed = false;

  /** Resolves to how it ended. */
  async function runOnce(): Promise<string> {
    // The program gets its own process group, so that Ctrl-C does not kill it while Berth needs it to stop the pods.
    const started = spawn('/bin/sh', ['-c', ORPHAN_GUARD, name, program, ...options.args()], {
      env: { PATH: process.env.PATH, ...options.env },
      detached: true,
    });
    child = started;
    serving = false;
    let lastLine = '';
    for (const input of [started.stdout, started.stderr]) {
      createInterface({ input }).on('line', (line) => {
        record(line);
        lastLine = line;
        options.onLine?.(line);
        if (serving || !options.readyLine.test(line)) return;
        serving = hasServed = true;
        ready.resolve();
      });
    }
    started.once('exit', () => started.stdin.destroy());
    return new Promise((resolve, reject) => {
      started.once('error', reject);
      started.once('close', (code, signal) => resolve(signal ?? `exit code ${code}: ${lastLine}`));
    });
  }

  async function keepRunning(): Promise<void> {
    for (let failures = 1; !open.signal.aborted; failures++) {
      const startedAtMs = performance.now();
      const ending = await runOnce().catch(messageOf);
      if (!hasServed) {
        return ready.reject(new BerthError('FailedPrecondition', `${name} did not start (${ending}); see ${logFile}`));
      }
      if (open.signal.aborted) return;
      if (performance.now() - startedAtMs > STEADY_MS) failures = 1;
      const delayMs = backoffMs(failures, RESTART_BACKOFF);
      log.error({ program: name, ending, delayMs, logFile }, 'a supervised program ended, and will be started again');
      await sleep(delayMs, open.signal);
    }
  }

  const ended = keepRunning();
  return {
    ready: ready.promise,
    signal(signal) {
      if (serving) child?.kill(signal);
    },
    async close() {
      open.abort();
      child?.kill('SIGTERM');
      if (!(await settlesWithin(STOP_GRACE_MS, ended))) child?.kill('SIGKILL');
      await ended;
    },
  };
}
