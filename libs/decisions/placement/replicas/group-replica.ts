import type { PersistentVolume } from '../../../../gen/berth/v1/volume_pb.ts';
import { isSimulated } from '../../../model/resources/simulated.ts';
import { replicaNodesOf } from '../../../model/volumes/copies.ts';
import { keptCapacityOf } from '../disks/kept-capacity.ts';
import { needOfReplica } from '../disks/replicas.ts';
import type { PlacementPod } from '../pod.ts';
import type { ClusterState } from '../state/cluster-state.ts';
import { describeMisses, missesOf } from './explain-replicas.ts';
import { replicaNodeRules } from './pod-replicas.ts';
import { chooseReplicaNode } from './replica-search.ts';

/** Stored volumes that have their replicas on the same nodes, and the pods that use them. */
export interface ReplicatedGroup {
  readonly volumes: readonly PersistentVolume[];
  readonly pods: readonly PlacementPod[];
  readonly primary: string;
  readonly leaving: readonly string[];
}

/** The node for one more replica of the group. One that has replicas of only some of its volumes comes first. */
export function chooseGroupReplica(
  state: ClusterState,
  group: ReplicatedGroup,
): { node: string } | { blocker: string } {
  const { volumes, pods, primary, leaving } = group;
  const nodesByVolume = volumes.map(({ spec }) => replicaNodesOf(spec));
  const preferred = [...new Set(nodesByVolume.flat())].sort();
  const replicas = preferred.filter((node) => nodesByVolume.every((nodes) => nodes.includes(node)));
  const needs = volumes.map((volume) => ({ ...needOfReplica(volume, state.disks.storageIndex), volume }));
  const keeping = needs.flatMap(({ replication, volume }) => (replication?.keepsCapacity ? [volume] : []));
  const search = { rules: replicaNodeRules(state, pods), needs, kept: keptCapacityOf(keeping, () => false), preferred };
  const node = chooseReplicaNode(state, search, { primary, replicas, leaving });
  if (node !== undefined) return { node };
  const misses = missesOf(state, search, isSimulated(state.nodes.get(primary)?.node.attributes));
  return { blocker: `no node can take a replica: ${describeMisses(misses, [primary, ...replicas, ...leaving])}` };
}
