import { create, fromBinary } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { CredentialSchema } from '../../../gen/berth/internal/v1/stored_pb.ts';
import { EventSchema } from '../../../gen/berth/v1/cluster_pb.ts';
import { toBinary } from '../../../libs/basics/codec/codec.ts';
import { putPod } from '../../../libs/model/pods/pod-operations.ts';
import { type AnyObject, kinds } from '../../../libs/model/resources/kinds.ts';
import { newMetadata, ownerReferenceTo, timestamp } from '../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../libs/model/resources/object-operations.ts';
import { CREDENTIALS, put } from '../../../libs/transport/store/operations.ts';
import { objectOf, startController, workload } from '../controller.fixture.ts';

const { ConfigMap, Secret, Deployment, Namespace } = kinds;

function stored(object: AnyObject, ...owners: AnyObject[]): AnyObject {
  return { ...object, metadata: { ...newMetadata(object.metadata), ownerReferences: owners.map(ownerReferenceTo) } };
}

test("a deleted workload's pods are stopped, and its templates go only after them", async () => {
  const { rollOut, remove, fleet, pods, running } = await startController();
  await rollOut(workload(Deployment, 'web', 'v1', { replicas: 2 }), 2);
  fleet.slowExits = true;
  await remove(Deployment, 'web');
  await expect.poll(() => running('web')).toEqual(['v1?', 'v1?']);
  expect(pods.templates.size).toBe(1);
  fleet.slowExits = false;
  await expect.poll(() => pods.pods.size + pods.templates.size).toBe(0);
});

test('an object goes with the last of its owners, and one made again under the name is no owner', async () => {
  const { store, remove, get, apply } = await startController();
  const [first, second] = ['first', 'second'].map((name) => stored(objectOf(ConfigMap, name)));
  const shared = stored(objectOf(Secret, 'shared'), first, second);
  const single = stored(objectOf(Secret, 'single'), first);
  // The dependents come first, as they can in the controller's feeds.
  await store.write([shared, single, first, second].map(putObject));
  await remove(ConfigMap, 'first');
  await apply(objectOf(ConfigMap, 'first'));
  await expect.poll(() => get(Secret, 'single')).toBeUndefined();
  expect(await get(Secret, 'shared')).toBeDefined();
  await remove(ConfigMap, 'second');
  await expect.poll(() => get(Secret, 'shared')).toBeUndefined();
});

test("an owner that the controller's feed has yet to bring is not taken for gone", async () => {
  const { store, get, bus } = await startController();
  const { publish } = bus;
  bus.publish = (subject, data) => (subject === 'berth.changes.configmaps' ? undefined : publish(subject, data));
  const owner = stored(objectOf(ConfigMap, 'owner'));
  const neverStored = stored(objectOf(Namespace, 'nowhere'));
  const dependents = [stored(objectOf(Secret, 'owned'), owner), stored(objectOf(Secret, 'orphan'), neverStored)];
  await store.write([owner, ...dependents].map(putObject));
  await expect.poll(() => get(Secret, 'orphan')).toBeUndefined();
  expect(await get(Secret, 'owned')).toBeDefined();
});

test('a deleted namespace is emptied and then removed, and its neighbour is left alone', async () => {
  const { apply, edit, get, pods, fleet, running } = await startController();
  for (const namespace of ['team', 'team-b']) {
    await apply(objectOf(Namespace, namespace));
    await apply(objectOf(Secret, 'key', {}, { namespace }));
  }
  const web = workload(Deployment, 'web', 'v1');
  await apply({ ...web, metadata: { ...web.metadata, namespace: 'team' } });
  await expect.poll(() => running('web')).toEqual(['v1']);
  fleet.slowExits = true;
  await edit(Namespace, 'team', ({ metadata }) => void Object.assign(metadata, { deletionTimestamp: timestamp() }));
  await expect.poll(() => running('web')).toEqual(['v1?']);
  expect(await get(Namespace, 'team')).toBeDefined();
  fleet.slowExits = false;
  await expect.poll(() => get(Namespace, 'team')).toBeUndefined();
  await pods.catchUp();
  expect([pods.pods.size, pods.templates.size, await get(Secret, 'team/key')]).toEqual([0, 0, undefined]);
  expect(await get(Secret, 'team-b/key')).toBeDefined();
});

