import { type Step, StepSchema, type Waves } from '../../../gen/berth/v1/operation_pb.ts';
import { createDeferred } from '../../../libs/basics/async/wait.ts';
import { toBinary } from '../../../libs/basics/codec/codec.ts';
import { resolveCount } from '../../../libs/model/workloads/bounds.ts';
import { hasEnded } from '../../../libs/transport/commands/phases.ts';
import { OUTPUT_MAX_BYTES } from '../../../libs/transport/commands/protocol.ts';
import type { DeliveryContext } from '../context.ts';
import type { AttemptRecord } from '../store/records.ts';
import type { ResultWriter } from '../store/result-writer.ts';
import { termEnded } from '../store/retry.ts';
import { halt, type StopRequest } from './endings.ts';
import { NodeRun, type StepScope } from './node-run.ts';

interface WaveCounts {
  readonly nodes: number;
  readonly succeeded: number;
  /** Nodes that ran in this round, and failed or left their outcome unknown. */
  readonly failed: number;
}

/** How many nodes may be under way at once, or why no more may start. */
export function waveLimit(waves: Waves, { nodes, succeeded, failed }: WaveCounts): { size: number } | { halt: string } {
  const size = Math.max(1, resolveCount(waves.size, nodes, Math.floor));
  if (succeeded < waves.canary) {
    return failed > 0 ? { halt: 'a canary failed' } : { size: Math.min(size, waves.canary - succeeded) };
  }
  if (failed <= resolveCount(waves.maxFailures, nodes, Math.floor)) return { size };
  return { halt: `${failed} of ${nodes} nodes failed, and at most ${waves.maxFailures} may` };
}

/** The bytes that a step's nodes may store between them, and the least and the most for each node. */
const OUTPUT_BUDGET = { allBytes: 8 * 1024 * 1024, minBytes: 1024, maxBytes: OUTPUT_MAX_BYTES };
const TAIL_BUDGET = { allBytes: 2 * 1024 * 1024, minBytes: 512, maxBytes: 16 * 1024 };
const TICKS_PER_PERIOD = 4;

export interface StepRunOptions {
  /** The operation's uid, or an unstored step's own. */
  readonly uid: string;
  readonly operationName: string;
  readonly step: Step;
  /** Each node's record, in the order in which the nodes enter waves. */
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
  readonly resultWriter: ResultWriter;
  /** Aborts with a StopRequest. */
  readonly signal: AbortSignal;
}

function shareOf({ allBytes, minBytes, maxBytes }: typeof OUTPUT_BUDGET, nodes: number): number {
  return Math.min(maxBytes, Math.max(minBytes, Math.floor(allBytes / nodes)));
}

function goAheadsOf(options: StepRunOptions): StepScope['goAheadFor'] {
  const { step, records, operationName, input, secretInput, inputCut, dryRun, keepLog } = options;
  const first = records[0]?.result.node;
  const common = {
    operationName,
    step: toBinary(StepSchema, { ...step, nodes: [], nodeSelector: undefined }),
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

/** Resolves once every node's result is saved. If the term ends it rejects, and the next leader resumes the step. */
export async function runStep(delivery: DeliveryContext, options: StepRunOptions): Promise<AttemptRecord[]> {
  const { term, agents, drainer, settings } = delivery;
  const { uid, step, resultWriter, signal } = options;
  const finished = createDeferred();
  const begunAtMs = performance.now();
  const counts = { nodes: options.records.length, succeeded: 0, failed: 0 };
  const runs = new Map<string, NodeRun>();
  const open = new Set<NodeRun>();
  /** The runs that count against the size of a wave. */
  const underWay = new Set<NodeRun>();
  let answered = 0;
  let stopped = false;

  function count({ result, round }: AttemptRecord): void {
    const hasRun = round === options.round && result.startTime !== '';
    if (result.phase === 'Succeeded') counts.succeeded++;
    else if (hasRun && (result.phase === 'Failed' || result.phase === 'OutcomeUnknown')) counts.failed++;
  }

  function stopAll(stop: StopRequest): void {
    stopped = true;
    for (const run of open) run.stop(stop);
  }

  function occupy(run: NodeRun): void {
    underWay.add(run);
    if (step.drain) drainer.inUse.add(run.node);
  }

  function vacate(run: NodeRun): void {
    if (underWay.delete(run) && step.drain) drainer.inUse.delete(run.node);
  }

  function fillWave(): void {
    if (step.waves === undefined || stopped) return;
    const limit = waveLimit(step.waves, counts);
    if ('halt' in limit) {
      stopAll(halt(limit.halt));
      return;
    }
    // Nodes start in the listed order, not in order of answering, so all of them get a moment to answer first.
    if (answered < open.size - underWay.size && performance.now() - begunAtMs < settings.commandResend) return;
    for (const run of open) {
      if (underWay.size >= limit.size) return;
      if (run.state !== 'queued' || (step.drain && drainer.inUse.has(run.node))) continue;
      occupy(run);
      run.enterWave();
    }
  }

  function onStateChange(run: NodeRun): void {
    if (run.state === 'queued') answered++;
    else vacate(run);
    if (run.state === 'ended') {
      open.delete(run);
      count(run.record);
    }
    if (open.size === 0) finished.resolve();
    else fillWave();
  }

  let tickedAtMs = begunAtMs;
  function tick(): void {
    const nowMs = performance.now();
    const wasDisconnected = !agents.isConnected() || nowMs - tickedAtMs > settings.commandGrace / 2;
    tickedAtMs = nowMs;
    for (const run of open) {
      if (wasDisconnected) run.resetSilence(nowMs);
      run.tick(nowMs);
    }
    fillWave();
  }

  // Which nodes were queued is not stored, so a new leader gives them a moment to answer again before they expire.
  const expiresAtMs = Math.max(
    options.startedAtMs + step.expirySeconds * 1000,
    step.waves ? begunAtMs + Math.min(settings.commandGrace, step.expirySeconds * 1000) : 0,
  );
  const goAheadFor = goAheadsOf(options);
  const onError = finished.reject;
  const scope: StepScope = { ...delivery, uid, step, resultWriter, expiresAtMs, goAheadFor, onStateChange, onError };
  for (const record of options.records) {
    resultWriter.publish(record);
    if (hasEnded(record.result)) count(record);
    else runs.set(record.result.node, new NodeRun(scope, record));
  }
  for (const run of runs.values()) {
    open.add(run);
    if (run.state !== 'unanswered') occupy(run);
  }

  const stopListening = agents.listen(uid, step.name, {
    onReport: (node, report) => runs.get(node)?.onReport(report),
    inputFor: (node, attempt) => (runs.get(node)?.isRunning(attempt) ? options.input : undefined),
  });
  const ticker = setInterval(tick, Math.min(settings.commandResend, settings.commandGrace / 2) / TICKS_PER_PERIOD);
  const onStop = (): void => stopAll(signal.reason);
  const onTermEnd = (): void => finished.reject(termEnded());
  signal.addEventListener('abort', onStop);
  term.signal.addEventListener('abort', onTermEnd);
  try {
    if (term.signal.aborted) throw termEnded();
    if (signal.aborted) onStop();
    fillWave();
    for (const run of open) run.begin();
    if (open.size > 0) await finished.promise;
    return options.records.map((record) => runs.get(record.result.node)?.record ?? record);
  } finally {
    stopped = true;
    clearInterval(ticker);
    stopListening();
    signal.removeEventListener('abort', onStop);
    term.signal.removeEventListener('abort', onTermEnd);
    for (const run of underWay) vacate(run);
  }
}
