import { type OperationTargets, OperationTargetsSchema } from '../../../gen/berth/internal/v1/commands_pb.ts';
import type { NodeResult, Operation, Step, StepStatus } from '../../../gen/berth/v1/operation_pb.ts';
import { backoffMs, createScope, sleep, untilAborted } from '../../../libs/basics/async/wait.ts';
import { fromBinary, toBinary } from '../../../libs/basics/codec/codec.ts';
import { BerthError, hasCode } from '../../../libs/basics/errors/berth-error.ts';
import { metaOf, timestamp } from '../../../libs/model/resources/metadata.ts';
import { countResults, describeCounts, statusOf } from '../../../libs/transport/commands/phases.ts';
import { put, TRANSACTION_MAX_BYTES, type Transaction } from '../../../libs/transport/store/operations.ts';
import type { Delivery } from '../context.ts';
import { monotonicMsOf } from '../steps/clock.ts';
import { cancellation, OUT_OF_TIME, type Stop } from '../steps/endings.ts';
import { runStep, type StepPlan } from '../steps/step-run.ts';
import { placeOf, ROSTERS } from '../store/records.ts';
import type { Ledger } from '../store/result-writer.ts';
import type { StatusWriter } from '../store/status-writer.ts';
import {
  isDone,
  nextRound,
  nodesOfStep,
  planRoster,
  retriesUnasked,
  specOf,
  startingRecord,
  stepsAtStart,
} from './rounds.ts';

const COUNTS_PERIOD_MS = 1_000;
const BACKOFF_MAX_MS = 5 * 60_000;
/** It is stored in one transaction with the operation. */
const ROSTER_MAX_BYTES = TRANSACTION_MAX_BYTES / 2;

export const DELETED = cancellation('the operation was deleted');

interface OperationRun {
  readonly status: StatusWriter;
  readonly ledger: Ledger;
  /** Aborted with a Stop, from outside or from within. */
  readonly stop: AbortController;
  readonly dryRun: boolean;
}

type StepInput = Pick<StepPlan, 'input' | 'secretInput' | 'inputCut'>;

interface Failure {
  readonly message: string;
  readonly retry: boolean;
}

export function deadlineMsOf(operation: Operation): number {
  const since = statusOf(operation).retry?.time || metaOf(operation).creationTimestamp;
  return monotonicMsOf(since) + specOf(operation).timeoutSeconds * 1000;
}

export function stopAskedFor(operation: Operation): Stop | undefined {
  const { cancelledBy } = statusOf(operation);
  return cancelledBy === '' ? undefined : cancellation(`cancelled by ${cancelledBy}`);
}

async function fixRoster({ store, nodes }: Delivery, operation: Operation): Promise<[OperationTargets, Transaction]> {
  const place = { collection: ROSTERS, key: metaOf(operation).uid };
  const [entry] = statusOf(operation).startTime ? await store.get([place]) : [];
  if (entry) return [fromBinary(OperationTargetsSchema, entry.value), []];
  await nodes.catchUp();
  const roster = planRoster(specOf(operation), nodes.items);
  const value = toBinary(OperationTargetsSchema, roster);
  if (value.length <= ROSTER_MAX_BYTES) return [roster, [put(place, value)]];
  throw new BerthError('OutOfRange', `its nodes' names take ${value.length} bytes; the limit is ${ROSTER_MAX_BYTES}`);
}

/** Takes an operation from wherever its status stands to its end. */
export async function runOperation(delivery: Delivery, { status, ledger, stop, dryRun }: OperationRun): Promise<void> {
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
    // The write has just read the operation, so a request to cancel cannot slip in before the next step.
    const asked = stopAskedFor(status.current());
    if (asked) stop.abort(asked);
  }

  function setStep(index: number, change: Partial<StepStatus>): void {
    steps = steps.map((step, position) => (position === index ? { ...step, ...change } : step));
  }

  const resultsOf = ({ name: step }: Step, nodes: readonly string[]): NodeResult[] =>
    nodes.flatMap((node) => ledger.latest.get(placeOf({ step, node }))?.result ?? []);

  async function deliver(index: number, step: Step, nodes: string[], given: StepInput): Promise<void> {
    const operation = status.current();
    const records = nodes.map((node) =>
      startingRecord(ledger.latest.get(placeOf({ step: step.name, node })), { node, step, operation }),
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
    const plan = { uid, operationName: name, step, records, round, dryRun, keepLog: !dryRun, ledger, signal };
    await runStep(delivery, { ...plan, ...given, startedAtMs: monotonicMsOf(startTime) }).finally(() =>
      clearInterval(counter),
    );
  }

  /** Undefined if every step got through. */
  async function runRound(roster: OperationTargets): Promise<Failure | undefined> {
    let given: StepInput = { input: Buffer.from(spec.input) };
    for (const [index, step] of spec.steps.entries()) {
      const nodes = nodesOfStep(roster, index);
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
          const message = `step ${step.name}: ${describeCounts(counts)}`;
          return { message, retry: !dryRun && !signal.aborted && retriesUnasked(status.current(), step, results) };
        }
      }
      const [first] = resultsOf(step, nodes.slice(0, 1));
      const input = first?.phase === 'Succeeded' && !dryRun ? first.output : new Uint8Array();
      const inputCut = input.length > 0 && input.length < (first?.outputSize ?? 0);
      if (first) given = { input, inputCut, secretInput: step.secretOutput };
    }
    return undefined;
  }

  async function pauseForRetry({ message }: Failure): Promise<void> {
    const { automaticRetries, retry } = statusOf(status.current());
    const { round } = nextRound(status.current());
    steps = stepsAtStart(spec, steps);
    const waitMs = backoffMs(automaticRetries + 1, {
      firstMs: delivery.settings.operationBackoff,
      maxMs: BACKOFF_MAX_MS,
    });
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

  async function runRounds(): Promise<Failure | undefined> {
    if (signal.aborted && stored.length === 0) return { message: '', retry: false };
    let roster: OperationTargets;
    try {
      [roster, unsaved] = await fixRoster(delivery, status.current());
    } catch (error) {
      if (hasCode(error, 'NotFound', 'OutOfRange')) return { message: error.message, retry: false };
      throw error;
    }
    for (;;) {
      const failure = await runRound(roster);
      if (!failure?.retry) return failure;
      await pauseForRetry(failure);
    }
  }

  function endingOf(failure: Failure | undefined): { phase: string; message: string } {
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
    await write({ ...endingOf(failure), completionTime: timestamp() });
  } finally {
    clearTimeout(deadline);
  }
}
