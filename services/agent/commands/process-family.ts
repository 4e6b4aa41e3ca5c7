import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, openSync } from 'node:fs';
import type { Socket } from 'node:net';
import { devNull } from 'node:os';
import { settlesWithin, sleep } from '../../../libs/basics/async/wait.ts';
import { errnoOf, messageOf } from '../../../libs/basics/errors/berth-error.ts';
import { type ProcessRow, type ReadProcessTable, RUN_VARIABLE } from '../system/process-table.ts';
import { identityOf, signalIfThere, withDescendants } from '../system/process-tree.ts';
import type { OutputSink } from './capture.ts';
import { StepFailure } from './outcome.ts';

const KILL_POLL_MS = 25;
/** A process that is stuck in the kernel cannot be killed, and must not hold the result back for ever. */
const KILL_WAIT_MS = 2_000;
/** A daemon that a program has left behind may hold its output open. */
const OUTPUT_WAIT_MS = 200;

interface Program {
  readonly command: readonly string[];
  readonly variables: Readonly<Record<string, string>>;
  readonly folder: string;
  /** Without input, reading standard input is an error, as under nohup. An empty input would look like real data. */
  readonly input: Uint8Array | undefined;
  readonly stdout: OutputSink;
  readonly stderr: OutputSink;
}

/** Every process of one attempt, the children of programs that have ended included. */
export interface ProcessFamily {
  /** Resolves when the program has exited: to its code, or to the signal that ended it. */
  run(program: Program): Promise<number | NodeJS.Signals>;
  /** SIGTERM, then SIGKILL after the grace period. Resolves once none is left. */
  terminate(): Promise<void>;
}

/** The agent's own settings include its credentials. */
function inheritedVariables(): NodeJS.ProcessEnv {
  return Object.fromEntries(Object.entries(process.env).filter(([name]) => !name.startsWith('BERTH_')));
}

function startFailure(program: string, cause: unknown): StepFailure {
  const why = { ENOENT: 'there is no such program', EACCES: 'it is not executable', E2BIG: 'an argument is too long' };
  const code = errnoOf(cause) ?? '';
  const text = code in why ? why[code as keyof typeof why] : messageOf(cause);
  return new StepFailure('StartError', `cannot run ${JSON.stringify(program)}: ${text}`, { cause });
}

/** Every member has `id` in its environment. That finds one that has left its group or outlived the agent. */
export function createProcessFamily(
  id: string,
  { processes, graceMs }: { processes: ReadProcessTable; graceMs: number },
): ProcessFamily {
  /** The process group. It is forgotten once its leader is reaped, since the kernel may then reuse the number. */
  let group: number | undefined;

  return {
    async run({ command: [program = '', ...args], variables, folder, input, stdout, stderr }) {
      const env = { ...inheritedVariables(), ...variables, [RUN_VARIABLE]: id };
      const stdin = input ? 'pipe' : openSync(devNull, 'w');
      try {
        const child = spawn(program, args, { cwd: folder, env, detached: true, stdio: [stdin, 'pipe', 'pipe'] });
        group = child.pid;
        const closed = new Promise((resolve) => child.on('close', resolve));
        const exited = once(child, 'exit');
        await Promise.race([once(child, 'spawn'), exited]);
        // A program need not read its input.
        child.stdin?.on('error', () => {}).end(input);
        child.stdout?.on('data', stdout.write);
        child.stderr?.on('data', stderr.write);
        const [code, signal] = await exited;
        group = undefined;
        await settlesWithin(OUTPUT_WAIT_MS, closed);
        // Later output is read and dropped, since closing the pipe would kill a daemon at its next write.
        for (const stream of [child.stdout, child.stderr]) {
          if (stream?.destroyed === false) (stream.removeAllListeners('data').resume() as Socket).unref();
        }
        return code ?? signal;
      } catch (error) {
        throw startFailure(program, error);
      } finally {
        if (stdin !== 'pipe') closeSync(stdin);
      }
    },
    async terminate() {
      const seen = new Set<string>();
      const isRoot = (row: ProcessRow): boolean => row.group === group || seen.has(identityOf(row)) || row.hasRunId(id);
      const killAtMs = performance.now() + graceMs;
      while (performance.now() < killAtMs + KILL_WAIT_MS) {
        const members = withDescendants(await processes(), isRoot);
        if (members.length === 0) return;
        // A process that starts during the grace period may be cleaning up, so it gets no SIGTERM.
        const signal = performance.now() >= killAtMs ? 'SIGKILL' : seen.size === 0 ? 'SIGTERM' : undefined;
        for (const member of members) {
          seen.add(identityOf(member));
          if (signal) signalIfThere(member.pid, signal);
        }
        await sleep(KILL_POLL_MS);
      }
    },
  };
}
