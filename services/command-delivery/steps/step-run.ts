import { type Step, StepSchema } from '../../../gen/berth/v1/operation_pb.ts';
import { createDeferred } from '../../../libs/basics/async/wait.ts';
import { toBinary } from '../../../libs/basics/codec/codec.ts';
import { hasEnded } from '../../../libs/transport/commands/phases.ts';
import { OUTPUT_MAX_BYTES } from '../../../libs/transport/commands/protocol.ts';
import type { Delivery } from '../context.ts';
import type { AttemptRecord } from '../store/records.ts';
import type { Ledger } from '../store/result-writer.ts';
import { termEnded } from '../store/retry.ts';
import { halt, type Stop } from './endings.ts';
import { NodeRun, type StepScope } from './node-run.ts';
import { waveRoom } from './waves.ts';

/** What all the nodes of one step may store, within a least and a most for each. */
const OUTPUT_BUDGET = { allBytes: 8 * 1024 * 1024, minBytes: 1024, maxBytes: OUTPUT_MAX_BYTES };
const TAIL_BUDGET = { allBytes: 2 * 1024 * 1024, minBytes: 512, maxBytes: 16 * 1024 };
const TICKS_PER_PERIOD = 4;

export interface StepPlan {
  /** The operation's, or an unstored step's own. */
  readonly uid: string;
  readonly operationName: string;
  readonly step: Step;
  /** Where each node stands, in the order in which they take their turns. */
  readonly records: readonly AttemptRecord[];
  readonly round: number;
  readonly input: Uint8Array;
  /** The input stays out of the go-aheads, and each node fetches it. */
  readonly secretInput?: boolean;
  readonly inputCut?: boolean;
  readonly dryRun: boolean;
  readonly keepLog: boolean;
  /** On the monotonic clock. */
  readonly startedAtMs: number;
  readonly ledger: Ledger;
  /** Aborts with a Stop. */
  readonly signal: AbortSignal;
}

function shareOf({ allBytes, minBytes, maxBytes }: typeof OUTPUT_BUDGET, nodes: number): number {
  return Math.min(maxBytes, Math.max(minBytes, Math.floor(allBytes / nodes)));
}

function goAheadsOf(plan: StepPlan): StepScope['goAheadFor'] {
  const { step, records, operationName, input, secretInput, inputCut, dryRun, keepLog } = plan;
  const first = records[0]?.result.node;
  const encoded = toBinary(StepSchema, { ...step, nodes: [], nodeSelector: undefined });
  const common = {
    operationName,
    step: encoded,
    ...(secretInput && input.length > 0 ? { inputWithheld: true } : { input }),
    inputCut,
    dryRun,
    keepLog,
    tailLimit: shareOf(TAIL_BUDGET, records.length),
  };
  // Only the first node's output goes on to the next step.
  const whole = { ...common, outputLimit: OUTPUT_MAX_BYTES };
  const share = { ...common, outputLimit: step.secretOutput && keepLog ? 0 : shareOf(OUTPUT_BUDGET, records.length) };
  return (node) => (node === first ? whole : share);
}

