import { expect, test } from 'vitest';
import { EndpointSchema, ServiceRouteSchema } from '../../../../../gen/berth/internal/v1/routes_pb.ts';
import { toBinary } from '../../../../../libs/basics/codec/codec.ts';
import { createAliases } from '../../../../../libs/model/routes/aliases.ts';
import { createBackends } from '../../../../../libs/model/routes/backends.ts';
import { createRouteTable, routeKeys } from '../../../../../libs/model/routes/route-table.ts';
import { createDirectoryBuilder, hostsFile } from './service-directory.ts';

const entry = (key: string, value: Uint8Array) => ({ key, value, revision: 1n, deleted: false });
const service = (namespace: string, name: string) =>
  entry(
    routeKeys.service(`${namespace}/${name}`),
    toBinary(ServiceRouteSchema, { namespace, name, ports: [{ port: 80 }] }),
  );
const peer = (hostname: string, address: string) =>
  entry(
    routeKeys.endpoint('a/db', hostname),
    toBinary(EndpointSchema, {
      hostname,
      address,
      hostPorts: { 80: 1 },
      podPorts: [{ containerPort: 2380, hostPort: 2 }],
    }),
  );

function seenFrom(namespace: string, entries, own = { hostname: 'pod', subdomain: '' }) {
  const table = createRouteTable();
  table.apply(entries, true);
  const directory = createDirectoryBuilder(createAliases(), createBackends({ table, onChange() {} }))(table);
  const lines = hostsFile(directory, { namespace, address: 'own', ...own })
    .split('\n')
    .map((line) => line.split(' '));
  const resolve = (name: string) => lines.find((line) => line.includes(name))?.[0];
  const forwards = [...directory.forwards.values()];
  const reach = (name: string, port: number) =>
    forwards.find((forward) => forward.address === resolve(name) && forward.port === port)?.targets('internal');
  return { resolve, reach };
}

test("a short name means the Service of the pod's own namespace", () => {
  const { resolve } = seenFrom('b', [service('a', 'web'), service('a', 'db'), service('b', 'web')]);
  expect(resolve('web')).toBe(resolve('web.b.svc.cluster.local'));
  expect(resolve('web.a')).toMatch(/^24[0-7]\./);
  expect(resolve('web.a')).not.toBe(resolve('web'));
  expect(resolve('db')).toBeUndefined();
});

test('a peer is reached on every port it declares, and a pod finds itself at its own address', () => {
  const entries = [service('a', 'db'), peer('db-0', 'n0'), peer('db-1', 'n1')];
  const { resolve, reach } = seenFrom('a', entries, { hostname: 'db-0', subdomain: 'db' });
  expect(reach('db-1.db', 2380)).toEqual([{ host: 'n1', port: 2 }]);
  expect(reach('db-1.db.a.svc', 80)).toEqual([{ host: 'n1', port: 1 }]);
  expect(reach('db', 80)).toHaveLength(2);
  expect([resolve('db-0'), resolve('db-0.db.a.svc.cluster.local')]).toEqual(['own', 'own']);
});
