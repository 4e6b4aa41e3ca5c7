import { randomUUID } from 'node:crypto';
import { create } from '@bufbuild/protobuf';
import {
  type AttemptId,
  AttemptIdSchema,
  type AttemptOrder,
  type AttemptOutcome,
  type AttemptReport,
  AttemptReportSchema,
  type GoAhead,
} from '../../../gen/berth/internal/v1/commands_pb.ts';
import { type StepProgress, StepProgressSchema } from '../../../gen/berth/v1/operation_pb.ts';
import { toBinary } from '../../../libs/basics/codec/codec.ts';
import { invalid, messageOf } from '../../../libs/basics/errors/berth-error.ts';
import type { Logger } from '../../../libs/basics/process/logger.ts';
import type { Bus } from '../../../libs/transport/bus/bus.ts';
import { subjects } from '../../../libs/transport/bus/subjects.ts';
import { isWellFormed, REPORTS_TOPIC } from '../../../libs/transport/commands/protocol.ts';
import type { AttemptJournal } from './journal.ts';
import { type AttemptEnd, outcomeOf } from './outcome.ts';
import type { StepSecrets } from './secrets.ts';

const NONCE_LIFE_MS = 10_000;
/** The highest term is forgotten after this much silence, so that the leader of a rebuilt cluster is obeyed. */
const TERM_LIFE_MS = 60_000;
const HEARTBEAT_MS = 2_000;
const PROGRESS_DELAY_MS = 200;

const INTERRUPTED: AttemptEnd = {
  phase: 'OutcomeUnknown',
  reason: 'Interrupted',
  message: 'the agent stopped while the step was running',
};

const KILLED: AttemptEnd = { phase: 'Cancelled', reason: 'Killed', message: 'killed while it ran' };

export interface AttemptTask {
  readonly attempt: AttemptId;
  readonly key: string;
  readonly goAhead: GoAhead;
  /** Its abort reason is the AttemptEnd to report. */
  readonly signal: AbortSignal;
  progress(progress: StepProgress): void;
}

interface ResponderOptions {
  readonly bus: Bus;
  readonly node: string;
  readonly log: Logger;
  readonly journal: AttemptJournal;
  /** Without it, `execute` must never return a secret outcome. */
  readonly secrets?: Pick<StepSecrets, 'sendReport'>;
  /** When set, the answer for every attempt that has not started. */
  readonly refusal?: AttemptEnd;
  execute(task: AttemptTask): Promise<AttemptOutcome>;
}

/** The agent's side of the protocol in commands.proto. */
export interface Responder {
  receive(order: AttemptOrder): Promise<void>;
  /** Counts an interrupted attempt as running until `cleanUp` has ended, so that no repeat starts beside it. */
  recover(key: string, cleanUp: () => Promise<void>): void;
  /** Stops what is running, and resolves once the journal says so. */
  close(): Promise<void>;
}

interface Run {
  readonly attempt: AttemptId;
  readonly stop: AbortController;
  state: AttemptReport['state'];
  over?: Promise<void>;
}

const keyOf = ({ operation, step, number }: AttemptId): string => `${operation}.${step}.${number}`;

function attemptOf(key: string): AttemptId {
  const [operation, step, number] = key.split('.');
  return create(AttemptIdSchema, { operation, step, number: Number(number) });
}

/** The monotonic clock may stand still while a machine sleeps, and the wall clock may be set back. */
function startStopwatch(): () => number {
  const [monotonicMs, wallMs] = [performance.now(), Date.now()];
  return () => Math.max(performance.now() - monotonicMs, Date.now() - wallMs);
}

