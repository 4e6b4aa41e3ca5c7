import { type OperationTargets, OperationTargetsSchema } from '../../../gen/berth/internal/v1/commands_pb.ts';
import type { NodeResult, Operation, Step, StepStatus } from '../../../gen/berth/v1/operation_pb.ts';
import { backoffMs, createScope, sleep, untilAborted } from '../../../libs/basics/async/wait.ts';
import { fromBinary, toBinary } from '../../../libs/basics/codec/codec.ts';
import { BerthError, hasCode } from '../../../libs/basics/errors/berth-error.ts';
import { metaOf, timestamp } from '../../../libs/model/resources/metadata.ts';
import { countResults, describeCounts, statusOf } from '../../../libs/transport/commands/phases.ts';
import { put, TRANSACTION_MAX_BYTES, type Transaction } from '../../../libs/transport/store/operations.ts';
import type { DeliveryContext } from '../context.ts';
import { cancellation, OUT_OF_TIME, type StopRequest } from '../steps/endings.ts';
import { runStep, type StepRunOptions } from '../steps/step-run.ts';
import { monotonicMsOf, stepNodeKey, TARGETS } from '../store/records.ts';
import type { ResultWriter } from '../store/result-writer.ts';
import type { StatusWriter } from '../store/status-writer.ts';
import {
  isDone,
  nextRound,
  nodesOfStep,
  retriesAutomatically,
  specOf,
  startingRecord,
  stepsAtStart,
  targetsOf,
} from './rounds.ts';

const COUNTS_PERIOD_MS = 1_000;
const BACKOFF_MAX_MS = 5 * 60_000;
/** The targets are stored in one transaction with the operation. */
const TARGETS_MAX_BYTES = TRANSACTION_MAX_BYTES / 2;

export const DELETED = cancellation('the operation was deleted');

interface OperationRun {
  readonly status: StatusWriter;
  readonly resultWriter: ResultWriter;
  /** Aborted with a StopRequest, by the caller or by the run itself. */
  readonly stop: AbortController;
  readonly dryRun: boolean;
}

type StepInput = Pick<StepRunOptions, 'input' | 'secretInput' | 'inputCut'>;

interface RoundFailure {
  readonly message: string;
  readonly retry: boolean;
}

export function deadlineMsOf(operation: Operation): number {
  const since = statusOf(operation).retry?.time || metaOf(operation).creationTimestamp;
  return monotonicMsOf(since) + specOf(operation).timeoutSeconds * 1000;
}

export function stopAskedFor(operation: Operation): StopRequest | undefined {
  const { cancelledBy } = statusOf(operation);
  return cancelledBy === '' ? undefined : cancellation(`cancelled by ${cancelledBy}`);
}

async function loadOrResolveTargets(
  { store, nodes }: DeliveryContext,
  operation: Operation,
): Promise<[OperationTargets, Transaction]> {
  const location = { collection: TARGETS, key: metaOf(operation).uid };
  const [entry] = statusOf(operation).startTime ? await store.get([location]) : [];
  if (entry) return [fromBinary(OperationTargetsSchema, entry.value), []];
  await nodes.catchUp();
  const targets = targetsOf(specOf(operation), nodes.items);
  const value = toBinary(OperationTargetsSchema, targets);
  if (value.length <= TARGETS_MAX_BYTES) return [targets, [put(location, value)]];
  throw new BerthError('OutOfRange', `its nodes' names take ${value.length} bytes; the limit is ${TARGETS_MAX_BYTES}`);
}

