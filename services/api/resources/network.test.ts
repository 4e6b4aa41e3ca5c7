import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { PodStatusSchema } from '../../../gen/berth/v1/pod_pb.ts';
import { putBinding, putStatus } from '../../../libs/model/pods/pod-operations.ts';
import { readPods } from '../../../libs/model/pods/read-pods.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { revisionOf, timestamp } from '../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../libs/model/resources/object-operations.ts';
import { closing, settingsWith } from '../../../test/support/services.ts';
import { start } from '../main.ts';
import { admitNode } from '../nodes/node-service.ts';
import { podConfig } from '../nodes/pod-config.ts';
import { settings } from '../settings.ts';
import { object, podSpec, startTenants } from './tenancy/tenancy.fixture.ts';

const network = (spec: object, name = 'default') => object(kinds.Network, name, spec);

test('a new cluster has a Network, which changes and goes only while no pod is on it, and never comes back unasked', async () => {
  const { admin, acme, issueViewer, store, context } = await startTenants();
  const spec = async () => (await admin.get(kinds.Network, 'default'))?.spec;
  expect(await spec()).toMatchObject({
    mode: 'Enabled',
    podRange: expect.stringMatching(/11$/),
    subnetPrefixLength: 24,
  });
  expect(await (await issueViewer()).list(kinds.Network)).toHaveLength(1);
  await expect(acme.list(kinds.Network)).rejects.toMatchObject({ code: 'PermissionDenied' });
  await expect(admin.apply([network({}, 'other')])).rejects.toThrow('must be "default"');
  await admin.apply([network({ podRange: '172.24.0.0/16' }), object(kinds.Pod, 'p', podSpec())]);
  await expect(admin.apply([network({ serviceRange: '172.24.8.0/24' })])).rejects.toThrow('overlaps the pod range');

  async function report(phase: string) {
    const pod = (await readPods(store, ['default/p'])).get('default/p');
    await store.write([putStatus(pod, create(PodStatusSchema, { phase, onPodNetwork: true }))]);
  }
  await report('Running');
  await expect(admin.apply([network({ subnetPrefixLength: 23 })])).rejects.toThrow('while pod default/p');
  await expect(admin.delete(kinds.Network, 'default')).rejects.toThrow('it is enabled');
  await admin.apply([network({ mode: 'Disabled' })]);
  expect(await spec()).toMatchObject({ mode: 'Disabled', podRange: '172.24.0.0/16' });
  await expect(admin.delete(kinds.Network, 'default')).rejects.toThrow('pod default/p is on it');
  await report('Succeeded');
  await admin.delete(kinds.Network, 'default');

  // This store is now as an upgraded one is.
  await closing(await start(context, settingsWith(settings, { port: '0' }))).ready();
  expect(await spec()).toBeUndefined();
  await expect(start(context, settingsWith(settings, { podRange: '127.0.0.0/16' }))).rejects.toThrow('--pod-range');
});

test("no apply or rejoin changes a node's subnet, and a pod's config says what must confine it", async () => {
  const { admin, store } = await startTenants();
  const node = () => store.getObject(kinds.Node, 'n1');
  await admin.apply([object(kinds.Node, 'n1', { podCidr: '10.244.0.0/24' })]);
  const imported = await node();
  expect(imported.spec.podCidr).toBe('');
  await store.write([putObject({ ...imported, spec: { ...imported.spec, podCidr: '10.192.0.0/24' } })]);
  for (const spec of [undefined, { podCidr: '10.192.1.0/24' }]) await admin.apply([object(kinds.Node, 'n1', spec)]);
  await store.write([admitNode({ name: 'n1', labels: { new: 'label' }, version: '' }, await node()).operation]);
  expect((await node()).spec.podCidr).toBe('10.192.0.0/24');

  const keys = ['default/p', 'a/p'];
  await admin.apply(keys.map((key) => object(kinds.Pod, key, podSpec({ image: 'a' }))));
  const pods = await readPods(store, keys);
  await store.write([...pods.values()].map(({ metadata }) => putBinding(metadata, 'n1', timestamp())));
  const needs = () => Promise.all(keys.map(async (key) => (await podConfig(store, 'n1', key)).needsPodNetwork));
  expect(await needs()).toEqual([false, false]);
  const stored = await store.getObject(kinds.Network, 'default');
  await store.write([
    putObject(create(kinds.Network.schema, { ...stored, $typeName: undefined, status: { offered: true } })),
  ]);
  expect(await needs()).toEqual([false, true]);
  for (const name of ['z', 'newest']) await admin.apply([object(kinds.NetworkPolicy, name, { podSelector: {} })]);
  expect(await needs()).toEqual([true, true]);
  const { policyRevision } = await podConfig(store, 'n1', 'default/p');
  expect(policyRevision).toBe(revisionOf(await admin.get(kinds.NetworkPolicy, 'newest')));
});
