import { sameMessage } from '../../../libs/basics/codec/same.ts';
import { BerthError } from '../../../libs/basics/errors/berth-error.ts';
import type { Kind, ObjectOf } from '../../../libs/model/resources/kinds.ts';
import { metaOf } from '../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../libs/model/resources/object-operations.ts';
import type { TaskQueue } from '../../../libs/transport/manager/task-queue.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';
import type { Transaction } from '../../../libs/transport/store/operations.ts';
import type { ControllerContext, ControllerEvent } from '../context.ts';
import { startKeyQueue } from './key-queue.ts';

/** Enough that a burst of objects shares a few requests to storage. */
const WORKERS = 256;

/** What reconciling one object calls for. The reconcile function only decides, and `startReconciler` applies this. */
export interface ReconcileResult<Item> {
  readonly transactions?: readonly Transaction[];
  /** The object as it should be stored. It is written after the transactions, and only if it differs. */
  readonly next?: Item;
  /** Recorded once every write has been committed. */
  readonly events?: readonly ControllerEvent[];
  /** Reconcile the object again after this long, even if nothing changes. */
  readonly requeueAfterMs?: number;
}

/** Reconciles every object of a kind now, and each again when it changes or its key is added to the queue. */
export function startReconciler<Of extends Kind>(
  term: Term,
  context: ControllerContext,
  { kind, reconcile }: { kind: Of; reconcile(object: ObjectOf<Of>): ReconcileResult<ObjectOf<Of>> },
): TaskQueue {
  const informer = context.informer(kind);
  const queue = startKeyQueue(term, informer, {
    name: kind.collection,
    workers: WORKERS,
    async handle(key) {
      const object = informer.items.get(key);
      if (object === undefined) return;
      const { transactions = [], next = object, events = [], requeueAfterMs = Infinity } = reconcile(object);
      const update = next === object || sameMessage(next, object) ? [] : [putObject(next)];
      if (!(await context.commit([...transactions, update]))) {
        throw new BerthError('Aborted', `${kind.name} ${metaOf(object).name} or its pods changed meanwhile`);
      }
      for (const event of events) context.record(object, event);
      if (requeueAfterMs !== Infinity) queue.addAfter(key, requeueAfterMs);
    },
  });
  return queue;
}
