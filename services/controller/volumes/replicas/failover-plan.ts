// When a fence is raised unasked, and when one that stands is lifted or leads to a promotion.

import type { FailoverFence } from '../../../../gen/berth/v1/volume_pb.ts';
import { fenceOf, predatesRestore } from '../../../../libs/model/volumes/failover.ts';
import { isReplicated, needsLease } from '../../../../libs/model/volumes/replication.ts';
import { nameOf } from '../moves/move-group.ts';
import {
  type Candidate,
  candidateOn,
  faultOf,
  leaseWaitMs,
  newestOf,
  replicaNodesIn,
  whyPodsStay,
} from './candidates.ts';
import { type Member, type ReplicaGroup, replicaOn } from './replica-group.ts';

/** The share of a lease for which the primary must be silent before it is fenced. */
const SILENT_SHARE = 0.4;
/** How long a primary copy may stay Missing or Failed. Its node repairs most faults sooner. */
const FAULT_MAX_MS = 60_000;
/** How long a node that is up may take to obey a fence. */
const OBEY_MAX_MS = 60_000;
const POLL_MS = 250;

export type FailoverStep =
  | { readonly action: 'fence'; readonly candidate: Candidate; readonly requested: boolean; readonly cause: string }
  | { readonly action: 'promote'; readonly candidate: Candidate }
  | { readonly action: 'lift'; readonly members: readonly Member[]; readonly cause: string }
  /** `message` says why a failover that is due does not happen. */
  | { readonly action: 'wait'; readonly message?: string; readonly recheckMs?: number };

function silenceLimitMs(members: readonly Member[]): number {
  return SILENT_SHARE * Math.max(...members.map(({ volume }) => volume.spec?.replication?.leaseMilliseconds ?? 0));
}

/** True if a replica that the primary has filled no longer hears from it. A lease needs every such replica. */
function replicaMissesPrimary(group: ReplicaGroup, members: readonly Member[]): boolean {
  const limitMs = silenceLimitMs(members);
  return members.some(({ replicas }) =>
    replicas.some(
      ({ node, report }) =>
        report?.ageMs !== undefined && report.primarySilentMs >= limitMs && group.nodeNamed(node).isHeard,
    ),
  );
}

/** Silence is metered in ticks, and may run ahead of the time since the last offer, by which a fence is lifted. */
function controlPlaneMissesPrimary(
  { node, nodeNamed, sinceOfferMs }: ReplicaGroup,
  members: readonly Member[],
): boolean {
  return Math.min(nodeNamed(node).silentMs, sinceOfferMs) >= silenceLimitMs(members);
}

/** The operator's command for a failover that Berth will not make, or finish, by itself. */
function commandFor({ node, nodeNamed }: ReplicaGroup, [member]: readonly Member[]): string {
  const command = `berth volume failover ${member && nameOf(member.volume)}`;
  return nodeNamed(node).isReady ? `see "${command}"` : `if ${node} is off, see "${command} --node-is-gone"`;
}

