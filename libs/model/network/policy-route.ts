// Turns a NetworkPolicy into the form that agents enforce.

import { createHash } from 'node:crypto';
import { create } from '@bufbuild/protobuf';
import {
  type PodSet,
  PodSetSchema,
  type PolicyRoute,
  PolicyRouteSchema,
  type PolicyRule,
  PolicyRuleSchema,
  type PortMatch,
  PortMatchSchema,
} from '../../../gen/berth/internal/v1/policies_pb.ts';
import { type LabelSelector, LabelSelectorSchema } from '../../../gen/berth/v1/meta_pb.ts';
import type {
  IpBlock,
  NetworkPolicy,
  NetworkPolicyPeer,
  NetworkPolicyPort,
} from '../../../gen/berth/v1/network_policy_pb.ts';
import { toBinary } from '../../basics/codec/codec.ts';
import { tryParseCidr } from '../../basics/net/ipv4.ts';
import { metaOf } from '../resources/metadata.ts';

/** Both ends are included. */
interface Range {
  readonly first: number;
  readonly last: number;
}

const byFirst = (a: Range, b: Range): number => a.first - b.first;

/** In order, and with none that overlap, which nftables refuses. */
function merged(ranges: readonly Range[]): Range[] {
  const result: { first: number; last: number }[] = [];
  for (const { first, last } of ranges.toSorted(byFirst)) {
    const previous = result.at(-1);
    if (previous && first <= previous.last + 1) previous.last = Math.max(previous.last, last);
    else result.push({ first, last });
  }
  return result;
}

/** Empty for an IPv6 block. */
function rangesOf({ cidr, except }: IpBlock): Range[] {
  const [block, ...holes] = [cidr, ...except].flatMap((text) => {
    const parsed = tryParseCidr(text);
    return parsed ? { first: parsed.first, last: parsed.first + parsed.size - 1 } : [];
  });
  if (block === undefined || holes.length < except.length) return [];
  const ranges: Range[] = [];
  let { first } = block;
  for (const hole of merged(holes)) {
    ranges.push({ first, last: Math.min(hole.first - 1, block.last) });
    first = Math.max(first, hole.last + 1);
  }
  return [...ranges, { first, last: block.last }].filter((range) => range.first <= range.last);
}

export const isPortName = (port: string): boolean => !/^(-?\d+)?$/.test(port);

function portMatchesOf(ports: readonly NetworkPolicyPort[]): PortMatch[] {
  return ['TCP', 'UDP', 'SCTP'].flatMap((protocol) => {
    const own = ports.filter((each) => each.protocol === protocol);
    const names = [...new Set(own.map(({ port }) => port).filter(isPortName))].sort();
    const ranges = own
      .filter(({ port }) => !isPortName(port))
      .map(({ port, endPort }) => ({ first: Number(port), last: port ? endPort || Number(port) : 65_535 }));
    const matches = [...merged(ranges), ...names.map((name) => ({ name }))];
    return matches.map((match) => create(PortMatchSchema, { protocol, ...match }));
  });
}

/** One form for the ways of writing the same selector. Undefined for one that matches everything. */
function normalized(selector: LabelSelector | undefined): LabelSelector | undefined {
  const equalities = Object.entries(selector?.matchLabels ?? {}).map(([key, value]) => ({
    key,
    operator: 'In',
    values: [value],
  }));
  const matchExpressions = [...equalities, ...(selector?.matchExpressions ?? [])]
    .map(({ key, operator, values }) => ({ key, operator, values: [...new Set(values)].sort() }))
    .sort((a, b) => (JSON.stringify(a) < JSON.stringify(b) ? -1 : 1));
  return matchExpressions.length > 0 ? create(LabelSelectorSchema, { matchExpressions }) : undefined;
}

type SetScope = Partial<Pick<PodSet, 'namespace' | 'namespaceSelector' | 'podSelector'>>;

function podSet(scope: SetScope, ports?: PortMatch[]): PodSet {
  const set = create(PodSetSchema, { ...scope, ofPorts: ports !== undefined, ports });
  // Long enough that no tenant can find a selector whose set stands in for another's.
  set.id = createHash('sha256').update(toBinary(PodSetSchema, set)).digest('hex').slice(0, 24);
  return set;
}

function scopesOf(namespace: string, peers: readonly NetworkPolicyPeer[]): SetScope[] {
  return peers
    .filter(({ podSelector, namespaceSelector }) => podSelector ?? namespaceSelector)
    .map(({ podSelector, namespaceSelector }) => ({
      namespace: namespaceSelector ? '' : namespace,
      namespaceSelector: normalized(namespaceSelector),
      podSelector: normalized(podSelector),
    }));
}

function ruleOf(
  direction: 'ingress' | 'egress',
  namespace: string,
  { peers, ports }: { peers: readonly NetworkPolicyPeer[]; ports: readonly NetworkPolicyPort[] },
): PolicyRule {
  const scopes = scopesOf(namespace, peers);
  const matches = portMatchesOf(ports);
  const named = matches.filter(({ name }) => name);
  const rule = create(PolicyRuleSchema, {
    anyPeer: peers.length === 0,
    peers: scopes.map((scope) => podSet(scope)),
    ranges: merged(peers.flatMap(({ ipBlock }) => (ipBlock ? rangesOf(ipBlock) : []))),
    anyPort: ports.length === 0,
    ports: matches.filter(({ name }) => !name),
  });
  if (direction === 'ingress') {
    // The destination is the agent's own pod, so this set needs no members from the controller.
    if (named.length > 0) rule.declaredPorts = podSet({ namespace }, named);
    return rule;
  }
  rule.peerPorts = scopes.map((scope) => podSet(scope, matches));
  if (rule.anyPeer && matches.length > 0) rule.declaredPorts = podSet({}, matches);
  else if (rule.ranges.length > 0 && named.length > 0) rule.declaredPorts = podSet({}, named);
  return rule;
}

/** The policy must have been admitted. */
export function policyRouteOf(policy: NetworkPolicy): PolicyRoute {
  const { namespace } = metaOf(policy);
  const { podSelector = {}, policyTypes = [], ingress = [], egress = [] } = policy.spec ?? {};
  const inward = () => ingress.map(({ from, ports }) => ruleOf('ingress', namespace, { peers: from, ports }));
  const outward = () => egress.map(({ to, ports }) => ruleOf('egress', namespace, { peers: to, ports }));
  return create(PolicyRouteSchema, {
    podSelector,
    ingress: policyTypes.includes('Ingress') ? { rules: inward() } : undefined,
    egress: policyTypes.includes('Egress') ? { rules: outward() } : undefined,
  });
}

/** The sets whose members the controller must list. */
export function listedSetsOf({ ingress, egress }: PolicyRoute): PodSet[] {
  return [
    ...(ingress?.rules ?? []).flatMap(({ peers }) => peers),
    ...(egress?.rules ?? []).flatMap((rule) => rule.peers.concat(rule.peerPorts, rule.declaredPorts ?? [])),
  ];
}
