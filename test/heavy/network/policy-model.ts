// What NetworkPolicies allow, as Kubernetes' reference defines it, one flow at a time. It shares no code with Berth.

import fc from 'fast-check';

const NAME_LABEL = 'kubernetes.io/metadata.name';
export const NAMESPACES = ['red', 'blue', 'green'];
export const PORTS = [
  { protocol: 'TCP', port: 81 },
  { protocol: 'TCP', port: 82 },
  { protocol: 'TCP', port: 90 },
  { protocol: 'UDP', port: 81 },
] as const;

type Labels = Record<string, string>;

export interface ModelPod {
  readonly namespace: string;
  readonly labels: Labels;
  readonly ports: readonly { name: string; protocol: string; port: number }[];
}

export interface World {
  readonly namespaces: Map<string, { labels: Labels; isTenant: boolean }>;
  /** By "namespace/name". */
  readonly policies: Map<string, object>;
  /** By address. */
  readonly pods: Map<string, ModelPod>;
}

export interface Flow {
  readonly from: string;
  readonly to: string;
  readonly protocol: string;
  readonly port: number;
}

function matches({ matchLabels = {}, matchExpressions = [] }, labels: Labels): boolean {
  const holds = ({ key, operator, values }) =>
    ({
      In: values?.includes(labels[key]),
      NotIn: !values?.includes(labels[key]),
      Exists: key in labels,
      DoesNotExist: !(key in labels),
    })[operator];
  return Object.entries(matchLabels).every(([key, value]) => labels[key] === value) && matchExpressions.every(holds);
}

function isInBlock(address: string, cidr: string): boolean {
  const bits = (text: string) =>
    text.split('.').reduce((all, octet) => all + Number(octet).toString(2).padStart(8, '0'), '');
  const [first, length] = cidr.split('/');
  return !cidr.includes(':') && bits(address).startsWith(bits(first).slice(0, Number(length)));
}

function peerMatches(
  world: World,
  home: string,
  { podSelector, namespaceSelector, ipBlock },
  address: string,
): boolean {
  if (ipBlock) return isInBlock(address, ipBlock.cidr) && !ipBlock.except.some((cidr) => isInBlock(address, cidr));
  const pod = world.pods.get(address);
  if (pod === undefined || !matches(podSelector ?? {}, pod.labels)) return false;
  if (namespaceSelector === undefined) return pod.namespace === home;
  return matches(namespaceSelector, { ...world.namespaces.get(pod.namespace).labels, [NAME_LABEL]: pod.namespace });
}

function portMatches(world: World, { protocol = 'TCP', port, endPort }, flow: Flow): boolean {
  if (protocol !== flow.protocol) return false;
  if (port === undefined) return true;
  if (/^\d+$/.test(port)) return flow.port >= Number(port) && flow.port <= (endPort ?? Number(port));
  const declared = world.pods.get(flow.to)?.ports ?? [];
  return declared.some((each) => each.name === port && each.protocol === protocol && each.port === flow.port);
}

function passes(world: World, type: 'Ingress' | 'Egress', flow: Flow): boolean {
  const [own, other] = type === 'Ingress' ? [flow.to, flow.from] : [flow.from, flow.to];
  const pod = world.pods.get(own);
  if (pod === undefined) return true;
  const isolating = [...world.policies].flatMap(([key, spec]) => {
    const types = spec.policyTypes ?? (spec.egress.length > 0 ? ['Ingress', 'Egress'] : ['Ingress']);
    return key.startsWith(`${pod.namespace}/`) && types.includes(type) && matches(spec.podSelector, pod.labels)
      ? spec
      : [];
  });
  const allows = (rule): boolean => {
    const peers = rule.from ?? rule.to;
    const isPeer = peers.length === 0 || peers.some((peer) => peerMatches(world, pod.namespace, peer, other));
    return isPeer && (rule.ports.length === 0 || rule.ports.some((port) => portMatches(world, port, flow)));
  };
  return isolating.length === 0 || isolating.some((spec) => spec[type.toLowerCase()].some(allows));
}

/** An address that no pod has is outside the cluster. */
export function isAllowed(world: World, flow: Flow): boolean {
  const [from, to] = [world.pods.get(flow.from), world.pods.get(flow.to)];
  if (from && to && world.namespaces.get(from.namespace).isTenant && from.namespace !== to.namespace) return false;
  return passes(world, 'Egress', flow) && passes(world, 'Ingress', flow);
}

const few = <Item>(item: fc.Arbitrary<Item>, maxLength: number) => fc.array(item, { maxLength });
const value = fc.constantFrom('x', 'y');
export const anyLabels = fc.record({ app: value, tier: value }, { requiredKeys: [], noNullPrototype: true });

function selectorOf(key: fc.Arbitrary<string>, value: fc.Arbitrary<string>) {
  const requirement = fc.oneof(
    fc.record({
      key,
      operator: fc.constantFrom('In', 'NotIn'),
      values: fc.array(value, { minLength: 1, maxLength: 2 }),
    }),
    fc.record({ key, operator: fc.constantFrom('Exists', 'DoesNotExist') }),
  );
  return fc.oneof(
    fc.constant({}),
    fc.tuple(key, value).map((pair) => ({ matchLabels: Object.fromEntries([pair]) })),
    fc.record({ matchExpressions: few(requirement, 2) }),
  );
}

const podSelector = selectorOf(fc.constantFrom('app', 'tier'), value);
const namespaceSelector = fc.oneof(podSelector, selectorOf(fc.constant(NAME_LABEL), fc.constantFrom(...NAMESPACES)));

/** Each block, with the exceptions that it may have. */
const BLOCKS = {
  '0.0.0.0/0': ['10.64.0.0/16', '10.64.1.0/24', '198.51.100.0/25', '198.51.100.200/32', '0.0.0.0/1'],
  '10.64.0.0/16': ['10.64.0.0/24', '10.64.0.3/32', '10.64.1.2/31'],
  '10.64.1.3/24': ['10.64.1.4/32'],
  '198.51.100.0/24': ['198.51.100.128/25', '198.51.100.10/32'],
  '::/0': ['fd00::/8'],
};
const ipBlock = fc.oneof(
  ...Object.entries(BLOCKS).map(([cidr, holes]) =>
    fc.record({ cidr: fc.constant(cidr), except: few(fc.constantFrom(...holes), 2) }),
  ),
);
const peers = few(
  fc.oneof(
    fc.record({ podSelector }),
    fc.record({ namespaceSelector }),
    fc.record({ podSelector, namespaceSelector }),
    fc.record({ ipBlock }),
  ),
  3,
);
const ports = few(
  fc
    .tuple(
      fc.constantFrom({}, { protocol: 'TCP' }, { protocol: 'TCP' }, { protocol: 'UDP' }, { protocol: 'SCTP' }),
      fc.constantFrom(
        {},
        ...['81', '82', 'web', 'web', 'data', 'data'].map((port) => ({ port })),
        { port: '81', endPort: 82 },
        { port: '82', endPort: 90 },
      ),
    )
    .map(([protocol, port]) => ({ ...protocol, ...port })),
  3,
);

export const anyPolicy = fc.record({
  podSelector,
  policyTypes: fc.constantFrom(undefined, ['Ingress'], ['Egress'], ['Ingress', 'Egress']),
  ingress: few(fc.record({ from: peers, ports }), 3),
  egress: few(fc.record({ to: peers, ports }), 3),
});

export const anyPorts = fc
  .shuffledSubarray([...PORTS], { minLength: 1, maxLength: 2 })
  .map((chosen) => chosen.map((port, index) => ({ ...port, name: ['web', 'data'][index] })));
