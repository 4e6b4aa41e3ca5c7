import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { ApplyOutcome } from '../../../gen/berth/v1/resource_service_pb.ts';
import { putBinding } from '../../../libs/model/pods/pod-operations.ts';
import { type AnyObject, kinds } from '../../../libs/model/resources/kinds.ts';
import { metaOf } from '../../../libs/model/resources/metadata.ts';
import { configMap, pod, service, startApi } from '../api.fixture.ts';

const names = (objects: AnyObject[]) => objects.map((object) => metaOf(object).name);
const outcomes = (results: { outcome: ApplyOutcome }[]) => results.map(({ outcome }) => ApplyOutcome[outcome]);

test('applying twice changes nothing, and only a change of content raises the generation', async () => {
  const { client } = await startApi();
  const objects = () => [configMap('a', { k: '1' }), service('s'), pod('p')];
  expect(outcomes(await client.apply(objects()))).toEqual(Array(3).fill('CREATED'));
  const stored = await client.get(kinds.Service, 's');
  expect(outcomes(await client.apply(objects()))).toEqual(Array(3).fill('UNCHANGED'));
  expect(await client.get(kinds.Service, 's')).toEqual(stored);
  expect(await client.apply([configMap('a', { k: '1' }, { labels: { x: 'y' } })])).toMatchObject([{ generation: 1 }]);
  expect(await client.apply([configMap('a', { k: '2' })])).toMatchObject([
    { outcome: ApplyOutcome.CONFIGURED, generation: 2 },
  ]);
});

test.each([
  ['a bad name', configMap('Not/Valid'), 'metadata.name'],
  ['a missing namespace', configMap('b', {}, { namespace: 'nowhere' }), 'there is no namespace nowhere'],
  ['the same object twice', configMap('good-0'), 'is given twice'],
  ["the name of a pod's other record", pod('p#status'), 'metadata.name'],
])('with %s among 300 good objects, nothing is stored', async (_case, bad, message) => {
  const { client } = await startApi();
  const good = Array.from({ length: 300 }, (_, index) => configMap(`good-${index}`));
  await expect(client.apply([...good, bad])).rejects.toThrow(message);
  expect(await client.list(kinds.ConfigMap)).toEqual([]);
});

test('a dry run reports and stores nothing', async () => {
  const { client } = await startApi();
  expect(outcomes(await client.apply([configMap('a')], { dryRun: true }))).toEqual(['CREATED']);
  expect(await client.get(kinds.ConfigMap, 'a')).toBeUndefined();
});

test('an apply made from a stale copy is refused, even when the object has been deleted since', async () => {
  const { client } = await startApi();
  await client.apply([configMap('a', { k: '1' })]);
  const stale = (await client.get(kinds.ConfigMap, 'a')) as AnyObject;
  await client.apply([configMap('a', { k: '2' })]);
  await expect(client.apply([stale])).rejects.toMatchObject({ code: 'Aborted' });
  await client.delete(kinds.ConfigMap, 'a');
  await expect(client.apply([stale])).rejects.toThrow('no longer exists');
});

test('Services applied at once never share a port, and a taken node port names its owner', async () => {
  const { client } = await startApi();
  const batch = (prefix: string) => Array.from({ length: 130 }, (_, index) => service(`${prefix}-${index}`));
  await Promise.all(['a', 'b', 'c'].map((prefix) => client.apply(batch(prefix))));
  const ports = (await client.list(kinds.Service)).flatMap(({ spec }) => spec?.ports ?? []);
  expect(new Set(ports.flatMap(({ routerPort, nodePort }) => [routerPort, nodePort])).size).toBe(780);
  await expect(client.apply([service('late', ports[0]?.nodePort)])).rejects.toThrow('is taken by Service default/a-0');
});

