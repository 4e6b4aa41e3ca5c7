import { create } from '@bufbuild/protobuf';
import { BindReplySchema, type BindRequest, BindRequestSchema } from '../../../gen/berth/internal/v1/binds_pb.ts';
import { type PodStatus, PodStatusSchema } from '../../../gen/berth/v1/pod_pb.ts';
import { untilAborted } from '../../../libs/basics/async/wait.ts';
import { fromBinary, toBinary } from '../../../libs/basics/codec/codec.ts';
import { metrics } from '../../../libs/basics/metrics/metrics.ts';
import { checkBinding, checkPod, deletePod, putStatus } from '../../../libs/model/pods/pod-operations.ts';
import { isFinal, type PodRecord } from '../../../libs/model/pods/pod-record.ts';
import { findCondition, withCondition } from '../../../libs/model/resources/metadata.ts';
import { LOCAL_CLUSTER, subjects } from '../../../libs/transport/bus/subjects.ts';
import type { Runnable } from '../../../libs/transport/manager/term.ts';
import { checkFence, type Transaction } from '../../../libs/transport/store/operations.ts';
import type { PodSourceContext } from '../context.ts';
import { NO_WRITE, type PodWriter, podWarning } from '../origins/store/pod-writer.ts';
import { type BindCommitter, SCHEDULER_LEASE } from './bind-committer.ts';

/** Writes nothing if the pod has been bound or has ended. */
function updatePendingStatus(pod: PodRecord, change: Partial<PodStatus>): Transaction {
  if (pod.node !== '' || isFinal(pod.status)) return [];
  const status = pod.status ?? create(PodStatusSchema, { phase: 'Pending' });
  return [checkPod(pod), checkBinding(pod), putStatus(pod, { ...status, ...change })];
}

async function explainWaits({ unplaced, term }: BindRequest, writer: PodWriter): Promise<void> {
  const waits = new Map(unplaced.flatMap(({ pods, message }) => pods.map(({ key, uid }) => [key, { uid, message }])));
  await writer.updatePods(waits.keys(), (pod, key) => {
    const { uid, message = '' } = waits.get(key) ?? {};
    if (pod === undefined || pod.metadata.uid !== uid || pod.node !== '') return NO_WRITE;
    const earlier = findCondition(pod.status?.conditions, 'PodScheduled');
    if (earlier?.message === message) return NO_WRITE;
    const waiting = { type: 'PodScheduled', status: 'False', reason: 'Unschedulable', message } as const;
    const conditions = withCondition(pod.status?.conditions, waiting);
    const writes = fenced(term, updatePendingStatus(pod, { conditions }));
    return { writes, events: [podWarning(pod, 'FailedScheduling', message)] };
  });
}

function fenced(term: bigint, transaction: Transaction): Transaction {
  return transaction.length === 0 ? [] : [checkFence({ lease: SCHEDULER_LEASE, term }), ...transaction];
}

async function preempt({ preemptions, term }: BindRequest, writer: PodWriter): Promise<void> {
  const nominated = new Map(preemptions.map((preemption) => [preemption.pod?.key ?? '', preemption]));
  await writer.updatePods(nominated.keys(), (pod, by) => {
    const { node, pod: named } = nominated.get(by) ?? {};
    // No victim is stopped for a pod that has meanwhile gone or been bound.
    if (pod === undefined || pod.metadata.uid !== named?.uid || pod.node !== '') nominated.delete(by);
    else if (pod.status?.nominatedNodeName !== node) {
      return { writes: fenced(term, updatePendingStatus(pod, { nominatedNodeName: node })) };
    }
    return NO_WRITE;
  });
  const victims = new Map(
    [...nominated].flatMap(([by, { node, victims }]) => victims.map(({ key, uid }) => [key, { uid, node, by }])),
  );
  await writer.updatePods(victims.keys(), (pod, key) => {
    const victim = victims.get(key);
    if (!pod || pod.metadata.uid !== victim?.uid || pod.node !== victim.node) return NO_WRITE;
    const message = `Stopped to make room for ${victim.by} on ${victim.node}`;
    return { writes: fenced(term, deletePod(pod)), events: [podWarning(pod, 'Preempted', message)] };
  });
}

/** Commits the scheduler's requests, and replies only once they are on disk. The scheduler resends until then. */
export function serveBindRequests({ bus, writer }: PodSourceContext, committer: BindCommitter): Runnable {
  let latestTerm = 0n;
  return async (signal) => {
    const unsubscribe = bus.subscribe(subjects.binds(LOCAL_CLUSTER), async (message) => {
      const request = fromBinary(BindRequestSchema, message.data);
      if (request.term < latestTerm) return;
      latestTerm = request.term;
      const binds = request.binds.map(({ key, uid, node, binpack, replicaNodes }, index) => ({
        index,
        key,
        uid,
        node,
        binpack,
        replicaNodes,
      }));
      const refusals = binds.length > 0 ? await committer.bind(binds, request.term) : [];
      metrics.binds.inc({ outcome: 'accepted' }, binds.length - refusals.length);
      metrics.binds.inc({ outcome: 'refused' }, refusals.length);
      await preempt(request, writer);
      await explainWaits(request, writer);
      message.respond(toBinary(BindReplySchema, { refusals }));
    });
    await untilAborted(signal);
    unsubscribe();
  };
}