function advanceFence(group: ReplicaGroup, fence: FailoverFence, epochStart: bigint): FailoverStep {
  const members = group.members.filter(({ volume }) => fenceOf(volume)?.id === fence.id);
  const lift = (cause: string): FailoverStep => ({ action: 'lift', members, cause });
  const waiting = { action: 'wait', recheckMs: POLL_MS } as const;
  if (predatesRestore(fence, epochStart)) return lift('it was begun before the store was restored');
  // A new leader has heard nothing yet, which says nothing of either node.
  if (members.some((member) => replicaOn(member, fence.node)?.isAwaited)) return waiting;
  const target = group.nodeNamed(fence.node);
  if (target.isReady && !target.isHeard) return waiting;
  const candidate = candidateOn(fence.node, members, group);
  if (typeof candidate === 'string') return lift(candidate);
  const isHeard = group.sinceOfferMs < silenceLimitMs(members) || !replicaMissesPrimary(group, members);
  if (isHeard && !fence.requested) {
    return lift(`${group.node} was heard from again`);
  }
  const fencedMs = Math.min(...candidate.replicas.map((each) => each.fencedMs ?? -1));
  if (fencedMs < 0) return group.unobeyedMs < OBEY_MAX_MS ? waiting : lift(`${fence.node} has not obeyed the fence`);
  const leftMs = (leaseWaitMs(candidate, group) ?? Infinity) - fencedMs;
  const hasStopped = fence.nodeIsGone || (fence.requested && group.hasStoppedFor(fence.id));
  if (hasStopped || leftMs <= 0) return { action: 'promote', candidate };
  const maySoonStop = group.nodeNamed(group.node).isReady && fencedMs < OBEY_MAX_MS;
  if (leftMs !== Infinity || maySoonStop) return { ...waiting, recheckMs: Math.min(leftMs, POLL_MS) };
  return {
    action: 'wait',
    message: `${group.node} has not said that it stopped writing; once it is off, add --node-is-gone to the failover`,
  };
}

function automaticCandidate(node: string, members: readonly Member[], group: ReplicaGroup): Candidate | string {
  const candidate = candidateOn(node, members, group);
  if (typeof candidate === 'string') return candidate;
  if (!candidate.isOfThisGeneration) return `the replica on ${node} is of an earlier primary copy`;
  if (!group.followsStore) return `${group.node} has not reported since the store was restored`;
  const limitSeconds = Math.min(...members.map(({ volume }) => volume.spec?.replication?.maxCopyAgeSeconds ?? 0));
  if (candidate.ageMs > limitSeconds * 1000) return `the replica on ${node} is older than maxCopyAge, ${limitSeconds}s`;
  return (
    faultOf(candidate) ??
    whyPodsStay(group, node) ??
    (group.nodeNamed(node).isCordoned ? `${node} is cordoned` : candidate)
  );
}

function considerFence(group: ReplicaGroup): FailoverStep {
  const members = group.members.filter(({ volume }) => volume.status?.phase === 'Bound' && isReplicated(volume.spec));
  const faulty = members.find(({ faultMs }) => faultMs >= FAULT_MAX_MS);
  const { isReady, exists } = group.nodeNamed(group.node);
  const state = faulty?.volume.status?.data?.state;
  const cause = faulty
    ? `${nameOf(faulty.volume)} is ${state} on ${group.node}`
    : `${group.node} ${exists ? 'is silent' : 'has been deleted'}`;
  if (!members.some(({ replicas }) => replicas.length > 0)) return { action: 'wait' };
  if (!members.every(({ volume }) => needsLease(volume.spec))) {
    return { action: 'wait', message: faulty || !isReady ? `${cause}; ${commandFor(group, members)}` : undefined };
  }
  if (!faulty && !replicaMissesPrimary(group, members)) {
    const message = `${cause}, but no whole replica has lost touch with it; ${commandFor(group, members)}`;
    return { action: 'wait', message: isReady ? undefined : message };
  }
  if (!faulty && !controlPlaneMissesPrimary(group, members)) return { action: 'wait', recheckMs: POLL_MS };
  const candidate = newestOf(replicaNodesIn(members).map((node) => automaticCandidate(node, members, group)));
  // A node that is up would go on asking for its lease, so it is told to stop the pods.
  if (typeof candidate !== 'string') return { action: 'fence', candidate, requested: faulty !== undefined, cause };
  return {
    action: 'wait',
    message: `${cause}, and it does not fail over: ${candidate}; ${commandFor(group, members)}`,
  };
}

/** The group's next step towards a failover or away from one. `epochStart` is that of the last restore, or 0. */
export function planFailover(group: ReplicaGroup, epochStart: bigint): FailoverStep {
  const fence = group.members.map(({ volume }) => fenceOf(volume)).find(Boolean);
  return fence ? advanceFence(group, fence, epochStart) : considerFence(group);
}
