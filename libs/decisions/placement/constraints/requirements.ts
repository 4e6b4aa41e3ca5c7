import type { PodSpec } from '../../../../gen/berth/v1/pod_pb.ts';
import { type Demand, demandOf } from '../../../model/pods/demand.ts';
import { ISOLATED_PROCESS, OWNER_LABEL } from '../../../model/tenants/namespaces.ts';
import { usesDisks } from '../../../model/volumes/claims.ts';
import type { Check } from '../check.ts';
import type { PlacementNode } from '../node.ts';
import { isDaemon, type PlacementPod, workloadOf } from '../pod.ts';
import type { Derivation, Fleet, Strategy } from '../state/cluster-state.ts';
import { type Host, hasRoom } from '../state/node-state.ts';
import { affinityRules } from './affinity-rules.ts';
import { constraintRules } from './constraint-rules.ts';
import { type DiskAsking, type DiskRules, diskAskingOf, diskChecks, diskRules, lessKept } from './disk-rules.ts';
import { eligibilityChecks, pinCheck, volumeAffinityCheck } from './eligibility.ts';
import type { Preference, Rule, Rules } from './rule.ts';
import { replicasApart, spreadRules } from './spread-rules.ts';
import { toleratesCordon } from './taints.ts';

/** Pods of one template come together, so a few are enough. Keeping one for every single pod costs more than it saves. */
export const PROFILES_KEPT = 64;
const NO_RULES: Rules = { rules: [], preferences: [] };

/** Everything a pod asks of a node, bound to one fleet's counts. Void once the fleet's nodes change. */
export interface Profile {
  /** The pod it was made for. It serves the other pods of that template too. */
  readonly pod: PlacementPod;
  /** Less what its volumes' node keeps for it. */
  readonly demand: Demand;
  /** Undefined for a pod without claims. */
  readonly disks: DiskAsking | undefined;
  readonly diskScore: DiskRules['score'];
  readonly strategy: Strategy;
  /** What depends on the node alone. */
  readonly checks: readonly Check<PlacementNode>[];
  readonly rules: readonly Rule[];
  readonly preferences: readonly Preference[];
}

const OFFERING: Check<PlacementNode> = {
  reason: 'not-offering',
  summary: 'not making offers',
  admits: (node) => node.offering,
  explain: ({ name }) => ({ detail: 'has made no recent offer', remedy: `bring back the agent on ${name}` }),
};

const UNCORDONED: Check<PlacementNode> = {
  reason: 'cordoned',
  summary: 'cordoned',
  admits: (node) => !node.cordoned,
  explain: ({ name }) => ({ detail: 'is cordoned', remedy: `run "berth node uncordon ${name}"` }),
};

const ISOLATING: Check<PlacementNode> = {
  reason: 'runtime',
  summary: "unable to isolate a tenant's host process",
  admits: (node) => node.runtimes.includes(ISOLATED_PROCESS),
  explain: ({ name }) => ({
    detail: "cannot give a tenant's host process a user and a view of its own",
    remedy: `give every container an image, or run the agent on ${name} as root on Linux`,
    nodeRemedy: `run the agent on ${name} as root on Linux`,
  }),
};

function needsIsolating(fleet: Fleet, { namespace, spec }: PlacementPod): boolean {
  const isTenant = fleet.namespaces.get(namespace)?.[OWNER_LABEL] !== undefined;
  return isTenant && [...spec.initContainers, ...spec.containers].some(({ image }) => image === '');
}

export function ignoresCordon(pod: PlacementPod): boolean {
  return pod.spec.nodeName !== '' || isDaemon(pod) || toleratesCordon(pod.spec.tolerations);
}

function portRule(port: string): Rule {
  return {
    reason: 'host-port',
    summary: `with host port ${port} in use`,
    topologyKey: undefined,
    easedByArrivals: false,
    stamp: () => port,
    admits: (host) => !host.ports.has(port),
    explain: () => ({ detail: `has host port ${port} in use`, remedy: `use a host port other than ${port}` }),
  };
}

function compile(fleet: Fleet, pod: PlacementPod, disks: DiskAsking | undefined): Profile {
  const whole = demandOf(pod.spec);
  const demand = disks?.kept.size ? { ...whole, amounts: lessKept(whole.amounts, disks.kept) } : whole;
  const storage = disks && diskRules(fleet, pod, disks);
  // In Kubernetes a pod with a nodeName never meets the scheduler, so these rules do not apply to it.
  const affinity = pod.spec.nodeName ? NO_RULES : affinityRules(fleet, pod);
  const spread = pod.spec.nodeName ? NO_RULES : spreadRules(fleet, pod);
  const strategy = fleet.strategyFor(pod);
  const apart = strategy === 'spread' && !pod.requiredNode && workloadOf(pod.app) ? [replicasApart(fleet, pod)] : [];
  return {
    pod,
    demand,
    disks,
    diskScore: storage?.score,
    strategy,
    checks: [
      ...(pod.requiredNode ? [pinCheck(pod.requiredNode)] : []),
      ...(disks ? diskChecks(fleet, disks) : []),
      OFFERING,
      ...(ignoresCordon(pod) ? [] : [UNCORDONED]),
      ...eligibilityChecks(pod.spec),
      ...(needsIsolating(fleet, pod) ? [ISOLATING] : []),
      ...(pod.volumeAffinity ?? []).map(volumeAffinityCheck),
    ],
    rules: [
      ...demand.hostPorts.map(portRule),
      ...constraintRules(fleet, pod),
      ...affinity.rules,
      ...spread.rules,
      ...(storage?.rules ?? []),
    ],
    preferences: [...affinity.preferences, ...spread.preferences, ...apart],
  };
}

/** Whether two pods with one spec ask the same. */
export function asksTheSame(a: PlacementPod, b: PlacementPod): boolean {
  return a.labels === b.labels && a.app === b.app && a.requiredNode === b.requiredNode && a.replaces === b.replaces;
}

const profiles: Derivation<Map<PodSpec, { profile: Profile; heldTerms: number }>> = () => new Map();

export function profileOf(fleet: Fleet, pod: PlacementPod): Profile {
  const cache = fleet.derived(profiles);
  const known = cache.get(pod.spec);
  const heldTerms = fleet.heldTerms.version();
  const disks = usesDisks(pod.spec) ? diskAskingOf(fleet, pod) : undefined;
  if (known?.heldTerms === heldTerms && known.profile.disks?.id === disks?.id && asksTheSame(known.profile.pod, pod))
    return known.profile;
  const profile = compile(fleet, pod, disks);
  if (cache.size >= PROFILES_KEPT) cache.clear();
  cache.set(pod.spec, { profile, heldTerms });
  return profile;
}

export function isEligible({ checks }: Profile, host: Host): boolean {
  return checks.every((check) => check.admits(host.node));
}

/** For a host that is eligible. */
export function fitsNow({ demand, rules }: Profile, host: Host): boolean {
  return hasRoom(host, demand.amounts) && rules.every((rule) => rule.admits(host));
}
