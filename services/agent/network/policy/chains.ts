// A pod's chain jumps to the chain of each policy that selects it. A policy marks the packet to allow it: "accept" would
// skip the other pod's policies, and "return" leaves only one chain.

import type { PodSet, PolicyRoute, PolicyRule } from '../../../../gen/berth/internal/v1/policies_pb.ts';
import { numberToAddress } from '../../../../libs/basics/net/ipv4.ts';
import type { AttachedPod, MachineView } from '../machine-view.ts';
import { EGRESS_CHAIN, INGRESS_CHAIN, OUTSIDE_ROUTERS } from '../rules/names.ts';
import { DESTINATION, fromGateway, protocolOf, REFUSE, setOf } from '../rules/syntax.ts';
import type { Chain, Fragment } from '../rules/table.ts';
import { nameFor } from './syntax.ts';
import { tenantChainOf } from './tenants.ts';

const DIRECTIONS = ['ingress', 'egress'] as const;
type Direction = (typeof DIRECTIONS)[number];

const PEER = { ingress: 'ip saddr', egress: 'ip daddr' };
/** Verdict maps from the address of each pod that is restricted in that direction. */
const PODS = { ingress: 'ingress-by-pod', egress: 'egress-by-pod' };

/** A bit of the packet's mark. It is set only while a pod's chain runs. */
const ALLOWED = 0x00100000;
const ALLOW = `meta mark set meta mark | ${ALLOWED} return`;
const UNMARK = `meta mark set meta mark & ${~ALLOWED >>> 0}`;

/** Nodes and routers are admitted to every pod. */
export function entryChains(view: MachineView): Fragment {
  return {
    sets: { [PODS.ingress]: 'type ipv4_addr : verdict', [PODS.egress]: 'type ipv4_addr : verdict' },
    chains: {
      [INGRESS_CHAIN]: {
        rules: [`${fromGateway(view)} return`, `ip saddr @${OUTSIDE_ROUTERS} return`, `ip daddr vmap @${PODS.ingress}`],
      },
      [EGRESS_CHAIN]: { rules: [`ip saddr vmap @${PODS.egress}`] },
    },
  };
}

function listOf(ranges: readonly { first: number; last: number }[], format: (end: number) => string): string {
  return setOf(ranges.map(({ first, last }) => (first === last ? format(first) : `${format(first)}-${format(last)}`)));
}

function peerMatches(rule: PolicyRule, direction: Direction, nameOf: (set: PodSet) => string): string[] {
  if (rule.anyPeer) return ['meta nfproto ipv4'];
  const sets = rule.peers.map((set) => `@${nameOf(set)}`);
  const ranges = rule.ranges.length > 0 ? [listOf(rule.ranges, numberToAddress)] : [];
  return [...sets, ...ranges].map((addresses) => `${PEER[direction]} ${addresses}`);
}

function portMatches({ ports, declaredPorts }: PolicyRule, nameOf: (set: PodSet) => string): string[] {
  const numbered = [...new Set(ports.map(({ protocol }) => protocol))].flatMap((protocol) => {
    const word = protocolOf(protocol);
    const ranges = ports.filter((port) => port.protocol === protocol && port.first <= port.last && port.last <= 65_535);
    return word && ranges.length > 0 ? `${word} dport ${listOf(ranges, String)}` : [];
  });
  return declaredPorts ? [...numbered, `${DESTINATION} @${nameOf(declaredPorts)}`] : numbered;
}

const policyChainOf = (key: string, direction: Direction): string => nameFor(`policy-${direction}`, key);

/** `nameOf` is called for each set that the chains use. */
export function policyChains(key: string, policy: PolicyRoute, nameOf: (set: PodSet) => string): Fragment {
  const chains: Record<string, Chain> = {};
  for (const direction of DIRECTIONS) {
    const name = policyChainOf(key, direction);
    const rules = policy[direction]?.rules.flatMap((rule, index) => {
      // The ports have a chain of their own, so that a rule's size is its peers plus its ports, and not their product.
      const ports = `${name}-${index}`;
      if (!rule.anyPort) chains[ports] = { rules: portMatches(rule, nameOf).map((match) => `${match} ${ALLOW}`) };
      return [
        ...peerMatches(rule, direction, nameOf).map((match) => `${match} ${rule.anyPort ? ALLOW : `jump ${ports}`}`),
        ...rule.peerPorts.map((set) => `${DESTINATION} @${nameOf(set)} ${ALLOW}`),
      ];
    });
    if (rules) chains[name] = { rules };
  }
  return { chains };
}

/** `policies` are those that select the pod, by key. */
export function podChains(pod: AttachedPod, policies: ReadonlyMap<string, PolicyRoute>): Fragment {
  const chains: Record<string, Chain> = {};
  const elements: Record<string, string[]> = {};
  for (const direction of DIRECTIONS) {
    const isolating = [...policies].filter(([, policy]) => policy[direction]).map(([key]) => key);
    const rules = direction === 'egress' && pod.isTenant ? [`jump ${tenantChainOf(pod.namespace)}`] : [];
    if (isolating.length > 0) {
      const jumps = isolating.sort().map((key) => `jump ${policyChainOf(key, direction)}`);
      rules.push(UNMARK, ...jumps, `meta mark & ${ALLOWED} != 0 ${UNMARK} return`, REFUSE);
    }
    if (rules.length === 0) continue;
    const name = nameFor(`pod-${direction}`, pod.uid);
    // As in Kubernetes, a pod cannot be kept from itself, which it may reach through a Service.
    chains[name] = { rules: [`${PEER[direction]} ${pod.address} return`, ...rules] };
    elements[PODS[direction]] = [`${pod.address} : goto ${name}`];
  }
  return { chains, elements };
}
