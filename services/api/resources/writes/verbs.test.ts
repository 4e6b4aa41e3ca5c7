import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { AuditService } from '../../../../gen/berth/v1/audit_service_pb.ts';
import { putBinding } from '../../../../libs/model/pods/pod-operations.ts';
import { kinds, unwrap, wrap } from '../../../../libs/model/resources/kinds.ts';
import { createClient } from '../../../../libs/transport/rpc/client.ts';
import { startTestServices } from '../../../../test/support/services.ts';
import { configMap, pod, service, startApi } from '../../api.fixture.ts';
import { createAuthorizer } from '../../auth/authorizer.ts';
import { deployment, object, podSpec, startTenants } from '../tenancy/tenancy.fixture.ts';
import { apply } from './verbs.ts';

const failure = (code, text = '') => ({ code, message: expect.stringContaining(text) });
const withStatus = (stored, status) =>
  create(kinds[stored.$typeName.split('.').at(-1)].schema, { ...stored, $typeName: undefined, status });

test('an add-on that is planned again, after a lost race, is not taken to have asked for an image', async () => {
  const { store } = await startTestServices();
  const object = create(kinds.Addon.schema, { metadata: { name: 'cache' }, spec: { type: 'memcached' } });
  const [api, caller] = [
    { store, ...createAuthorizer(store) },
    { role: 'admin', subject: 'admin' },
  ];
  const plan = async () => (await apply(api, caller, [object], { dryRun: true }))[0].object.spec;
  expect([await plan(), await plan()]).toMatchObject([{ runtime: '', image: 'memcached' }, { runtime: '' }]);
});

test('create returns the stored object with its defaults, and of many that race for a name one succeeds', async () => {
  const { client } = await startApi();
  const made = await client.create(deployment('web'));
  expect(made).toEqual(await client.get(kinds.Deployment, 'web'));
  expect(made).toMatchObject({ metadata: { namespace: 'default', generation: 1 }, spec: { revisionHistoryLimit: 10 } });

  const racers = await Promise.allSettled([...'abcdefgh'].map((by) => client.create(configMap('lock', { by }))));
  const winners = racers.filter(({ status }) => status === 'fulfilled');
  expect(winners.map(({ value }) => value.data)).toEqual([(await client.get(kinds.ConfigMap, 'lock')).data]);
  expect(racers.flatMap(({ reason }) => reason?.code ?? [])).toEqual(Array(7).fill('AlreadyExists'));
});

test('update needs the object, and the version and uid that it names', async () => {
  const { client } = await startApi();
  await expect(client.update(configMap('c'))).rejects.toMatchObject(failure('NotFound'));
  const first = await client.create(configMap('c', { n: '1' }));
  const second = await client.update({ ...first, data: { n: '2' } });
  expect(second.metadata.generation).toBe(2);
  await expect(client.update({ ...first, data: { n: '3' } })).rejects.toMatchObject(failure('Aborted', 'has changed'));
  // Unlike an apply, also when it would change nothing.
  await expect(client.update({ ...first, data: { n: '2' } })).rejects.toMatchObject(failure('Aborted'));
  expect(await client.update(second)).toEqual(second);
  expect((await client.update(configMap('c', { n: '4' }))).data).toEqual({ n: '4' });

  await client.delete(kinds.ConfigMap, 'c');
  await client.create(configMap('c'));
  const ofFirst = configMap('c', { n: '5' }, { uid: first.metadata.uid });
  await expect(client.update(ofFirst)).rejects.toMatchObject(failure('Aborted', 'made again'));
  const patched = client.patch(kinds.ConfigMap, 'c', { metadata: { uid: first.metadata.uid } });
  await expect(patched).rejects.toMatchObject(failure('Aborted', 'made again'));
});

test('of updates that race from one version one lands, and patches that race all do', async () => {
  const { client } = await startApi();
  const first = await client.create(configMap('c'));
  const keys = [...'abcdefgh'];
  const updates = await Promise.allSettled(keys.map((by) => client.update({ ...first, data: { by } })));
  expect(updates.filter(({ status }) => status === 'fulfilled')).toHaveLength(1);
  await Promise.all(keys.map((key) => client.patch(kinds.ConfigMap, 'c', { data: { [key]: '1', by: null } })));
  expect(Object.keys((await client.get(kinds.ConfigMap, 'c')).data).sort()).toEqual(keys);
});

