// Every node holds every policy and the members of its sets, so their size is bounded.

import {
  type NetworkPolicy,
  type NetworkPolicySpec,
  NetworkPolicySpecSchema,
} from '../../../../gen/berth/v1/network_policy_pb.ts';
import { toBinary } from '../../../basics/codec/codec.ts';
import { getOrAdd } from '../../../basics/collections/maps.ts';
import { listedSetsOf, policyRouteOf } from '../../../model/network/policy-route.ts';
import type { Field } from '../../../model/resources/field.ts';
import { kinds } from '../../../model/resources/kinds.ts';
import { listAll } from '../../../model/resources/list-all.ts';
import { keyOf, metaOf } from '../../../model/resources/metadata.ts';
import { conflictGuard } from '../../../transport/store/conflict-guard.ts';
import type { Draft, WriteRequest } from '../requests.ts';

const ITEMS = 'rules, peers, exceptions and ports';
const WIDE_SETS = 'sets of pods from other namespaces';

const POLICY_LIMITS = { [ITEMS]: 5_000, 'ports in one rule': 100, bytes: 256 * 1024 };
/** For all of a namespace's policies together. */
const TENANT_LIMITS = { policies: 50, [ITEMS]: 500, bytes: 64 * 1024, [WIDE_SETS]: 10 };

const sum = (numbers: readonly number[]): number => numbers.reduce((total, each) => total + each, 0);

function sizeOf(spec: NetworkPolicySpec): typeof POLICY_LIMITS {
  const rules = [...spec.ingress, ...spec.egress];
  const peers = [...spec.ingress.flatMap(({ from }) => from), ...spec.egress.flatMap(({ to }) => to)];
  const ports = rules.map((rule) => rule.ports.length);
  return {
    [ITEMS]: rules.length + peers.length + sum(peers.map(({ ipBlock }) => ipBlock?.except.length ?? 0)) + sum(ports),
    'ports in one rule': ports.reduce((most, each) => Math.max(most, each), 0),
    bytes: toBinary(NetworkPolicySpecSchema, spec).length,
  };
}

const namesIn = <Limits extends object>(limits: Limits) => Object.keys(limits) as (keyof Limits)[];

/** False if the policy was refused. */
export function checkPolicySize(spec: NetworkPolicySpec, field: Field): boolean {
  const size = sizeOf(spec);
  const name = namesIn(POLICY_LIMITS).find((each) => size[each] > POLICY_LIMITS[each]);
  if (name) field.refuse(`has ${size[name]} ${name}; the limit is ${POLICY_LIMITS[name]}`);
  return name === undefined;
}

function usageOf(policies: readonly NetworkPolicy[]): typeof TENANT_LIMITS {
  const sizes = policies.flatMap(({ spec }) => (spec ? sizeOf(spec) : []));
  const sets = policies.flatMap((policy) => listedSetsOf(policyRouteOf(policy)));
  return {
    policies: policies.length,
    [ITEMS]: sum(sizes.map((size) => size[ITEMS])),
    bytes: sum(sizes.map(({ bytes }) => bytes)),
    // Each of these may hold every pod of the cluster, and not just those that the tenant's quota allows.
    [WIDE_SETS]: new Set(sets.filter(({ namespace }) => namespace === '').map(({ id }) => id)).size,
  };
}

export async function checkTenantPolicies(drafts: readonly Draft<NetworkPolicy>[], request: WriteRequest) {
  const byNamespace = new Map<string, Draft<NetworkPolicy>[]>();
  for (const draft of drafts) {
    if (request.tenantOf(draft)) getOrAdd(byNamespace, metaOf(draft.object).namespace, () => []).push(draft);
  }
  for (const [namespace, own] of byNamespace) {
    const guard = await conflictGuard(request.store, `policies/${namespace}`);
    const stored = await listAll(request.store, kinds.NetworkPolicy, `${namespace}/`);
    const afterwards = new Map(stored.map((policy) => [keyOf(metaOf(policy)), policy]));
    for (const { key, object, guards } of own) {
      afterwards.set(key, object);
      guards.push(guard);
    }
    const usage = usageOf([...afterwards.values()]);
    for (const name of namesIn(TENANT_LIMITS).filter((each) => usage[each] > TENANT_LIMITS[each])) {
      const excess = `would bring the namespace's policies to ${usage[name]} ${name}`;
      own.at(-1)?.root.at('spec').refuse(`${excess}; a tenant's limit is ${TENANT_LIMITS[name]}`);
    }
  }
}
