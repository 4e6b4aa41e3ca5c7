import { expect, test } from 'vitest';
import { admitted, object, problemsIn, problemsOf, service } from '../../manifest/manifest.fixture.ts';

const balancer = (spec) => service({ type: 'LoadBalancer', ...spec });
const external = (externalName, spec = {}) =>
  object('v1', 'Service', { spec: { type: 'ExternalName', externalName, ...spec } });
const endpoints = (ip, subset = {}) =>
  object('v1', 'Endpoints', { subsets: [{ addresses: [{ ip }], ports: [{ port: 80 }], ...subset }] });
const slice = (fields = {}) =>
  object('discovery.k8s.io/v1', 'EndpointSlice', {
    metadata: { name: 'o', labels: { 'kubernetes.io/service-name': 'o' } },
    addressType: 'IPv4',
    endpoints: [{ addresses: ['192.0.2.1'] }],
    ...fields,
  });
const twoPorts = (protocol) => [
  { name: 'a', port: 53, nodePort: 30_053 },
  { name: 'b', port: 54, nodePort: 30_053, protocol },
];

test.each([
  [service({ clusterIP: 'none' }), 'clusterIP: must be None or an IP address'],
  [service({ clusterIP: 'fd00::1' }), 'warning: spec.clusterIP'],
  [service({ externalName: 'db.example' }), 'needs the type ExternalName'],
  [external(''), 'externalName: is required'],
  [external('db example'), 'is not valid'],
  [external(`${'a'.repeat(64)}.example`), 'longer than 63'],
  [external('db.example', { clusterIP: '10.96.0.50' }), 'must be empty'],
  [service({ externalIPs: ['127.0.0.2'] }), 'may not be loopback'],
  [service({ externalIPs: ['169.254.77.7'] }), 'may not be link-local'],
  [service({ externalIPs: ['0.0.0.0'] }), 'may not be unspecified'],
  [service({ externalIPs: ['240.0.0.1'] }), 'may not be reserved'],
  [service({ externalIPs: ['192.0.2.1; drop'] }), 'must be an IP address'],
  [service({ sessionAffinity: 'Cookie' }), 'must be None or ClientIP'],
  [
    service({ sessionAffinity: 'ClientIP', sessionAffinityConfig: { clientIP: { timeoutSeconds: 0 } } }),
    'from 1 to 86400',
  ],
  [service({ internalTrafficPolicy: 'Near' }), 'must be Cluster or Local'],
  [service({ type: 'NodePort', loadBalancerSourceRanges: ['10.0.0.0/8'] }), 'needs the type LoadBalancer'],
  [service({ type: 'NodePort', allocateLoadBalancerNodePorts: false }), 'needs the type LoadBalancer'],
  [balancer({ loadBalancerSourceRanges: ['10.0.0.1'] }), 'is not a range'],
  [balancer({ ports: twoPorts('TCP') }), 'is used twice'],
  [endpoints('127.0.0.1'), 'may not be loopback'],
  [endpoints('192.0.2.1', { notReadyAddresses: [{ ip: '169.254.77.7' }] }), 'may not be link-local'],
  [endpoints('192.0.2.1', { addresses: [] }), 'needs addresses'],
  [endpoints('192.0.2.1', { addresses: [{ ip: '192.0.2.1', hostname: 'a.b' }] }), 'hostname'],
  [endpoints('192.0.2.1', { addresses: Array(1001).fill({ ip: '192.0.2.1' }) }), 'at most 1000'],
  [slice({ endpoints: [{ addresses: ['127.0.0.1'] }] }), 'may not be loopback'],
  [slice({ addressType: 'FQDN', endpoints: [{ addresses: ['db.example'] }] }), 'warning: addressType'],
  [slice({ metadata: { name: 'o' } }), 'no Service uses the slice'],
])('a mistake is named: %#', (manifest, message) => {
  expect(problemsOf(manifest)).toEqual([expect.stringContaining(message)]);
});

test.each([
  [external('db.example.')],
  [balancer({ ports: twoPorts('UDP'), loadBalancerSourceRanges: [' 10.0.0.0/8'], externalTrafficPolicy: 'Local' })],
  [service({ ports: [{ port: 80, appProtocol: 'kubernetes.io/h2c' }], internalTrafficPolicy: 'Local' })],
])('nothing is said of a valid Service: %#', (manifest) => {
  expect(problemsOf(manifest)).toEqual([]);
});

test('a Service with an address cannot become headless, but may become an ExternalName', () => {
  const before = service({ clusterIP: '10.96.0.50' });
  expect(problemsOf(service({ clusterIP: 'None' }), before)).toEqual([expect.stringContaining('cannot be changed')]);
  expect(problemsOf(external('db.example', { clusterIP: '10.96.0.50' }), before)).toEqual([]);
});

test('session affinity lasts three hours unless the Service says otherwise', () => {
  const { spec } = admitted(service({ sessionAffinity: 'ClientIP' }));
  expect(spec.sessionAffinityConfig.clientIp.timeoutSeconds).toBe(10_800);
});

test('what kubectl prints of endpoints applies as it is', () => {
  const printed = `
apiVersion: v1
kind: Endpoints
metadata: { name: db, resourceVersion: "7", creationTimestamp: "2030-01-31T12:00:00Z" }
subsets:
  - addresses: [{ ip: 192.0.2.1, nodeName: n1, targetRef: { kind: Pod, name: db-0, resourceVersion: "5", uid: u } }]
    ports: [{ name: sql, port: 5432, protocol: TCP }]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: { name: db-x7k2p, generation: 1, labels: { kubernetes.io/service-name: db } }
addressType: IPv4
endpoints:
  - addresses: [192.0.2.1]
    conditions: { ready: true, serving: true, terminating: false }
    hints: { forZones: [{ name: a }] }
    zone: a
ports: [{ name: "", port: 5432, protocol: TCP }]
`;
  expect(problemsIn(printed)).toEqual([]);
});