test('an apply that leaves out the owners keeps them, and an update drops them', async () => {
  const { client } = await startApi();
  const { uid } = (await client.create(configMap('owner'))).metadata;
  await client.create(configMap('c', {}, { ownerReferences: [{ kind: 'ConfigMap', name: 'owner', uid }] }));
  await client.apply([configMap('c', { a: '1' })]);
  expect((await client.get(kinds.ConfigMap, 'c')).metadata.ownerReferences).toHaveLength(1);
  expect((await client.update(configMap('c'))).metadata.ownerReferences).toEqual([]);
});

test('a patch merges mappings, replaces lists, removes nulls, and is admitted like a manifest', async () => {
  const { client } = await startApi();
  const before = await client.create(deployment('web', 2, podSpec({}, { nodeSelector: { a: '1', b: '2' } })));
  const patch = (fields) => client.patch(kinds.Deployment, 'web', fields);
  const containers = [{ name: 'other', command: ['false'], resources: { limits: { cpu: 0.5 } } }];
  const after = await patch({
    spec: { replicas: 0, template: { spec: { containers, nodeSelector: { a: null, c: '3' } } } },
  });
  expect(after.spec).toMatchObject({ replicas: 0, strategy: before.spec.strategy });
  expect(after.spec.template.spec.nodeSelector).toEqual({ b: '2', c: '3' });
  expect(after.spec.template.spec.containers).toMatchObject([{ name: 'other', resources: { limits: { cpu: '0.5' } } }]);
  expect(await patch({})).toEqual(after);

  for (const [fields, code, text] of [
    [{ spec: { replicsa: 1 } }, 'InvalidArgument', 'spec.replicsa: is not a field; did you mean "replicas"?'],
    [{ spec: { replicas: 'many' } }, 'InvalidArgument', 'spec.replicas: must be a whole number'],
    [{ spec: { selector: { matchLabels: { x: 'y' } } } }, 'InvalidArgument', 'spec.selector: cannot be changed'],
    [{ status: { replicas: 1 } }, 'InvalidArgument', 'use UpdateStatus'],
    [{ kind: 'Secret' }, 'InvalidArgument', 'kind: must be Deployment'],
    [{ metadata: { name: 'other' } }, 'InvalidArgument', 'name or namespace'],
    [{ metadata: null }, 'InvalidArgument', 'name or namespace'],
    [JSON.parse('{"metadata": {"labels": {"__proto__": "x"}}}'), 'InvalidArgument', 'cannot be used as a key'],
    [{ metadata: { resourceVersion: before.metadata.resourceVersion } }, 'Aborted', 'has changed'],
    [[], 'InvalidArgument', 'one object'],
  ]) {
    await expect(patch(fields)).rejects.toMatchObject(failure(code, text));
  }
  expect(await client.get(kinds.Deployment, 'web')).toEqual(after);
  await expect(client.patch(kinds.Deployment, 'none', {})).rejects.toMatchObject(failure('NotFound'));
});

test('a patch may be YAML, and one that is too deep or too large is refused', async () => {
  const { client } = await startApi();
  const data = { text: 'a\u0085\u2028\r\n\u007f"', yes: 'no' };
  await client.create(configMap('c', data));
  const patch = (mergePatch) => client.resources.patch({ name: { kind: 'cm', name: 'c' }, mergePatch });
  expect(unwrap((await patch('\ufeffdata:\r\n  added: "1"\r\n')).resource).data).toEqual({ ...data, added: '1' });
  await expect(patch('['.repeat(100_000))).rejects.toMatchObject(failure('InvalidArgument', 'line 1 of the patch'));
  await expect(patch(' '.repeat(3.5 * 2 ** 20))).rejects.toMatchObject(failure('InvalidArgument', 'at most 3'));
});

test('an empty patch changes no kind of object', async () => {
  const { client } = await startApi();
  const secret = create(kinds.Secret.schema, { metadata: { name: 's' }, data: { key: Uint8Array.of(0, 255) } });
  const claim = object(kinds.PersistentVolumeClaim, 'c', {
    storageClassName: '',
    resources: { requests: { storage: '1Gi' } },
  });
  const others = [object(kinds.App, 'a'), object(kinds.Addon, 'b', { type: 'redis' }), object(kinds.Node, 'n')];
  for (const each of [secret, claim, service('s'), pod('p'), ...others]) {
    const made = await client.create(each);
    expect(await client.patch(kinds[made.$typeName.split('.').at(-1)], made.metadata.name, {})).toEqual(made);
  }
});

