import { execFileSync } from 'node:child_process';
import { basename, dirname } from 'node:path';
import { protoPath } from 'grpc-health-check';
import { expect, test } from 'vitest';
import { findCluster } from '../../../libs/client/client.ts';
import { useCluster } from '../../support/cluster.ts';

const cluster = useCluster();

async function grpcurl(verb: string, request?: object, ...flags: string[]): Promise<string> {
  const { address, token } = await findCluster({ home: cluster().home });
  const body = request ? ['-d', JSON.stringify(request)] : [];
  return execFileSync(
    'grpcurl',
    ['-plaintext', '-H', `authorization: Bearer ${token}`, ...body, ...flags, address, verb],
    {
      encoding: 'utf8',
    },
  );
}

test('reflection lists the public services and no internal one, and each can be described', async () => {
  const services = (await grpcurl('list')).trim().split('\n');
  expect(services).toEqual(expect.arrayContaining(['berth.v1.ResourceService', 'berth.v1.LeaseService']));
  expect(services.filter((name) => name.includes('internal'))).toEqual([]);
  expect(await grpcurl('describe')).toContain('rpc Apply');
});

test('the standard health service answers', async () => {
  const definition = ['-import-path', dirname(protoPath), '-proto', basename(protoPath)];
  expect(JSON.parse(await grpcurl('grpc.health.v1.Health/Check', {}, ...definition))).toEqual({ status: 'SERVING' });
});

test("an object is applied and read back under Kubernetes' field names", async () => {
  const service = { metadata: { name: 'db' }, spec: { clusterIP: 'None', ports: [{ port: 5432 }] } };
  expect(await grpcurl('berth.v1.ResourceService/Apply', { resources: [{ service }] })).toContain(
    'APPLY_OUTCOME_CREATED',
  );
  const got = await grpcurl('berth.v1.ResourceService/Get', { name: { kind: 'Service', name: 'db' } });
  expect(JSON.parse(got)).toMatchObject({ resource: { service } });
});
