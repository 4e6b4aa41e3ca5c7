import { addTo } from '../../../basics/collections/maps.ts';
import { type Amounts, demandOf } from '../../../model/pods/demand.ts';
import { HeldPorts } from '../../../model/pods/host-ports.ts';
import type { PlacementNode } from '../node.ts';
import type { PlacementPod } from '../pod.ts';

/** What a pod without requests counts as in ranking, so that such pods spread too. Fit checks ignore these. */
const NOMINAL_MILLI_CPU = 100;
const NOMINAL_MEMORY_BYTES = 200 * 1024 * 1024;

const NOTHING: Amounts = new Map();

/** A node and what is charged to it, like kube-scheduler's NodeInfo. Only a ClusterState changes one. */
export interface NodeState {
  node: PlacementNode;
  readonly pods: Set<PlacementPod>;
  /** Includes `kept`. */
  readonly used: Map<string, number>;
  /** Capacity kept for stopped pods whose volumes are on this node. */
  kept: Amounts;
  readonly ports: HeldPorts;
  /** The sum of requests, with a nominal amount for each pod that has none. */
  readonly nominal: { cpu: number; memory: number };
  /** The node adds itself to each of these sets whenever its pods or its disks change. */
  readonly watchers: Set<Set<NodeState>>;
}

export interface PlacedPod {
  readonly pod: PlacementPod;
  readonly nodeState: NodeState;
}

export function createNodeState(node: PlacementNode): NodeState {
  const nominal = { cpu: 0, memory: 0 };
  return {
    node,
    pods: new Set(),
    used: new Map(),
    kept: NOTHING,
    ports: new HeldPorts(),
    nominal,
    watchers: new Set(),
  };
}

export function charge(nodeState: NodeState, pod: PlacementPod, sign: 1 | -1): void {
  const { amounts, hostPorts } = demandOf(pod.spec);
  if (sign > 0) nodeState.pods.add(pod);
  else nodeState.pods.delete(pod);
  for (const [resource, amount] of amounts) addTo(nodeState.used, resource, sign * amount);
  nodeState.ports.charge(hostPorts, sign);
  nodeState.nominal.cpu += sign * (amounts.get('cpu') ?? NOMINAL_MILLI_CPU);
  nodeState.nominal.memory += sign * (amounts.get('memory') ?? NOMINAL_MEMORY_BYTES);
  for (const changed of nodeState.watchers) changed.add(nodeState);
}

export function setKept(nodeState: NodeState, kept: Amounts): void {
  for (const [resource, amount] of nodeState.kept) addTo(nodeState.used, resource, -amount);
  for (const [resource, amount] of kept) addTo(nodeState.used, resource, amount);
  nodeState.kept = kept.size === 0 ? NOTHING : kept;
  for (const changed of nodeState.watchers) changed.add(nodeState);
}

export function freeOn({ node, used }: NodeState, resource: string): number {
  return Math.max(0, (node.allocatable.get(resource) ?? 0) - (used.get(resource) ?? 0));
}

export function hasCapacity(nodeState: NodeState, amounts: Amounts): boolean {
  for (const [resource, amount] of amounts) if (freeOn(nodeState, resource) < amount) return false;
  return true;
}

/** The used share of the node's CPU plus the used share of its memory. */
export function loadOf({ node: { allocatable }, nominal }: NodeState): number {
  return nominal.cpu / (allocatable.get('cpu') || 1) + nominal.memory / (allocatable.get('memory') || 1);
}
