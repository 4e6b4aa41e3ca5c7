import type { PodSpec } from '../../../../gen/berth/v1/pod_pb.ts';
import type { TopologySpreadConstraint } from '../../../../gen/berth/v1/scheduling_pb.ts';
import { getOrAdd } from '../../../basics/collections/maps.ts';
import { anchorsOf } from '../../../model/resources/selector-index.ts';
import { matchesSelector } from '../../../model/resources/selectors.ts';
import type { PlacementPod } from '../pod.ts';
import { narrowed, selectorId } from '../state/affinity-terms.ts';
import type { ClusterState, Derivation } from '../state/cluster-state.ts';
import type { NodeScope } from '../state/pod-counters.ts';
import { replicasQuery } from './counting-rules.ts';
import { selectionChecks, taintCheck } from './eligibility.ts';
import {
  describeDomain,
  describePods,
  type PlacementRule,
  type Preference,
  type RuleSet,
  topologyKeyFor,
} from './rule.ts';

/** A ScheduleAnyway constraint's penalty for each matching pod: as much as the heaviest preferred term gives. */
const CROWDING_POINTS = 100;

/** Far below any weight, so it only breaks ties. A power of two keeps sums exact. */
const REPLICA_POINTS = 2 ** -12;

const isRequired = (spread: TopologySpreadConstraint): boolean => spread.whenUnsatisfiable !== 'ScheduleAnyway';

type SpreadScope = NodeScope & { domains: number };

const scopes: Derivation<Map<string, SpreadScope>> = () => new Map();

/**
 * The nodes that the spread counts. They have the topology keys of all the pod's required spreads, or of all its
 * preferred ones, and pass nodeAffinityPolicy and nodeTaintsPolicy.
 */
function scopeOf(state: ClusterState, spec: PodSpec, spread: TopologySpreadConstraint): SpreadScope {
  const keys = spec.topologySpreadConstraints
    .filter((each) => isRequired(each) === isRequired(spread))
    .map((each) => each.topologyKey);
  const selects = spread.nodeAffinityPolicy !== 'Ignore';
  const tolerates = spread.nodeTaintsPolicy === 'Honor';
  const id = JSON.stringify([
    spread.topologyKey,
    keys,
    selects && [spec.nodeSelector, spec.affinity?.nodeAffinity?.requiredDuringSchedulingIgnoredDuringExecution],
    tolerates && spec.tolerations,
  ]);
  return getOrAdd(state.derived(scopes), id, () => {
    const checks = [...(selects ? selectionChecks(spec) : []), ...(tolerates ? [taintCheck(spec)] : [])];
    const includes: NodeScope['includes'] = ({ node }) =>
      keys.every((key) => Object.hasOwn(node.attributes, key)) && checks.every((check) => check.admits(node));
    const domains = [...state.domains(spread.topologyKey).values()].filter((nodes) => [...nodes].some(includes));
    return { id, includes, domains: domains.length };
  });
}

function compile(state: ClusterState, pod: PlacementPod, spread: TopologySpreadConstraint): PlacementRule & Preference {
  const { namespace, labels } = pod;
  const { topologyKey: key, maxSkew, minDomains = 1 } = spread;
  const selector = narrowed(spread.labelSelector, { keys: spread.matchLabelKeys, operator: 'In', labels });
  const anchors = anchorsOf(selector);
  // Unlike elsewhere, kube-scheduler counts nothing for an empty selector.
  const isEmpty = anchors.length === 0 && selector?.matchExpressions.length === 0;
  const peers = state.podCounters.counter({
    id: `spread of ${selectorId(selector)} in ${namespace}`,
    anchors,
    matches: (other) =>
      !isEmpty && other.namespace === namespace && !other.terminating && matchesSelector(selector, other.labels),
  });
  const scope = scopeOf(state, pod.spec, spread);
  const sums = peers.by(key, scope);
  const itself = matchesSelector(selector, labels) ? 1 : 0;
  const least = (): number => (scope.domains < minDomains ? 0 : sums.least(scope.domains));
  const most = (): number => least() + maxSkew - itself;
  return {
    reason: 'topology-spread',
    summary: `that would skew the spread over ${key}`,
    topologyKey: topologyKeyFor(state, key),
    easedByArrivals: true,
    cacheKey: () => `spread ${peers.serial} ${scope.id} ${isRequired(spread) && most()}`,
    admits: (nodeState) => (sums.at(nodeState) ?? Number.POSITIVE_INFINITY) <= most(),
    explain(nodeState) {
      const count = sums.at(nodeState);
      if (count === undefined) {
        return { detail: `has no ${key} label to spread over`, remedy: `give ${nodeState.node.name} a ${key} label` };
      }
      return {
        detail: `has ${describePods(count)} ${describeDomain(nodeState, key)} while the emptiest has ${least()} (maxSkew ${maxSkew})`,
        remedy: `raise maxSkew for ${key} to ${count + itself - least()}`,
      };
    },
    // A node without the label comes after every node with it.
    points: (nodeState) => -CROWDING_POINTS * (sums.at(nodeState) ?? 2 ** 31),
    favoured: () => [],
  };
}

/** Prefers nodes with fewer of the workload's replicas, so that one machine's failure does not take them all. */
export function replicasApart(state: ClusterState, pod: PlacementPod): Preference {
  const replicas = state.podCounters.counter(replicasQuery(pod));
  return {
    topologyKey: undefined,
    cacheKey: () => `replicas ${replicas.serial}`,
    points: (nodeState) => -REPLICA_POINTS * (replicas.nodes.get(nodeState) ?? 0),
    favoured: () => [],
  };
}

export function spreadRules(state: ClusterState, pod: PlacementPod): RuleSet {
  const all = pod.spec.topologySpreadConstraints;
  return {
    rules: all.filter(isRequired).map((spread) => compile(state, pod, spread)),
    preferences: all.filter((spread) => !isRequired(spread)).map((spread) => compile(state, pod, spread)),
  };
}
