import { anchorsOf } from '../../../model/resources/label-index.ts';
import type { PlacementPod } from '../pod.ts';
import { type HeldTerm, selectorId, type Term, termsOf } from '../state/affinity-terms.ts';
import type { Fleet } from '../state/cluster-state.ts';
import type { Tally } from '../state/pod-counter.ts';
import { type Preference, pods, type Rule, type Rules, topologyKeyFor, whereabouts } from './rule.ts';

/** With `present`, a pod that is only awaited is left out: it may never come. */
function selectedByAll(fleet: Fleet, terms: readonly Term[], { present = false } = {}): Tally {
  return fleet.census.tally({
    id: `${terms.map((term) => term.selects).join(' and ')} ${present}`,
    anchors: terms.flatMap((term) => anchorsOf(term.selector)),
    matches: (pod) => !(present && pod.awaited) && terms.every((term) => term.matches(pod, fleet.namespaces)),
  });
}

/** As in kube-scheduler, a neighbour counts only if it matches every required term. */
function attractions(fleet: Fleet, pod: PlacementPod, terms: readonly Term[]): Rule[] {
  if (terms.length === 0) return [];
  const wanted = selectedByAll(fleet, terms, { present: true });
  const allSums = terms.map((term) => wanted.by(term.topologyKey));
  const selectsItself = terms.every((term) => term.matches(pod, fleet.namespaces));
  // Pods that want each other could never start unless the first may go anywhere.
  const isFirst = (): boolean => selectsItself && allSums.every((sums) => sums.counts.size === 0);
  return terms.map(({ topologyKey: key, selector }) => {
    const sums = wanted.by(key);
    return {
      reason: 'pod-affinity',
      summary: 'away from the pods it must be near',
      topologyKey: topologyKeyFor(fleet, key),
      easedByArrivals: true,
      stamp: () => `near ${wanted.serial} ${key} ${isFirst()}`,
      admits(host) {
        const count = sums.at(host);
        return count !== undefined && (count > 0 || isFirst());
      },
      explain: (host) => ({
        detail:
          sums.at(host) === undefined
            ? `has no ${key} label, which the pod affinity needs`
            : `has no pod matching ${selectorId(selector)} ${whereabouts(host, key)}`,
        remedy: `make the pod affinity for ${selectorId(selector)} preferred`,
      }),
    };
  });
}

function repulsion(fleet: Fleet, { term, holders: avoided }: HeldTerm, whose: 'its own' | 'theirs'): Rule {
  const key = term.topologyKey;
  const sums = avoided.by(key);
  const selector = selectorId(term.selector);
  return {
    reason: 'pod-anti-affinity',
    summary: whose === 'its own' ? 'near pods it must avoid' : 'near pods that must avoid it',
    topologyKey: topologyKeyFor(fleet, key),
    easedByArrivals: false,
    stamp: () => `apart ${avoided.serial} ${key}`,
    admits: (host) => !sums.at(host),
    explain(host) {
      const neighbours = `${pods(sums.at(host) ?? 0)} ${whereabouts(host, key)}`;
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

function preference(fleet: Fleet, { term: { topologyKey: key, weight }, holders: tally }: HeldTerm): Preference {
  const sums = tally.by(key);
  return {
    topologyKey: topologyKeyFor(fleet, key),
    stamp: () => `${weight} for ${tally.serial} ${key}`,
    points: (host) => weight * (sums.at(host) ?? 0),
    favoured: () => (weight > 0 ? tally.hosts.keys() : []),
  };
}

/** The pod's own terms, and those of placed pods that select it. */
export function affinityRules(fleet: Fleet, pod: PlacementPod): Rules {
  const attracts = (term: Term): boolean => term.required && term.weight > 0;
  const repels = ({ term }: HeldTerm): boolean => term.required && term.weight < 0;
  const terms = termsOf(pod);
  const own = terms.filter((term) => !attracts(term)).map((term) => ({ term, holders: selectedByAll(fleet, [term]) }));
  const theirs = fleet.heldTerms.selecting(pod, fleet.namespaces);
  return {
    rules: [
      ...attractions(fleet, pod, terms.filter(attracts)),
      ...own.filter(repels).map((each) => repulsion(fleet, each, 'its own')),
      ...theirs.filter(repels).map((each) => repulsion(fleet, each, 'theirs')),
    ],
    preferences: [...own, ...theirs].filter((each) => !repels(each)).map((each) => preference(fleet, each)),
  };
}