/** Resolves once every node's end is saved. When the term ends it rejects, and leaves the nodes to the next leader. */
export async function runStep(delivery: Delivery, plan: StepPlan): Promise<AttemptRecord[]> {
  const { term, exchange, drains, settings } = delivery;
  const { step, ledger, signal } = plan;
  const finished = createDeferred();
  const begunAtMs = performance.now();
  const tally = { nodes: plan.records.length, succeeded: 0, failed: 0 };
  const runs = new Map<string, NodeRun>();
  const open = new Set<NodeRun>();
  /** Those that count against the size of a wave. */
  const underWay = new Set<NodeRun>();
  let answered = 0;
  let stopped = false;

  function count({ result, round }: AttemptRecord): void {
    const hadTurn = round === plan.round && result.startTime !== '';
    if (result.phase === 'Succeeded') tally.succeeded++;
    else if (hadTurn && (result.phase === 'Failed' || result.phase === 'OutcomeUnknown')) tally.failed++;
  }

  function stopAll(stop: Stop): void {
    stopped = true;
    for (const run of open) run.stop(stop);
  }

  function occupy(run: NodeRun): void {
    underWay.add(run);
    if (step.drain) drains.claimed.add(run.node);
  }

  function vacate(run: NodeRun): void {
    if (underWay.delete(run) && step.drain) drains.claimed.delete(run.node);
  }

  function giveTurns(): void {
    if (step.waves === undefined || stopped) return;
    const room = waveRoom(step.waves, tally);
    if ('halt' in room) {
      stopAll(halt(room.halt));
      return;
    }
    // Turns go in the listed order, not to whoever answers first, so the roll call is given a moment.
    if (answered < open.size - underWay.size && performance.now() - begunAtMs < settings.commandResend) return;
    for (const run of open) {
      if (underWay.size >= room.size) return;
      if (run.stage !== 'queued' || (step.drain && drains.claimed.has(run.node))) continue;
      occupy(run);
      run.takeTurn();
    }
  }

  function onStage(run: NodeRun): void {
    if (run.stage === 'queued') answered++;
    else vacate(run);
    if (run.stage === 'ended') {
      open.delete(run);
      count(run.record);
    }
    if (open.size === 0) finished.resolve();
    else giveTurns();
  }

  let tickedAtMs = begunAtMs;
  function tick(): void {
    const nowMs = performance.now();
    const wasDeaf = !exchange.isConnected() || nowMs - tickedAtMs > settings.commandGrace / 2;
    tickedAtMs = nowMs;
    for (const run of open) {
      if (wasDeaf) run.forgiveSilence(nowMs);
      run.tick(nowMs);
    }
    giveTurns();
  }

  // Who was waiting for a turn is not stored, so under a new leader they get a moment to say that they still are.
  const expiresAtMs = Math.max(
    plan.startedAtMs + step.expirySeconds * 1000,
    step.waves ? begunAtMs + Math.min(settings.commandGrace, step.expirySeconds * 1000) : 0,
  );
  const goAheadFor = goAheadsOf(plan);
  const scope: StepScope = {
    ...delivery,
    uid: plan.uid,
    step,
    ledger,
    expiresAtMs,
    goAheadFor,
    onStage,
    onError: finished.reject,
  };
  for (const record of plan.records) {
    ledger.show(record);
    if (hasEnded(record.result)) count(record);
    else runs.set(record.result.node, new NodeRun(scope, record));
  }
  for (const run of runs.values()) {
    open.add(run);
    if (run.stage !== 'absent') occupy(run);
  }

  const stopListening = exchange.listen(plan.uid, step.name, {
    hear: (node, report) => runs.get(node)?.hear(report),
    inputFor: (node, attempt) => (runs.get(node)?.isRunning(attempt) ? plan.input : undefined),
  });
  const ticker = setInterval(tick, Math.min(settings.commandResend, settings.commandGrace / 2) / TICKS_PER_PERIOD);
  const onStop = (): void => stopAll(signal.reason);
  const onTermEnd = (): void => finished.reject(termEnded());
  signal.addEventListener('abort', onStop);
  term.signal.addEventListener('abort', onTermEnd);
  try {
    if (term.signal.aborted) throw termEnded();
    if (signal.aborted) onStop();
    giveTurns();
    for (const run of open) run.begin();
    if (open.size > 0) await finished.promise;
    return plan.records.map((record) => runs.get(record.result.node)?.record ?? record);
  } finally {
    stopped = true;
    clearInterval(ticker);
    stopListening();
    signal.removeEventListener('abort', onStop);
    term.signal.removeEventListener('abort', onTermEnd);
    for (const run of underWay) vacate(run);
  }
}
