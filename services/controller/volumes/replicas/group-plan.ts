// Puts one group's plans in order. Each run makes the first change that is due, and the write leads to the next run.

import type { PersistentVolume } from '../../../../gen/berth/v1/volume_pb.ts';
import { removePod } from '../../../../libs/model/pods/pod-operations.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { putObject } from '../../../../libs/model/resources/object-operations.ts';
import { withDiscarded } from '../../../../libs/model/volumes/copies.ts';
import { fenceOf } from '../../../../libs/model/volumes/failover.ts';
import { whyNotReplicable } from '../../../../libs/model/volumes/replicable.ts';
import { isReplicated, needsLease } from '../../../../libs/model/volumes/replication.ts';
import type { Transaction } from '../../../../libs/transport/store/operations.ts';
import { copiesAsked } from './asked-copies.ts';
import { whyPodsStay } from './candidates.ts';
import { type FailoverStep, planFailover } from './failover-plan.ts';
import { type GroupChange, lifting, newFence, promoting, raising, strandedPods } from './failover-writes.ts';
import type { GroupMemory, ReplicaContext } from './observe-group.ts';
import type { Member, ReplicaGroup, VolumeEvent } from './replica-group.ts';
import { type Addition, planReplicas, type ReplicaPlan } from './replica-plan.ts';
import { planStatus } from './replica-status.ts';
import { regrouped, withCopiesAsked } from './replication-spec.ts';

export interface GroupPlan extends GroupChange {
  readonly addition?: Addition;
  readonly recheckMs?: number;
}

const NO_CHANGE: ReplicaPlan = { discards: new Map() };

const disksOf = ({ informer }: ReplicaContext, { spec }: PersistentVolume) =>
  informer(kinds.NodeLocalStorage).items.get(spec?.allocation?.node ?? '')?.status;

function failoverChange(step: FailoverStep, group: ReplicaGroup, { view, term }: ReplicaContext): GroupChange {
  switch (step.action) {
    case 'fence':
      return raising(
        newFence({ node: step.candidate.node, requested: step.requested, term }),
        step.candidate,
        step.cause,
      );
    case 'lift':
      return lifting(step.members, step.cause);
    case 'promote':
      return promoting(group.node, step.candidate, view);
    case 'wait':
      return { transactions: strandedPods(group, view).map(removePod) };
  }
}

function specWrites(context: ReplicaContext, { members }: ReplicaGroup): Transaction[] {
  const volumes = members.map(({ volume }) => volume);
  const asked = volumes.flatMap((volume) => {
    const given = { copies: copiesAsked(context, volume), disks: disksOf(context, volume) };
    return withCopiesAsked(volume, given, context.view) ?? [];
  });
  return (asked.length > 0 ? asked : regrouped(volumes, context.view)).map((volume) => [putObject(volume)]);
}

function discarding(discards: ReadonlyMap<PersistentVolume, string[]>): GroupChange {
  const events = [...discards].map(([volume, nodes]): VolumeEvent => {
    const message = `the replica on ${nodes.join(' and ')} is no longer needed, and is wiped`;
    return { volume, type: 'Normal', reason: 'ReplicaDiscarded', message };
  });
  return { transactions: [...discards].map(([volume, nodes]) => [putObject(withDiscarded(volume, nodes))]), events };
}

/** Says in good time what would keep the pods from following a failover. */
function whyPodsWouldStay(group: ReplicaGroup, { volume }: Member): string | undefined {
  if (!isReplicated(volume.spec)) return undefined;
  // Under Manual the operator can start a pod again, but not give it a volume that has no replica.
  const reason = whyPodsStay(needsLease(volume.spec) ? group : { ...group, pods: [] });
  return reason && `its pod could not follow a failover: ${reason}`;
}

export function planGroup(context: ReplicaContext, group: ReplicaGroup, { refusal }: GroupMemory): GroupPlan {
  const step = planFailover(group, context.epochStart);
  const failover = failoverChange(step, group, context);
  if (step.action !== 'wait' || failover.transactions.length > 0) return failover;
  const transactions = specWrites(context, group);
  if (transactions.length > 0) return { transactions };

  const obstacleTo = (volume: PersistentVolume): string | undefined =>
    copiesAsked(context, volume) > 1 ? whyNotReplicable(volume, disksOf(context, volume)) : undefined;
  const isFenced = group.members.some(({ volume }) => fenceOf(volume));
  const limits = {
    rebuildAfterMs: context.settings.replicaRebuildAfter,
    canSend: (volume: PersistentVolume) => !obstacleTo(volume),
  };
  const { addition, discards } = isFenced ? NO_CHANGE : planReplicas(group, limits);
  if (discards.size > 0) return discarding(discards);

  const statuses = group.members.map((member) => {
    const { volume } = member;
    const unplaced = addition?.volumes.includes(volume)
      ? (refusal?.message ?? volume.status?.replicationMessage)
      : undefined;
    const message = step.message ?? obstacleTo(volume) ?? unplaced ?? whyPodsWouldStay(group, member) ?? '';
    return { volume, ...planStatus(member, message, Date.now()) };
  });
  // Reports queue the group as they arrive, so only silence and the primary copy's faults need a timer.
  const isSettled = group.members.every(
    ({ faultMs, replicas }) => faultMs === 0 && replicas.every(({ state }) => state === 'Current'),
  );
  return {
    transactions: statuses.map(({ volume, next }) => (next === volume ? [] : [putObject(next)])),
    events: statuses.flatMap(({ events }) => events),
    addition,
    recheckMs: step.recheckMs ?? (isSettled && !addition ? undefined : context.settings.volumeRetry),
  };
}
