import { addToGroup, removeFromGroup } from '../../../libs/basics/collections/maps.ts';
import { hasLabels, type Labels } from '../../../libs/model/resources/selectors.ts';

/** A pod with its labels, or a Service with its selector. */
export interface Labelled {
  readonly namespace: string;
  readonly labels: Labels;
}

/** Which Services select which pods, looked up by label in both directions. All are named by their keys. */
interface Selection {
  setPod(key: string, pod: Labelled | undefined): void;
  setService(key: string, service: Labelled | undefined): void;
  hasPod(key: string): boolean;
  servicesOf(pod: string): string[];
  podsOf(service: string): string[];
}

const NOTHING: ReadonlySet<string> = new Set();

function pairsOf({ namespace, labels }: Labelled): string[] {
  return Object.entries(labels).map(([name, value]) => `${namespace} ${name}=${value}`);
}

function createIndex() {
  const items = new Map<string, { labels: Labels; pairs: string[] }>();
  const keysByPair = new Map<string, Set<string>>();
  return {
    get: (key: string) => items.get(key),
    having: (pair: string): ReadonlySet<string> => keysByPair.get(pair) ?? NOTHING,
    set(key: string, labels: Labels, pairs: string[]): void {
      for (const pair of items.get(key)?.pairs ?? []) removeFromGroup(keysByPair, pair, key);
      for (const pair of pairs) addToGroup(keysByPair, pair, key);
      if (pairs.length > 0) items.set(key, { labels, pairs });
      else items.delete(key);
    },
  };
}

/** As in Kubernetes, a Service with an empty selector selects nothing. */
export function createSelection(): Selection {
  const pods = createIndex();
  const services = createIndex();
  const selects = (service: string, pod: string): boolean =>
    hasLabels(services.get(service)?.labels ?? {}, pods.get(pod)?.labels ?? {});

  return {
    setPod: (key, pod) => pods.set(key, pod?.labels ?? {}, pod ? pairsOf(pod) : []),
    setService(key, service) {
      // A selected pod has every pair, so the Service is indexed under just one. The rarest keeps look-ups short.
      const sharers = (pair: string): number => services.having(pair).size + pods.having(pair).size;
      const pairs = service ? pairsOf(service).sort((a, b) => sharers(a) - sharers(b)) : [];
      services.set(key, service?.labels ?? {}, pairs.slice(0, 1));
    },
    hasPod: (key) => pods.get(key) !== undefined,
    servicesOf: (pod) =>
      (pods.get(pod)?.pairs ?? []).flatMap((pair) => [...services.having(pair)]).filter((key) => selects(key, pod)),
    podsOf: (service) =>
      (services.get(service)?.pairs ?? [])
        .flatMap((pair) => [...pods.having(pair)])
        .filter((key) => selects(service, key)),
  };
}