test('a dry run answers as the write would, and stores nothing', async () => {
  const { client } = await startApi();
  const dryRun = { dryRun: true };
  expect((await client.create(pod('p'), dryRun)).spec.restartPolicy).toBe('Always');
  const stored = await client.create(configMap('c', { n: '1' }));
  expect((await client.update(configMap('c', { n: '2' }), dryRun)).data).toEqual({ n: '2' });
  expect((await client.patch(kinds.ConfigMap, 'c', { data: { n: '3' } }, dryRun)).data).toEqual({ n: '3' });
  expect([await client.list(kinds.Pod), await client.list(kinds.ConfigMap)]).toEqual([[], [stored]]);
});

test("updateStatus writes conditions, and neither the spec nor a controller's fields", async () => {
  const { client } = await startApi();
  const made = await client.create(deployment('web'));
  const conditions = [{ type: 'example.com/Checked', status: 'True' }];
  const scaled = { ...made, spec: { ...made.spec, replicas: 9 } };
  const stored = await client.updateStatus(withStatus(scaled, { conditions }));
  expect(stored).toMatchObject({ metadata: { generation: 1 }, spec: { replicas: 1 }, status: { conditions } });
  expect(Date.parse(stored.status.conditions[0].lastTransitionTime)).toBeGreaterThan(0);
  expect(await client.updateStatus(withStatus(stored, { conditions }))).toEqual(stored);

  const refused = (status) => expect(client.updateStatus(withStatus(stored, status))).rejects;
  await refused({ replicas: 5 }).toThrow('status.replicas: is written only by Berth');
  await refused({ conditions: [{ type: 'A', status: 'yes' }] }).toThrow('status.conditions[0].status: must be True');
  await expect(client.updateStatus(withStatus(made, {}))).rejects.toMatchObject(failure('Aborted'));
  await expect(client.updateStatus(await client.create(configMap('c')))).rejects.toThrow('a ConfigMap has no status');
  expect((await client.update({ ...stored, status: undefined })).status).toEqual(stored.status);
  expect((await client.updateStatus(withStatus(stored, {}))).status.conditions).toEqual([]);
});

test("a pod's phase cannot be written, and its binding outdates a version for all but an apply", async () => {
  const { client, store } = await startApi();
  const made = await client.create(pod('p'));
  await expect(client.updateStatus(withStatus(made, { phase: 'Failed' }))).rejects.toThrow(
    'status.phase: is written only',
  );
  const conditions = [{ type: 'example.com/Gate', status: 'False' }];
  const waiting = await client.updateStatus(withStatus(made, { conditions }));
  expect(waiting.status).toMatchObject({ phase: 'Pending', conditions });

  await store.write([putBinding(made.metadata, 'n1', made.metadata.creationTimestamp)]);
  const labelled = { ...waiting, metadata: { ...waiting.metadata, labels: { a: 'b' } } };
  const preconditions = { resourceVersion: waiting.metadata.resourceVersion };
  await expect(client.update(labelled)).rejects.toMatchObject(failure('Aborted'));
  await expect(client.delete(kinds.Pod, 'p', { preconditions })).rejects.toMatchObject(failure('Aborted'));
  await client.apply([labelled]);
  const patched = await client.patch(kinds.Pod, 'p', { metadata: { labels: { c: 'd' } } });
  expect([patched.metadata.labels, patched.spec.nodeName]).toEqual([{ a: 'b', c: 'd' }, 'n1']);
});

test('a deletion whose precondition fails deletes none of its objects', async () => {
  const { client } = await startApi();
  const [a, b] = [await client.create(configMap('a')), await client.create(configMap('b'))];
  const names = ['a', 'b'].map((name) => ({ kind: 'ConfigMap', name }));
  const remove = (...preconditions) =>
    client.resources.delete({ conditionalNames: names.map((name, index) => ({ name, ...preconditions[index] })) });
  await expect(remove({}, { uid: a.metadata.uid })).rejects.toMatchObject(failure('Aborted'));
  await expect(remove({}, { resourceVersion: '1' })).rejects.toMatchObject(failure('Aborted'));
  expect(await client.list(kinds.ConfigMap)).toHaveLength(2);
  await remove({ uid: a.metadata.uid }, { resourceVersion: b.metadata.resourceVersion });
  expect(await client.list(kinds.ConfigMap)).toEqual([]);
});

