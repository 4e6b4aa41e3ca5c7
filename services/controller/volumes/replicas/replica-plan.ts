// Which replicas a group should gain or lose. Its nodes are ranked, and a volume that needs n replicas has them on the
// first n.

import type { PersistentVolume } from '../../../../gen/berth/v1/volume_pb.ts';
import { movingCopyOf } from '../../../../libs/model/volumes/copies.ts';
import { wantedCopies } from '../../../../libs/model/volumes/replication.ts';
import { isPrimaryReady, type Member, type Replica, type ReplicaGroup, replicaOn } from './replica-group.ts';

/** Building goes before Unknown, so that a new leader, whose waits begin again, does not undo a rebuild. */
const STATE_ORDER = { Current: 0, Late: 1, Building: 2, Unknown: 3, Failed: 3 };

export interface Addition {
  /** The volumes that should have a replica in this place among the group's nodes. */
  readonly volumes: readonly PersistentVolume[];
  /** The node where some of them have one already. Otherwise a node is to be chosen. */
  readonly node?: string;
  /** By node, why its replicas are to be replaced. */
  readonly leaving: ReadonlyMap<string, string>;
}

export interface ReplicaPlan {
  readonly addition?: Addition;
  readonly discards: ReadonlyMap<PersistentVolume, string[]>;
}

const replicasWanted = ({ volume }: Member): number => wantedCopies(volume.spec) - 1;

function whyLeaving({ node, failingMs }: Replica, group: ReplicaGroup, rebuildAfterMs: number): string | undefined {
  const { exists, isReady, silentMs, isDraining } = group.nodeNamed(node);
  if (!exists) return `${node} has been deleted`;
  if (!isReady && silentMs >= rebuildAfterMs) return `${node} is silent`;
  if (failingMs > 0 && failingMs >= rebuildAfterMs) return `it keeps failing on ${node}`;
  if (isDraining) return `${node} is being drained`;
  return isReady ? group.whyPodsCannotRunOn(node) : undefined;
}

/** Best first: the node with more of the group, then with better replicas, then in another rack, then the earlier. */
function rankNodes(group: ReplicaGroup, replicas: readonly Replica[]): string[] {
  const { rack } = group.nodeNamed(group.node);
  const scored = [...new Set(replicas.map(({ node }) => node))].map((node) => {
    const held = replicas.filter((each) => each.node === node);
    const state = Math.max(...held.map((each) => STATE_ORDER[each.state]));
    const sharesRack = Number(rack !== undefined && group.nodeNamed(node).rack === rack);
    return { node, count: held.length, state, sharesRack };
  });
  return scored
    .sort((a, b) => b.count - a.count || a.state - b.state || a.sharesRack - b.sharesRack)
    .map(({ node }) => node);
}

/** Only its node's word shows that a replica is not whole. */
function mayBeWhole({ report, state }: Replica): boolean {
  return report === undefined || report.ageMs !== undefined || state === 'Unknown';
}

function surplusOf(member: Member, kept: readonly string[], group: ReplicaGroup): string[] {
  if (group.isMoving || !isPrimaryReady(group, member)) return [];
  // An image outside a pool fills no replica, and cannot move into a pool while it has one.
  const unfilled = member.volume.status?.data?.pooled ? [] : member.replicas.filter((each) => !mayBeWhole(each));
  if (unfilled.length > 0) return unfilled.map(({ node }) => node);
  const successors = kept.flatMap((node) => replicaOn(member, node) ?? []);
  if (successors.length < replicasWanted(member)) return [];
  const generation = member.volume.spec?.dataGeneration;
  const areWhole = successors.every(({ state, report }) => state === 'Current' && report?.generation === generation);
  return member.replicas
    .filter((replica) => !kept.includes(replica.node) && (areWhole || !mayBeWhole(replica)))
    .map(({ node }) => node);
}

function nextAddition(members: readonly Member[], ranked: readonly string[]): Omit<Addition, 'leaving'> | undefined {
  for (let place = 0; ; place++) {
    const wanting = members.filter((member) => replicasWanted(member) > place);
    const node = ranked[place];
    if (wanting.length === 0) return undefined;
    if (node === undefined || wanting.some((member) => !replicaOn(member, node))) {
      return { node, volumes: wanting.map(({ volume }) => volume) };
    }
  }
}

/** `canSend` is false of a volume whose primary copy cannot be replicated. */
export function planReplicas(
  group: ReplicaGroup,
  { rebuildAfterMs, canSend }: { rebuildAfterMs: number; canSend(volume: PersistentVolume): boolean },
): ReplicaPlan {
  const replicas = group.members.flatMap((member) => member.replicas);
  const leaving = new Map<string, string>();
  for (const replica of replicas) {
    const reason = whyLeaving(replica, group, rebuildAfterMs);
    if (reason) leaving.set(replica.node, reason);
  }
  const ranked = rankNodes(
    group,
    replicas.filter(({ node }) => !leaving.has(node)),
  );
  const discards = new Map<PersistentVolume, string[]>();
  for (const member of group.members) {
    const surplus = surplusOf(member, ranked.slice(0, replicasWanted(member)), group);
    if (surplus.length > 0) discards.set(member.volume, surplus);
  }
  const senders = group.members.filter(
    (member) => isPrimaryReady(group, member) && canSend(member.volume) && !movingCopyOf(member.volume.spec),
  );
  const addition = nextAddition(senders, ranked);
  return { discards, addition: addition && { ...addition, leaving } };
}
