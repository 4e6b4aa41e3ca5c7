import type { AllocateRequest, ResizeRequest } from '../../../gen/berth/internal/v1/binds_pb.ts';
import { chunksOf } from '../../../libs/basics/async/chunks.ts';
import { createLimiter } from '../../../libs/basics/async/limiter.ts';
import { BerthError } from '../../../libs/basics/errors/berth-error.ts';
import { catchUpAll } from '../../../libs/decisions/placement/disks/storage-caches.ts';
import { checkPod, putBinding, putPod } from '../../../libs/model/pods/pod-operations.ts';
import { holdsCapacity } from '../../../libs/model/pods/pod-record.ts';
import { keyOf, metaOf, timestamp } from '../../../libs/model/resources/metadata.ts';
import { usesDisks } from '../../../libs/model/volumes/claims.ts';
import type { Fence } from '../../../libs/transport/manager/term.ts';
import type { Transaction } from '../../../libs/transport/store/operations.ts';
import { checkFence, TRANSACTION_MAX_WRITES } from '../../../libs/transport/store/operations.ts';
import type { PodSourceContext } from '../context.ts';
import { type AcceptedBind, type BindCheck, checkBinds, type RequestedBind, writesIn } from './bind-check.ts';
import { checkDiskChanges } from './disk-changes.ts';
import { createNodeCapacity } from './node-capacity.ts';

export const SCHEDULER_LEASE = 'scheduler-offer';
const WAITING_MAX = 256;
/** After a batch of this many binds another is likely, so the committer counts as busy for `gapMs` longer. */
const BURST = { binds: 100, gapMs: 150 };
const ALLOCATE_ROUNDS_MAX = 3;
/** Binds share transactions, which is cheaper. After a conflict each gets its own, so that one cannot fail the rest. */
const BINDS_PER_TRANSACTION_BY_ROUND = [TRANSACTION_MAX_WRITES, 1, 1];

type Refusals = BindCheck['refusals'];

const checksOf = (fence: Fence | undefined): Transaction => (fence ? [checkFence(fence)] : []);

/**
 * The only place where capacity is committed. It handles one batch at a time, and each batch is back in the caches
 * before the next is checked. So no burst, repeated request or second scheduler can overbook a node.
 */
export interface BindCommitter {
  bind(binds: readonly RequestedBind[], schedulerTerm: bigint): Promise<Refusals>;
  resize(request: ResizeRequest): Promise<Refusals>;
  allocate(request: AllocateRequest): Promise<Refusals>;
  isBusy(): boolean;
}

export function createBindCommitter(context: PodSourceContext): BindCommitter {
  const { pods, storage, writer } = context;
  const oneAtATime = createLimiter(1);
  let waiting = 0;
  let burstUntilMs = 0;

  async function enqueue(work: () => Promise<Refusals>): Promise<Refusals> {
    if (waiting >= WAITING_MAX) throw new BerthError('ResourceExhausted', 'too many binds are waiting');
    waiting++;
    return oneAtATime(work).finally(() => waiting--);
  }

  async function commitBinds(binds: readonly RequestedBind[], schedulerTerm: bigint): Promise<Refusals> {
    const fence = checkFence({ lease: SCHEDULER_LEASE, term: schedulerTerm });
    const refusals: Refusals = [];
    let remaining = binds;
    const needsStorage = ({ key }: RequestedBind): boolean => usesDisks(pods.pods.get(key)?.spec ?? { volumes: [] });
    // The scheduler's caches may have seen a new claim, or freed disk space, before ours.
    if (binds.some(needsStorage)) await catchUpAll(storage);
    for (const size of BINDS_PER_TRANSACTION_BY_ROUND) {
      const check = checkBinds(remaining, context);
      refusals.push(...check.refusals);
      const time = timestamp();
      const operationsOf = ({ pod, bind, volumes = [] }: AcceptedBind) => [
        checkPod(pod),
        putBinding(pod.metadata, bind.node, time),
        ...volumes,
      ];
      // A gang is never split. It writes only new keys, so its transaction may exceed the usual limit.
      const chunks = [...chunksOf(check.groups, size, writesIn)].map((groups) => groups.flat());
      const results = await writer.commit(chunks.map((chunk) => [fence, ...chunk.flatMap(operationsOf)]));
      remaining = chunks
        .flatMap((chunk, index) => (results[index]?.revision ? [] : chunk.map(({ bind }) => bind)))
        .concat(check.postponed);
    }
    if (binds.length >= BURST.binds) burstUntilMs = performance.now() + BURST.gapMs;
    const unbound = remaining.filter(({ key, node }) => pods.pods.get(key)?.node !== node);
    return [...refusals, ...unbound.map(({ index }) => ({ index, reason: 'the pod keeps changing' }))];
  }

  async function resize({ pods: requested, dryRun, fence }: ResizeRequest): Promise<Refusals> {
    await pods.catchUp();
    const capacity = createNodeCapacity(context);
    const refusals: Refusals = [];
    const transactions = requested.map(({ pod: resized, ifRevision }, index) => {
      if (!resized?.spec) throw new BerthError('InvalidArgument', 'a resized pod needs its whole spec');
      const key = keyOf(metaOf(resized));
      const pod = pods.pods.get(key);
      if (pod?.entry.revision !== ifRevision) throw new BerthError('Aborted', `pod ${key} was changed by someone else`);
      const reason = holdsCapacity(pod) ? capacity.take(pod.node, resized.spec, { current: pod.spec }) : undefined;
      if (reason) refusals.push({ index, reason });
      return [...checksOf(fence), putPod(resized, ifRevision)];
    });
    if (dryRun || refusals.length > 0) return refusals;
    for (const { revision, conflict } of await writer.commit(transactions)) {
      if (revision === 0n) throw new BerthError('Aborted', `${conflict} was changed by someone else`);
    }
    return [];
  }

  async function allocate({ changes, fence }: AllocateRequest): Promise<Refusals> {
    await Promise.all([pods.catchUp(), catchUpAll(storage), context.moves.catchUp(), context.nodes.catchUp()]);
    const refusals: Refusals = [];
    let remaining = changes.map(({ change }, index) => ({ change, index }));
    for (let round = 0; round < ALLOCATE_ROUNDS_MAX && remaining.length > 0; round++) {
      const checks = checkDiskChanges(remaining, context);
      const writing = remaining.flatMap((item, position) => {
        const writes = checks[position] ?? [];
        if (typeof writes !== 'string') return writes.length > 0 ? [{ ...item, writes }] : [];
        refusals.push({ index: item.index, reason: writes });
        return [];
      });
      const results = await writer.commit(writing.map(({ writes }) => [...checksOf(fence), ...writes]));
      remaining = writing.filter((_, position) => results[position]?.revision === 0n);
    }
    return [...refusals, ...remaining.map(({ index }) => ({ index, reason: 'the volume keeps changing' }))];
  }

  return {
    allocate: (request) => enqueue(() => allocate(request)),
    bind: (binds, schedulerTerm) => enqueue(() => commitBinds(binds, schedulerTerm)),
    resize: (request) => enqueue(() => resize(request)),
    isBusy: () => waiting > 0 || performance.now() < burstUntilMs,
  };
}