test("every verb keeps a tenant to its namespaces, its plan's limits and its quota", async () => {
  const { admin, acme } = await startTenants({ hard: { pods: '2' } });
  const theirs = await admin.create(deployment('b/web'));
  const denied = failure('PermissionDenied', 'reaches no namespace "b"');
  await expect(acme.create(deployment('b/web'))).rejects.toMatchObject(denied);
  await expect(acme.update(theirs)).rejects.toMatchObject(denied);
  for (const name of ['web', 'missing']) {
    await expect(acme.patch(kinds.Deployment, name, {}, { namespace: 'b' })).rejects.toMatchObject(denied);
  }
  await expect(acme.patch(kinds.Namespace, 'b', {})).rejects.toThrow('the name "b" is taken');
  await expect(acme.patch(kinds.Namespace, 'a', { spec: { owner: 'bolt' } })).rejects.toThrow('only an administrator');
  await expect(acme.patch(kinds.Plan, 'small', {})).rejects.toMatchObject(failure('PermissionDenied'));

  const own = await acme.create(deployment('a/web'));
  const patch = (fields) => acme.patch(kinds.Deployment, 'web', fields, { namespace: 'a' });
  await expect(acme.updateStatus(own)).rejects.toMatchObject(failure('PermissionDenied'));
  await expect(patch({ spec: { replicas: 3 } })).rejects.toThrow('pods is limited to 2');
  await expect(patch({ spec: { template: { spec: { hostNetwork: true } } } })).rejects.toThrow('hostNetwork');
  expect((await patch({ spec: { replicas: 2 } })).spec.replicas).toBe(2);

  const ownerReferences = [{ kind: 'Namespace', name: 'a', uid: (await admin.get(kinds.Namespace, 'a')).metadata.uid }];
  await admin.patch(kinds.Deployment, 'web', { metadata: { ownerReferences } }, { namespace: 'a' });
  await expect(patch({ metadata: { ownerReferences: null } })).rejects.toThrow('only an administrator may set this');
  expect((await patch({ spec: { replicas: 1 } })).metadata.ownerReferences).toHaveLength(1);
});

test('no verb gives a kubeconfig back, and the audit log names each write without its content', async () => {
  const { client } = await startApi();
  const init = { metadata: { name: 'k' }, type: 'berth/kubeconfig', stringData: { kubeconfig: 'hunter2' } };
  const resource = wrap(create(kinds.Secret.schema, init));
  const answers = [
    unwrap((await client.resources.create({ resource })).resource),
    unwrap((await client.resources.update({ resource, dryRun: true })).resource),
    await client.patch(kinds.Secret, 'k', { stringData: { other: 'hunter2' } }),
  ];
  expect(answers.map(({ data, stringData }) => ({ ...data, ...stringData }))).toEqual([{}, {}, {}]);

  async function audited() {
    const entries = [];
    for await (const page of createClient(AuditService, client.channel).readAuditLog({})) entries.push(...page.entries);
    return entries.filter(({ objects }) => objects.includes('Secret/default/k'));
  }
  await expect.poll(audited).toHaveLength(3);
  expect((await audited()).map(({ detail }) => detail).sort()).toEqual(['', '', 'dry run']);
});

test('a hundred Services, which share one guard, are stored in one transaction', async () => {
  const { client } = await startApi();
  await client.apply(Array.from({ length: 100 }, (_, index) => service(`s${index}`)));
  const versions = (await client.list(kinds.Service)).map(({ metadata }) => metadata.resourceVersion);
  expect(new Set(versions).size).toBe(1);
});

test('a burst of creations under one quota fills it exactly, and none gives up', { timeout: 30_000 }, async () => {
  const { acme } = await startTenants({ hard: { configmaps: '50' } });
  const burst = Array.from({ length: 60 }, (_, n) => acme.create(object(kinds.ConfigMap, `a/c${n}`)));
  const refusals = (await Promise.allSettled(burst)).flatMap(({ reason }) => reason ?? []);
  expect(refusals).toMatchObject(Array(10).fill(failure('InvalidArgument', 'configmaps is limited to 50')));
});
