import type { PodSet } from '../../../../gen/berth/internal/v1/policies_pb.ts';
import { getOrAdd } from '../../../../libs/basics/collections/maps.ts';
import type { Peer } from '../../../../libs/model/network/pod-sets.ts';
import { own } from '../../../../libs/model/resources/metadata.ts';
import {
  type Anchor,
  anchorsOf,
  createSelectorIndex,
  type SelectorIndex,
} from '../../../../libs/model/resources/selector-index.ts';
import type { Labels } from '../../../../libs/model/resources/selectors.ts';

/** Sets a namespace's label apart from a pod's. No label's key has a colon. */
const OF_NAMESPACE = 'namespace:';

/** The sets that policies use, each counted once for each use. */
interface SetIndex {
  /** True at its first use. */
  add(set: PodSet): boolean;
  /** True at its last. */
  remove(set: PodSet): boolean;
  /** The few sets that the pod might be in. */
  candidatesFor(peer: Peer, namespaceLabels: Labels | undefined): PodSet[];
  /** The keys of the namespaces' labels that any set asks about. */
  namespaceKeys(): Set<string>;
}

interface Scope {
  readonly index: SelectorIndex<PodSet>;
  readonly sets: Map<string, { set: PodSet; anchor: Anchor | undefined; uses: number }>;
}

function anchorsOfSet({ podSelector, namespaceSelector }: PodSet): Anchor[] {
  const ofNamespace = anchorsOf(namespaceSelector).map(({ key, values }) => ({ key: OF_NAMESPACE + key, values }));
  return [...anchorsOf(podSelector), ...ofNamespace];
}

export function createSetIndex(): SetIndex {
  /** By namespace. The sets that span namespaces are under the empty name. */
  const scopes = new Map<string, Scope>();

  return {
    add(set) {
      const { index, sets } = getOrAdd(
        scopes,
        set.namespace,
        (): Scope => ({ index: createSelectorIndex(), sets: new Map() }),
      );
      const held = getOrAdd(sets, set.id, () => ({ set, anchor: index.add(set, anchorsOfSet(set)), uses: 0 }));
      return ++held.uses === 1;
    },
    remove({ namespace, id }) {
      const scope = scopes.get(namespace);
      const held = scope?.sets.get(id);
      if (!scope || !held || --held.uses > 0) return false;
      scope.index.remove(held.set, held.anchor);
      scope.sets.delete(id);
      if (scope.sets.size === 0) scopes.delete(namespace);
      return true;
    },
    candidatesFor({ namespace, labels }, namespaceLabels = {}) {
      const labelOf = (key: string): string | undefined =>
        key.startsWith(OF_NAMESPACE) ? own(namespaceLabels, key.slice(OF_NAMESPACE.length)) : own(labels, key);
      const found: PodSet[] = [];
      for (const name of [namespace, '']) scopes.get(name)?.index.forEachCandidate(labelOf, (set) => found.push(set));
      return found;
    },
    namespaceKeys() {
      const wide = [...(scopes.get('')?.sets.values() ?? [])];
      return new Set(wide.flatMap(({ set }) => set.namespaceSelector?.matchExpressions.map(({ key }) => key) ?? []));
    },
  };
}
