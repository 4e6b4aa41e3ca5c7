import { createPrivateKey, X509Certificate } from 'node:crypto';
import { readFile, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { NodeService } from '../../../gen/berth/internal/v1/node_pb.ts';
import { resolveSettings } from '../../../libs/basics/process/settings.ts';
import { putBinding } from '../../../libs/model/pods/pod-operations.ts';
import { type AnyObject, kinds } from '../../../libs/model/resources/kinds.ts';
import { metaOf } from '../../../libs/model/resources/metadata.ts';
import { createClient } from '../../../libs/transport/rpc/client.ts';
import { closing } from '../../../test/support/services.ts';
import { pod, startApi } from '../api.fixture.ts';
import { start } from '../main.ts';
import { settings as apiSettings } from '../settings.ts';

test('the first start writes the CA and a token that only their owner can read, and later starts keep them', async () => {
  const { context, api, store } = await startApi();
  const paths = ['ca.crt', 'admin.token'].map((name) => join(context.home, name));
  const read = () => Promise.all(paths.map((path) => readFile(path, 'utf8')));
  const [certificate = '', token = ''] = await read();
  const authority = new X509Certificate(certificate);
  expect([
    authority.ca,
    authority.verify(authority.publicKey),
    authority.checkPrivateKey(createPrivateKey(context.keys.authority.key)),
  ]).toEqual([true, true, true]);
  expect(await Promise.all(paths.map(async (path) => (await stat(path)).mode & 0o777))).toEqual([0o600, 0o600]);
  const { entries } = await store.list({ collection: 'credentials' });
  expect(entries.map(({ value }) => Buffer.from(value).includes(token.trim().slice(-20)))).toEqual([false]);
  await api.close();
  await closing(await start(context, resolveSettings(apiSettings, { port: '0' }))).ready();
  expect(await read()).toEqual([certificate, token]);
});

test('without the right token nothing is answered', async () => {
  const { client, context } = await startApi();
  const real = (await readFile(join(context.home, 'admin.token'), 'utf8')).trim();
  for (const token of ['', 'guess', `${real}x`, context.serviceToken]) {
    await expect(client.resources.list({ kind: 'Secret' }, { token })).rejects.toMatchObject({
      code: 'Unauthenticated',
    });
  }
});

test("a node's token reaches only what its own pods refer to, and goes with the node", async () => {
  const { client, store } = await startApi();
  const nodes = createClient(NodeService, client.channel);
  const [token, otherToken] = (await nodes.join({ nodes: [{ name: 'n1' }, { name: 'n2' }] })).tokens;
  const secret = (name: string) => create(kinds.Secret.schema, { metadata: { name }, stringData: { k: name } });
  await client.apply([secret('used'), secret('unused'), pod('p', { envFrom: [{ secretRef: { name: 'used' } }] })]);
  await store.write([putBinding(metaOf((await client.get(kinds.Pod, 'p')) as AnyObject), 'n1', '')]);
  const ask = (as: string | undefined) => nodes.getPodConfig({ namespace: 'default', name: 'p' }, { token: as });

  expect((await ask(token)).secrets.map((each) => each.metadata?.name)).toEqual(['used']);
  const denied = { code: 'PermissionDenied' };
  await expect(ask(otherToken)).rejects.toMatchObject(denied);
  await expect(client.resources.list({ kind: 'Secret' }, { token })).rejects.toMatchObject(denied);
  await expect(nodes.join({ nodes: [{ name: 'n2' }] }, { token })).rejects.toMatchObject(denied);
  await client.delete(kinds.Node, 'n1');
  await expect(ask(token)).rejects.toMatchObject({ code: 'Unauthenticated' });
});

test("joining again keeps the operator's labels and cordon, and a bad name or another cluster's node is refused", async () => {
  const { client } = await startApi();
  await client.apply([
    create(kinds.Node.schema, { metadata: { name: 'n1', labels: { rack: 'mine' } }, spec: { unschedulable: true } }),
  ]);
  const nodes = createClient(NodeService, client.channel);
  await nodes.join({ nodes: [{ name: 'n1', labels: { rack: 'theirs', disk: 'ssd' } }] });
  expect(await client.get(kinds.Node, 'n1')).toMatchObject({
    metadata: { labels: { rack: 'mine', disk: 'ssd' } },
    spec: { unschedulable: true },
  });
  await expect(nodes.join({ nodes: [{ name: 'n2' }], clusterId: 'other' })).rejects.toThrow('another cluster');
  await expect(nodes.join({ nodes: [{ name: 'a b' }] })).rejects.toMatchObject({ code: 'InvalidArgument' });
});
