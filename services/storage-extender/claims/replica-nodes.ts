import type { Node } from '../../../gen/berth/v1/cluster_pb.ts';
import { refuse } from '../../../libs/basics/errors/berth-error.ts';
import type { DiskLedger } from '../../../libs/decisions/placement/disks/ledger.ts';
import { replicaCountOf } from '../../../libs/decisions/placement/disks/replicas.ts';
import type { DiskRequest } from '../../../libs/decisions/placement/disks/request.ts';
import { toPlacementNode } from '../../../libs/decisions/placement/node.ts';
import { chooseReplicaNodes, podReplicasOf } from '../../../libs/decisions/placement/replicas/pod-replicas.ts';
import { replicaRule } from '../../../libs/decisions/placement/replicas/replica-rule.ts';
import { ClusterState } from '../../../libs/decisions/placement/state/cluster-state.ts';
import { findCondition } from '../../../libs/model/resources/metadata.ts';
import type { Informer } from '../../../libs/transport/feed/informer.ts';

/** The nodes for the replicas of a claim that no pod waits for. Refuses, with the reason, if there are too few. */
export type ChooseForClaim = (request: DiskRequest, primary: string) => string[];

function followNodes(ledger: DiskLedger, nodes: Informer<Node>, signal: AbortSignal): ClusterState {
  const state = new ClusterState('spread', { disks: ledger });
  function read(name: string, node: Node | undefined): void {
    const offering = findCondition(node?.status?.conditions, 'Ready')?.status === 'True';
    // Without a pod only labels, taints and disks count, so what the node offers is not read.
    if (node) state.setNode({ ...toPlacementNode({ ...node, status: undefined }, undefined), offering });
    else state.removeNode(name);
  }
  for (const [name, node] of nodes.items) read(name, node);
  nodes.onChange(read, signal);
  return state;
}

export function createReplicaChooser(ledger: DiskLedger, nodes: Informer<Node>, signal: AbortSignal): ChooseForClaim {
  let state: ClusterState | undefined;
  return (request, primary) => {
    if (replicaCountOf(request.needs) === 0) return [];
    state ??= followNodes(ledger, nodes, signal);
    const searches = podReplicasOf(state, undefined, request) ?? [];
    const chosen = chooseReplicaNodes(state, searches, primary);
    if (chosen.length === searches.length) return chosen;
    const nodeState = state.nodes.get(primary) ?? refuse(`there is no node ${primary}`);
    return refuse(`${primary} ${replicaRule(state, searches).explain(nodeState).detail}`);
  };
}
