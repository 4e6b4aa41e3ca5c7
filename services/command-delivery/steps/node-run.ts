import type { MessageInitShape } from '@bufbuild/protobuf';
import type { AttemptOutcome, AttemptReport, GoAheadSchema } from '../../../gen/berth/internal/v1/commands_pb.ts';
import type { Step, StepDrain, StepProgress } from '../../../gen/berth/v1/operation_pb.ts';
import { createScope } from '../../../libs/basics/async/wait.ts';
import { timestamp } from '../../../libs/model/resources/metadata.ts';
import type { Delivery } from '../context.ts';
import type { OrderKind } from '../nodes/agent-link.ts';
import { type AttemptRecord, waitingRecord, withResult } from '../store/records.ts';
import type { Ledger } from '../store/result-writer.ts';
import { monotonicMsOf } from './clock.ts';
import { EXPIRED, JOURNAL_LOST, type ResultLimits, SILENT, type Stop, type Verdict, verdictOf } from './endings.ts';

/** In a row, after which a repeatable step is left as outcome unknown. */
const INTERRUPTIONS_MAX = 3;
/** A running attempt reports by itself, so it is asked about less often. */
const QUIET_RESENDS = 3;

/**
 * absent ─answers─▶ queued ─its turn─▶ (draining ─▶) called ─ready─▶ starting ─stored─▶ running ─▶ ending ─▶ ended
 *
 * Without waves a node begins as called. Any stage can lead to ending.
 */
export type Stage = 'absent' | 'queued' | 'draining' | 'called' | 'starting' | 'running' | 'ending' | 'ended';

/** What the nodes of one step share. */
export interface StepScope extends Pick<Delivery, 'exchange' | 'drains' | 'settings' | 'term'> {
  readonly uid: string;
  readonly step: Step;
  readonly ledger: Ledger;
  /** On the monotonic clock. */
  readonly expiresAtMs: number;
  goAheadFor(node: string): MessageInitShape<typeof GoAheadSchema> & ResultLimits;
  /** The run has reached "absent", "queued" or "ended". */
  onStage(run: NodeRun): void;
  /** Something that a run was waiting for has thrown. */
  onError(error: unknown): void;
}

/** One node's way through one step: the leader's side of the protocol in commands.proto. */
export class NodeRun {
  record: AttemptRecord;
  stage: Stage;
  readonly #scope: StepScope;
  #expiresAtMs: number;
  /** When silence starts to count against a running attempt. */
  #dueAtMs = Number.POSITIVE_INFINITY;
  #heardAtMs = performance.now();
  #askedAtMs = Number.NEGATIVE_INFINITY;
  /** The agent has said that it is running. */
  #confirmed = false;
  /** Once set, no go-ahead is sent any more. */
  #stop: Stop | undefined;
  #drain: { readonly scope: AbortController; readonly over: Promise<unknown> } | undefined;

  constructor(scope: StepScope, record: AttemptRecord) {
    this.#scope = scope;
    this.#expiresAtMs = scope.expiresAtMs;
    this.record = record;
    const { phase, startTime } = record.result;
    if (phase === 'Running') {
      this.stage = 'running';
      this.#dueAtMs = monotonicMsOf(startTime) + scope.step.timeoutSeconds * 1000;
    } else if (phase === 'Draining') this.stage = 'draining';
    else this.stage = scope.step.waves && record.interruptions === 0 ? 'absent' : 'called';
  }

  get node(): string {
    return this.record.result.node;
  }

  isRunning(attempt: number): boolean {
    return this.stage === 'running' && attempt === this.record.result.attempt;
  }

  begin(): void {
    if (this.stage === 'draining') this.takeTurn();
    else this.tick(performance.now());
  }