test.each([
  ['ConfigMap', (name: string) => configMap(name)],
  ['Pod', (name: string) => pod(name)],
])('%ss come in pages, by namespace and selector', async (kind, make) => {
  const { client } = await startApi();
  const objects = ['e', 'd', 'c', 'b', 'a'].map(make);
  for (const object of objects) Object.assign(metaOf(object), { labels: { keep: `${metaOf(object).name !== 'b'}` } });
  const elsewhere = Object.assign(make('z'), {
    metadata: { ...metaOf(make('z')), namespace: 'other', labels: { keep: 'true' } },
  });
  await client.apply([...objects, elsewhere, create(kinds.Namespace.schema, { metadata: { name: 'other' } })]);
  const query = { kind, namespace: 'default', labelSelector: 'keep=true', pageSize: 2 };
  const first = await client.resources.list(query);
  const second = await client.resources.list({ ...query, pageToken: first.nextPageToken });
  const pages = [first, second].map((page) => page.resources.map((resource) => resource.kind.value?.metadata?.name));
  expect([pages, second.nextPageToken]).toEqual([
    [
      ['a', 'c'],
      ['d', 'e'],
    ],
    '',
  ]);
});

test('objects of the largest size are applied together and listed', async () => {
  const { client } = await startApi();
  const large = ['a', 'b', 'c', 'd', 'e'].map((name) => configMap(name, { k: 'x'.repeat(1_000_000) }));
  await client.apply(large);
  expect(names(await client.list(kinds.ConfigMap))).toEqual(names(large));
});

test('a watch gives the state, then changes, and reports an object that stops matching as removed', async () => {
  const { client } = await startApi();
  const labelled = (name: string, watched: boolean) => configMap(name, {}, { labels: { watched: `${watched}` } });
  await client.apply([labelled('a', true), labelled('b', false)]);
  const steps = [
    () => client.apply([labelled('b', true)]),
    () => client.apply([labelled('a', false)]),
    () => client.delete(kinds.ConfigMap, 'b'),
  ];
  const seen: string[] = [];
  for await (const { changes, synced } of client.watch(kinds.ConfigMap, { labelSelector: 'watched=true' })) {
    seen.push(
      ...changes.map(({ object, removed }) => `${removed ? '-' : '+'}${metaOf(object).name}`),
      ...(synced ? ['synced'] : []),
    );
    if (seen.includes('synced') && (await steps.shift()?.()) === undefined) break;
  }
  expect(seen).toEqual(['+a', 'synced', '+b', '-a', '-b']);
});

test('a bound pod is only marked by a delete, unless it is forced', async () => {
  const { client, store } = await startApi();
  await client.apply([pod('bound'), pod('waiting')]);
  await store.write([putBinding(metaOf((await client.get(kinds.Pod, 'bound')) as AnyObject), 'n1', '')]);
  for (const name of ['bound', 'waiting']) await client.delete(kinds.Pod, name);
  expect(await client.list(kinds.Pod)).toMatchObject([{ metadata: { name: 'bound', deletionGracePeriodSeconds: 30 } }]);
  await client.delete(kinds.Pod, 'bound', { force: true });
  expect(await client.delete(kinds.Pod, 'bound')).toMatchObject({ deleted: [], notFound: [{ name: 'bound' }] });
});

test('a namespace that is being deleted takes nothing new, and the default one stays', async () => {
  const { client } = await startApi();
  await client.apply([create(kinds.Namespace.schema, { metadata: { name: 'old' } })]);
  await client.delete(kinds.Namespace, 'old');
  await expect(client.apply([configMap('a', {}, { namespace: 'old' })])).rejects.toThrow('is being deleted');
  await expect(client.delete(kinds.Namespace, 'default')).rejects.toThrow('cannot be deleted');
});

test("a user's lease is apart from Berth's own, and fences the user's writes", async () => {
  const { client, store } = await startApi();
  await store.leases.acquireLease({ lease: 'controller', holder: 'berth', ttlMs: 60_000 });
  const { acquired, term } = await client.leases.acquireLease({ lease: 'controller', holder: 'me', ttlMs: 60_000 });
  const fence = { lease: 'controller', term };
  await client.apply([configMap('a')], { fence });
  await client.leases.releaseLease({ fence });
  await expect(client.apply([configMap('b')], { fence })).rejects.toMatchObject({ code: 'FailedPrecondition' });
  expect([acquired, names(await client.list(kinds.ConfigMap))]).toEqual([true, ['a']]);
});
