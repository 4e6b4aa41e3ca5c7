import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { ResourceService } from '../../../gen/berth/v1/resource_service_pb.ts';
import { kinds, wrap } from '../../../libs/model/resources/kinds.ts';
import { newMetadata } from '../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../libs/model/resources/object-operations.ts';
import { createClient } from '../../../libs/transport/rpc/client.ts';
import { remove } from '../../../libs/transport/store/operations.ts';
import { startApi } from '../api.fixture.ts';
import { object, startTenants } from './tenancy/tenancy.fixture.ts';

const service = (name: string, spec = {}) =>
  object(kinds.Service, name.includes('/') ? name : `default/${name}`, {
    selector: { app: 'a' },
    ports: [{ port: 80 }],
    ...spec,
  });
const dns = [
  { name: 'tcp', port: 53 },
  { name: 'udp', port: 53, protocol: 'UDP' },
];

test("a Service's address and node ports are its own, and last from one apply to the next", async () => {
  const { client, store } = await startApi();
  const resources = createClient(ResourceService, client.channel);
  async function apply(name: string, spec = {}) {
    const { problems } = await resources.apply({ resources: [wrap(service(name, spec))] });
    const refusal = problems.find(({ warning }) => !warning);
    if (refusal) throw new Error(refusal.message);
    const warnings = problems.map(({ message }) => message);
    return { ...(await client.get(kinds.Service, name)).spec, warnings };
  }
  await store.write([remove({ collection: kinds.Network.collection, key: 'default' })]);
  const needsNetwork = expect.stringContaining('no pod network');
  const early = await apply('dns', { type: 'NodePort', ports: dns, externalIps: ['192.0.2.1'] });
  expect(early).toMatchObject({ clusterIp: '', warnings: [needsNetwork, needsNetwork] });
  expect(early.ports[1].nodePort).toBe(early.ports[0].nodePort);

  const spec = { mode: 'Enabled', podRange: '10.244.0.0/16', serviceRange: '10.96.0.0/26', subnetPrefixLength: 24 };
  const network = create(kinds.Network.schema, {
    metadata: newMetadata({ name: 'default' }),
    spec,
    status: { offered: true },
  });
  await store.write([{ ...putObject(network), ifRevision: undefined }]);
  expect(await apply('asked', { clusterIp: '10.96.0.50' })).toMatchObject({ clusterIp: '10.96.0.50', warnings: [] });
  expect((await apply('asked')).clusterIp).toBe('10.96.0.50');
  await expect(apply('asked', { clusterIp: '10.96.0.51' })).rejects.toThrow('cannot be changed from 10.96.0.50');
  const asked = await client.get(kinds.Service, 'asked');
  await store.write([
    putObject({ ...asked, metadata: { ...asked.metadata, creationTimestamp: '2020-01-01T00:00:00Z' } }),
  ]);
  const ignored = { clusterIp: '10.96.0.50', warnings: [expect.stringContaining('is ignored')] };
  expect(await apply('asked', { clusterIp: '10.96.0.51' })).toMatchObject(ignored);
  await expect(apply('rival', { clusterIp: '10.96.0.50' })).rejects.toThrow('is taken');
  await expect(apply('rival', { externalIps: ['10.244.0.9'] })).rejects.toThrow('may not be in 10.244.0.0/16');
  const moved = await apply('moved', { clusterIp: '10.96.0.10' });
  expect(moved).toMatchObject({ warnings: [expect.stringContaining(`so the Service has ${moved.clusterIp}`)] });
  expect((await apply('moved', { clusterIp: '10.96.0.10' })).clusterIp).toBe(moved.clusterIp);
  expect(await apply('dns', { type: 'NodePort', ports: dns })).toMatchObject({ ports: early.ports, warnings: [] });
  expect((await apply('dns', { type: 'LoadBalancer', allocateLoadBalancerNodePorts: false })).ports[0].nodePort).toBe(
    0,
  );

  const batch = (prefix: string) => Array.from({ length: 22 }, (_, index) => service(`${prefix}${index}`));
  await Promise.all(['a', 'b'].map((prefix) => client.apply(batch(prefix))));
  const addresses = (await client.list(kinds.Service)).map((each) => each.spec.clusterIp);
  expect(addresses.sort()).toEqual(Array.from({ length: 47 }, (_, index) => `10.96.0.${16 + index}`));
  await expect(apply('late')).rejects.toThrow('every address in the service range');
});

test("a tenant's Service leads only to its own pods, whoever writes it", async () => {
  const { admin, acme } = await startTenants();
  await expect(acme.apply([service('a/s', { externalIps: ['192.0.2.1'] })])).rejects.toThrow('not allowed');
  await acme.apply([service('a/s', { type: 'ExternalName', externalName: 'db.example' })]);
  for (const kind of [kinds.Endpoints, kinds.EndpointSlice]) {
    const written = create(kind.schema, { metadata: { namespace: 'a', name: 's' }, addressType: 'IPv4' });
    await expect(acme.apply([written])).rejects.toMatchObject({ code: 'PermissionDenied' });
    await expect(admin.apply([written])).rejects.toThrow('not allowed');
  }
});

test('written endpoints that would serve no port of their Service draw a warning', async () => {
  const { client } = await startApi();
  const resources = createClient(ResourceService, client.channel);
  async function warningsOf(name: string): Promise<string[]> {
    const metadata = { namespace: 'default', name: 'db', labels: { 'kubernetes.io/service-name': 'db' } };
    const ports = [{ name, port: 5432 }];
    const objects = [
      service('db', { selector: {}, ports: [{ name: 'sql', port: 5432 }] }),
      create(kinds.Endpoints.schema, { metadata, subsets: [{ addresses: [{ ip: '192.0.2.1' }], ports }] }),
      create(kinds.EndpointSlice.schema, { metadata, addressType: 'IPv4', ports }),
    ];
    const { problems } = await resources.apply({ resources: objects.map(wrap) });
    return problems.map(({ message }) => message);
  }
  expect(await warningsOf('')).toEqual(Array(2).fill(expect.stringContaining('no port with the name and protocol')));
  expect(await warningsOf('sql')).toEqual([]);
});
