// Runs a Backup's hooks in a pod. Each is recorded in the pod's folder before it starts, so none runs twice, whatever
// order is repeated and whoever restarts.

import { join } from 'node:path';
import { finished } from 'node:stream/promises';
import type { HookCommand, HookOrder } from '../../../gen/berth/internal/v1/backup_hooks_pb.ts';
import { createLimiter } from '../../../libs/basics/async/limiter.ts';
import { createScope, settlesWithin, untilAborted } from '../../../libs/basics/async/wait.ts';
import { BerthError, invalid, messageOf } from '../../../libs/basics/errors/berth-error.ts';
import { replaceFile, writeFlushed } from '../../../libs/basics/files/durable-files.ts';
import { readIfPresent } from '../../../libs/basics/files/private-files.ts';
import { printable } from '../../../libs/basics/text/wording.ts';
import { createTail } from '../commands/capture.ts';
import type { LocalNode } from '../node/local-node.ts';
import type { Instance } from '../runtimes/runtime.ts';

const STEP_WAIT_MS = 1_000;
const OUTPUT_BYTES = 1_024;
/** A hook may leave a process behind that keeps its output open. */
const OUTPUT_WAIT_MS = 100;
const RETRY_MS = 5_000;
const BACKUPS_REMEMBERED = 8;
const INTERRUPTED = 'may not have ended: the agent stopped while it ran';
const UNDONE = 'was undone: its node lost touch with the controller, and ran afterSnapshot';

type Stage = 'before' | 'after';
/** Each stage that has begun has its failure here, or '' if it succeeded. */
type HookRecord = { backup: string } & Partial<Record<Stage, string>>;

interface HookRun {
  readonly failure: Promise<string>;
  stop?(): void;
}

const journalIn = (folder: string): string => join(folder, 'backup-hooks.json');

async function readJournal(folder: string): Promise<HookRecord[]> {
  return JSON.parse((await readIfPresent(journalIn(folder)))?.toString() ?? '[]');
}

async function record(folder: string, change: HookRecord): Promise<void> {
  const all = await readJournal(folder);
  const own = all.find(({ backup }) => backup === change.backup);
  const next = [...all.filter((each) => each !== own), { ...own, ...change }].slice(-BACKUPS_REMEMBERED);
  await replaceFile(journalIn(folder), (draft) => writeFlushed(draft, JSON.stringify(next)));
}

/** Resolves to the failure, or ''. The command is killed only if it has not ended, so it may leave work running. */
async function execute(instance: Instance, hook: HookCommand, stopped: AbortSignal): Promise<string> {
  const [tail, killing] = [createTail(OUTPUT_BYTES), createScope()];
  async function run(): Promise<string> {
    const { stdout, stderr, exitCode } = await instance.exec(hook.command, { signal: killing.signal });
    const ends = [stdout, stderr].map((stream) => finished(stream.on('data', tail.write)).catch(() => {}));
    const code = await exitCode;
    await settlesWithin(OUTPUT_WAIT_MS, Promise.all(ends));
    return code === 0 ? '' : `exited with code ${code}`;
  }
  const running = run().catch((error) => `could not be run: ${messageOf(error)}`);
  const isInTime = await settlesWithin(hook.timeoutSeconds * 1000, Promise.race([running, untilAborted(stopped)]));
  let failure = stopped.aborted ? 'was stopped' : `did not end within ${hook.timeoutSeconds} s`;
  if (isInTime && !stopped.aborted) failure = await running;
  else {
    killing.abort();
    await settlesWithin(RETRY_MS, running);
  }
  const output = printable(Buffer.from(tail.bytes()).toString().trim());
  return failure && output ? `${failure}: ${output}` : failure;
}

export type RunHook = (order: HookOrder) => Promise<{ done: boolean; failure?: string }>;

export function createHookRunner({ pods, log }: Pick<LocalNode, 'pods' | 'log'>, signal: AbortSignal): RunHook {
  const runs = new Map<string, HookRun>();
  const silences = new Map<string, NodeJS.Timeout>();
  const journalLock = createLimiter(1);
  const keyOf = ({ backup, podUid }: HookOrder, stage: Stage): string => `${backup} ${podUid} ${stage}`;

  /** Starts the hook, unless it has begun before. Call it under the lock. */
  async function ensureBegun(order: HookOrder, stage: Stage): Promise<HookRun> {
    const { backup } = order;
    const hook = order[stage] ?? invalid(`the order has no ${stage}-hook`);
    const pod = pods.find(order.namespace, order.pod);
    if (pod?.uid !== order.podUid) throw new BerthError('NotFound', `pod ${order.pod} is not on this node`);
    const known = (await readJournal(pod.folder)).find((each) => each.backup === backup);
    if (stage === 'before' && known?.after !== undefined) return { failure: Promise.resolve(UNDONE) };
    const key = keyOf(order, stage);
    if (known?.[stage] !== undefined) return runs.get(key) ?? { failure: Promise.resolve(known[stage]) };
    const instance = pod.container(hook.container)?.instance;
    if (!instance) throw new BerthError('Aborted', `container ${hook.container} is not running`);
    await record(pod.folder, { backup, [stage]: INTERRUPTED });

    const stopping = createScope();
    const before = runs.get(keyOf(order, 'before'));
    before?.stop?.();
    const failure = Promise.resolve(before?.failure)
      .then(() => execute(instance, hook, stopping.signal))
      .then((outcome) =>
        journalLock(async () => {
          await record(pod.folder, { backup, [stage]: outcome }).catch((err) => log.warn({ err }, 'hook not recorded'));
          runs.delete(key);
          return outcome;
        }),
      );
    const run = { failure, stop: () => stopping.abort() };
    runs.set(key, run);
    return run;
  }

  /** Has the after-hook run in `delayMs`, unless another order comes first. */
  function undoAfter(order: HookOrder, delayMs: number): void {
    const key = keyOf(order, 'after');
    clearTimeout(silences.get(key));
    silences.delete(key);
    if (order.isAfter || order.after === undefined) return;
    async function undo(): Promise<void> {
      silences.delete(key);
      if (signal.aborted) return;
      await journalLock(() => ensureBegun(order, 'after')).catch((err) => {
        log.warn({ err, pod: order.pod }, "a silent Backup's after-hook not started");
        if (pods.find(order.namespace, order.pod)?.uid === order.podUid) undoAfter(order, RETRY_MS);
      });
    }
    silences.set(key, setTimeout(undo, delayMs).unref());
  }

  return async (order) => {
    const { failure } = await journalLock(() => ensureBegun(order, order.isAfter ? 'after' : 'before'));
    undoAfter(order, order.silenceMilliseconds);
    return (await settlesWithin(STEP_WAIT_MS, failure)) ? { done: true, failure: await failure } : { done: false };
  };
}
