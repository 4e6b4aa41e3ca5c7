import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { BackupAccessService } from '../../../../gen/berth/internal/v1/backup_access_pb.ts';
import { VolumeService } from '../../../../gen/berth/v1/volume_service_pb.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { newMetadata } from '../../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../../libs/model/resources/object-operations.ts';
import { createClient } from '../../../../libs/transport/rpc/client.ts';
import { startApi } from '../../api.fixture.ts';
import { newToken, putCredential } from '../../auth/credentials.ts';

const BUCKET = 's3:https://s3.example/bucket';

/** Objects go straight into the store, past admission. */
async function setUp() {
  const { store, client } = await startApi();
  async function put(kind, key: string, fields: object) {
    const [name, namespace = ''] = key.split('/').reverse();
    const object = create(kind.schema, { metadata: newMetadata({ namespace, name }), ...fields });
    await store.write([putObject(object)]);
    return object.metadata;
  }
  async function tokenOf(role: string, subject: string, scope?: object) {
    const token = newToken(`${role}/${subject}`);
    const subjectUid = role === 'node' ? (await put(kinds.Node, subject, {})).uid : '';
    await store.write([putCredential(token, { role, subject, subjectUid, scope })]);
    return { token };
  }
  const secret = (key: string, text: string) => put(kinds.Secret, key, { data: { passphrase: Buffer.from(text) } });
  await put(kinds.Plan, 'small', { spec: { type: 'Compute', default: true, backupTargets: ['/shared'] } });
  await put(kinds.Namespace, 'ops', {});
  await put(kinds.Namespace, 'shop', { spec: { owner: 'acme' } });
  await put(kinds.BackupPolicy, 'ops/all', { spec: { controlPlane: { secretName: 'plane' } } });
  for (const secretName of ['keys', 'plane']) {
    const target = { to: '/private', secretName };
    await put(kinds.BackupPolicy, `ops/by-${secretName}`, { spec: { target, namespaceSelector: {} } });
  }
  await secret('ops/plane', 'of the plane');
  await secret('ops/copied', 'of the plane\n');
  await secret('ops/keys', '\ufeffof ops\r\n');
  await secret('shop/keys', 'of shop');
  const [n1, n2] = [await tokenOf('node', 'n1'), await tokenOf('node', 'n2')];
  return { client, put, tokenOf, n1, n2, access: createClient(BackupAccessService, client.channel) };
}

test("credentials go only to the node that has the work, within a tenant's limits, and never the control plane's", async () => {
  const { client, put, tokenOf, n1, n2, access } = await setUp();
  let count = 0;
  async function forBackup(namespace: string, { spec = {}, status = {}, order = {}, by = n1 }) {
    const claims = [{ claim: 'data', node: 'n1', volumeSnapshot: { uid: 'snap' } }];
    const { name, uid } = await put(kinds.Backup, `${namespace}/b${count++}`, {
      spec: { claims: ['data'], target: { to: '/shared', secretName: 'keys' }, ...spec },
      status: { phase: 'Sending', claims, ...status },
    });
    return access.getBackupWork({ namespace, name, uid, claim: 'data', ...order }, by);
  }
  expect(await forBackup('ops', { spec: { claimNamespace: 'shop', policy: 'all' } })).toMatchObject({
    volumeSnapshot: 'snap',
    policy: 'ops/all',
    repository: { path: 'shop/data', credentials: { passphrase: 'of ops' }, publicOnly: false, untrusted: false },
  });
  async function retainedWhen(snapshot: string) {
    const data = { claim: 'data', node: 'n1', volumeSnapshot: { uid: 'snap' }, volume: { uid: 'one' } };
    const claims = [data, { ...data, claim: 'wal', volume: { uid: 'two' }, snapshot }];
    const work = await forBackup('ops', { spec: { policy: 'all', retention: { last: 1 } }, status: { claims } });
    return work.retained.map(({ path, volume }) => `${path} ${volume}`);
  }
  expect([await retainedWhen(''), await retainedWhen('sent')]).toEqual([[], ['ops/data one', 'ops/wal two']]);
  for (const change of [
    { by: n2 },
    { status: { phase: 'Failed' } },
    { order: { uid: 'other' } },
    { order: { claim: 'x' } },
  ]) {
    await expect(forBackup('ops', change)).rejects.toThrow('has no part');
  }
  await expect(forBackup('ops', { by: {} })).rejects.toThrow("a node's token");
  for (const secretName of ['plane', 'copied']) {
    await expect(forBackup('ops', { spec: { target: { to: '/shared', secretName } } })).rejects.toThrow(
      "control plane's",
    );
  }
  expect((await forBackup('shop', {})).repository).toMatchObject({ publicOnly: false, untrusted: false });
  const toBucket = await forBackup('shop', { spec: { target: { to: BUCKET, secretName: 'keys' } } });
  expect(toBucket.repository).toMatchObject({ publicOnly: true, untrusted: true });
  await expect(forBackup('shop', { spec: { claimNamespace: 'ops' } })).rejects.toThrow('must be shop');
  await expect(forBackup('shop', { spec: { target: { to: '/etc', secretName: 'keys' } } })).rejects.toThrow(
    "a tenant's target",
  );

  const source = { target: { to: '/shared', secretName: 'keys' }, namespace: 'shop', claim: 'data' };
  async function forRestore({ from = {}, status = {}, by = n1 }) {
    const spec = { claimRef: { namespace: 'shop' }, allocation: { node: 'n1' }, fromBackup: { ...source, ...from } };
    const { name } = await put(kinds.PersistentVolume, `v${count++}`, { spec, status });
    return access.getRestoreWork({ volume: name }, by);
  }
  expect((await forRestore({})).repository?.credentials?.passphrase).toBe('of shop');
  await expect(forRestore({ by: n2 })).rejects.toThrow('is not to restore');
  await expect(forRestore({ status: { provisioned: true } })).rejects.toThrow('is not to restore');
  await expect(forRestore({ from: { namespace: 'ops' } })).rejects.toThrow('must be shop');
  await expect(forRestore({ from: { claim: '../ops/data' } })).rejects.toThrow('is not valid');
  const byPolicy = (policy: string, more = {}) => forRestore({ from: { target: undefined, policy, ...more } });
  expect((await byPolicy('ops/by-keys')).repository).toMatchObject({ to: '/private', path: 'shop/data' });
  await expect(byPolicy('ops/by-keys', { namespace: 'ops' })).rejects.toThrow('there is no BackupPolicy');
  await expect(byPolicy('ops/all')).rejects.toThrow('there is no BackupPolicy');
  await expect(byPolicy('ops/by-plane')).rejects.toThrow("ops/by-plane cannot be used; api's log");

  const { listBackups } = createClient(VolumeService, client.channel);
  const [tenant, viewer] = [await tokenOf('tenant', 'dev', { tenant: 'acme' }), await tokenOf('viewer', 'ann')];
  await expect(listBackups({ namespace: 'shop', source }, tenant)).rejects.toThrow('not installed on any node');
  await expect(listBackups({ namespace: 'shop', source }, viewer)).rejects.toThrow('a viewer may not');
  await expect(listBackups({ namespace: 'ops', source }, tenant)).rejects.toThrow('reaches no namespace');
  await expect(listBackups({ namespace: 'shop', source: { ...source, namespace: 'ops' } }, tenant)).rejects.toThrow(
    'must be shop',
  );
});
