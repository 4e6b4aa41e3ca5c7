import type { PodSpec } from '../../../../gen/berth/v1/pod_pb.ts';
import { type Demand, demandOf } from '../../../model/pods/demand.ts';
import { usesDisks } from '../../../model/volumes/claims.ts';
import type { NodeCheck } from '../check.ts';
import type { PlacementNode } from '../node.ts';
import { isDaemon, type PlacementPod, type PlacementStrategy, workloadOf } from '../pod.ts';
import { type PodReplicas, podReplicasOf } from '../replicas/pod-replicas.ts';
import { replicaRule } from '../replicas/replica-rule.ts';
import type { ClusterState, Derivation } from '../state/cluster-state.ts';
import { hasCapacity, type NodeState } from '../state/node-state.ts';
import { affinityRules } from './affinity-rules.ts';
import { constraintRules } from './counting-rules.ts';
import {
  type DiskRequirements,
  type DiskRules,
  diskChecks,
  diskRequirementsOf,
  diskRules,
  keptCapacityRules,
  lessKept,
} from './disk-rules.ts';
import { pinCheck, volumeAffinityCheck } from './eligibility.ts';
import { OFFERING, runnableChecks, UNCORDONED } from './node-checks.ts';
import type { PlacementRule, Preference, RuleSet } from './rule.ts';
import { replicasApart, spreadRules } from './spread-rules.ts';
import { toleratesCordon } from './taints.ts';

/** Pods of one template arrive together, so a small cache is enough. One for every pod costs more than it saves. */
export const REQUIREMENTS_CACHE_MAX = 64;
const NO_RULES: RuleSet = { rules: [], preferences: [] };

/** A pod's spec, compiled into checks and rules against one ClusterState. Invalid once that state's nodes change. */
export interface PodRequirements {
  /** The pod that this was compiled for. Other pods of the same template reuse it. */
  readonly pod: PlacementPod;
  /** The pod's demand, less the capacity that its volumes' node keeps for it. */
  readonly demand: Demand;
  /** Undefined for a pod without claims. */
  readonly disks: DiskRequirements | undefined;
  readonly diskScore: DiskRules['score'];
  /** Undefined unless one of the pod's new volumes has replicas. */
  readonly replicas: PodReplicas | undefined;
  readonly strategy: PlacementStrategy;
  /** The checks that depend on the node alone. */
  readonly checks: readonly NodeCheck<PlacementNode>[];
  readonly rules: readonly PlacementRule[];
  readonly preferences: readonly Preference[];
}

export function ignoresCordon(pod: PlacementPod): boolean {
  return pod.spec.nodeName !== '' || isDaemon(pod) || toleratesCordon(pod.spec.tolerations);
}

function portRule(port: string): PlacementRule {
  return {
    reason: 'host-port',
    summary: `with host port ${port} in use`,
    topologyKey: undefined,
    easedByArrivals: false,
    cacheKey: () => port,
    admits: (nodeState) => !nodeState.ports.clashWith(port),
    explain: () => ({ detail: `has host port ${port} in use`, remedy: `use a host port other than ${port}` }),
  };
}

function compile(state: ClusterState, pod: PlacementPod, disks: DiskRequirements | undefined): PodRequirements {
  const whole = demandOf(pod.spec);
  const demand = disks?.kept.size ? { ...whole, amounts: lessKept(whole.amounts, disks.kept) } : whole;
  const storage = disks && diskRules(state, pod, disks);
  const replicas = disks && podReplicasOf(state, pod, disks.request);
  // In Kubernetes a pod with a nodeName bypasses the scheduler, so these rules do not apply to it.
  const affinity = pod.spec.nodeName ? NO_RULES : affinityRules(state, pod);
  const spread = pod.spec.nodeName ? NO_RULES : spreadRules(state, pod);
  const strategy = state.strategyFor(pod);
  const apart = strategy === 'spread' && !pod.requiredNode && workloadOf(pod.app) ? [replicasApart(state, pod)] : [];
  return {
    pod,
    demand,
    disks,
    diskScore: storage?.score,
    replicas,
    strategy,
    checks: [
      ...(pod.requiredNode ? [pinCheck(pod.requiredNode)] : []),
      ...(disks ? diskChecks(state, disks) : []),
      OFFERING,
      ...(ignoresCordon(pod) ? [] : [UNCORDONED]),
      ...runnableChecks(state, pod),
      ...(pod.volumeAffinity ?? []).map(volumeAffinityCheck),
    ],
    rules: [
      ...(disks?.kept.size ? keptCapacityRules(whole.amounts, disks.kept) : []),
      ...demand.hostPorts.map(portRule),
      ...constraintRules(state, pod),
      ...affinity.rules,
      ...spread.rules,
      ...(storage?.rules ?? []),
      ...(replicas ? [replicaRule(state, replicas)] : []),
    ],
    preferences: [...affinity.preferences, ...spread.preferences, ...apart],
  };
}

/** For two pods that share a spec. */
export function haveSameRequirements(a: PlacementPod, b: PlacementPod): boolean {
  return a.labels === b.labels && a.app === b.app && a.requiredNode === b.requiredNode && a.replaces === b.replaces;
}

const caches: Derivation<Map<PodSpec, { compiled: PodRequirements; termsVersion: number }>> = () => new Map();

export function requirementsOf(state: ClusterState, pod: PlacementPod): PodRequirements {
  const cache = state.derived(caches);
  const known = cache.get(pod.spec);
  const termsVersion = state.placedTerms.version;
  const disks = usesDisks(pod.spec) ? diskRequirementsOf(state, pod) : undefined;
  const isCurrent = known?.termsVersion === termsVersion && known.compiled.disks?.id === disks?.id;
  if (isCurrent && haveSameRequirements(known.compiled.pod, pod)) return known.compiled;
  const compiled = compile(state, pod, disks);
  if (cache.size >= REQUIREMENTS_CACHE_MAX) cache.clear();
  cache.set(pod.spec, { compiled, termsVersion });
  return compiled;
}

export function isEligible({ checks }: PodRequirements, nodeState: NodeState): boolean {
  return checks.every((check) => check.admits(nodeState.node));
}

/** Whether the pod fits beside the node's other pods. The caller has checked `isEligible`. */
export function fitsNow({ demand, rules }: PodRequirements, nodeState: NodeState): boolean {
  return hasCapacity(nodeState, demand.amounts) && rules.every((rule) => rule.admits(nodeState));
}
