import type { AllocateRequest, ResizeRequest } from '../../../gen/berth/internal/v1/binds_pb.ts';
import { chunksOf } from '../../../libs/basics/async/chunks.ts';
import { createLimiter } from '../../../libs/basics/async/limiter.ts';
import { BerthError } from '../../../libs/basics/errors/berth-error.ts';
import { checkPod, putBinding, putPod } from '../../../libs/model/pods/pod-operations.ts';
import { holdsCapacity } from '../../../libs/model/pods/pod-record.ts';
import { keyOf, metaOf, timestamp } from '../../../libs/model/resources/metadata.ts';
import { usesDisks } from '../../../libs/model/volumes/claims.ts';
import { checkFence, TRANSACTION_MAX_WRITES } from '../../../libs/transport/store/operations.ts';
import type { PodWriter } from '../origins/store/pod-writer.ts';
import { type Admitted, type Decision, type Review, reviewBinds, writesIn } from './bind-check.ts';
import { reviewDiskChanges } from './disk-changes.ts';
import { createRoom, type Fleet } from './node-capacity.ts';

export const SCHEDULER_LEASE = 'scheduler-offer';
const WAITING_MAX = 256;
/** After a batch this large another is likely, so the door counts as busy for a moment longer. */
const BURST = { binds: 100, gapMs: 150 };
const ALLOCATE_ROUNDS_MAX = 3;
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
  allocate(request: AllocateRequest): Promise<Refusals>;
  isBusy(): boolean;
}

/** Each brings some of the caches behind the fleet up to date. */
export interface CatchUp {
  pods(): Promise<void>;
  storage(): Promise<void>;
}

export function createCapacityDoor(fleet: Fleet, writer: PodWriter, catchUp: CatchUp): CapacityDoor {
  const oneAtATime = createLimiter(1);
  let waiting = 0;
  let burstUntilMs = 0;

  async function inTurn(work: () => Promise<Refusals>): Promise<Refusals> {
    if (waiting >= WAITING_MAX) throw new BerthError('ResourceExhausted', 'too many binds are waiting');
    waiting++;
    return oneAtATime(work).finally(() => waiting--);
  }

  async function bind(decisions: readonly Decision[], schedulerTerm: bigint): Promise<Refusals> {
    const fence = checkFence({ lease: SCHEDULER_LEASE, term: schedulerTerm });
    const refusals: Refusals = [];
    let remaining = decisions;
    const needsStorage = ({ key }: Decision): boolean => usesDisks(fleet.pod(key)?.spec ?? { volumes: [] });
    // The scheduler may have heard of a claim, or of room that was freed, first.
    if (decisions.some(needsStorage)) await catchUp.storage();
    for (const size of BINDS_PER_TRANSACTION_BY_ROUND) {
      const review = reviewBinds(remaining, fleet);
      refusals.push(...review.refusals);
      const time = timestamp();
      const operationsOf = ({ pod, decision, volumes = [] }: Admitted) => [
        checkPod(pod),
        putBinding(pod.metadata, decision.node, time),
        ...volumes,
      ];
      // A gang is never split. All that it writes is new, so its transaction may be a large one.
      const groups = [...chunksOf(review.units, size, writesIn)].map((units) => units.flat());
      const results = await writer.commit(groups.map((group) => [fence, ...group.flatMap(operationsOf)]));
      remaining = groups
        .flatMap((group, index) => (results[index]?.revision ? [] : group.map(({ decision }) => decision)))
        .concat(review.postponed);
    }
    if (decisions.length >= BURST.binds) burstUntilMs = performance.now() + BURST.gapMs;
    const unbound = remaining.filter(({ key, node }) => fleet.pod(key)?.node !== node);
    return [...refusals, ...unbound.map(({ index }) => ({ index, reason: 'the pod keeps changing' }))];
  }

  async function resize({ pods, dryRun, fence }: ResizeRequest): Promise<Refusals> {
    await catchUp.pods();
    const room = createRoom(fleet);
    const refusals: Refusals = [];
    const transactions = pods.map(({ pod: resized, ifRevision }, index) => {
      if (!resized?.spec) throw new BerthError('InvalidArgument', 'a resized pod needs its whole spec');
      const key = keyOf(metaOf(resized));
      const pod = fleet.pod(key);
      if (pod?.entry.revision !== ifRevision) throw new BerthError('Aborted', `pod ${key} was changed by someone else`);
      const reason = holdsCapacity(pod) ? room.take(pod.node, resized.spec, pod.spec) : undefined;
      if (reason) refusals.push({ index, reason });
      return [...(fence ? [checkFence(fence)] : []), putPod(resized, ifRevision)];
    });
    if (dryRun || refusals.length > 0) return refusals;
    for (const { revision, conflict } of await writer.commit(transactions)) {
      if (revision === 0n) throw new BerthError('Aborted', `${conflict} was changed by someone else`);
    }
    return [];
  }

  async function allocate({ changes, fence }: AllocateRequest): Promise<Refusals> {
    await Promise.all([catchUp.pods(), catchUp.storage()]);
    const refusals: Refusals = [];
    let remaining = changes.map((change, index) => ({ change, index }));
    for (let round = 0; round < ALLOCATE_ROUNDS_MAX && remaining.length > 0; round++) {
      const reviewed = reviewDiskChanges(
        remaining.map(({ change }) => change),
        fleet,
      );
      const writing = remaining.flatMap((item, position) => {
        const writes = reviewed[position] ?? [];
        if (typeof writes !== 'string') return writes.length > 0 ? [{ ...item, writes }] : [];
        refusals.push({ index: item.index, reason: writes });
        return [];
      });
      const results = await writer.commit(
        writing.map(({ writes }) => [...(fence ? [checkFence(fence)] : []), ...writes]),
      );
      remaining = writing.filter((_, position) => results[position]?.revision === 0n);
    }
    return [...refusals, ...remaining.map(({ index }) => ({ index, reason: 'the volume keeps changing' }))];
  }

  return {
    allocate: (request) => inTurn(() => allocate(request)),
    bind: (decisions, schedulerTerm) => inTurn(() => bind(decisions, schedulerTerm)),
    resize: (request) => inTurn(() => resize(request)),
    isBusy: () => waiting > 0 || performance.now() < burstUntilMs,
  };
}
