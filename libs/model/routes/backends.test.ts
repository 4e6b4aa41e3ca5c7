import { expect, test } from 'vitest';
import { createBackends } from './backends.ts';
import { routesWith } from './routes.fixture.ts';

const NETWORK = { podRange: '10.244.0.0/16', inUse: true };
const target = (address, port) => [
  { protocol: 'UDP', servicePort: 80, address, port: 1 },
  { protocol: 'TCP', servicePort: 80, address, port },
];

/** This machine is n1, with a pod on the pod network. n2 has one on host ports. */
function open() {
  const routes = routesWith({
    network: NETWORK,
    'node/n1': { address: '192.0.2.1', subnet: '10.244.1.0/24' },
    'service/a/web': {},
    'endpoint/a/web/new': {
      node: 'n1',
      address: '192.0.2.1',
      dnsAddress: '10.244.1.2',
      hostPorts: { 80: 7 },
      targets: target('10.244.1.2', 8080),
      podPorts: [{ containerPort: 2380, podPort: 2380, hostPort: 8 }],
    },
    'endpoint/a/web/old': { node: 'n2', address: '192.0.2.2', hostPorts: { 80: 9 }, targets: target('192.0.2.2', 9) },
  });
  const backends = createBackends(routes, () => ['192.0.2.1']);
  const named = (targets) => targets.map(({ host, port }) => `${host}:${port}`);
  const endpoint = routes.table.endpointsOf('a/web').get('new');
  return {
    set: routes.set,
    reach: (source, service = 'a/web') => named(backends.targetsOf(service, 80, source)),
    reachPeer: (source) => named(backends.peerTargetsOf('a', endpoint, 2380, source)),
  };
}
const [NEW, OLD] = ['10.244.1.2:8080', '192.0.2.2:9'];

test.each([
  ['the network is not in use', { network: { ...NETWORK, inUse: false } }],
  ['its node lacks a subnet', { 'node/n1': { address: '192.0.2.1' } }],
  ['it has no node', { 'node/n1': { address: '192.0.2.3', subnet: '10.244.1.0/24' } }],
])("a machine turns from pods' addresses to host ports when %s", (_when, change) => {
  const { set, reach, reachPeer } = open();
  expect([reach('internal'), reachPeer('internal')]).toEqual([[NEW, OLD], ['10.244.1.2:2380']]);
  set(change);
  expect([reach('internal'), reachPeer('internal')]).toEqual([['192.0.2.1:7', OLD], ['192.0.2.1:8']]);
});

test('each traffic policy holds for its own traffic, and neither for an Ingress', () => {
  const { set, reach } = open();
  const counts = () => ['internal', 'tenant', 'external', 'ingress'].map((source) => reach(source).length);
  set({ 'service/a/web': { internalLocal: true } });
  expect(counts()).toEqual([1, 1, 2, 2]);
  set({ 'service/a/web': { externalLocal: true } });
  expect([counts(), reach('external')]).toEqual([[2, 2, 1, 2], [NEW]]);
});

test("a tenant's pod on host ports is not carried to pods that a NetworkPolicy may protect", () => {
  const { set, reach, reachPeer } = open();
  expect([reach('tenant'), reachPeer('tenant')]).toEqual([[NEW, OLD], ['10.244.1.2:2380']]);
  set({ 'policy/a/closed': {} });
  expect([reach('tenant'), reachPeer('tenant'), reach('internal')]).toEqual([[OLD], [], [NEW, OLD]]);
});

test("an external name is followed, also into the cluster, but never a tenant's and never in a circle", () => {
  const { set, reach } = open();
  set({
    'service/b/out': { externalName: 'db.example' },
    'service/b/in': { externalName: 'web.a.svc.cluster.local' },
    'service/b/circle': { externalName: 'circle.b.svc.cluster.local' },
  });
  expect(['b/out', 'b/in', 'b/circle'].map((name) => reach('ingress', name))).toEqual([
    ['db.example:80'],
    [NEW, OLD],
    [],
  ]);
  set({ 'tenant/b': { user: 1 } });
  expect([reach('ingress', 'b/out'), reach('tenant', 'b/in')]).toEqual([[], []]);
});
