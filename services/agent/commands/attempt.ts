import { mkdir } from 'node:fs/promises';
import type { AttemptOutcome } from '../../../gen/berth/internal/v1/commands_pb.ts';
import { StepSchema } from '../../../gen/berth/v1/operation_pb.ts';
import { backoffMs, settlesWithin, sleep, untilAborted } from '../../../libs/basics/async/wait.ts';
import { fromBinary } from '../../../libs/basics/codec/codec.ts';
import { messageOf } from '../../../libs/basics/errors/berth-error.ts';
import { commandsOf } from '../../../libs/model/operations/describe.ts';
import { timestamp } from '../../../libs/model/resources/metadata.ts';
import type { AgentSettings } from '../settings.ts';
import { createTail, type OutputSink } from './capture.ts';
import { type AttemptEnd, outcomeOf, StepFailure } from './outcome.ts';
import type { ProcessFamily } from './process-family.ts';
import type { CommandRegistry } from './registry.ts';
import type { AttemptTask } from './responder.ts';
import type { StepSecrets } from './secrets.ts';
import { createSequence, type Sequence, type SequenceContext, type Transcript } from './sequence.ts';
import type { StepLogs } from './step-logs.ts';

const RETRY = { firstMs: 200, maxMs: 10_000 };
const MESSAGE_MAX_LENGTH = 512;
/** Added to the grace period, so that a program's last output can be read. */
const WIND_DOWN_MS = 1_000;
const NEWLINE = 0x0a;

interface AttemptEnvironment {
  readonly node: string;
  readonly folder: string;
  readonly registry: CommandRegistry;
  readonly logs: StepLogs;
  readonly secrets: StepSecrets;
  readonly settings: Pick<AgentSettings, 'commands' | 'commandKillGrace'>;
  familyOf(key: string): ProcessFamily;
}

function createTranscript(sinks: readonly OutputSink[]): Transcript {
  let atLineStart = true;
  function write(bytes: Uint8Array): void {
    if (bytes.length > 0) atLineStart = bytes.at(-1) === NEWLINE;
    for (const sink of sinks) sink.write(bytes);
  }
  return { write, note: (line) => write(Buffer.from(`${atLineStart ? '' : '\n'}[${timestamp()}] ${line}\n`)) };
}

async function tryUntilDone(context: SequenceContext, next: () => Sequence): Promise<AttemptEnd> {
  const { step, signal, transcript, goAhead } = context;
  for (let tries = 1; ; tries++) {
    try {
      await next().run();
      return { phase: 'Succeeded' };
    } catch (error) {
      if (signal.aborted) return signal.reason;
      if (!(error instanceof StepFailure)) throw error;
      const failure: AttemptEnd = { phase: 'Failed', reason: error.reason, message: error.message };
      if (error.final || goAhead.dryRun || tries > step.retries) return failure;
      transcript.note(error.message);
      await sleep(backoffMs(tries, RETRY), signal);
      // The last try is known to have failed, so running out of time here leaves nothing in doubt.
      if (signal.aborted) return signal.reason.reason === 'TimedOut' ? failure : signal.reason;
      transcript.note(`---- try ${tries + 1} of ${step.retries + 1} ----`);
    }
  }
}

async function runUntilStopped(context: SequenceContext, graceMs: number, next: () => Sequence): Promise<AttemptEnd> {
  const { signal, family } = context;
  const tries = tryUntilDone(context, next);
  await Promise.race([tries, untilAborted(signal)]);
  if (!signal.aborted) return tries;
  const [stopped] = await Promise.all([settlesWithin(graceMs + WIND_DOWN_MS, tries), family.terminate()]);
  if (stopped) return tries;
  return { phase: 'OutcomeUnknown', reason: 'NotStopped', message: 'it was told to stop, and may still be running' };
}

/** Fetches a secret input, which the go-ahead leaves out. Resolves to the attempt's end if it was stopped first. */
async function fetchInput(context: SequenceContext, secrets: StepSecrets): Promise<AttemptEnd | undefined> {
  const { attempt, goAhead, signal } = context;
  try {
    if (goAhead.inputWithheld) goAhead.input = await secrets.fetchInput(attempt, signal);
    return undefined;
  } catch (error) {
    if (signal.reason.reason !== 'TimedOut') return signal.reason;
    const message = `not run: its secret input could not be fetched: ${messageOf(error)}`;
    return { phase: 'Failed', reason: 'NoInput', message };
  }
}

/** Runs a step's sequence, with its retries, inside its one timeout. */
export async function runAttempt(task: AttemptTask, environment: AttemptEnvironment): Promise<AttemptOutcome> {
  const { attempt, goAhead } = task;
  const step = fromBinary(StepSchema, goAhead.step);
  const { commands: allowed, commandKillGrace: graceMs } = environment.settings;
  if (allowed === 'handlers' && commandsOf(step).some(({ handler }) => handler === undefined)) {
    return outcomeOf({ phase: 'Failed', reason: 'CommandsOff', message: 'this agent runs only its own handlers' });
  }

  const file = goAhead.keepLog ? environment.logs.append(attempt) : undefined;
  const tail = createTail(goAhead.tailLimit);
  const transcript = createTranscript(file ? [file, tail] : []);
  const stop = new AbortController();
  const { timeoutSeconds } = step;
  const timedOut: AttemptEnd = { phase: 'Failed', reason: 'TimedOut', message: `timed out after ${timeoutSeconds}s` };
  const timer = setTimeout(() => stop.abort(timedOut), timeoutSeconds * 1000);
  const forwardAbort = (): void => stop.abort(task.signal.reason);
  if (task.signal.aborted) forwardAbort();
  else task.signal.addEventListener('abort', forwardAbort);

  const family = environment.familyOf(task.key);
  const context = { ...task, ...environment, step, family, transcript, signal: stop.signal };
  let latest: Sequence | undefined;
  const next = (): Sequence => {
    latest = createSequence(context);
    return latest;
  };
  try {
    if (attempt.number > 1) transcript.note(`==== attempt ${attempt.number} ====`);
    await mkdir(environment.folder, { recursive: true, mode: 0o700 });
    const end = (await fetchInput(context, environment.secrets)) ?? (await runUntilStopped(context, graceMs, next));
    const message = end.message?.slice(0, MESSAGE_MAX_LENGTH);
    if (message) transcript.note(message);
    const logTail = end.phase === 'Succeeded' ? undefined : tail.bytes();
    const produced = latest?.produced();
    const secret = step.secretOutput && !goAhead.dryRun && Boolean(produced?.outputSize);
    return { ...outcomeOf({ ...produced, ...end, message }, logTail), secret };
  } finally {
    clearTimeout(timer);
    file?.close();
  }
}
