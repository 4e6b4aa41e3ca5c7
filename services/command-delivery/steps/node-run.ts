import type { MessageInitShape } from '@bufbuild/protobuf';
import type { AttemptOutcome, AttemptReport, GoAheadSchema } from '../../../gen/berth/internal/v1/commands_pb.ts';
import type { Step, StepDrain, StepProgress } from '../../../gen/berth/v1/operation_pb.ts';
import { createScope } from '../../../libs/basics/async/wait.ts';
import { timestamp } from '../../../libs/model/resources/metadata.ts';
import type { DeliveryContext } from '../context.ts';
import type { OrderKind } from '../nodes/agent-link.ts';
import { type AttemptRecord, monotonicMsOf, waitingRecord, withResult } from '../store/records.ts';
import type { ResultWriter } from '../store/result-writer.ts';
import {
  type AttemptEnding,
  EXPIRED,
  endingOf,
  JOURNAL_LOST,
  type ResultLimits,
  SILENT,
  type StopRequest,
} from './endings.ts';

/** After this many interruptions in a row, a repeatable step's outcome is left unknown. */
const INTERRUPTIONS_MAX = 3;
/** A running attempt reports by itself, so it is polled only every this many resend periods. */
const QUIET_RESENDS = 3;

/**
 * unanswered ─▶ queued ─▶ (draining ─▶) asked ─▶ starting ─▶ running ─▶ ending ─▶ ended
 *
 * A node is queued once it answers, asked once its wave has a slot, starting once it is ready, and running once that
 * is stored. Without waves it begins as asked. Any state can lead to ending.
 */
export type NodeRunState = 'unanswered' | 'queued' | 'draining' | 'asked' | 'starting' | 'running' | 'ending' | 'ended';

/** What the nodes of one step share. */
export interface StepScope extends Pick<DeliveryContext, 'agents' | 'drainer' | 'settings' | 'term'> {
  readonly uid: string;
  readonly step: Step;
  readonly resultWriter: ResultWriter;
  /** On the monotonic clock. */
  readonly expiresAtMs: number;
  goAheadFor(node: string): MessageInitShape<typeof GoAheadSchema> & ResultLimits;
  /** Called when a run becomes "unanswered", "queued" or "ended". */
  onStateChange(run: NodeRun): void;
  /** Called when a run's background work throws. */
  onError(error: unknown): void;
}

/** Runs one step on one node: the leader's side of the protocol in commands.proto. */
export class NodeRun {
  record: AttemptRecord;
  state: NodeRunState;
  readonly #scope: StepScope;
  #expiresAtMs: number;
  /** When silence starts to count against a running attempt. */
  #dueAtMs = Number.POSITIVE_INFINITY;
  #reportedAtMs = performance.now();
  #askedAtMs = Number.NEGATIVE_INFINITY;
  /** The agent has reported the attempt as running. */
  #confirmed = false;
  /** Once set, no go-ahead is sent any more. */
  #stop: StopRequest | undefined;
  #drain: { readonly scope: AbortController; readonly over: Promise<unknown> } | undefined;

  constructor(scope: StepScope, record: AttemptRecord) {
    this.#scope = scope;
    this.#expiresAtMs = scope.expiresAtMs;
    this.record = record;
    const { phase, startTime } = record.result;
    if (phase === 'Running') {
      this.state = 'running';
      this.#dueAtMs = monotonicMsOf(startTime) + scope.step.timeoutSeconds * 1000;
    } else if (phase === 'Draining') this.state = 'draining';
    else this.state = scope.step.waves && record.interruptions === 0 ? 'unanswered' : 'asked';
  }

  get node(): string {
    return this.record.result.node;
  }

  isRunning(attempt: number): boolean {
    return this.state === 'running' && attempt === this.record.result.attempt;
  }

  begin(): void {
    if (this.state === 'draining') this.enterWave();
    else this.tick(performance.now());
  }

