import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { findOnPath } from '../test/support/programs.ts';
import type { Figure } from './figures.ts';

const TRIALS = ['idle', 'throughput', 'changes', 'starts'] as const;
export type Trial = (typeof TRIALS)[number];

export interface NetworkOptions {
  readonly runs: number;
  /** Of the Services, the samples and the durations. */
  readonly scale: number;
  readonly trials: readonly Trial[];
}

const PROGRAMS = ['ip', 'iperf3', 'nft', 'nsenter', 'unshare'];
const RUN_TRIALS = fileURLToPath(new URL('network/run-trials.js', import.meta.url));
const UNSHARE = ['--net', '--mount', '--pid', '--fork', '--kill-child', '--mount-proc'];
/** The shell stays as process 1, to reap orphans. It outlasts a Ctrl-C, so that the trials can stop their pods. */
const INIT = `trap '' INT; ip link set lo up; mount -t tmpfs tmpfs /run; "$@" & wait $!`;

/** Runs the trials in namespaces of their own, so that no link, route or rule of this machine changes. */
export async function* measure(
  runs: number,
  { scale, only }: { scale: number; only: readonly string[] },
): AsyncIterable<Figure> {
  if (process.getuid?.() !== 0) throw new Error('network needs root, to make namespaces');
  const missing = PROGRAMS.filter((program) => !findOnPath(program));
  if (missing.length > 0) throw new Error(`network needs ${missing.join(', ')}`);
  const trials = TRIALS.filter((trial) => only.length === 0 || only.includes(trial));
  if (trials.length === 0) throw new Error(`the trials of network are ${TRIALS.join(', ')}`);

  const options = JSON.stringify({ runs, scale, trials } satisfies NetworkOptions);
  const child = spawn('unshare', [...UNSHARE, 'sh', '-ec', INIT, 'sh', process.execPath, RUN_TRIALS, options], {
    stdio: ['ignore', 'pipe', 'inherit'],
    env: { ...process.env, TEST_ISOLATED: 'true' },
  });
  const exited = once(child, 'exit');
  for await (const line of createInterface(child.stdout)) yield JSON.parse(line);
  if ((await exited)[0] !== 0) throw new Error('the trials of network failed');
}
