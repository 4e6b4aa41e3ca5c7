import type { PodSpec } from '../../../../gen/berth/v1/pod_pb.ts';
import { getOrAdd } from '../../../model/resources/label-index.ts';
import { matchesNodeTerm } from '../constraints/eligibility.ts';
import {
  fitsNow,
  ignoresCordon,
  isEligible,
  PROFILES_KEPT,
  type Profile,
  profileOf,
} from '../constraints/requirements.ts';
import { isTolerated } from '../constraints/taints.ts';
import { NODE_NAME } from '../node.ts';
import type { PlacementPod } from '../pod.ts';
import type { Derivation, Fleet } from '../state/cluster-state.ts';
import type { Host } from '../state/node-state.ts';
import { Pool, type Questions } from './node-index.ts';

/** What a PreferNoSchedule taint takes off: more than any few preferred terms, which give up to 100 each. */
const TAINT_POINTS = 1_000;
/** Bounds memory: past this many hosts over all pools, the pool used longest ago is dropped. */
const POOLED_HOSTS_MAX = 250_000;
const POOLS_MAX = 256;
const COMMON_RESOURCES = ['cpu', 'memory', 'pods'];

interface Search {
  readonly poolId: string;
  readonly questions: Questions;
  open(): Pool;
}

/** Points that depend on the node alone. */
function fixedPoints({ affinity, tolerations }: PodSpec, { node }: Host): number {
  let points = 0;
  for (const { preference, weight } of affinity?.nodeAffinity?.preferredDuringSchedulingIgnoredDuringExecution ?? []) {
    if (preference && matchesNodeTerm(preference, node)) points += weight;
  }
  for (const taint of node.taints) {
    if (taint.effect === 'PreferNoSchedule' && !isTolerated(tolerations, taint)) points -= TAINT_POINTS;
  }
  return points;
}

/** Such as GPUs, which are idle once other pods have taken their node's CPU. */
function hasExtendedResourceBesides(asked: readonly string[], { node }: Host): boolean {
  for (const [resource, amount] of node.allocatable) {
    if (amount > 0 && resource.includes('/') && !asked.includes(resource)) return true;
  }
  return false;
}

/** Whether the pod has one node to go to at most, so that nothing needs ranking. */
function isTied({ pod, disks }: Profile): boolean {
  return Boolean(pod.requiredNode || disks?.home || disks?.request.fault);
}

function findEligible(fleet: Fleet, profile: Profile): Host[] {
  const { pod, disks } = profile;
  if (disks?.request.fault) return [];
  const only = pod.requiredNode || disks?.home;
  const [label] = only ? [[NODE_NAME, only] as const] : Object.entries(pod.spec.nodeSelector);
  const hosts = label ? (fleet.domains(label[0]).get(label[1]) ?? []) : fleet.hosts.values();
  return [...hosts].filter((host) => isEligible(profile, host)).sort((a, b) => (a.node.name < b.node.name ? -1 : 1));
}

function prepare(fleet: Fleet, profile: Profile): Search {
  const { pod, demand, strategy, rules, preferences } = profile;
  const { spec } = pod;
  const otherResources = [...demand.amounts.keys()].filter((resource) => !COMMON_RESOURCES.includes(resource));
  const topologyKeys = [...new Set([...rules, ...preferences].flatMap((each) => each.topologyKey ?? []))].sort();
  const eligibility = [spec.nodeSelector, spec.affinity?.nodeAffinity, spec.tolerations, spec.constraints];
  const runtimes = profile.checks.filter(({ reason }) => reason === 'runtime').map(({ summary }) => summary);
  return {
    poolId: JSON.stringify([
      strategy,
      otherResources,
      topologyKeys,
      eligibility,
      pod.volumeAffinity ?? [],
      runtimes,
      ignoresCordon(pod),
      profile.disks?.id,
    ]),
    questions: {
      cellRules: rules.filter((each) => each.topologyKey !== undefined),
      cellPreferences: preferences.filter((each) => each.topologyKey !== undefined),
      hostRules: rules.filter((each) => each.topologyKey === undefined),
      hostPreferences: preferences.filter((each) => each.topologyKey === undefined),
    },
    open: () =>
      new Pool({
        hosts: findEligible(fleet, profile),
        strategy,
        otherResource: otherResources[0] ?? '',
        wastes: (host) => hasExtendedResourceBesides(otherResources, host),
        topologyKeys,
        diskScore: profile.diskScore,
        fixedPoints: (host) => fixedPoints(spec, host),
      }),
  };
}

const poolFinder: Derivation<(profile: Profile) => { pool: Pool; questions: Questions }> = (fleet) => {
  const searches = new Map<Profile, Search>();
  /** In order of last use. */
  const pools = new Map<string, Pool>();
  let pooledHosts = 0;
  let latest: Pool | undefined;

  function open(search: Search): Pool {
    for (const [id, oldest] of pools) {
      if (pools.size < POOLS_MAX && pooledHosts < POOLED_HOSTS_MAX) break;
      pools.delete(id);
      pooledHosts -= oldest.hosts.length;
      oldest.close();
    }
    const pool = search.open();
    pooledHosts += pool.hosts.length;
    return pool;
  }

  return (profile) => {
    if (searches.size > PROFILES_KEPT) searches.clear();
    const search = getOrAdd(searches, profile, () => prepare(fleet, profile));
    const pool = pools.get(search.poolId) ?? open(search);
    if (pool !== latest) {
      pools.delete(search.poolId);
      pools.set(search.poolId, pool);
      latest = pool;
    }
    return { pool, questions: search.questions };
  };
};

/** The hosts the pod could use if they were empty, by name. */
export function eligibleHosts(fleet: Fleet, profile: Profile): readonly Host[] {
  return isTied(profile) ? findEligible(fleet, profile) : fleet.derived(poolFinder)(profile).pool.hosts;
}

/** The best host for a pod as things stand, or undefined when none can take it. Charges nothing. */
export function chooseHost(fleet: Fleet, pod: PlacementPod): Host | undefined {
  const profile = profileOf(fleet, pod);
  if (isTied(profile)) return findEligible(fleet, profile).find((host) => fitsNow(profile, host));
  const { pool, questions } = fleet.derived(poolFinder)(profile);
  return pool.best(profile.demand.amounts, questions);
}