test("tokens and Domains lose a deleted namespace, so that its name's next owner gains nothing", async () => {
  const { apply, edit, get, store } = await startController();
  await apply(objectOf(Namespace, 'team'));
  await apply(objectOf(kinds.Domain, 'own.example', { spec: { owner: 'team', delegates: ['other'] } }));
  await apply(objectOf(kinds.Domain, 'lent.example', { spec: { owner: 'other', delegates: ['team', '*'] } }));
  const tokens = { all: [], both: ['team', 'other'], only: ['team'] };
  await store.write(
    Object.entries(tokens).map(([id, namespaces]) =>
      put({ collection: CREDENTIALS, key: `tenant/${id}` }, toBinary(CredentialSchema, { scope: { namespaces } })),
    ),
  );
  await edit(Namespace, 'team', ({ metadata }) => void Object.assign(metadata, { deletionTimestamp: timestamp() }));
  await expect.poll(() => get(Namespace, 'team')).toBeUndefined();

  expect((await get(kinds.Domain, 'own.example')).spec).toMatchObject({ owner: '', delegates: ['other'] });
  expect((await get(kinds.Domain, 'lent.example')).spec).toMatchObject({ owner: 'other', delegates: ['*'] });
  const { entries } = await store.list({ collection: CREDENTIALS });
  expect(entries.map(({ key, value }) => [key, fromBinary(CredentialSchema, value).scope.namespaces])).toEqual([
    ['tenant/all', []],
    ['tenant/both', ['other']],
  ]);
});

test('namespaces that are deleted together leave a token and a Domain that they shared', async () => {
  const { apply, get, store } = await startController();
  await apply(objectOf(kinds.Domain, 'shared.example', { spec: { owner: 'a', delegates: ['b', 'other'] } }));
  const token = toBinary(CredentialSchema, { scope: { namespaces: ['a', 'b'] } });
  await store.write([put({ collection: CREDENTIALS, key: 'tenant/both' }, token)]);
  await Promise.all(['a', 'b'].map((name) => apply(objectOf(Namespace, name))));
  const marked = [await get(Namespace, 'a'), await get(Namespace, 'b')];
  for (const { metadata } of marked) metadata.deletionTimestamp = timestamp();
  await store.write(marked.map(putObject));
  await expect.poll(() => Promise.all([get(Namespace, 'a'), get(Namespace, 'b')])).toEqual([undefined, undefined]);

  expect((await get(kinds.Domain, 'shared.example')).spec).toMatchObject({ owner: '', delegates: ['other'] });
  expect((await store.list({ collection: CREDENTIALS })).entries).toEqual([]);
});

test.each([
  [{ eventTtl: '150s' }, ['1', '2']],
  [{ eventsMax: '1' }, ['1']],
])('with %o, the oldest events go', async (flags, kept) => {
  const { store } = await startController({ flags: { ...flags, sweepPeriod: '10ms' } });
  const events = [1, 2, 3].map((minutes) => {
    const metadata = newMetadata({ namespace: 'default', name: `${minutes}` });
    return create(EventSchema, { metadata, lastTimestamp: timestamp(Date.now() - minutes * 60_000) });
  });
  await store.write(events.map(putObject));
  const names = async () => (await store.list({ collection: 'events' })).entries.map(({ key }) => key.slice(-1));
  await expect.poll(names).toEqual(kept);
});

test('a template outlives its workload for as long as a pod that was given to another owner uses it', async () => {
  const { rollOut, apply, remove, store, pods, podsOf } = await startController();
  await rollOut(workload(Deployment, 'web', 'v1'), 1);
  const [pod] = podsOf('web');
  const ownerReferences = [ownerReferenceTo(await apply(objectOf(ConfigMap, 'keeper')))];
  await store.write([putPod({ ...pod.stored, metadata: { ...pod.metadata, ownerReferences } }, pod.entry.revision)]);
  await expect.poll(() => podsOf('web')).toHaveLength(2);
  await remove(Deployment, 'web');
  await expect.poll(() => podsOf('web')).toHaveLength(1);
  // Clean-up goes in order, so by the time this has gone, the template has been looked at.
  await store.write([putObject(stored(objectOf(Secret, 'orphan'), stored(objectOf(ConfigMap, 'absent'))))]);
  await expect.poll(() => store.getObject(Secret, 'default/orphan')).toBeUndefined();
  await pods.catchUp();
  expect(pods.templates.size).toBe(1);
  await remove(ConfigMap, 'keeper');
  await expect.poll(() => pods.pods.size + pods.templates.size).toBe(0);
});
