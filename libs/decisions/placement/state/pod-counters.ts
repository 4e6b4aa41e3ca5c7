import { addToGroup, getOrAdd, removeFromGroup } from '../../../basics/collections/maps.ts';
import { own } from '../../../model/resources/metadata.ts';
import { type Anchor, createSelectorIndex } from '../../../model/resources/selector-index.ts';
import { gangOf, type PlacementPod } from '../pod.ts';
import type { NodeState } from './node-state.ts';
import { PodCounter } from './pod-counter.ts';

/** Anchor keys that no label can have. */
export const BY_APP = '#app';
export const BY_GANG = '#gang';

/** A description of some pods. Queries with the same id share one tally. */
export interface PodQuery {
  readonly id: string;
  readonly anchors: readonly Anchor[];
  matches(pod: PlacementPod): boolean;
}

/** Counts placed pods for the rules that ask about them. A pod that moves touches only tallies it may belong to. */
export interface PodCounters {
  counter(query: PodQuery): PodCounter;
  record(pod: PlacementPod, nodeState: NodeState, sign: 1 | -1): void;
  readonly counters: ReadonlyMap<string, PodCounter>;
}

export function labelOf(pod: PlacementPod, key: string): string | undefined {
  if (key === BY_APP) return pod.app;
  return key === BY_GANG ? gangOf(pod) : own(pod.labels, key);
}

export function createPodCounters(
  placed: ReadonlyMap<string, { pod: PlacementPod; nodeState: NodeState }>,
): PodCounters {
  const counters = new Map<string, PodCounter>();
  const queries = createSelectorIndex<{ query: PodQuery; counter: PodCounter }>();
  /** Only for the label keys that some query is anchored by. */
  const podsByLabel = new Map<string, Map<string, Set<PlacementPod>>>();

  function indexBy(key: string): Map<string, Set<PlacementPod>> {
    const byValue = new Map<string, Set<PlacementPod>>();
    for (const { pod } of placed.values()) {
      const value = labelOf(pod, key);
      if (value !== undefined) addToGroup(byValue, value, pod);
    }
    return byValue;
  }

  function candidates(anchor: Anchor | undefined): PlacementPod[] {
    if (anchor === undefined) return Array.from(placed.values(), ({ pod }) => pod);
    const byValue = getOrAdd(podsByLabel, anchor.key, () => indexBy(anchor.key));
    return [...new Set(anchor.values)].flatMap((value) => [...(byValue.get(value) ?? [])]);
  }

  function start(query: PodQuery): PodCounter {
    const counter = new PodCounter();
    for (const pod of candidates(queries.add({ query, counter }, query.anchors))) {
      const nodeState = placed.get(pod.uid)?.nodeState;
      if (nodeState && query.matches(pod)) counter.add(nodeState, 1);
    }
    return counter;
  }

  return {
    counters,
    counter: (query) => getOrAdd(counters, query.id, () => start(query)),
    record(pod, nodeState, sign) {
      if (counters.size === 0) return;
      for (const [key, byValue] of podsByLabel) {
        const value = labelOf(pod, key);
        if (value !== undefined) (sign > 0 ? addToGroup : removeFromGroup)(byValue, value, pod);
      }
      queries.forEachCandidate(
        (key) => labelOf(pod, key),
        ({ query, counter }) => {
          if (query.matches(pod)) counter.add(nodeState, sign);
        },
      );
    },
  };
}
