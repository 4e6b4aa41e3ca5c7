import { type PolicyRoute, PolicyRouteSchema } from '../../../../gen/berth/internal/v1/policies_pb.ts';
import { fromBinary } from '../../../../libs/basics/codec/codec.ts';
import { getOrAdd } from '../../../../libs/basics/collections/maps.ts';
import { matchesSelector } from '../../../../libs/model/resources/selectors.ts';
import type { FeedEntry } from '../../../../libs/transport/feed/feed-source.ts';
import type { AttachedPod, MachineView } from '../machine-view.ts';
import type { Table } from '../rules/table.ts';
import { entryChains, podChains, policyChains } from './chains.ts';
import { createEntryIndex } from './entry-index.ts';
import { createKernelSets, type KernelSet } from './kernel-sets.ts';
import { kernelSetOf } from './members.ts';
import { tenantDefault } from './tenants.ts';

/** Keeps the rules for the machine's pods in step, while its ranges and subnets stay the same. */
export interface Enforcer {
  entriesChanged(entries: readonly FeedEntry[]): void;
  podChanged(uid: string): void;
}

/** A namespace that has pods on this machine. No other's policies are even decoded. */
interface LocalNamespace {
  readonly pods: Map<string, AttachedPod>;
  /** By their keys in the routes. */
  readonly policies: Map<string, PolicyRoute>;
  /** The keys of those that select a pod here, and so have chains. */
  readonly enforced: Set<string>;
  isTenant: boolean;
}

const selects = (policy: PolicyRoute, pod: AttachedPod): boolean => matchesSelector(policy.podSelector, pod.labels);

/** Starts by writing the rules for all that the view holds. */
export function createEnforcer(table: Pick<Table, 'put'>, view: MachineView): Enforcer {
  const index = createEntryIndex(view.routes.entries.keys());
  const sets = createKernelSets(table, view, index);
  const namespaces = new Map<string, LocalNamespace>();
  const namespaceByPod = new Map<string, string>();

  function readPolicy({ policies }: LocalNamespace, key: string): void {
    const entry = view.routes.entries.get(key);
    if (entry) policies.set(key, fromBinary(PolicyRouteSchema, entry.value));
    else policies.delete(key);
  }

  function openNamespace(name: string): LocalNamespace {
    const opened: LocalNamespace = { pods: new Map(), policies: new Map(), enforced: new Set(), isTenant: false };
    for (const key of index.keysIn(`policy/${name}`)) readPolicy(opened, key);
    return opened;
  }

  function putPolicy(key: string, policy: PolicyRoute | undefined): void {
    const used: KernelSet[] = [];
    const chains =
      policy &&
      policyChains(key, policy, (podSet) => {
        const set = kernelSetOf(podSet, view);
        used.push(set);
        return set.name;
      });
    table.put(key, chains);
    sets.use(key, used);
  }

  function putPod({ policies }: LocalNamespace, pod: AttachedPod): void {
    table.put(`pod/${pod.uid}`, podChains(pod, new Map([...policies].filter(([, policy]) => selects(policy, pod)))));
  }

  /** Adds the chains that the changed pod has come to need, and removes those that none needs any more. */
  function putSharedChains(name: string, namespace: LocalNamespace, changed: AttachedPod | undefined): void {
    const pods = [...namespace.pods.values()];
    for (const [key, policy] of namespace.policies) {
      const wasNeeded = namespace.enforced.has(key);
      const isNeeded = wasNeeded ? pods.some((pod) => selects(policy, pod)) : !!changed && selects(policy, changed);
      if (isNeeded === wasNeeded) continue;
      namespace.enforced[isNeeded ? 'add' : 'delete'](key);
      putPolicy(key, isNeeded ? policy : undefined);
    }
    const isTenant = pods.some((pod) => pod.isTenant);
    if (isTenant === namespace.isTenant) return;
    namespace.isTenant = isTenant;
    const tenant = isTenant ? tenantDefault(name, view) : undefined;
    table.put(`tenant/${name}`, tenant?.fragment);
    sets.use(`tenant/${name}`, tenant?.sets ?? []);
  }

  function podChanged(uid: string): void {
    const pod = view.pods.get(uid);
    const name = pod?.namespace ?? namespaceByPod.get(uid);
    if (name === undefined) return;
    const namespace = getOrAdd(namespaces, name, () => openNamespace(name));
    if (pod) {
      namespaceByPod.set(uid, name);
      namespace.pods.set(uid, pod);
      putPod(namespace, pod);
    } else {
      namespaceByPod.delete(uid);
      namespace.pods.delete(uid);
      table.put(`pod/${uid}`, undefined);
    }
    putSharedChains(name, namespace, pod);
    sets.podChanged(uid);
    if (namespace.pods.size === 0) namespaces.delete(name);
  }

  function policyChanged(namespace: LocalNamespace, key: string): void {
    const before = namespace.policies.get(key);
    readPolicy(namespace, key);
    const after = namespace.policies.get(key);
    const affected = [...namespace.pods.values()].filter((pod) =>
      [before, after].some((each) => each && selects(each, pod)),
    );
    const isNeeded = after !== undefined && affected.some((pod) => selects(after, pod));
    namespace.enforced[isNeeded ? 'add' : 'delete'](key);
    putPolicy(key, isNeeded ? after : undefined);
    for (const pod of affected) putPod(namespace, pod);
  }

  table.put('entry', entryChains(view));
  for (const uid of view.pods.keys()) podChanged(uid);

  return {
    podChanged,
    entriesChanged(entries) {
      for (const { key, deleted } of entries) index.update(key, deleted);
      for (const { key } of entries) {
        sets.entryChanged(key);
        const [type, name = ''] = key.split('/', 2);
        const namespace = namespaces.get(name);
        if (namespace === undefined) continue;
        if (type === 'policy') policyChanged(namespace, key);
        else if (type === 'namespace-labels') for (const uid of namespace.pods.keys()) sets.podChanged(uid);
      }
    },
  };
}
