import type { Amounts } from '../../../model/pods/demand.ts';
import { replicaNodesOf } from '../../../model/volumes/copies.ts';
import type { NodeCheck, VolumeFault } from '../check.ts';
import { explainMisfit } from '../disks/explain-misfit.ts';
import { totalOf } from '../disks/kept-capacity.ts';
import { replicaCountOf } from '../disks/replicas.ts';
import { type DiskRequest, signatureOf } from '../disks/request.ts';
import { rawScore, scoreDisks } from '../disks/score.ts';
import { type DiskFit, type DiskReason, fitDisks, SHORTAGE_OF } from '../disks/search.ts';
import type { NodeSpace } from '../disks/space.ts';
import { explainShortage, summarizeShortage } from '../explain/shortage.ts';
import type { PlacementNode } from '../node.ts';
import type { PlacementPod } from '../pod.ts';
import type { ClusterState } from '../state/cluster-state.ts';
import { freeOn, type NodeState } from '../state/node-state.ts';
import type { PlacementRule } from './rule.ts';

const LACKS: readonly DiskReason[] = ['SpdkMismatch', 'NoVolumeGroup', 'NoDirectory'];
const SHORTAGES: readonly DiskReason[] = Object.values(SHORTAGE_OF);

/** A pod's disk request, read against the ledger as it stands now. */
export interface DiskRequirements {
  /** Equal for pods whose volumes fit and score alike on every node. */
  readonly id: string;
  readonly request: DiskRequest;
  /** The node that the pod's volumes tie it to, or empty. */
  readonly volumeNode: string;
  /** The capacity that `volumeNode` keeps for this pod. The pod needs only the rest of its demand to be free. */
  readonly kept: Amounts;
}

export function diskRequirementsOf(state: ClusterState, pod: PlacementPod): DiskRequirements {
  const request = state.disks.requestOf(pod);
  const volumeNode = request.volumeNodes[0] ?? request.inPlace[0]?.node ?? '';
  const kept = totalOf(state.nodes.has(volumeNode) ? state.disks.keptCapacityFor(pod, volumeNode) : []);
  let id = `${state.strategyFor(pod)} ${[...kept].join()} ${signatureOf(request)}`;
  // New replicas go beside those of the pod's other volumes, whose nodes may keep capacity for this very pod.
  if (request.volumes.length > 0 && replicaCountOf(request.needs) > 0) {
    id += `;${pod.key} ${request.volumes.flatMap(({ spec }) => replicaNodesOf(spec)).join()}`;
  }
  return { id, request, volumeNode, kept };
}

export function lessKept(amounts: Amounts, kept: Amounts): Map<string, number> {
  const rest = Array.from(amounts, ([resource, amount]) => [resource, amount - (kept.get(resource) ?? 0)] as const);
  return new Map(rest.filter(([, amount]) => amount > 0));
}

function withoutKept(nodeState: NodeState): NodeState {
  return { ...nodeState, used: lessKept(nodeState.used, nodeState.kept), kept: new Map() };
}

/**
 * For the requests that `kept` covers. A node may keep more than it has, once it has shrunk or a replica's pod has
 * grown. The pods that it keeps capacity for then get it in the order that they come, so that none blocks another.
 */
export function keptCapacityRules(amounts: Amounts, kept: Amounts): PlacementRule[] {
  const covered = [...amounts].filter(([resource, amount]) => amount > 0 && amount <= (kept.get(resource) ?? 0));
  return covered.map(([resource, amount]) => ({
    reason: 'resource',
    summary: summarizeShortage(resource),
    topologyKey: undefined,
    easedByArrivals: false,
    cacheKey: () => `kept ${resource} ${amount}`,
    admits: (nodeState) => freeOn(withoutKept(nodeState), resource) >= amount,
    explain: (nodeState) => explainShortage(withoutKept(nodeState), resource, amount),
  }));
}

function claimCheck({ message, remedy }: VolumeFault): NodeCheck<PlacementNode> {
  return {
    reason: 'claim',
    summary: `unable to take it while ${message}`,
    admits: () => false,
    explain: () => ({ detail: `cannot take it while ${message}`, remedy }),
  };
}

function volumeNodeCheck(state: ClusterState, node: string, what: 'volume' | 'snapshot'): NodeCheck<PlacementNode> {
  return {
    reason: 'volume-node',
    summary: `other than ${node}, which has its ${what}`,
    admits: ({ name }) => name === node,
    explain: ({ name }) => ({
      detail: `does not have its ${what}, which is on ${node}`,
      remedy: state.nodes.has(node)
        ? `move its ${what} from ${node} to ${name}`
        : `bring back ${node}, which has its ${what}`,
    }),
  };
}

/** The disk checks that do not depend on a node's free space. */
export function diskChecks(state: ClusterState, { request }: DiskRequirements): NodeCheck<PlacementNode>[] {
  if (request.fault) return [claimCheck(request.fault)];
  return [
    ...Array.from(new Set(request.volumeNodes), (node) => volumeNodeCheck(state, node, 'volume')),
    ...Array.from(new Set(request.inPlace.map(({ node }) => node)), (node) => volumeNodeCheck(state, node, 'snapshot')),
  ];
}

export interface DiskRules {
  readonly rules: readonly PlacementRule[];
  /** From 0 to 50. It breaks ties between nodes that the pod's preferences rank alike. */
  readonly score?: (nodeState: NodeState) => number;
}

export function diskRules(state: ClusterState, pod: PlacementPod, { id, request }: DiskRequirements): DiskRules {
  if (request.fault) return { rules: [] };
  const policy = { strategy: state.strategyFor(pod), antiAffinity: state.diskAntiAffinity };
  // Both rules and the score are evaluated in a row for each node, so they share one search.
  let last: { space: NodeSpace; fit: DiskFit } | undefined;
  function search({ node }: NodeState): { space: NodeSpace; fit: DiskFit } {
    const space = state.disks.spaceOn(node.name);
    if (last?.space !== space) last = { space, fit: fitDisks(request, space, policy.strategy) };
    return last;
  }

  const ruleAgainst = (reasons: readonly DiskReason[], summary: string): PlacementRule => ({
    topologyKey: undefined,
    cacheKey: () => id,
    reason: 'storage',
    summary,
    easedByArrivals: false,
    admits(nodeState) {
      const { fit } = search(nodeState);
      return fit.fits || !reasons.includes(fit.reason);
    },
    explain(nodeState) {
      const { space, fit } = search(nodeState);
      return fit.fits ? { detail: '', remedy: '' } : explainMisfit(request, space, fit);
    },
  });
  function score(nodeState: NodeState): number {
    const { space, fit } = search(nodeState);
    return fit.fits ? rawScore(scoreDisks(request, space, fit.choices, policy)) : 0;
  }
  return {
    rules: [
      ...(replicaCountOf(request.needs) > 0 ? [ruleAgainst(['NoReplication'], 'unable to replicate')] : []),
      ...(request.needsRestic ? [ruleAgainst(['NoRestic'], 'without restic')] : []),
      ruleAgainst(LACKS, 'without the kind of storage it needs'),
      ruleAgainst(SHORTAGES, 'with too little free storage'),
    ],
    score,
  };
}
