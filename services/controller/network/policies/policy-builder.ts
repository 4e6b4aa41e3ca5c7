import { isDeepStrictEqual } from 'node:util';
import {
  NamespaceLabelsSchema,
  type PodSet,
  PodSetMemberSchema,
  PolicyRouteSchema,
} from '../../../../gen/berth/internal/v1/policies_pb.ts';
import type { Namespace, Node } from '../../../../gen/berth/v1/cluster_pb.ts';
import type { NetworkPolicy } from '../../../../gen/berth/v1/network_policy_pb.ts';
import { toBinary } from '../../../../libs/basics/codec/codec.ts';
import { coversNamespace, memberOf, policyKeys } from '../../../../libs/model/network/pod-sets.ts';
import { listedSetsOf, policyRouteOf } from '../../../../libs/model/network/policy-route.ts';
import type { PodRecord } from '../../../../libs/model/pods/pod-record.ts';
import { metaOf } from '../../../../libs/model/resources/metadata.ts';
import type { Labels } from '../../../../libs/model/resources/selectors.ts';
import { routeKeys } from '../../../../libs/model/routes/route-table.ts';
import { ownerOf } from '../../../../libs/model/tenants/namespaces.ts';
import type { Publisher } from '../../routes/publisher.ts';
import { createPeers } from './peers.ts';
import { createSetIndex } from './set-index.ts';

const NAME_LABEL = 'kubernetes.io/metadata.name';
const NO_VALUE = new Uint8Array();

interface PolicyBuilderOptions {
  readonly policies: ReadonlyMap<string, NetworkPolicy>;
  readonly namespaces: ReadonlyMap<string, Namespace>;
  readonly nodes: ReadonlyMap<string, Node>;
  readonly pods: ReadonlyMap<string, PodRecord>;
  readonly write: Publisher['write'];
}

/** Each method takes the key of what changed, and looks only at what that can affect. */
interface PolicyBuilder {
  policyChanged(key: string): void;
  namespaceChanged(name: string): void;
  /** Also for a pod whose node has another subnet. */
  podChanged(key: string): void;
}

/** Works out policies' entries in the routes feed, starting with those for what exists. */
export function createPolicyBuilder({ policies, namespaces, nodes, pods, write }: PolicyBuilderOptions): PolicyBuilder {
  const peers = createPeers(pods, nodes);
  const sets = createSetIndex();
  const setsByPolicy = new Map<string, PodSet[]>();
  const facts = new Map<string, { labels: Labels; isTenant: boolean }>();
  const keysByPod = new Map<string, string[]>();
  let namespaceKeys = new Set<string>();
  /** Pods cost nothing until the first set or tenant needs them. */
  let followsPods = false;

  function entriesOf(pod: string): Map<string, Uint8Array> {
    const entries = new Map<string, Uint8Array>();
    const peer = peers.get(pod);
    if (peer === undefined) return entries;
    const { labels, isTenant } = facts.get(peer.namespace) ?? {};
    if (isTenant && peer.address) entries.set(routeKeys.tenantPod(peer.namespace, peer.address), NO_VALUE);
    for (const set of sets.candidatesFor(peer, labels)) {
      const member = memberOf(set, peer, labels);
      if (member) entries.set(policyKeys.member(set.id, pod), toBinary(PodSetMemberSchema, member));
    }
    return entries;
  }

  function writePods(keys: readonly string[]): void {
    // All are withdrawn first, since a key with an address in it may pass from one of these pods to another.
    for (const pod of keys) for (const key of keysByPod.get(pod) ?? []) write(key, undefined);
    for (const pod of keys) {
      const entries = entriesOf(pod);
      for (const [key, value] of entries) write(key, value);
      if (entries.size > 0) keysByPod.set(pod, [...entries.keys()]);
      else keysByPod.delete(pod);
    }
  }

  function podsIn(set: PodSet): string[] {
    return [...(set.namespace ? [set.namespace] : peers.namespaces())].flatMap((namespace) => {
      const labels = facts.get(namespace)?.labels;
      if (!coversNamespace(set, namespace, labels)) return [];
      return [...peers.inNamespace(namespace)].filter((pod) => {
        const peer = peers.get(pod);
        return peer && memberOf(set, peer, labels);
      });
    });
  }

  function writeLabels(namespace: string): void {
    const all = namespaceKeys.size > 0 ? facts.get(namespace)?.labels : undefined;
    const labels = all && Object.fromEntries(Object.entries(all).filter(([key]) => namespaceKeys.has(key)));
    write(policyKeys.namespaceLabels(namespace), labels && toBinary(NamespaceLabelsSchema, { labels }));
  }

  function updateNamespaceKeys(): void {
    const before = namespaceKeys;
    namespaceKeys = sets.namespaceKeys();
    if (!isDeepStrictEqual(before, namespaceKeys)) for (const namespace of facts.keys()) writeLabels(namespace);
  }

  /** Returns the sets that came into use, or went out of it. */
  function writePolicy(key: string): PodSet[] {
    const policy = policies.get(key);
    const route = policy && policyRouteOf(policy);
    write(routeKeys.policy(key), route && toBinary(PolicyRouteSchema, route));
    const [before, after] = [setsByPolicy.get(key) ?? [], route ? listedSetsOf(route) : []];
    if (after.length > 0) setsByPolicy.set(key, after);
    else setsByPolicy.delete(key);
    return [...after.filter(sets.add), ...before.filter(sets.remove)];
  }

  function followPods(): void {
    if (followsPods) return;
    followsPods = true;
    for (const key of pods.keys()) writePods(peers.update(key));
  }

  function namespaceChanged(name: string): void {
    const namespace = namespaces.get(name);
    const next = namespace && {
      labels: { ...metaOf(namespace).labels, [NAME_LABEL]: name },
      isTenant: ownerOf(namespace) !== '',
    };
    if (isDeepStrictEqual(next, facts.get(name))) return;
    if (next) facts.set(name, next);
    else facts.delete(name);
    writeLabels(name);
    writePods([...peers.inNamespace(name)]);
    if (next?.isTenant) followPods();
  }

  // Sets come before pods, so that each pod finds its sets in the index and no set scans the pods.
  for (const key of policies.keys()) writePolicy(key);
  updateNamespaceKeys();
  for (const name of namespaces.keys()) namespaceChanged(name);
  if (setsByPolicy.size > 0) followPods();

  return {
    policyChanged(key) {
      const changed = writePolicy(key);
      if (changed.some(({ namespaceSelector }) => namespaceSelector)) updateNamespaceKeys();
      writePods([...new Set(changed.flatMap(podsIn))]);
      if (changed.length > 0) followPods();
    },
    namespaceChanged,
    podChanged(key) {
      if (followsPods) writePods(peers.update(key));
    },
  };
}