  enterWave(): void {
    const { drain } = this.#scope.step;
    if (drain === undefined) this.#askToStart();
    else {
      this.state = 'draining';
      const scope = createScope(this.#scope.term.signal);
      const over = this.#drainFirst(drain, scope.signal).catch(this.#scope.onError);
      this.#drain = { scope, over: over.finally(() => scope.abort()) };
    }
  }

  stop(stop: StopRequest): void {
    if (this.state === 'ending' || this.state === 'ended' || this.#stop?.killed) return;
    if (this.state !== 'starting' && this.state !== 'running') this.#end(stop.unstarted);
    else if (stop.killed) {
      this.#stop = stop;
      this.#dueAtMs = Math.min(this.#dueAtMs, performance.now());
      if (this.state === 'running') this.#poll();
    }
  }

  /** Called after this replica was disconnected or suspended, since it could not have received reports then. */
  resetSilence(nowMs: number): void {
    this.#reportedAtMs = nowMs;
  }

  tick(nowMs: number): void {
    const { settings, step } = this.#scope;
    const { commandResend: resendMs, commandGrace: graceMs } = settings;
    if (this.state === 'running') {
      const quietMs = nowMs - Math.max(this.#askedAtMs, this.#confirmed ? this.#reportedAtMs : 0);
      if (nowMs - Math.max(this.#dueAtMs, this.#reportedAtMs) > graceMs) this.#end(SILENT);
      else if (nowMs >= this.#dueAtMs || quietMs >= resendMs * (this.#confirmed ? QUIET_RESENDS : 1)) this.#poll();
    } else if (this.state === 'unanswered' || this.state === 'asked') {
      if (nowMs >= this.#expiresAtMs) this.#end(EXPIRED);
      else if (nowMs - this.#askedAtMs >= resendMs) this.#poll();
      // A node that stops answering gives up its slot in the wave, unless it has been drained for the step.
      if (this.state === 'asked' && step.waves && !step.drain && nowMs - this.#reportedAtMs > graceMs)
        this.#enter('unanswered');
    }
  }

  onReport({ attempt, state: reported, journal, term }: AttemptReport): void {
    const { state, record } = this;
    if (attempt?.number !== record.result.attempt || state === 'ending' || state === 'ended') return;
    this.#reportedAtMs = performance.now();
    if (reported.case === 'outcome') this.#conclude(reported.value);
    else if (state === 'starting' || state === 'draining') return;
    else if (reported.case === 'running') this.#noteRunning(journal, reported.value);
    else if (state === 'running' && journal !== record.journal) this.#end(JOURNAL_LOST);
    else if (reported.case === 'ready') this.#noteReady(journal, reported.value);
    // An answer to a former leader says nothing about this one's go-ahead.
    else if (reported.case === 'stopped' && term === this.#scope.term.id) this.#noteStopped();
  }

  #enter(state: NodeRunState): void {
    this.state = state;
    this.#scope.onStateChange(this);
  }

  #send(kind: OrderKind): void {
    const { agents, uid, step } = this.#scope;
    this.#askedAtMs = performance.now();
    agents.send(this.node, { operation: uid, step: step.name, number: this.record.result.attempt }, kind);
  }

  #poll(): void {
    const stop = this.#stop;
    this.#send(stop ? { case: 'stop', value: { kill: stop.killed !== undefined } } : { case: 'ask', value: {} });
  }

  /** Asks the node to start. Its expiry restarts, so it is waited for as long as a node that was offline at first. */
  #askToStart(): void {
    this.state = 'asked';
    this.#reportedAtMs = performance.now();
    this.#expiresAtMs = this.#reportedAtMs + this.#scope.step.expirySeconds * 1000;
    this.#poll();
  }

  async #drainFirst(options: StepDrain, signal: AbortSignal): Promise<void> {
    const { drainer, resultWriter } = this.#scope;
    // A cordon that someone else set stays when the step is over.
    const cordoned = this.record.cordoned || !(await drainer.isCordoned(this.node));
    if (signal.aborted) return;
    this.record = { ...withResult(this.record, { phase: 'Draining', startTime: timestamp() }), cordoned };
    await resultWriter.save(this.record);
    if (signal.aborted) return;
    let lastMessage = '';
    const onProgress = (message: string): void => {
      if (message !== lastMessage && !signal.aborted) resultWriter.publish(withResult(this.record, { message }));
      lastMessage = message;
    };
    const obstacle = await drainer.drain(this.node, options, { signal, onProgress });
    if (signal.aborted) return;
    if (obstacle === undefined) this.#askToStart();
    else this.#end({ phase: 'Failed', reason: 'NotDrained', message: `not run: the drain stopped at ${obstacle}` });
  }

  #noteReady(journal: string, nonce: string): void {
    const late = performance.now() >= this.#expiresAtMs;
    if (this.state === 'unanswered' || this.state === 'asked') {
      if (late) this.#end(EXPIRED);
      else if (this.state === 'unanswered') this.#enter('queued');
      else this.#sendGoAhead(journal, nonce).catch(this.#scope.onError);
    } else if (this.state === 'running' && this.#confirmed) {
      // Either this report is old, or the agent has lost the attempt. Only in that case will it answer "stopped".
      this.#send({ case: 'stop', value: { kill: false } });
    } else if (this.state === 'running' && !this.#stop) {
      // Either the go-ahead was lost, or this report is older than it. Only the agent can tell, so it is sent another
      // go-ahead, or a stop if the step has expired. Both are harmless if the attempt has started.
      if (late) {
        this.#stop = { unstarted: EXPIRED };
        this.#poll();
      } else this.#sendGoAhead(journal, nonce).catch(this.#scope.onError);
    }
  }

  #noteStopped(): void {
    if (this.#confirmed) this.#end(JOURNAL_LOST);
    else if (this.#stop) this.#end(this.#stop.unstarted);
  }

  #markRunning(journal: string): void {
    this.record = { ...withResult(this.record, { phase: 'Running', startTime: timestamp() }), journal };
    this.#dueAtMs = performance.now() + this.#scope.step.timeoutSeconds * 1000;
  }

  async #sendGoAhead(journal: string, nonce: string): Promise<void> {
    this.state = 'starting';
    this.#markRunning(journal);
    await this.#scope.resultWriter.save(this.record);
    if (this.state !== 'starting') return;
    this.state = 'running';
    this.#reportedAtMs = performance.now();
    if (this.#stop) this.#poll();
    else this.#send({ case: 'goAhead', value: { ...this.#scope.goAheadFor(this.node), nonce } });
  }

  #noteRunning(journal: string, progress: StepProgress): void {
    const { resultWriter, onError } = this.#scope;
    this.#confirmed = true;
    if (this.state !== 'running') {
      // A former leader started it and left no record: the step is unstored, or the store was restored from a backup.
      this.state = 'running';
      this.#markRunning(journal);
      resultWriter.save(this.record).catch(onError);
    }
    const { message = '', done = 0n, total = 0n } = this.record.result.progress ?? {};
    if (progress.message === message && progress.done === done && progress.total === total) return;
    this.record = withResult(this.record, { progress });
    resultWriter.publish(this.record);
  }

  #conclude(outcome: AttemptOutcome): void {
    const limits = this.#scope.goAheadFor(this.node);
    const ending = endingOf(outcome, limits);
    this.record = { ...this.record, logTail: Buffer.from(outcome.logTail.subarray(0, limits.tailLimit)) };
    const { interruptions } = this.record;
    const repeats = this.#scope.step.repeatable && !this.#stop && interruptions < INTERRUPTIONS_MAX;
    if (ending.reason === 'Interrupted' && repeats) this.#repeat(ending).catch(this.#scope.onError);
    else this.#end(ending.reason === 'Killed' ? { ...ending, ...this.#stop?.killed } : ending);
  }

  async #repeat(ending: AttemptEnding): Promise<void> {
    const ended = withResult(this.record, { ...ending, completionTime: timestamp() });
    const { result, round, cordoned, interruptions } = ended;
    const next = { ...result, attempt: result.attempt + 1 };
    this.record = waitingRecord(next, { round, cordoned, interruptions: interruptions + 1 });
    this.#confirmed = false;
    const saved = this.#scope.resultWriter.save(ended, this.record);
    this.#askToStart();
    await saved;
  }

  #end(ending: AttemptEnding): void {
    this.state = 'ending';
    this.#saveEnding(ending).catch(this.#scope.onError);
  }

  /** A node on which the step may have done harm stays cordoned. */
  async #saveEnding(ending: AttemptEnding): Promise<void> {
    const { drainer, resultWriter } = this.#scope;
    if (this.#drain) {
      this.#drain.scope.abort();
      await this.#drain.over;
    }
    const { result, journal } = this.record;
    let { cordoned } = this.record;
    if (cordoned && (ending.phase === 'Succeeded' || (journal === '' && result.attempt === 1))) {
      await drainer.uncordon(this.node);
      cordoned = false;
    }
    const message = [ending.message, cordoned && 'the node stays cordoned'].filter(Boolean).join('; ');
    const final = { ...ending, message, progress: undefined, completionTime: timestamp() };
    this.record = { ...withResult(this.record, final), cordoned };
    await resultWriter.save(this.record);
    this.#enter('ended');
  }
}
