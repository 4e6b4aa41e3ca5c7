import type { Operation } from '../../../gen/berth/v1/operation_pb.ts';
import { createScope } from '../../../libs/basics/async/wait.ts';
import { metaOf, revisionOf } from '../../../libs/model/resources/metadata.ts';
import { isFinished, statusOf } from '../../../libs/transport/commands/phases.ts';
import { createListeners } from '../../../libs/transport/feed/listeners.ts';
import { createTaskQueue } from '../../../libs/transport/manager/task-queue.ts';
import type { DeliveryContext } from '../context.ts';
import { type AttemptRecord, loadRecords } from '../store/records.ts';
import { createResultWriter, type ResultWriter } from '../store/result-writer.ts';
import { createStatusWriter } from '../store/status-writer.ts';
import { DELETED, deadlineMsOf, runOperation, stopAskedFor } from './operation-run.ts';
import { purgeResults, startRetention } from './retention.ts';
import { specOf } from './rounds.ts';

/** Further operations wait until one of these ends. */
const RUNNING_MAX = 1_000;

export interface OperationRunner {
  /** Each node's latest attempt, whether or not the operation is running. */
  resultsOf(uid: string): Promise<ReadonlyMap<string, AttemptRecord>>;
  /** Calls `listener` for each later change to any operation's results, until `signal` aborts. */
  onResult(listener: (uid: string, record: AttemptRecord | undefined) => void, signal: AbortSignal): void;
}

export function isOlder(left: Operation, right: Operation): boolean {
  const [a, b] = [metaOf(left), metaOf(right)];
  return a.creationTimestamp === b.creationTimestamp ? a.name < b.name : a.creationTimestamp < b.creationTimestamp;
}

/** Runs every unfinished operation, including those that a former leader began. Keeps `unfinished` current, by uid. */
export function startRunner(delivery: DeliveryContext, unfinished: Map<string, Operation>): OperationRunner {
  const { term, store, operations } = delivery;
  const stops = new Map<string, AbortController>();
  const resultWriters = new Map<string, ResultWriter>();
  const deleted = new Set<string>();
  /** The uid of the operation that each queue is running. */
  const heads = new Map<string, string>();
  const results = createListeners<AttemptRecord>();
  const tasks = createTaskQueue({ handle, workers: RUNNING_MAX, log: term.log });
  const inQueue = (queue: string): Operation[] =>
    [...unfinished.values()].filter((each) => specOf(each).queue === queue);

  function acquireQueue(operation: Operation): boolean {
    const { queue } = specOf(operation);
    if (queue === '') return true;
    if (!heads.has(queue) && !inQueue(queue).some((other) => isOlder(other, operation)))
      heads.set(queue, metaOf(operation).uid);
    return heads.get(queue) === metaOf(operation).uid;
  }

  function announce(operation: Operation, reason: string, message: string): void {
    const { name, uid } = metaOf(operation);
    term.log.info({ operation: name, sender: statusOf(operation).sender, reason, message }, 'operation changed');
    const about = { kind: 'Operation', namespace: '', name, uid };
    delivery.record({ about, type: reason === 'Failed' ? 'Warning' : 'Normal', reason, message });
  }

  async function run(operation: Operation): Promise<void> {
    const { uid } = metaOf(operation);
    const { phase, sender, retry, startTime } = statusOf(operation);
    const stop = createScope();
    stops.set(uid, stop);
    try {
      const loaded = startTime ? await loadRecords(store, uid) : { latest: new Map(), revisions: new Map() };
      const publish = (record: AttemptRecord): void => results.notify(uid, record, undefined);
      const resultWriter = createResultWriter(delivery, { ...loaded, uid }, publish);
      resultWriters.set(uid, resultWriter);
      let hasStarted = phase !== 'Pending';
      const status = createStatusWriter(delivery, operation, (stored) => {
        if (hasStarted || statusOf(stored).phase !== 'Running') return;
        hasStarted = true;
        announce(operation, 'Started', retry ? `retried by ${retry.sender}` : `sent by ${sender}`);
      });
      await runOperation(delivery, { status, resultWriter, stop, dryRun: false });
      await operations.reach(revisionOf(status.current()));
      const ending = statusOf(status.current());
      if (isFinished(status.current())) announce(operation, ending.phase, ending.message || 'every step is done');
      else await operations.catchUp();
    } finally {
      stops.delete(uid);
      resultWriters.delete(uid);
    }
  }

  async function handle(uid: string): Promise<void> {
    const operation = unfinished.get(uid);
    if (operation) {
      const leftMs = deadlineMsOf(operation) - performance.now();
      if (acquireQueue(operation) || stopAskedFor(operation) || leftMs <= 0) await run(operation);
      else tasks.addAfter(uid, leftMs);
    }
    if (unfinished.has(uid)) return;
    for (const [queue, head] of heads) if (head === uid) heads.delete(queue);
    for (const [other, waiting] of unfinished) if (specOf(waiting).queue && !stops.has(other)) tasks.add(other);
    if (!deleted.has(uid)) return;
    await purgeResults(delivery, uid);
    deleted.delete(uid);
  }

  function forget(uid: string): void {
    unfinished.delete(uid);
    deleted.add(uid);
    stops.get(uid)?.abort(DELETED);
    tasks.add(uid);
  }

  function track(operation: Operation): void {
    const { uid } = metaOf(operation);
    if (isFinished(operation)) return void unfinished.delete(uid);
    unfinished.set(uid, operation);
    const asked = stopAskedFor(operation);
    if (asked) stops.get(uid)?.abort(asked);
    tasks.add(uid);
  }

  for (const operation of operations.items.values()) {
    const { queue } = specOf(operation);
    if (queue && statusOf(operation).phase === 'Running') heads.set(queue, metaOf(operation).uid);
    track(operation);
  }
  operations.onChange((_name, next, previous) => {
    if (previous && metaOf(previous).uid !== next?.metadata?.uid) forget(metaOf(previous).uid);
    if (next) track(next);
  }, term.signal);
  term.addRunnable('operations', tasks);
  startRetention(delivery, forget);

  return {
    resultsOf: async (uid) => (resultWriters.get(uid) ?? (await loadRecords(store, uid))).latest,
    onResult: results.add,
  };
}
