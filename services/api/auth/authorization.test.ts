import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { NodeService } from '../../../gen/berth/internal/v1/node_pb.ts';
import { ClusterService } from '../../../gen/berth/v1/cluster_service_pb.ts';
import { allKinds, kinds, wrap } from '../../../libs/model/resources/kinds.ts';
import { OPTIONAL_ROLES, ROLES } from '../../../libs/model/tenants/roles.ts';
import { createClient } from '../../../libs/transport/rpc/client.ts';
import { object, podSpec, startTenants } from '../resources/tenancy/tenancy.fixture.ts';

const denied = { code: 'PermissionDenied' };
/** A call that is let in may wait for a service that is not running here. */
const PATIENCE_MS = 1_000;

const everyMethod = Object.values(import.meta.glob('../../../gen/berth/**/*_pb.ts', { eager: true }))
  .flatMap((module) => Object.values(module))
  .filter((exported) => exported?.kind === 'service')
  .flatMap((service) => service.methods);
const nameOf = (method) => `${method.parent.name}.${method.name}`;
const isPublic = (method) => method.parent.typeName.startsWith('berth.v1.');

const pod = { namespace: 'a', name: 'p' };
const start = { event: { case: 'start', value: { ...pod, command: ['true'], port: '80' } } };

/** The role that each call needs, and a request about acme's namespace. Any other call is the administrators'. */
const OPEN_TO_TENANTS = {
  'ResourceService.Get': ['view', { name: { kind: 'Pod', ...pod } }],
  'ResourceService.List': ['view', { kind: 'Pod', namespace: 'a' }],
  'ResourceService.Watch': ['view', { kind: 'Pod', namespace: 'a' }],
  'ResourceService.Apply': ['base', { resources: [wrap(object(kinds.ConfigMap, 'a/c'))], dryRun: true }],
  'ResourceService.Create': ['base', { resource: wrap(object(kinds.ConfigMap, 'a/c')), dryRun: true }],
  'ResourceService.Update': ['base', { resource: wrap(object(kinds.ConfigMap, 'a/c')), dryRun: true }],
  'ResourceService.Patch': ['base', { name: { kind: 'Pod', ...pod }, mergePatch: '{}' }],
  'ResourceService.UpdateStatus': [undefined, { resource: wrap(object(kinds.Pod, 'a/p')) }],
  'ResourceService.Delete': ['base', { names: [{ kind: 'Pod', ...pod }] }],
  'PodService.Logs': ['view', pod],
  'PodService.ListPodUsage': ['view', pod],
  'PodService.Exec': ['exec-allow', start],
  'PodService.Attach': ['attach-allow', start],
  'PodService.PortForward': ['portforward-allow', start],
  'PodService.Send': ['exec-allow', { namespace: 'a', payload: { case: 'command', value: { command: ['true'] } } }],
  'AppService.LocateApp': ['view', { namespace: 'a', app: 'x' }],
  'AppService.FollowRelease': ['view', { namespace: 'a', app: 'x' }],
  'AppService.SetConfig': ['base', { namespace: 'a', app: 'x' }],
  'AppService.Deploy': ['base', { namespace: 'a', app: 'x' }],
  'AppService.Rollback': ['base', { namespace: 'a', app: 'x' }],
  'AppService.CancelRelease': ['base', { namespace: 'a', app: 'x' }],
  'AppService.StartOneOff': ['exec-allow', { namespace: 'a', app: 'x' }],
  'WorkloadService.ListRevisions': ['view', { name: { kind: 'Deployment', ...pod } }],
  'WorkloadService.Evict': ['base', pod],
  'VolumeService.ListCopies': ['view', { namespace: 'a' }],
  'VolumeService.ListBackups': ['base', { namespace: 'a' }],
  'ClusterService.Why': ['view', pod],
};

/** Beside the calls that need only `view`. */
const OPEN_TO_VIEWERS = [
  'BackupService.DescribeRestore',
  'ClusterService.ListOffers',
  'DiagnosisService.Diagnose',
  'OperationService.WatchOperation',
  'PodService.ListNodeUsage',
  'ServerService.ListServers',
];

async function outcomeOf(channel, method, token, timeoutMs) {
  const request = OPEN_TO_TENANTS[nameOf(method)]?.[1] ?? {};
  const call = createClient(method.parent, channel)[method.localName];
  async function* requests() {
    yield request;
  }
  try {
    const answer = call(method.methodKind === 'bidi_streaming' ? requests() : request, { token, timeoutMs });
    if (method.methodKind === 'unary') await answer;
    else for await (const _ of answer) break;
    return 'let in';
  } catch ({ code }) {
    return { PermissionDenied: 'refused', Unauthenticated: 'refused', Unimplemented: 'not served' }[code] ?? 'let in';
  }
}

