import { create } from '@bufbuild/protobuf';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { EndpointSliceSchema, EndpointsSchema } from '../../../gen/berth/v1/endpoints_pb.ts';
import { ObjectMetaSchema } from '../../../gen/berth/v1/meta_pb.ts';
import { ServiceSchema } from '../../../gen/berth/v1/network_pb.ts';
import { PodSpecSchema, PodStatusSchema } from '../../../gen/berth/v1/pod_pb.ts';
import { parseCidr } from '../../../libs/basics/net/ipv4.ts';
import { splitKey } from '../../../libs/model/resources/metadata.ts';
import { createRouteTable } from '../../../libs/model/routes/route-table.ts';
import { createRouteBuilder } from './route-builder.ts';

/** A builder that writes straight into a router's table. */
function open() {
  const [pods, services, table, written] = [new Map(), new Map(), createRouteTable(), []];
  const [endpoints, slices, undeclared] = [new Map(), [], []];
  const builder = createRouteBuilder({
    pods,
    services,
    ingresses: new Map(),
    secrets: new Map(),
    endpoints,
    slicesOf: () => slices,
    serviceRange: () => parseCidr('10.96.0.0/16'),
    write(key, value) {
      written.push(key);
      table.apply([{ key, value, revision: 1n, deleted: value === undefined }], false);
    },
    onCountChange() {},
    onUnpublishablePort() {},
    onUndeclaredPort: (_service, port) => undeclared.push(port),
  });
  return {
    builder,
    table,
    written,
    endpoints,
    slices,
    undeclared,
    pod(key, init) {
      const {
        labels = { app: 'web' },
        ready = true,
        ports = [{ containerPort: 80, hostPort: 1 }],
        ...rest
      } = init ?? {};
      const conditions = [{ type: 'Ready', status: ready ? 'True' : 'False' }];
      const status = create(PodStatusSchema, {
        phase: 'Running',
        podIp: 'n1',
        conditions,
        containerStatuses: [{ ports }],
        ...rest.status,
      });
      const metadata = create(ObjectMetaSchema, { ...splitKey(key), ...rest.metadata });
      if (init) pods.set(key, { key, labels, status, node: 'n1', metadata, spec: create(PodSpecSchema, rest.spec) });
      else pods.delete(key);
      builder.podChanged(key);
    },
    service(key, init) {
      const spec = { selector: { app: 'web' }, ports: [{ port: 80 }], ...init };
      if (init) services.set(key, create(ServiceSchema, { metadata: splitKey(key), spec }));
      else services.delete(key);
      builder.serviceChanged(key);
    },
  };
}

test('after any changes, endpoints are the ready, staying pods of the namespace that match the whole selector', () => {
  const key = fc.constantFrom('x/a', 'x/b', 'x/c', 'y/a');
  const labels = fc.dictionary(fc.constantFrom('app', 'constructor'), fc.constantFrom('1', '2'));
  const metadata = fc.record({ deletionTimestamp: fc.constantFrom('', '', 'now') });
  const change = fc.oneof(
    fc.tuple(fc.constant('pod'), key, fc.option(fc.record({ labels, ready: fc.boolean(), metadata }))),
    fc.tuple(fc.constant('service'), key, fc.option(fc.record({ selector: labels }))),
  );
  let endpointsSeen = 0;
  const property = fc.property(fc.array(change, { maxLength: 60, size: 'max' }), (changes) => {
    const routes = open();
    const latest = { pod: new Map(), service: new Map() };
    for (const [sort, name, init] of changes) {
      routes[sort](name, init);
      latest[sort].set(name, init);
    }
    for (const [name, service] of latest.service) {
      const wanted = Object.entries(service?.selector ?? {});
      const expected = [...latest.pod]
        .filter(([podKey, pod]) => podKey[0] === name[0] && pod?.ready && !pod.metadata.deletionTimestamp)
        .filter(([, pod]) => wanted.length > 0 && wanted.every(([label, value]) => pod.labels[label] === value))
        .map(([podKey]) => podKey.slice(2));
      expect([...routes.table.endpointsOf(name).keys()].sort()).toEqual(expected.sort());
      expect(routes.builder.endpointCount(name)).toBe(expected.length);
      endpointsSeen += expected.length;
    }
  });
  fc.assert(property, { seed: 7401, numRuns: 300 });
  expect(endpointsSeen).toBeGreaterThan(10);
});

