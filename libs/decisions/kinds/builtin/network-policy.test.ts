import { expect, test } from 'vitest';
import { fromBinary, toBinary } from '../../../basics/codec/codec.ts';
import { policyRouteOf } from '../../../model/network/policy-route.ts';
import { kinds } from '../../../model/resources/kinds.ts';
import { admitted, object, problemsOf } from '../../manifest/manifest.fixture.ts';
import { parseObjects } from '../../manifest/read.ts';
import { toManifest } from '../../manifest/to-manifest.ts';
import { toYaml } from '../../manifest/yaml/to-yaml.ts';

const policy = (spec?) => object('networking.k8s.io/v1', 'NetworkPolicy', { spec });
const from = (...peers) => policy({ ingress: [{ from: peers }] });
const onPorts = (...ports) => policy({ ingress: [{ ports }] });
const block = (cidr, ...except) => from({ ipBlock: { cidr, except } });

test.each([
  [undefined, { podSelector: {}, policyTypes: ['Ingress'] }],
  [{ egress: [] }, { podSelector: {}, policyTypes: ['Ingress'] }],
  [
    { egress: [{ ports: [{ port: 53 }] }] },
    { podSelector: {}, policyTypes: ['Ingress', 'Egress'], egress: [{ ports: [{ port: 53, protocol: 'TCP' }] }] },
  ],
])("the spec %j gets Kubernetes' defaults", (spec, expected) => {
  expect(toManifest(admitted(policy(spec))).spec).toEqual(expected);
});

test('what is empty keeps its meaning through the store and through YAML', () => {
  function rulesOf(manifest) {
    const { schema } = kinds.NetworkPolicy;
    const stored = fromBinary(schema, toBinary(schema, admitted(manifest)));
    const [again] = parseObjects(toYaml(toManifest(stored)));
    expect(toManifest(again)).toEqual(toManifest(stored));
    return policyRouteOf(again).ingress.rules.map(({ anyPeer, peers }) => ({
      anyPeer,
      namespaces: peers.map(({ namespace }) => namespace),
    }));
  }
  expect(rulesOf(policy({ ingress: [] }))).toEqual([]);
  expect(rulesOf(policy({ ingress: [{}] }))).toEqual([{ anyPeer: true, namespaces: [] }]);
  expect(rulesOf(from())).toEqual([{ anyPeer: true, namespaces: [] }]);
  expect(rulesOf(from({ podSelector: {} }))).toEqual([{ anyPeer: false, namespaces: ['default'] }]);
  expect(rulesOf(from({ namespaceSelector: {} }))).toEqual([{ anyPeer: false, namespaces: [''] }]);
  expect(rulesOf(block('::/0', 'fd00::/8'))).toEqual([{ anyPeer: false, namespaces: [] }]);
});

test.each([
  [from({}), 'from[0]: needs podSelector'],
  [from({ podSelector: null }), 'from[0]: needs podSelector'],
  [from({ podSelector: {}, ipBlock: { cidr: '10.0.0.0/8' } }), 'from[0]: has ipBlock and a selector'],
  [from({ namespaceSelector: { matchExpressions: [{ key: 'a', operator: 'Gt', values: ['1'] }] } }), 'operator: must'],
  [policy({ podSelector: { matchLabels: { a: 'b c' } } }), 'podSelector.matchLabels[a]'],
  [block('10.0.0.1'), 'ipBlock.cidr: "10.0.0.1" is not a range'],
  [block('10.0.0.0/33'), 'is not a range'],
  [block('10.0.0.0/8', '11.0.0.0/16'), 'except[0]: must be a part'],
  [block('10.0.0.0/8', '10.0.0.0/8'), 'except[0]: must be a part'],
  [block('::/0', '10.0.0.0/8'), 'except[0]: must be a part'],
  [onPorts({ port: 0 }), 'port: must be from 1 to 65535'],
  [onPorts({ port: 'Web' }), 'port: "Web" is not valid'],
  [onPorts({ protocol: 'ICMP' }), 'protocol: must be'],
  [onPorts({ port: 80, endPort: 79 }), 'endPort: must be from 80 to 65535'],
  [onPorts({ port: 'web', endPort: 90 }), 'endPort: needs a port that is a number'],
  [onPorts({ endPort: 90 }), 'endPort: needs a port that is a number'],
  [policy({ policyTypes: ['ingress'] }), 'policyTypes[0]: must be'],
  [policy({ policyTypes: ['Ingress'], egress: [{}] }), 'warning: spec.egress: is ignored'],
  [onPorts(...Array(101).fill({})), 'has 101 ports in one rule; the limit is 100'],
  [policy({ ingress: Array(5_001).fill({}) }), 'the limit is 5000'],
])('mistake %# is reported as such', (manifest, problem) => {
  expect(problemsOf(manifest)).toEqual([expect.stringContaining(problem)]);
});
