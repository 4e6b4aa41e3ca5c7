import type { ResizeRequest } from '../../gen/berth/internal/v1/binds_pb.ts';
import { chunksOf } from '../../libs/async/chunks.ts';
import { BerthError } from '../../libs/errors/berth-error.ts';
import { checkPod, putBinding, putPod } from '../../libs/pods/pod-operations.ts';
import { holdsRoom } from '../../libs/pods/pod-record.ts';
import { keyOf, metaOf, timestamp } from '../../libs/resources/metadata.ts';
import { checkFence, TRANSACTION_MAX_WRITES } from '../../libs/store/operations.ts';
import { type Admitted, type Decision, type Review, reviewBinds } from './bind-review.ts';
import type { PodWriter } from './pod-writer.ts';
import { createRoom, type Fleet } from './room.ts';

export const SCHEDULER_LEASE = 'scheduler-offer';
const WAITING_MAX = 256;
/** Binds share transactions, which is cheaper. After a conflict each gets its own, so that one cannot fail the rest. */
const BINDS_PER_TRANSACTION_BY_ROUND = [TRANSACTION_MAX_WRITES, 1, 1];

type Refusals = Review['refusals'];

/**
 * Everything that takes room on a node passes here, one batch at a time, and each batch is back in the cache before
 * the next is checked. That is why no burst, repeat or second scheduler can overbook a node.
 */
export interface CapacityDoor {
  bind(decisions: readonly Decision[], schedulerTerm: bigint): Promise<Refusals>;
  resize(request: ResizeRequest): Promise<Refusals>;
  isBusy(): boolean;
}

export function createCapacityDoor(fleet: Fleet, writer: PodWriter, catchUp: () => Promise<void>): CapacityDoor {
  let last: Promise<unknown> = Promise.resolve();
  let waiting = 0;

  async function inTurn(work: () => Promise<Refusals>): Promise<Refusals> {
    if (waiting >= WAITING_MAX) throw new BerthError('ResourceExhausted', 'too many binds are waiting');
    waiting++;
    const result = last.then(work).finally(() => waiting--);
    last = result.catch(() => {});
    return result;
  }

  async function bind(decisions: readonly Decision[], schedulerTerm: bigint): Promise<Refusals> {
    const fence = checkFence({ lease: SCHEDULER_LEASE, term: schedulerTerm });
    const refusals: Refusals = [];
    let remaining = decisions;
    for (const size of BINDS_PER_TRANSACTION_BY_ROUND) {
      const review = reviewBinds(remaining, fleet);
      refusals.push(...review.refusals);
      const time = timestamp();
      const operationsOf = ({ pod, decision }: Admitted) => [
        checkPod(pod),
        putBinding(pod.metadata, decision.node, time),
      ];
      const groups = [...chunksOf(review.units, size, (unit) => unit.length)].flatMap((units) => [
        ...chunksOf(units.flat(), TRANSACTION_MAX_WRITES),
      ]);
      const results = await writer.commit(groups.map((group) => [fence, ...group.flatMap(operationsOf)]));
      remaining = groups.flatMap((group, index) =>
        results[index]?.revision ? [] : group.map(({ decision }) => decision),
      );
    }
    const unbound = remaining.filter(({ key, node }) => fleet.pod(key)?.node !== node);
    return [...refusals, ...unbound.map(({ index }) => ({ index, reason: 'the pod keeps changing' }))];
  }

  async function resize({ pods, dryRun, fence }: ResizeRequest): Promise<Refusals> {
    await catchUp();
    const room = createRoom(fleet);
    const refusals: Refusals = [];
    const transactions = pods.map(({ pod: resized, ifRevision }, index) => {
      if (!resized?.spec) throw new BerthError('InvalidArgument', 'a resized pod needs its whole spec');
      const key = keyOf(metaOf(resized));
      const pod = fleet.pod(key);
      if (pod?.entry.revision !== ifRevision) throw new BerthError('Aborted', `pod ${key} was changed by someone else`);
      const reason = holdsRoom(pod) ? room.take(pod.node, resized.spec, pod.spec) : undefined;
      if (reason) refusals.push({ index, reason });
      return [...(fence ? [checkFence(fence)] : []), putPod(resized, ifRevision)];
    });
    if (dryRun || refusals.length > 0) return refusals;
    for (const { revision, conflict } of await writer.commit(transactions)) {
      if (revision === 0n) throw new BerthError('Aborted', `${conflict} was changed by someone else`);
    }
    return [];
  }

  return {
    bind: (decisions, schedulerTerm) => inTurn(() => bind(decisions, schedulerTerm)),
    resize: (request) => inTurn(() => resize(request)),
    isBusy: () => waiting > 0,
  };
}