test.each([
  [
    'by name',
    'http',
    [
      { containerPort: 1, hostPort: 11 },
      { name: 'http', containerPort: 2, hostPort: 12 },
    ],
    [12],
  ],
  [
    'by number',
    '2',
    [
      { containerPort: 1, hostPort: 11 },
      { containerPort: 2, hostPort: 12 },
    ],
    [12],
  ],
  ['with the PORT of a process that declares none', '8080', [{ containerPort: 0, hostPort: 13 }], [13]],
  ['never with a UDP port', '2', [{ containerPort: 2, hostPort: 12, protocol: 'UDP' }], []],
])('a target port is paired %s', (_how, targetPort, ports, expected) => {
  const routes = open();
  routes.service('x/web', { ports: [{ port: 80, targetPort }] });
  routes.pod('x/a', { ports });
  expect([...routes.table.endpointsOf('x/web').values()].map(({ hostPorts }) => hostPorts[80])).toEqual(expected);
});

test("a StatefulSet's pods have names under their Service, before they are ready if it says so", () => {
  const routes = open();
  const metadata = { ownerReferences: [{ kind: 'StatefulSet', controller: true }] };
  routes.pod('x/db-0', { ready: false, metadata, spec: { subdomain: 'db' } });
  routes.service('x/db', { publishNotReadyAddresses: true });
  routes.service('x/other', { publishNotReadyAddresses: true });
  expect(routes.table.endpointsOf('x/db').get('db-0')).toMatchObject({ hostname: 'db-0', podPorts: [{ hostPort: 1 }] });
  expect(routes.table.endpointsOf('x/other').get('db-0')?.hostname).toBe('');
});

test('a change to one pod of many rewrites one entry', () => {
  const routes = open();
  routes.service('x/web', {});
  for (let index = 0; index < 100; index++) routes.pod(`x/p${index}`, {});
  routes.written.length = 0;
  routes.pod('x/p7', { ready: false });
  expect(routes.written).toEqual(['endpoint/x/web/p7']);
});

const ON_NETWORK = { onPodNetwork: true, podIp: '10.244.1.2', hostIp: '192.0.2.1' };
const ON_HOST_PORTS = { podIp: '172.17.0.2', hostIp: '192.0.2.1' };
const targetsOf = (endpoint) =>
  endpoint?.targets.map((each) => `${each.protocol} ${each.servicePort} ${each.address}:${each.port}`) ?? [];

test.each([
  ['a published port', ON_NETWORK, '80', { containerPort: 80, podPort: 80, hostPort: 9 }, '10.244.1.2:80', 9],
  [
    'an undeclared number',
    ON_NETWORK,
    '81',
    { containerPort: 80, podPort: 80, hostPort: 9 },
    '10.244.1.2:81',
    undefined,
  ],
  ["a tenant's PORT", ON_NETWORK, 'http', { containerPort: 0, podPort: 5000 }, '10.244.1.2:5000', undefined],
  ['a host process beside a container', ON_NETWORK, '80', { containerPort: 80, hostPort: 9 }, '192.0.2.1:9', 9],
  ['a container on host ports', ON_HOST_PORTS, '80', { containerPort: 80, hostPort: 9 }, '192.0.2.1:9', 9],
  [
    'a port with an address',
    ON_HOST_PORTS,
    '80',
    { containerPort: 80, hostPort: 9, hostIp: '192.0.2.7' },
    '192.0.2.7:9',
    9,
  ],
  [
    'a port on loopback',
    ON_HOST_PORTS,
    '80',
    { containerPort: 80, hostPort: 9, hostIp: '127.0.0.1' },
    undefined,
    undefined,
  ],
])('each mode is told where to reach %s', (_what, status, targetPort, port, target, hostPort) => {
  const routes = open();
  routes.service('x/web', { ports: [{ port: 80, targetPort }] });
  routes.pod('x/a', { status, ports: [port] });
  const endpoint = routes.table.endpointsOf('x/web').get('a');
  expect(targetsOf(endpoint)).toEqual(target ? [`TCP 80 ${target}`] : []);
  expect(endpoint?.hostPorts[80]).toBe(hostPort);
  expect(endpoint?.address).toBe(target && (port.hostIp ?? '192.0.2.1'));
  expect(routes.undeclared).toEqual([]);
});

