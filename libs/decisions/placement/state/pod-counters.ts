import {
  type Anchor,
  addToGroup,
  createSelectorIndex,
  getOrAdd,
  removeFromGroup,
} from '../../../model/resources/label-index.ts';
import { own } from '../../../model/resources/metadata.ts';
import { gangOf, type PlacementPod } from '../pod.ts';
import type { Host } from './node-state.ts';
import { Tally } from './pod-counter.ts';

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
export interface Census {
  tally(query: PodQuery): Tally;
  record(pod: PlacementPod, host: Host, sign: 1 | -1): void;
  readonly tallies: ReadonlyMap<string, Tally>;
}

export function labelOf(pod: PlacementPod, key: string): string | undefined {
  if (key === BY_APP) return pod.app;
  return key === BY_GANG ? gangOf(pod) : own(pod.labels, key);
}

export function createCensus(placed: ReadonlyMap<string, { pod: PlacementPod; host: Host }>): Census {
  const tallies = new Map<string, Tally>();
  const queries = createSelectorIndex<{ query: PodQuery; tally: Tally }>();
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

  function start(query: PodQuery): Tally {
    const tally = new Tally();
    for (const pod of candidates(queries.add({ query, tally }, query.anchors))) {
      const host = placed.get(pod.uid)?.host;
      if (host && query.matches(pod)) tally.add(host, 1);
    }
    return tally;
  }

  return {
    tallies,
    tally: (query) => getOrAdd(tallies, query.id, () => start(query)),
    record(pod, host, sign) {
      if (tallies.size === 0) return;
      for (const [key, byValue] of podsByLabel) {
        const value = labelOf(pod, key);
        if (value !== undefined) (sign > 0 ? addToGroup : removeFromGroup)(byValue, value, pod);
      }
      queries.forEachCandidate(
        (key) => labelOf(pod, key),
        ({ query, tally }) => {
          if (query.matches(pod)) tally.add(host, sign);
        },
      );
    },
  };
}
