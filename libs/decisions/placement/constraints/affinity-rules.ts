import { anchorsOf } from '../../../model/resources/selector-index.ts';
import type { PlacementPod } from '../pod.ts';
import { type AffinityTerm, type CountedTerm, selectorId, termsOf } from '../state/affinity-terms.ts';
import type { ClusterState } from '../state/cluster-state.ts';
import type { PodCounter } from '../state/pod-counters.ts';
import {
  describeDomain,
  describePods,
  type PlacementRule,
  type Preference,
  type RuleSet,
  topologyKeyFor,
} from './rule.ts';

/** Counts the pods that match every term. `present` leaves out nominated pods, which may never be bound. */
function selectedByAll(state: ClusterState, terms: readonly AffinityTerm[], { present = false } = {}): PodCounter {
  return state.podCounters.counter({
    id: `${terms.map((term) => term.selects).join(' and ')} ${present}`,
    anchors: terms.flatMap((term) => anchorsOf(term.selector)),
    matches: (pod) => !(present && pod.isNominated) && terms.every((term) => term.matches(pod, state.namespaces)),
  });
}

/** As in kube-scheduler, a neighbour counts only if it matches every required term. */
function requiredAffinityRules(
  state: ClusterState,
  pod: PlacementPod,
  terms: readonly AffinityTerm[],
): PlacementRule[] {
  if (terms.length === 0) return [];
  const wanted = selectedByAll(state, terms, { present: true });
  const allSums = terms.map((term) => wanted.by(term.topologyKey));
  const selectsItself = terms.every((term) => term.matches(pod, state.namespaces));
  // Pods with affinity to each other could never start unless the first may go anywhere.
  const isFirst = (): boolean => selectsItself && allSums.every((sums) => sums.counts.size === 0);
  return terms.map(({ topologyKey: key, selector }) => {
    const sums = wanted.by(key);
    return {
      reason: 'pod-affinity',
      summary: 'away from the pods it must be near',
      topologyKey: topologyKeyFor(state, key),
      easedByArrivals: true,
      cacheKey: () => `near ${wanted.serial} ${key} ${isFirst()}`,
      admits(nodeState) {
        const count = sums.at(nodeState);
        return count !== undefined && (count > 0 || isFirst());
      },
      explain: (nodeState) => ({
        detail:
          sums.at(nodeState) === undefined
            ? `has no ${key} label, which the pod affinity needs`
            : `has no pod matching ${selectorId(selector)} ${describeDomain(nodeState, key)}`,
        remedy: `make the pod affinity for ${selectorId(selector)} preferred`,
      }),
    };
  });
}

function antiAffinityRule(
  state: ClusterState,
  { term, counter: avoided }: CountedTerm,
  whose: 'its own' | 'theirs',
): PlacementRule {
  const key = term.topologyKey;
  const sums = avoided.by(key);
  const selector = selectorId(term.selector);
  return {
    reason: 'pod-anti-affinity',
    summary: whose === 'its own' ? 'near pods it must avoid' : 'near pods that must avoid it',
    topologyKey: topologyKeyFor(state, key),
    easedByArrivals: false,
    cacheKey: () => `apart ${avoided.serial} ${key}`,
    admits: (nodeState) => !sums.at(nodeState),
    explain(nodeState) {
      const neighbours = `${describePods(sums.at(nodeState) ?? 0)} ${describeDomain(nodeState, key)}`;
      return whose === 'its own'
        ? {
            detail: `already has ${neighbours} matching the anti-affinity ${selector}`,
            remedy: `make the anti-affinity for ${selector} preferred`,
          }
        : {
            detail: `has ${neighbours} whose anti-affinity ${selector} excludes this one`,
            remedy: `change the pod's labels so that ${selector} does not match`,
          };
    },
  };
}

function preference(state: ClusterState, { term: { topologyKey: key, weight }, counter }: CountedTerm): Preference {
  const sums = counter.by(key);
  return {
    topologyKey: topologyKeyFor(state, key),
    cacheKey: () => `${weight} for ${counter.serial} ${key}`,
    points: (nodeState) => weight * (sums.at(nodeState) ?? 0),
    favoured: () => (weight > 0 ? counter.nodes.keys() : []),
  };
}

/** The rules from the pod's own affinity terms, and from the terms of placed pods that select it. */
export function affinityRules(state: ClusterState, pod: PlacementPod): RuleSet {
  const attracts = (term: AffinityTerm): boolean => term.required && term.weight > 0;
  const repels = ({ term }: CountedTerm): boolean => term.required && term.weight < 0;
  const terms = termsOf(pod);
  const own = terms.filter((term) => !attracts(term)).map((term) => ({ term, counter: selectedByAll(state, [term]) }));
  const theirs = state.placedTerms.selecting(pod, state.namespaces);
  return {
    rules: [
      ...requiredAffinityRules(state, pod, terms.filter(attracts)),
      ...own.filter(repels).map((each) => antiAffinityRule(state, each, 'its own')),
      ...theirs.filter(repels).map((each) => antiAffinityRule(state, each, 'theirs')),
    ],
    preferences: [...own, ...theirs].filter((each) => !repels(each)).map((each) => preference(state, each)),
  };
}
