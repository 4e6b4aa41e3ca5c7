import type { PodSpec } from '../../../../gen/berth/v1/pod_pb.ts';
import { getOrAdd } from '../../../basics/collections/maps.ts';
import { matchesNodeTerm } from '../constraints/eligibility.ts';
import {
  fitsNow,
  ignoresCordon,
  isEligible,
  type PodRequirements,
  REQUIREMENTS_CACHE_MAX,
  requirementsOf,
} from '../constraints/requirements.ts';
import { isTolerated } from '../constraints/taints.ts';
import { NODE_NAME } from '../node.ts';
import type { PlacementPod } from '../pod.ts';
import type { ClusterState, Derivation } from '../state/cluster-state.ts';
import type { NodeState } from '../state/node-state.ts';
import { type IndexQuery, NodeIndex } from './node-index.ts';

/** The penalty for a PreferNoSchedule taint: more than several preferred terms, which give up to 100 each. */
const TAINT_POINTS = 1_000;
/** Bounds memory: past this many nodes over all indexes, the least recently used index is dropped. */
const INDEXED_NODES_MAX = 250_000;
const INDEXES_MAX = 256;
const COMMON_RESOURCES = ['cpu', 'memory', 'pods'];

interface Search {
  readonly indexId: string;
  readonly query: IndexQuery;
  open(): NodeIndex;
}

/** Points that depend on the node alone. */
function fixedPoints({ affinity, tolerations }: PodSpec, { node }: NodeState): number {
  let points = 0;
  for (const { preference, weight } of affinity?.nodeAffinity?.preferredDuringSchedulingIgnoredDuringExecution ?? []) {
    if (preference && matchesNodeTerm(preference, node)) points += weight;
  }
  for (const taint of node.taints) {
    if (taint.effect === 'PreferNoSchedule' && !isTolerated(tolerations, taint)) points -= TAINT_POINTS;
  }
  return points;
}

/** Whether the node has an extended resource, such as GPUs, that would sit idle if this pod took the node's CPU. */
function hasExtendedResourceBesides(asked: readonly string[], { node }: NodeState): boolean {
  for (const [resource, amount] of node.allocatable) {
    if (amount > 0 && resource.includes('/') && !asked.includes(resource)) return true;
  }
  return false;
}

/** Whether at most one node can take the pod, so that nothing needs ranking. */
function hasOneCandidate({ pod, disks }: PodRequirements): boolean {
  return Boolean(pod.requiredNode || disks?.volumeNode || disks?.request.fault);
}

function findEligible(state: ClusterState, requirements: PodRequirements): NodeState[] {
  const { pod, disks } = requirements;
  if (disks?.request.fault) return [];
  const only = pod.requiredNode || disks?.volumeNode;
  const [label] = only ? [[NODE_NAME, only] as const] : Object.entries(pod.spec.nodeSelector);
  const nodes = label ? (state.domains(label[0]).get(label[1]) ?? []) : state.nodes.values();
  return [...nodes]
    .filter((nodeState) => isEligible(requirements, nodeState))
    .sort((a, b) => (a.node.name < b.node.name ? -1 : 1));
}

function prepare(state: ClusterState, requirements: PodRequirements): Search {
  const { pod, demand, strategy, rules, preferences } = requirements;
  const { spec } = pod;
  const otherResources = [...demand.amounts.keys()].filter((resource) => !COMMON_RESOURCES.includes(resource));
  const topologyKeys = [...new Set([...rules, ...preferences].flatMap((each) => each.topologyKey ?? []))].sort();
  const eligibility = [spec.nodeSelector, spec.affinity?.nodeAffinity, spec.tolerations, spec.constraints];
  const runtimes = requirements.checks.filter(({ reason }) => reason === 'runtime').map(({ summary }) => summary);
  return {
    indexId: JSON.stringify([
      strategy,
      otherResources,
      topologyKeys,
      eligibility,
      pod.volumeAffinity ?? [],
      runtimes,
      ignoresCordon(pod),
      requirements.disks?.id,
    ]),
    query: {
      bucketRules: rules.filter((each) => each.topologyKey !== undefined),
      bucketPreferences: preferences.filter((each) => each.topologyKey !== undefined),
      nodeRules: rules.filter((each) => each.topologyKey === undefined),
      nodePreferences: preferences.filter((each) => each.topologyKey === undefined),
    },
    open: () =>
      new NodeIndex({
        nodes: findEligible(state, requirements),
        strategy,
        otherResource: otherResources[0] ?? '',
        wastes: (nodeState) => hasExtendedResourceBesides(otherResources, nodeState),
        topologyKeys,
        diskScore: requirements.diskScore,
        fixedPoints: (nodeState) => fixedPoints(spec, nodeState),
      }),
  };
}

const indexFinder: Derivation<(requirements: PodRequirements) => { index: NodeIndex; query: IndexQuery }> = (state) => {
  const searches = new Map<PodRequirements, Search>();
  /** In order of last use. */
  const indexes = new Map<string, NodeIndex>();
  let indexedNodes = 0;
  let latest: NodeIndex | undefined;

  function open(search: Search): NodeIndex {
    for (const [id, oldest] of indexes) {
      if (indexes.size < INDEXES_MAX && indexedNodes < INDEXED_NODES_MAX) break;
      indexes.delete(id);
      indexedNodes -= oldest.nodes.length;
      oldest.close();
    }
    const index = search.open();
    indexedNodes += index.nodes.length;
    return index;
  }

  return (requirements) => {
    if (searches.size > REQUIREMENTS_CACHE_MAX) searches.clear();
    const search = getOrAdd(searches, requirements, () => prepare(state, requirements));
    const index = indexes.get(search.indexId) ?? open(search);
    if (index !== latest) {
      indexes.delete(search.indexId);
      indexes.set(search.indexId, index);
      latest = index;
    }
    return { index, query: search.query };
  };
};

/** The nodes that could take the pod if they were empty, in order of name. */
export function eligibleNodes(state: ClusterState, requirements: PodRequirements): readonly NodeState[] {
  return hasOneCandidate(requirements)
    ? findEligible(state, requirements)
    : state.derived(indexFinder)(requirements).index.nodes;
}

/** The best node for a pod now, or undefined when none can take it. Charges nothing. */
export function chooseNode(state: ClusterState, pod: PlacementPod): NodeState | undefined {
  const requirements = requirementsOf(state, pod);
  if (hasOneCandidate(requirements))
    return findEligible(state, requirements).find((each) => fitsNow(requirements, each));
  const { index, query } = state.derived(indexFinder)(requirements);
  return index.best(requirements.demand.amounts, query);
}
