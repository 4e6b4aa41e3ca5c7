import { create } from '@bufbuild/protobuf';
import { type LabelSelector, SelectorRequirementSchema } from '../../../../gen/berth/v1/meta_pb.ts';
import type { PodSpec } from '../../../../gen/berth/v1/pod_pb.ts';
import type { PodAffinity, PodAffinityTerm } from '../../../../gen/berth/v1/scheduling_pb.ts';
import { getOrAdd } from '../../../basics/collections/maps.ts';
import { own } from '../../../model/resources/metadata.ts';
import { type Anchor, anchorsOf, createSelectorIndex } from '../../../model/resources/selector-index.ts';
import { formatSelector, type Labels, matchesSelector } from '../../../model/resources/selectors.ts';
import type { PlacementPod } from '../pod.ts';
import type { NodeState } from './node-state.ts';
import { PodCounter } from './pod-counters.ts';

export type NamespaceLabels = ReadonlyMap<string, Labels>;

/** One pod affinity or anti-affinity term, with its pod's namespace and label values filled in. */
export interface AffinityTerm {
  /** Equal for terms that select the same pods. */
  readonly selects: string;
  readonly id: string;
  readonly topologyKey: string;
  readonly selector: LabelSelector | undefined;
  readonly required: boolean;
  /** Negative for anti-affinity. For a required term, 1 or -1. */
  readonly weight: number;
  matches(pod: PlacementPod, namespaces: NamespaceLabels): boolean;
}

/** Adds the pod's own values of `keys` to a selector, as matchLabelKeys and mismatchLabelKeys ask. */
export function narrowed(
  selector: LabelSelector | undefined,
  { keys, operator, labels }: { keys: readonly string[]; operator: 'In' | 'NotIn'; labels: Labels },
): LabelSelector | undefined {
  if (selector === undefined || keys.length === 0) return selector;
  const added = keys.flatMap((key) => {
    const value = own(labels, key);
    return value === undefined ? [] : [create(SelectorRequirementSchema, { key, operator, values: [value] })];
  });
  return { ...selector, matchExpressions: [...selector.matchExpressions, ...added] };
}

export function selectorId(selector: LabelSelector | undefined): string {
  return selector ? `{${formatSelector(selector)}}` : 'none';
}

function resolve(term: PodAffinityTerm, owner: PlacementPod, required: boolean, weight: number): AffinityTerm {
  const { namespace, labels } = owner;
  const { topologyKey, namespaceSelector } = term;
  const matching = narrowed(term.labelSelector, { keys: term.matchLabelKeys, operator: 'In', labels });
  const selector = narrowed(matching, { keys: term.mismatchLabelKeys, operator: 'NotIn', labels });
  const listed = term.namespaces.length === 0 && namespaceSelector === undefined ? [namespace] : term.namespaces;
  const selects = `${selectorId(selector)} in ${listed} or ${selectorId(namespaceSelector)}`;
  const inScope = (name: string, namespaces: NamespaceLabels): boolean =>
    listed.includes(name) ||
    matchesSelector(namespaceSelector, { ...namespaces.get(name), 'kubernetes.io/metadata.name': name });
  return {
    selects,
    id: `${selects} ${topologyKey} ${required} ${weight}`,
    topologyKey,
    selector,
    required,
    weight,
    matches: (pod, namespaces) => matchesSelector(selector, pod.labels) && inScope(pod.namespace, namespaces),
  };
}

function resolveAll(affinity: PodAffinity | undefined, pod: PlacementPod, sign: number): AffinityTerm[] {
  if (affinity === undefined) return [];
  return [
    ...affinity.requiredDuringSchedulingIgnoredDuringExecution.map((term) => resolve(term, pod, true, sign)),
    ...affinity.preferredDuringSchedulingIgnoredDuringExecution.flatMap(({ podAffinityTerm, weight }) =>
      podAffinityTerm ? [resolve(podAffinityTerm, pod, false, sign * weight)] : [],
    ),
  ];
}

const NO_TERMS: readonly AffinityTerm[] = [];
const resolved = new WeakMap<PodSpec, { pod: PlacementPod; terms: readonly AffinityTerm[] }>();

export function termsOf(pod: PlacementPod): readonly AffinityTerm[] {
  const { podAffinity, podAntiAffinity } = pod.spec.affinity ?? {};
  if (podAffinity === undefined && podAntiAffinity === undefined) return NO_TERMS;
  const known = resolved.get(pod.spec);
  if (known?.pod.labels === pod.labels && known.pod.namespace === pod.namespace) return known.terms;
  const terms = [...resolveAll(podAffinity, pod, 1), ...resolveAll(podAntiAffinity, pod, -1)];
  resolved.set(pod.spec, { pod, terms });
  return terms;
}

/** A term with a count of pods. A placed pod's term counts those that have it, an incoming pod's those it selects. */
export interface CountedTerm {
  readonly term: AffinityTerm;
  readonly counter: PodCounter;
}

/** The terms of placed pods. They constrain incoming pods too. */
export class PlacedTerms {
  /** Rises when a new term is added. */
  version = 0;
  readonly byId = new Map<string, { entry: CountedTerm; anchor: Anchor | undefined }>();
  readonly #index = createSelectorIndex<CountedTerm>();

  record(pod: PlacementPod, nodeState: NodeState, sign: 1 | -1): void {
    for (const term of termsOf(pod)) {
      const { entry } = getOrAdd(this.byId, term.id, () => {
        const added = { term, counter: new PodCounter() };
        this.version++;
        return { entry: added, anchor: this.#index.add(added, anchorsOf(term.selector)) };
      });
      entry.counter.add(nodeState, sign);
    }
  }

  selecting(pod: PlacementPod, namespaces: NamespaceLabels): CountedTerm[] {
    const found: CountedTerm[] = [];
    this.#index.forEachCandidate(
      (key) => own(pod.labels, key),
      (entry) => {
        if (entry.term.matches(pod, namespaces)) found.push(entry);
      },
    );
    return found;
  }

  /** Drops unused terms, and the sums by node label. Earlier results of `selecting` become invalid. */
  tidy(): void {
    for (const [id, { entry, anchor }] of this.byId) {
      entry.counter.forgetSums();
      if (entry.counter.total > 0) continue;
      this.byId.delete(id);
      this.#index.remove(entry, anchor);
    }
  }
}
