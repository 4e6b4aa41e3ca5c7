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

function termsOf({ namespace, labels }: Labelled): string[] {
  return Object.entries(labels).map(([name, value]) => `${namespace} ${name}=${value}`);
}

function createIndex() {
  const items = new Map<string, { labels: Labels; terms: string[] }>();
  const keysByTerm = new Map<string, Set<string>>();
  return {
    get: (key: string) => items.get(key),
    having: (term: string): ReadonlySet<string> => keysByTerm.get(term) ?? NOTHING,
    set(key: string, labels: Labels, terms: string[]): void {
      for (const term of items.get(key)?.terms ?? []) removeFromGroup(keysByTerm, term, key);
      for (const term of terms) addToGroup(keysByTerm, term, key);
      if (terms.length > 0) items.set(key, { labels, terms });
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
    setPod: (key, pod) => pods.set(key, pod?.labels ?? {}, pod ? termsOf(pod) : []),
    setService(key, service) {
      // A pod must have every term, so filing under one is enough. The least shared keeps look-ups short.
      const crowd = (term: string): number => services.having(term).size + pods.having(term).size;
      const terms = service ? termsOf(service).sort((a, b) => crowd(a) - crowd(b)) : [];
      services.set(key, service?.labels ?? {}, terms.slice(0, 1));
    },
    hasPod: (key) => pods.get(key) !== undefined,
    servicesOf: (pod) =>
      (pods.get(pod)?.terms ?? []).flatMap((term) => [...services.having(term)]).filter((key) => selects(key, pod)),
    podsOf: (service) =>
      (services.get(service)?.terms ?? [])
        .flatMap((term) => [...pods.having(term)])
        .filter((key) => selects(service, key)),
  };
}