export function createResponder({ bus, node, log, journal, secrets, refusal, execute }: ResponderOptions): Responder {
  const subject = subjects.node(node, REPORTS_TOPIC);
  const runs = new Map<string, Run>();
  /** Oldest first. */
  const nonces = new Map<string, { value: string; ageMs(): number }>();
  let highest = { term: 0n, seenAtMs: 0 };
  let closed = false;

  function report(attempt: AttemptId, state: AttemptReport['state']): void {
    const message = create(AttemptReportSchema, { term: highest.term, attempt, journal: journal.id, state });
    if (state.case === 'outcome' && state.value.secret) secrets?.sendReport(keyOf(attempt), message);
    else bus.publish(subject, toBinary(AttemptReportSchema, message));
  }

  function nonceFor(key: string): string {
    for (const [oldKey, { ageMs }] of nonces) {
      if (ageMs() < NONCE_LIFE_MS) break;
      nonces.delete(oldKey);
    }
    const current = nonces.get(key);
    if (current && current.ageMs() < NONCE_LIFE_MS / 2) return current.value;
    const value = randomUUID();
    nonces.delete(key);
    nonces.set(key, { value, ageMs: startStopwatch() });
    return value;
  }

  function launch(key: string, work: (task: Omit<AttemptTask, 'goAhead'>) => Promise<AttemptOutcome>): void {
    const attempt = attemptOf(key);
    const stop = new AbortController();
    const run: Run = { attempt, stop, state: { case: 'running', value: create(StepProgressSchema) } };
    const reportState = (): void => report(attempt, run.state);
    // Reports are also sent unasked, so that the leader learns of an attempt whose operation is gone and kills it.
    const heartbeat = setInterval(reportState, HEARTBEAT_MS);
    let progressDue: NodeJS.Timeout | undefined;

    function progress(value: StepProgress): void {
      if (run.state.case !== 'running') return;
      run.state = { case: 'running', value };
      progressDue ??= setTimeout(() => {
        progressDue = undefined;
        reportState();
      }, PROGRESS_DELAY_MS);
    }

    async function conclude(outcome: AttemptOutcome): Promise<void> {
      clearInterval(heartbeat);
      clearTimeout(progressDue);
      run.state = { case: 'outcome', value: outcome };
      reportState();
      await journal.end(key, outcome);
      runs.delete(key);
    }

    runs.set(key, run);
    run.over = work({ attempt, key, signal: stop.signal, progress })
      .catch((error) => outcomeOf({ phase: 'OutcomeUnknown', reason: 'AgentError', message: messageOf(error) }))
      .then(conclude)
      .catch((err) => log.error({ err, attempt: key }, 'outcome of a step not journalled; keeping it in memory'));
  }

  function start(key: string, goAhead: GoAhead): void {
    nonces.delete(key);
    launch(key, async (task) => {
      try {
        await journal.begin(key);
      } catch (error) {
        const message = `not started, since the journal cannot be written: ${messageOf(error)}`;
        return outcomeOf({ phase: 'Failed', reason: 'JournalFailed', message });
      }
      return execute({ ...task, goAhead });
    });
  }

  /** A running attempt at the same step, which the leader gave up on while this node was cut off. */
  function earlierRunOf({ operation, step, number }: AttemptId): Run | undefined {
    return [...runs.values()].find(
      ({ attempt, state }) =>
        state.case === 'running' && attempt.operation === operation && attempt.step === step && attempt.number < number,
    );
  }

  function answerUnstarted(attempt: AttemptId, key: string, { kind }: AttemptOrder): void {
    const nonce = nonces.get(key);
    const earlier = earlierRunOf(attempt);
    if (refusal) report(attempt, { case: 'outcome', value: outcomeOf(refusal) });
    else if (kind.case === 'stop') {
      nonces.delete(key);
      report(attempt, { case: 'stopped', value: true });
    } else if (earlier) {
      // Nothing is reported, so the leader asks again. The retry starts once the earlier run is over.
      earlier.stop.abort(KILLED);
    } else if (kind.case === 'goAhead' && kind.value.nonce === nonce?.value && nonce.ageMs() < NONCE_LIFE_MS) {
      start(key, kind.value);
    } else report(attempt, { case: 'ready', value: nonceFor(key) });
  }

  return {
    async receive(order) {
      const { term, attempt, kind } = order;
      if (!isWellFormed(attempt) || kind.case === undefined || kind.case === 'readLog')
        invalid('the order is malformed, or of a kind that this agent does not know');
      if (closed || (term < highest.term && performance.now() - highest.seenAtMs < TERM_LIFE_MS)) return;
      highest = { term, seenAtMs: performance.now() };

      // Nothing is awaited between looking an attempt up and starting it, so a repeated go-ahead finds the run.
      const key = keyOf(attempt);
      const run = runs.get(key);
      if (run) {
        if (kind.case === 'stop' && kind.value.kill) run.stop.abort(KILLED);
        report(attempt, run.state);
      } else if (journal.has(key)) {
        const unreadable = { ...INTERRUPTED, reason: 'JournalLost', message: "the node's journal cannot be read" };
        report(attempt, { case: 'outcome', value: (await journal.outcome(key)) ?? outcomeOf(unreadable) });
      } else answerUnstarted(attempt, key, order);
    },
    recover: (key, cleanUp) => launch(key, () => cleanUp().then(() => outcomeOf(INTERRUPTED))),
    async close() {
      closed = true;
      for (const { stop } of runs.values()) stop.abort(INTERRUPTED);
      await Promise.all([...runs.values()].map(({ over }) => over));
    },
  };
}