test('every role against every call', async () => {
  const { admin, issue, issueViewer, acme } = await startTenants({ roles: [...OPTIONAL_ROLES] });
  const [nodeToken] = (await createClient(NodeService, admin.channel).join({ nodes: [{ name: 'n1' }] })).tokens;
  const served = [];
  for (const method of everyMethod) {
    const outcome = await outcomeOf(admin.channel, method, 'guess');
    expect(outcome, nameOf(method)).not.toBe('let in');
    if (outcome === 'refused') served.push(method);
  }
  expect(served.map(nameOf)).toEqual(expect.arrayContaining(Object.keys(OPEN_TO_TENANTS)));
  expect(served.filter(isPublic).map(nameOf)).toEqual(everyMethod.filter(isPublic).map(nameOf));

  const roleOf = (method) => OPEN_TO_TENANTS[nameOf(method)]?.[0];
  const forAnyTenant = (method) => /^(TokenService.GetIdentity|SessionService)/.test(nameOf(method));
  const callers = [
    { who: 'an administrator', token: undefined, may: () => true, among: served.filter(isPublic) },
    { who: 'a node', token: nodeToken, may: () => false, among: served.filter(isPublic) },
    { who: 'the owner', token: acme.token, may: (method) => forAnyTenant(method) || roleOf(method) !== undefined },
    {
      who: 'a viewer',
      token: (await issueViewer()).token,
      may: (method) => forAnyTenant(method) || roleOf(method) === 'view' || OPEN_TO_VIEWERS.includes(nameOf(method)),
    },
    { who: 'another tenant', token: (await issue({ tenant: 'bolt' })).token, may: forAnyTenant },
  ];
  for (const role of ROLES) {
    const may = (method) => forAnyTenant(method) || ['view', role].includes(roleOf(method));
    callers.push({ who: role, token: (await issue({ tenant: 'acme', roles: [role] })).token, may });
  }
  const cells = callers.flatMap(({ who, token, may, among = served }) =>
    among.map(async (method) => {
      const outcome = await outcomeOf(admin.channel, method, token, may(method) ? PATIENCE_MS : undefined);
      return outcome === (may(method) ? 'let in' : 'refused') ? [] : [`${who}, ${nameOf(method)}: ${outcome}`];
    }),
  );
  expect((await Promise.all(cells)).flat()).toEqual([]);
});

test("a tenant reads and writes only the listed kinds, and nothing in another's namespace", async () => {
  const { acme } = await startTenants();
  const succeeds = (call) => call.then(() => true).catch((error) => error.code !== 'PermissionDenied');
  const passing = async (call) => {
    const results = await Promise.all(allKinds.map((kind) => succeeds(call(kind))));
    return allKinds
      .filter((_, index) => results[index])
      .map(({ name }) => name)
      .sort();
  };
  const written =
    'App Backup BackupPolicy ConfigMap CronJob Deployment Ingress Job Namespace NetworkPolicy PersistentVolumeClaim Pod Secret Service StatefulSet';
  const shared = ['Domain', 'Namespace', 'Plan', 'StorageClass'];
  const read = new Set([
    ...written.split(' '),
    ...shared,
    'Addon',
    'Endpoints',
    'EndpointSlice',
    'Event',
    'HorizontalPodAutoscaler',
    'Release',
  ]);
  const apply = (key) => (kind) => acme.apply([object(kind, key)], { dryRun: true });

  expect(await passing((kind) => acme.list(kind, { namespace: 'a' }))).toEqual([...read].sort());
  expect(await passing(apply('a/a'))).toEqual(written.split(' '));
  expect(await passing((kind) => acme.list(kind, { namespace: 'b' }))).toEqual(shared);
  expect(await passing((kind) => acme.get(kind, 'b', 'b'))).toEqual(shared);
  expect(await passing(apply('b/b'))).toEqual([]);
  expect(await passing((kind) => acme.delete(kind, 'b', { namespace: 'b' }))).toEqual([]);
});

test('a tenant can neither read an attached cluster nor take the namespace of its credentials', async () => {
  const { acme } = await startTenants();
  const cluster = 'k';
  await expect(acme.resources.get({ cluster, name: { kind: 'Pod', ...pod } })).rejects.toMatchObject(denied);
  await expect(acme.resources.list({ cluster, kind: 'Pod', namespace: 'a' })).rejects.toMatchObject(denied);
  const watching = acme.resources.watch({ cluster, kind: 'Pod', namespace: 'a' })[Symbol.asyncIterator]();
  await expect(watching.next()).rejects.toMatchObject(denied);
  await expect(createClient(ClusterService, acme.channel).why({ cluster, ...pod })).rejects.toMatchObject(denied);
  await expect(acme.apply([object(kinds.Namespace, 'berth-system')])).rejects.toThrow('is taken');
});

