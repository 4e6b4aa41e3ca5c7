// `berth volume failover`: which replica it would promote, or why it is refused.

import type { FailoverFence, PersistentVolume } from '../../../../gen/berth/v1/volume_pb.ts';
import type { FailoverVolumeRequest } from '../../../../gen/berth/v1/volume_service_pb.ts';
import { refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { fenceOf } from '../../../../libs/model/volumes/failover.ts';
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
import { isPrimaryReady, type Member, type ReplicaGroup, replicaOn } from './replica-group.ts';

export interface RequestedFailover {
  readonly candidate: Candidate;
  /** A fence for the same replicas that stands already. It keeps its id, so that its wait does not begin again. */
  readonly standing?: FailoverFence;
  readonly shouldMove: boolean;
  readonly waitMs: number;
  readonly warnings: string[];
}

/** The member's replica on the node, with those of the group that hold the same instant. The others stay behind. */
function candidateWith(member: Member, node: string, group: ReplicaGroup): Candidate | string {
  const own = candidateOn(node, [member], group);
  if (typeof own === 'string') return own;
  const together = group.members.filter((other) => typeof candidateOn(node, [member, other], group) !== 'string');
  return candidateOn(node, together, group);
}

function warningsFor(candidate: Candidate, group: ReplicaGroup): string[] {
  const { node, members } = candidate;
  const left = group.members.filter((member) => !members.includes(member) && replicaOn(member, node));
  return [
    ...left.map(({ volume }) => `${nameOf(volume)} stays on ${group.node}: its replica does not hold the same instant`),
    faultOf(candidate),
    whyPodsStay(group, node),
    group.nodeNamed(node).isCordoned && `${node} is cordoned, so no pod starts there until it is uncordoned`,
  ].filter((each) => typeof each === 'string');
}

/** Throws FailedPrecondition, with the cause and the remedy, if the failover cannot be made safely. */
export function planRequest(
  { claim, node: to, nodeIsGone }: Pick<FailoverVolumeRequest, 'claim' | 'node' | 'nodeIsGone'>,
  volume: PersistentVolume,
  group: ReplicaGroup,
): RequestedFailover {
  const member = group.members.find((each) => each.volume === volume);
  if (!member?.replicas.length) {
    refuse(
      `claim ${claim} has no replica; see "berth volume copies", or to go on without its data "berth volume replace"`,
    );
  }
  const primary = group.nodeNamed(group.node);
  if (nodeIsGone && primary.isReady) refuse(`${group.node} is not gone: it is Ready`);
  if (to === group.node) refuse(`${to} has the primary copy already`);
  const fence = fenceOf(volume);
  const chosen = to || fence?.node;
  const nodes = chosen ? [chosen] : replicaNodesIn([member]);
  const candidate = newestOf(nodes.map((node) => candidateWith(member, node, group)));
  if (typeof candidate === 'string') refuse(`no replica can be promoted: ${candidate}; see "berth volume list"`);
  const isSame =
    candidate.node === fence?.node && candidate.members.every((each) => fenceOf(each.volume)?.id === fence.id);
  const standing = isSame ? fence : undefined;
  const plan = { candidate, standing, shouldMove: false, waitMs: 0, warnings: warningsFor(candidate, group) };
  if (nodeIsGone || fence?.nodeIsGone) return plan;
  if (!fence && group.members.every((each) => isPrimaryReady(group, each))) return { ...plan, shouldMove: true };
  if (primary.isHeard) return plan;
  const waitMs = leaseWaitMs(candidate, group);
  if (waitMs !== undefined)
    return { ...plan, waitMs: Math.max(0, waitMs - ((standing && candidate.replicas[0]?.fencedMs) ?? 0)) };
  const state = primary.exists ? 'is silent' : 'has been deleted';
  const when = primary.isReady ? 'once it shows as not ready and you know that it is off' : 'if it is off';
  return refuse(`${group.node} ${state}, and may still be writing; ${when}, say so with --node-is-gone`);
}
