import { create } from '@bufbuild/protobuf';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { ObjectMetaSchema } from '../../../gen/berth/v1/meta_pb.ts';
import { ServiceSchema } from '../../../gen/berth/v1/network_pb.ts';
import { PodSpecSchema, PodStatusSchema } from '../../../gen/berth/v1/pod_pb.ts';
import { splitKey } from '../../../libs/model/resources/metadata.ts';
import { createRouteTable } from '../../../libs/model/routes/route-table.ts';
import { createRouteBuilder } from './route-builder.ts';

/** A builder that writes straight into a router's table. */
function open() {
  const [pods, services, table, written] = [new Map(), new Map(), createRouteTable(), []];
  const builder = createRouteBuilder({
    pods,
    services,
    ingresses: new Map(),
    secrets: new Map(),
    endpoints: new Map(),
    slicesOf: () => [],
    serviceRange: () => undefined,
    write(key, value) {
      written.push(key);
      table.apply([{ key, value, revision: 1n, deleted: value === undefined }], false);
    },
    onCountChange() {},
    onUndeclaredPort() {},
  });
  return {
    builder,
    table,
    written,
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
      });
      const metadata = create(ObjectMetaSchema, { ...splitKey(key), ...rest.metadata });
      if (init) pods.set(key, { key, labels, status, metadata, spec: create(PodSpecSchema, rest.spec) });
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