test('UDP reaches only the pod network, and a name that no port has is reported', () => {
  const routes = open();
  routes.service('x/web', {
    ports: [
      { port: 53, protocol: 'UDP' },
      { port: 80, targetPort: 'http' },
    ],
  });
  routes.pod('x/a', { status: ON_HOST_PORTS, ports: [{ containerPort: 53, hostPort: 9, protocol: 'UDP' }] });
  const endpoint = routes.table.endpointsOf('x/web').get('a');
  expect([targetsOf(endpoint), endpoint?.hostPorts, routes.undeclared]).toEqual([['UDP 53 192.0.2.1:9'], {}, ['http']]);
  expect(routes.table.services.get('x/web')).toMatchObject({ ports: [{ port: 80 }], otherPorts: [{ port: 53 }] });
});

test('a headless Service without ports gives each pod an address for DNS, which another controller would give too', () => {
  const addresses = (order) => {
    const routes = open();
    const pods = {
      joined: { status: ON_NETWORK },
      host: { status: ON_HOST_PORTS, spec: { hostNetwork: true } },
      old: { status: ON_HOST_PORTS },
      older: { status: ON_HOST_PORTS },
    };
    routes.service('x/db', { clusterIp: 'None', ports: [] });
    for (const [name, pod] of order(Object.entries(pods))) routes.pod(`x/${name}`, pod);
    return Object.keys(pods).map((name) => routes.table.endpointsOf('x/db').get(name)?.dnsAddress);
  };
  const given = addresses((pods) => pods);
  const alias = expect.stringMatching(/^24[0-7]\./);
  expect(given).toEqual(['10.244.1.2', '192.0.2.1', alias, alias]);
  expect(given[2]).not.toBe(given[3]);
  expect(addresses((pods) => pods.reverse())).toEqual(given);
});

test.each([
  [[], { outward: true, sourceRanges: [], externalIps: ['192.0.2.9'] }],
  [['10.0.0.0/8', '0.0.0.0/0'], { outward: true, sourceRanges: [], externalIps: ['192.0.2.9'] }],
  [['10.1.2.3/8'], { outward: false, sourceRanges: ['10.0.0.0/8'], externalIps: ['192.0.2.9'] }],
  [['fd00::/8'], { outward: false, sourceRanges: [], externalIps: [] }],
])('a router that knows no source ranges opens nothing that they close: %j', (loadBalancerSourceRanges, expected) => {
  const routes = open();
  routes.service('x/web', { type: 'LoadBalancer', loadBalancerSourceRanges, externalIps: ['192.0.2.9'] });
  expect(routes.table.services.get('x/web')).toMatchObject(expected);
});

test('written endpoints serve a Service only while it has no selector, and only when they are ready', () => {
  const routes = open();
  const ports = (port) => [
    { name: 'sql', port },
    { name: 'other', port: 1 },
  ];
  const subsets = [{ addresses: [{ ip: '192.0.2.1' }], notReadyAddresses: [{ ip: '192.0.2.2' }], ports: ports(5432) }];
  routes.endpoints.set('x/db', create(EndpointsSchema, { subsets }));
  const endpoints = [{ addresses: ['192.0.2.1'] }, { addresses: ['192.0.2.3'], conditions: { ready: false } }];
  routes.slices.push(create(EndpointSliceSchema, { addressType: 'IPv4', endpoints, ports: ports(5433) }));
  routes.pod('x/a', { status: ON_NETWORK });
  const served = (spec) => {
    routes.service('x/db', { ports: [{ name: 'sql', port: 5 }], ...spec });
    return [...routes.table.endpointsOf('x/db').values()].flatMap(targetsOf);
  };
  expect(served({ selector: {} })).toEqual(['TCP 5 192.0.2.1:5432', 'TCP 5 192.0.2.1:5433']);
  expect(served({ selector: {}, publishNotReadyAddresses: true })).toHaveLength(4);
  expect(served({})).toEqual(['TCP 5 10.244.1.2:5']);
  expect(served({ type: 'ExternalName', externalName: 'db.example' })).toEqual([]);
});