test('lists and watches across namespaces show a tenant only its own', async () => {
  const { admin, acme } = await startTenants();
  const spread = (name) => ['default', 'b', 'a'].map((each) => object(kinds.Pod, `${each}/${name}`, podSpec()));
  await admin.apply([
    ...spread('first'),
    object(kinds.Plan, 'private', { owner: 'bolt' }),
    ...['a', 'b'].map((owner) => object(kinds.Domain, `${owner}.example`, { owner })),
  ]);
  const keys = (objects) => objects.map(({ metadata }) => `${metadata.namespace}/${metadata.name}`);
  const lists = await Promise.all(
    [kinds.Pod, kinds.Namespace, kinds.Plan, kinds.Domain].map((kind) => acme.list(kind)),
  );
  expect(keys(lists.flat())).toEqual(['a/first', '/a', '/small', '/a.example']);
  expect([await acme.get(kinds.Namespace, 'b'), await acme.get(kinds.Plan, 'private')]).toEqual([undefined, undefined]);

  const seen = [];
  for await (const { changes, synced } of acme.watch(kinds.Pod)) {
    seen.push(...keys(changes.map((change) => change.object)));
    if (synced) await admin.apply(spread('second'));
    if (seen.includes('a/second')) break;
  }
  expect(seen).toEqual(['a/first', 'a/second']);
});

test("a plan's roles hold at once, and a namespace's grant replaces them", async () => {
  const { admin, acme } = await startTenants();
  const addon = () => acme.apply([object(kinds.Addon, 'a/db', { type: 'redis' })], { dryRun: true });
  await expect(addon()).rejects.toThrow('addon-management, which namespace a does not grant');
  await admin.apply([object(kinds.Plan, 'small', { default: true, roles: ['addon-management'] })]);
  await addon();
  await admin.apply([object(kinds.Namespace, 'a', { grant: { roles: [] } })]);
  await expect(addon()).rejects.toMatchObject(denied);
  // Naming the namespace in the same request opens no other way.
  const together = [object(kinds.Namespace, 'a'), object(kinds.Addon, 'a/db', { type: 'redis' })];
  await expect(acme.apply(together)).rejects.toMatchObject(denied);
});

test('a scope narrows a token to some namespaces, or to reading without Secrets', async () => {
  const { acme, issue } = await startTenants();
  await acme.apply([
    object(kinds.Namespace, 'a2'),
    create(kinds.Secret.schema, { metadata: { name: 's', namespace: 'a2' } }),
  ]);
  const one = await issue({ tenant: 'acme', namespaces: ['a'] });
  const reader = await issue({ tenant: 'acme', roles: ['view'] });
  expect([await one.list(kinds.Secret), (await acme.list(kinds.Secret)).length]).toEqual([[], 1]);
  for (const call of [
    () => one.list(kinds.Pod, { namespace: 'a2' }),
    () => one.apply([object(kinds.Namespace, 'a3')]),
    () => one.delete(kinds.Namespace, 'a'),
    () => reader.list(kinds.Secret),
    () => reader.get(kinds.Secret, 's', 'a2'),
    () => acme.delete(kinds.Pod, 'p', { namespace: 'a', force: true }),
  ]) {
    await expect(call()).rejects.toMatchObject(denied);
  }
  await expect(issue({ tenant: 'acme', namespaces: ['b'] })).rejects.toThrow('tenant acme has no namespace "b"');
  await expect(issue({ tenant: 'acme', roles: ['root'] })).rejects.toThrow('exec-allow');
});

test('a token that is revoked or expires stops working, and its open streams end', async () => {
  const { tokens, acme, issue, admin } = await startTenants();
  const brief = await issue({ tenant: 'acme' }, 1);
  async function follow(client, onOpen = async () => {}) {
    for await (const { synced } of client.watch(kinds.Pod, { namespace: 'a' })) if (synced) await onOpen();
  }
  await Promise.all([
    expect(follow(brief)).rejects.toThrow('the token expired at'),
    expect(follow(acme, () => tokens.revokeToken({ id: acme.id }))).rejects.toThrow('revoked'),
  ]);
  await expect(acme.list(kinds.Pod)).rejects.toMatchObject({ code: 'Unauthenticated' });
  const listed = (await tokens.listTokens({})).tokens;
  expect(listed.map(({ subject }) => subject)).toEqual(['admin', 'someone']);
  await expect(tokens.revokeToken({ id: listed[0].id })).rejects.toThrow('cannot revoke itself');
  expect(await admin.list(kinds.Pod)).toEqual([]);
});