  takeTurn(): void {
    const { drain } = this.#scope.step;
    if (drain === undefined) this.#call();
    else {
      this.stage = 'draining';
      const scope = createScope(this.#scope.term.signal);
      const over = this.#drainFirst(drain, scope.signal).catch(this.#scope.onError);
      this.#drain = { scope, over: over.finally(() => scope.abort()) };
    }
  }

  stop(stop: Stop): void {
    if (this.stage === 'ending' || this.stage === 'ended' || this.#stop?.killed) return;
    if (this.stage !== 'starting' && this.stage !== 'running') this.#end(stop.unstarted);
    else if (stop.killed) {
      this.#stop = stop;
      this.#dueAtMs = Math.min(this.#dueAtMs, performance.now());
      if (this.stage === 'running') this.#ask();
    }
  }

  /** While this replica was cut off or asleep, the node's silence meant nothing. */
  forgiveSilence(nowMs: number): void {
    this.#heardAtMs = nowMs;
  }

  tick(nowMs: number): void {
    const { settings, step } = this.#scope;
    const { commandResend: resendMs, commandGrace: graceMs } = settings;
    if (this.stage === 'running') {
      const quietMs = nowMs - Math.max(this.#askedAtMs, this.#confirmed ? this.#heardAtMs : 0);
      if (nowMs - Math.max(this.#dueAtMs, this.#heardAtMs) > graceMs) this.#end(SILENT);
      else if (nowMs >= this.#dueAtMs || quietMs >= resendMs * (this.#confirmed ? QUIET_RESENDS : 1)) this.#ask();
    } else if (this.stage === 'absent' || this.stage === 'called') {
      if (nowMs >= this.#expiresAtMs) this.#end(EXPIRED);
      else if (nowMs - this.#askedAtMs >= resendMs) this.#ask();
      // A node that has gone quiet passes its turn on, unless it is already out of service.
      if (this.stage === 'called' && step.waves && !step.drain && nowMs - this.#heardAtMs > graceMs)
        this.#enter('absent');
    }
  }

  hear({ attempt, state, journal, term }: AttemptReport): void {
    const { stage, record } = this;
    if (attempt?.number !== record.result.attempt || stage === 'ending' || stage === 'ended') return;
    this.#heardAtMs = performance.now();
    if (state.case === 'outcome') this.#conclude(state.value);
    else if (stage === 'starting' || stage === 'draining') return;
    else if (state.case === 'running') this.#noteRunning(journal, state.value);
    else if (stage === 'running' && journal !== record.journal) this.#end(JOURNAL_LOST);
    else if (state.case === 'ready') this.#noteReady(journal, state.value);
    // An answer to a former leader says nothing about this one's go-ahead.
    else if (state.case === 'stopped' && term === this.#scope.term.id) this.#noteStopped();
  }

  #enter(stage: Stage): void {
    this.stage = stage;
    this.#scope.onStage(this);
  }

  #send(kind: OrderKind): void {
    const { exchange, uid, step } = this.#scope;
    this.#askedAtMs = performance.now();
    exchange.send(this.node, { operation: uid, step: step.name, number: this.record.result.attempt }, kind);
  }

  #ask(): void {
    const stop = this.#stop;
    this.#send(stop ? { case: 'stop', value: { kill: stop.killed !== undefined } } : { case: 'ask', value: {} });
  }

  /** The node was there a moment ago, so if it has gone, it is waited for as long as one that was absent at first. */
  #call(): void {
    this.stage = 'called';
    this.#heardAtMs = performance.now();
    this.#expiresAtMs = this.#heardAtMs + this.#scope.step.expirySeconds * 1000;
    this.#ask();
  }

  async #drainFirst(options: StepDrain, signal: AbortSignal): Promise<void> {
    const { drains, ledger } = this.#scope;
    // A cordon that was someone else's stays when the step is over.
    const cordoned = this.record.cordoned || !(await drains.isCordoned(this.node));
    if (signal.aborted) return;
    this.record = { ...withResult(this.record, { phase: 'Draining', startTime: timestamp() }), cordoned };
    await ledger.save(this.record);
    if (signal.aborted) return;
    let shown = '';
    const onProgress = (message: string): void => {
      if (message !== shown && !signal.aborted) ledger.show(withResult(this.record, { message }));
      shown = message;
    };
    const obstacle = await drains.drain(this.node, options, { signal, onProgress });
    if (signal.aborted) return;
    if (obstacle === undefined) this.#call();
    else this.#end({ phase: 'Failed', reason: 'NotDrained', message: `not run: the drain stopped at ${obstacle}` });
  }

  #noteReady(journal: string, nonce: string): void {
    const late = performance.now() >= this.#expiresAtMs;
    if (this.stage === 'absent' || this.stage === 'called') {
      if (late) this.#end(EXPIRED);
      else if (this.stage === 'absent') this.#enter('queued');
      else this.#grant(journal, nonce).catch(this.#scope.onError);
    } else if (this.stage === 'running' && this.#confirmed) {
      // Either this report is an old one, or the agent has forgotten the attempt. Only then is the answer "stopped".
      this.#send({ case: 'stop', value: { kill: false } });
    } else if (this.stage === 'running' && !this.#stop) {
      // Either the go-ahead was lost, or this report is older than it. Only the agent can tell, so it is told to
      // start or told not to, and both are harmless if it already has.
      if (late) {
        this.#stop = { unstarted: EXPIRED };
        this.#ask();
      } else this.#grant(journal, nonce).catch(this.#scope.onError);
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

  async #grant(journal: string, nonce: string): Promise<void> {
    this.stage = 'starting';
    this.#markRunning(journal);
    await this.#scope.ledger.save(this.record);
    if (this.stage !== 'starting') return;
    this.stage = 'running';
    this.#heardAtMs = performance.now();
    if (this.#stop) this.#ask();
    else this.#send({ case: 'goAhead', value: { ...this.#scope.goAheadFor(this.node), nonce } });
  }

  #noteRunning(journal: string, progress: StepProgress): void {
    const { ledger, onError } = this.#scope;
    this.#confirmed = true;
    if (this.stage !== 'running') {
      // Started by a leader whose records are not here: an unstored step, or a store restored from a backup.
      this.stage = 'running';
      this.#markRunning(journal);
      ledger.save(this.record).catch(onError);
    }
    const { message = '', done = 0n, total = 0n } = this.record.result.progress ?? {};
    if (progress.message === message && progress.done === done && progress.total === total) return;
    this.record = withResult(this.record, { progress });
    ledger.show(this.record);
  }

  #conclude(outcome: AttemptOutcome): void {
    const limits = this.#scope.goAheadFor(this.node);
    const verdict = verdictOf(outcome, limits);
    this.record = { ...this.record, logTail: Buffer.from(outcome.logTail.subarray(0, limits.tailLimit)) };
    const { interruptions } = this.record;
    const repeats = this.#scope.step.repeatable && !this.#stop && interruptions < INTERRUPTIONS_MAX;
    if (verdict.reason === 'Interrupted' && repeats) this.#repeat(verdict).catch(this.#scope.onError);
    else this.#end(verdict.reason === 'Killed' ? { ...verdict, ...this.#stop?.killed } : verdict);
  }

  async #repeat(verdict: Verdict): Promise<void> {
    const ended = withResult(this.record, { ...verdict, completionTime: timestamp() });
    const { result, round, cordoned, interruptions } = ended;
    const next = { ...result, attempt: result.attempt + 1 };
    this.record = waitingRecord(next, { round, cordoned, interruptions: interruptions + 1 });
    this.#confirmed = false;
    const saved = this.#scope.ledger.save(ended, this.record);
    this.#call();
    await saved;
  }

  #end(verdict: Verdict): void {
    this.stage = 'ending';
    this.#settle(verdict).catch(this.#scope.onError);
  }

  /** A node on which the step may have done harm stays cordoned. */
  async #settle(verdict: Verdict): Promise<void> {
    const { drains, ledger } = this.#scope;
    if (this.#drain) {
      this.#drain.scope.abort();
      await this.#drain.over;
    }
    const { result, journal } = this.record;
    let { cordoned } = this.record;
    if (cordoned && (verdict.phase === 'Succeeded' || (journal === '' && result.attempt === 1))) {
      await drains.uncordon(this.node);
      cordoned = false;
    }
    const message = [verdict.message, cordoned && 'the node stays cordoned'].filter(Boolean).join('; ');
    const ending = { ...verdict, message, progress: undefined, completionTime: timestamp() };
    this.record = { ...withResult(this.record, ending), cordoned };
    await ledger.save(this.record);
    this.#enter('ended');
  }
}