/** Runs an operation to its end, resuming from its stored status. */
export async function runOperation(
  delivery: DeliveryContext,
  { status, resultWriter, stop, dryRun }: OperationRun,
): Promise<void> {
  const { uid, name } = metaOf(status.current());
  const spec = specOf(status.current());
  const { signal } = stop;
  const stored = statusOf(status.current()).steps;
  let steps = stored.length > 0 ? stored : stepsAtStart(spec, []);
  /** What must be stored with the first step's start. */
  let unsaved: Transaction = [];

  async function write(change: Parameters<StatusWriter['write']>[0]): Promise<void> {
    if (!(await status.write({ ...change, steps }, unsaved))) stop.abort(DELETED);
    unsaved = [];
    // The write has just read the operation, so a cancellation is always seen before the next step starts.
    const asked = stopAskedFor(status.current());
    if (asked) stop.abort(asked);
  }

  function setStep(index: number, change: Partial<StepStatus>): void {
    steps = steps.map((step, position) => (position === index ? { ...step, ...change } : step));
  }

  const resultsOf = ({ name: step }: Step, nodes: readonly string[]): NodeResult[] =>
    nodes.flatMap((node) => resultWriter.latest.get(stepNodeKey({ step, node }))?.result ?? []);

  async function deliver(index: number, step: Step, nodes: string[], given: StepInput): Promise<void> {
    const operation = status.current();
    const records = nodes.map((node) =>
      startingRecord(resultWriter.latest.get(stepNodeKey({ step: step.name, node })), { node, step, operation }),
    );
    const startTime = steps[index]?.startTime || timestamp();
    setStep(index, { phase: 'Running', startTime, ...countResults(records.map(({ result }) => result)) });
    await write({ phase: 'Running', message: '', startTime: statusOf(operation).startTime || startTime });

    let written = '';
    const counter = setInterval(() => {
      const counts = countResults(resultsOf(step, nodes));
      if (describeCounts(counts) === written) return;
      written = describeCounts(counts);
      setStep(index, counts);
      // This fails only when the term ends, which also ends the step.
      write({}).catch(() => {});
    }, COUNTS_PERIOD_MS);
    const { round } = statusOf(operation);
    const options = { uid, operationName: name, step, records, round, dryRun, keepLog: !dryRun, resultWriter, signal };
    const startedAtMs = monotonicMsOf(startTime);
    await runStep(delivery, { ...options, ...given, startedAtMs }).finally(() => clearInterval(counter));
  }

  /** Undefined if every step succeeded, or was skipped or ignored. */
  async function runRound(targets: OperationTargets): Promise<RoundFailure | undefined> {
    let given: StepInput = { input: Buffer.from(spec.input) };
    for (const [index, step] of spec.steps.entries()) {
      const nodes = nodesOfStep(targets, index);
      const before = steps[index];
      if (nodes.length === 0) setStep(index, { phase: 'Skipped' });
      else if (before && !isDone(before)) {
        // A step that a former leader left running still has nodes to stop.
        if (signal.aborted && before.phase !== 'Running') return { message: '', retry: false };
        await deliver(index, step, nodes, given);
        const results = resultsOf(step, nodes);
        const counts = countResults(results);
        const ignored = (step.ignoreErrors || spec.ignoreErrors) && !signal.aborted;
        const failed = signal.aborted && signal.reason !== OUT_OF_TIME ? 'Cancelled' : 'Failed';
        const phase = counts.succeeded === nodes.length ? 'Succeeded' : ignored ? 'Ignored' : failed;
        setStep(index, { phase, ...counts });
        if (phase === failed) {
          const retry = !dryRun && !signal.aborted && retriesAutomatically(status.current(), step, results);
          return { message: `step ${step.name}: ${describeCounts(counts)}`, retry };
        }
      }
      const [first] = resultsOf(step, nodes.slice(0, 1));
      const input = first?.phase === 'Succeeded' && !dryRun ? first.output : new Uint8Array();
      const inputCut = input.length > 0 && input.length < (first?.outputSize ?? 0);
      if (first) given = { input, inputCut, secretInput: step.secretOutput };
    }
    return undefined;
  }

  async function pauseForRetry({ message }: RoundFailure): Promise<void> {
    const { automaticRetries, retry } = statusOf(status.current());
    const { round } = nextRound(status.current());
    steps = stepsAtStart(spec, steps);
    const backoff = { firstMs: delivery.settings.operationBackoff, maxMs: BACKOFF_MAX_MS };
    const waitMs = backoffMs(automaticRetries + 1, backoff);
    await write({
      round,
      automaticRetries: automaticRetries + 1,
      retry: retry && { ...retry, includeUnknown: false },
      message: `${message}; retry ${automaticRetries + 1} of ${spec.backoffLimit} in ${waitMs / 1000}s`,
    });
    const pause = createScope(delivery.term.signal);
    void untilAborted(signal).then(() => pause.abort());
    await sleep(waitMs, pause.signal);
    pause.abort();
  }

  async function runRounds(): Promise<RoundFailure | undefined> {
    if (signal.aborted && stored.length === 0) return { message: '', retry: false };
    let targets: OperationTargets;
    try {
      [targets, unsaved] = await loadOrResolveTargets(delivery, status.current());
    } catch (error) {
      if (hasCode(error, 'NotFound', 'OutOfRange')) return { message: error.message, retry: false };
      throw error;
    }
    for (;;) {
      const failure = await runRound(targets);
      if (!failure?.retry) return failure;
      await pauseForRetry(failure);
    }
  }

  function finalStatusOf(failure: RoundFailure | undefined): { phase: string; message: string } {
    if (failure === undefined) return { phase: 'Succeeded', message: '' };
    if (!signal.aborted) return { phase: 'Failed', message: failure.message };
    const timedOut = signal.reason === OUT_OF_TIME;
    const why = timedOut
      ? `timed out after ${spec.timeoutSeconds}s`
      : `cancelled by ${statusOf(status.current()).cancelledBy}`;
    return { phase: timedOut ? 'Failed' : 'Cancelled', message: [why, failure.message].filter(Boolean).join('; ') };
  }

  const leftMs = deadlineMsOf(status.current()) - performance.now();
  const asked = stopAskedFor(status.current());
  if (asked || leftMs <= 0) stop.abort(asked ?? OUT_OF_TIME);
  const deadline = setTimeout(() => stop.abort(OUT_OF_TIME), Math.max(0, leftMs));
  try {
    const failure = await runRounds();
    steps = steps.map((step) => (step.phase === 'Pending' ? { ...step, phase: 'Skipped' } : step));
    await write({ ...finalStatusOf(failure), completionTime: timestamp() });
  } finally {
    clearTimeout(deadline);
  }
}
