// Which replicas could be promoted, and whether the pods could follow them.

import type { PersistentVolume } from '../../../../gen/berth/v1/volume_pb.ts';
import { controllerOf } from '../../../../libs/model/resources/metadata.ts';
import { copyOn, replicasOf } from '../../../../libs/model/volumes/copies.ts';
import { fenceWaitMs, needsLease } from '../../../../libs/model/volumes/replication.ts';
import { isDaemon, nameOf } from '../moves/move-group.ts';
import { type Member, type Replica, type ReplicaGroup, replicaOn } from './replica-group.ts';

/** A promotion writes each volume and its diverged one in a single transaction, which has a limit. */
export const FAILOVER_VOLUMES_MAX = 50;

/** One node's whole replicas of some members, all from one capture. */
export interface Candidate {
  readonly node: string;
  readonly members: readonly Member[];
  readonly replicas: readonly Replica[];
  readonly ageMs: number;
  /** Every replica came from the present primary copy. Only then is it one whose node that primary's lease needs. */
  readonly isOfThisGeneration: boolean;
}

function whyUnfit({ volume }: Member, replica: Replica | undefined): string | undefined {
  if (replica === undefined) return 'has no replica';
  const { report } = replica;
  if (report === undefined) return 'has not been reported on';
  if (report.ageMs === undefined) return `has a replica that ${report.failed ? 'has failed' : 'is not whole yet'}`;
  return report.generation > (volume.spec?.dataGeneration ?? 0) ? 'has data that the store does not know' : undefined;
}

/** The node's replicas of these members, or why they cannot be promoted. */
export function candidateOn(node: string, members: readonly Member[], group: ReplicaGroup): Candidate | string {
  const { exists, isHeard } = group.nodeNamed(node);
  if (!isHeard) return `${node} ${exists ? 'is silent' : 'has been deleted'}`;
  if (members.length > FAILOVER_VOLUMES_MAX) return `more than ${FAILOVER_VOLUMES_MAX} volumes share its pods`;
  for (const member of members) {
    const objection = whyUnfit(member, replicaOn(member, node));
    if (objection) return `${nameOf(member.volume)} ${objection} on ${node}`;
  }
  const replicas = members.flatMap((member) => replicaOn(member, node) ?? []);
  if (new Set(replicas.map(({ report }) => report?.capture)).size > 1) {
    return `the replicas on ${node} hold different instants`;
  }
  const isOfThisGeneration = members.every(
    (member) => replicaOn(member, node)?.report?.generation === member.volume.spec?.dataGeneration,
  );
  return { node, members, replicas, isOfThisGeneration, ageMs: Math.max(...replicas.map(({ ageMs = 0 }) => ageMs)) };
}

/** A replica that its node cannot keep up may still be whole. Only the operator promotes one. */
export function faultOf({ node, replicas }: Candidate): string | undefined {
  const failed = replicas.find(({ report }) => report?.failed);
  return failed && `the replica on ${node} is whole, but has failed: ${failed.message}`;
}

/** The newest of the candidates, or else all the reasons why there is none. */
export function newestOf(results: readonly (Candidate | string)[]): Candidate | string {
  const candidates = results.filter((each) => typeof each !== 'string');
  const [newest] = candidates.sort((a, b) => +b.isOfThisGeneration - +a.isOfThisGeneration || a.ageMs - b.ageMs);
  return newest ?? (results.join('; ') || 'it has no replica');
}

export const replicaNodesIn = (members: readonly Member[]): string[] => [
  ...new Set(members.flatMap(({ replicas }) => replicas.map(({ node }) => node))),
];

/** How long the primary's leases take to run out. Undefined unless leases cover every one of the replicas. */
export function leaseWaitMs({ members, isOfThisGeneration }: Candidate, group: ReplicaGroup): number | undefined {
  if (!isOfThisGeneration || !group.followsStore || !members.every(({ volume }) => needsLease(volume.spec)))
    return undefined;
  const replications = members.flatMap(({ volume }) => volume.spec?.replication ?? []);
  return Math.max(...replications.map(fenceWaitMs));
}

/** Why the group's pods would not run again on the node, or if none is given, on any node. */
export function whyPodsStay(group: ReplicaGroup, node?: string): string | undefined {
  const { pods, podVolumes } = group;
  const follows = ({ spec }: PersistentVolume): boolean =>
    node
      ? copyOn(spec, node, 'Replica') !== undefined
      : replicasOf(spec).length > 0 || Number(spec?.replication?.copies) > 1;
  const left = podVolumes.find((volume) => !follows(volume));
  if (left) {
    const remedy = `see "berth volume copies ${nameOf(left)} 2"`;
    return `its pod also needs ${nameOf(left)}, which has no replica${node ? ` on ${node}` : `; ${remedy}`}`;
  }
  const daemon = pods.find(isDaemon);
  if (daemon) return `${daemon.metadata.name} belongs to a DaemonSet, and so to its node`;
  const bare = pods.find((pod) => pod.node !== '' && controllerOf(pod.metadata) === undefined);
  if (bare) return `${bare.metadata.name} belongs to no workload, so nothing would replace it; use a StatefulSet`;
  const pinned = pods.find(({ spec }) => spec.nodeName !== '' && spec.nodeName !== node);
  if (pinned) return `${pinned.metadata.name} is pinned to ${pinned.spec.nodeName} by its nodeName`;
  return node && group.whyPodsCannotRunOn(node);
}
