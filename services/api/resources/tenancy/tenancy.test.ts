import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { ApplyOutcome } from '../../../../gen/berth/v1/resource_service_pb.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { putObject } from '../../../../libs/model/resources/object-operations.ts';
import { deployment, object, podSpec, SIZE, startTenants } from './tenancy.fixture.ts';

const mounting = (...mounts) =>
  podSpec(
    { volumeMounts: mounts.map((mount) => ({ name: 'v', ...mount })) },
    { volumes: [{ name: 'v', emptyDir: {} }] },
  );
const claim = (storage, more = {}) => ({
  accessModes: ['ReadWriteOnce'],
  resources: { requests: { storage } },
  ...more,
});
const ingress = (host, key = 'a/i') => {
  const backend = { service: { name: 'web', port: { number: 80 } } };
  return object(kinds.Ingress, key, {
    rules: [{ host, http: { paths: [{ path: '/', pathType: 'Prefix', backend }] } }],
  });
};

test("nothing that reaches outside its namespace enters a tenant's, whoever applies it", async () => {
  const { admin, acme } = await startTenants({ images: ['registry.example/*'] });
  const pods = {
    hostNetwork: podSpec({}, { hostNetwork: true }),
    hostPath: podSpec({}, { volumes: [{ name: 'v', hostPath: { path: '/srv' } }] }),
    hostPort: podSpec({ ports: [{ containerPort: 80, hostPort: 8080 }] }),
    privileged: podSpec({ securityContext: { privileged: true } }),
    'containers[0].securityContext.runAsUser': podSpec({ securityContext: { runAsUser: 0 } }),
    'spec.securityContext.runAsUser': podSpec({}, { securityContext: { runAsUser: 1000 } }),
    'initContainers[0]': podSpec(
      {},
      { initContainers: [{ name: 'i', command: ['x'], securityContext: { runAsGroup: 0 } }] },
    ),
    supplementalGroups: podSpec({}, { securityContext: { supplementalGroups: [0] } }),
    'capabilities.add': podSpec({ securityContext: { capabilities: { add: ['NET_ADMIN'] } } }),
    terminationGracePeriodSeconds: podSpec({}, { terminationGracePeriodSeconds: 86_400 }),
    nodeName: podSpec({}, { nodeName: 'n1' }),
    tolerations: podSpec({}, { tolerations: [{ operator: 'Exists' }] }),
    'is a system folder': mounting({ mountPath: '//usr/bin' }),
    'is inside another volume': mounting({ mountPath: '/data' }, { mountPath: '/data/x' }),
    subPath: mounting({ mountPath: '/data', subPath: 'x' }),
    'not among the images that plan small allows': podSpec({ image: 'nginx' }),
  };
  for (const [cause, spec] of Object.entries(pods)) {
    await expect(acme.apply([deployment('a/web', 1, spec)])).rejects.toThrow(cause);
    await expect(admin.apply([object(kinds.Pod, 'a/p', spec)])).rejects.toThrow(cause);
    await admin.apply([object(kinds.Pod, 'p', spec)], { dryRun: true });
  }
  const ownerReferences = [{ kind: 'App', name: 'x', controller: true }];
  const jobTemplate = { spec: { template: { spec: podSpec({}, { restartPolicy: 'Never' }) } } };
  for (const [cause, refused] of [
    ['opens a port on every node', object(kinds.Service, 'a/s', { type: 'NodePort', ports: [{ port: 80 }] })],
    ['volumeName', object(kinds.PersistentVolumeClaim, 'a/c', claim('1Gi', { volumeName: 'pvc-1' }))],
    ['ownerReferences', object(kinds.Pod, 'a/p', podSpec(), { ownerReferences })],
    ['Forbid or Replace', object(kinds.CronJob, 'a/c', { schedule: '* * * * *', jobTemplate })],
    ['no Domain gives web.b.localhost to namespace a', ingress('web.b.localhost')],
    ['one whole host name', ingress('')],
  ]) {
    await expect(acme.apply([refused])).rejects.toThrow(cause);
  }
  await admin.apply([
    object(kinds.Domain, 'a.example', { owner: 'a', delegates: ['b'] }),
    ingress('b.a.example', 'b/i'),
  ]);
  await expect(acme.apply([ingress('b.a.example')])).rejects.toThrow('already routed by another namespace');
  await acme.apply([ingress('www.a.example'), deployment('a/web', 1, podSpec({ image: 'registry.example/web' }))]);
});

test('a namespace gets its owner and its own user at creation, and a tenant can change neither them nor its terms', async () => {
  const { admin, acme } = await startTenants();
  await acme.apply([object(kinds.Namespace, 'a2'), deployment('a2/web')]);
  const [, ...owned] = (await admin.list(kinds.Namespace)).sort((x, y) => (x.spec?.user ?? 0) - (y.spec?.user ?? 0));
  expect(new Set(owned.map(({ spec }) => spec.user)).size).toBe(3);
  const stored = await acme.get(kinds.Namespace, 'a2');
  expect(stored).toMatchObject({ metadata: { labels: { 'berth/owner': 'acme' } }, spec: { owner: 'acme' } });
  expect((await acme.apply([object(kinds.Namespace, 'a2', { user: 7 })]))[0].outcome).toBe(ApplyOutcome.UNCHANGED);

  for (const spec of [{ owner: 'bolt' }, { plan: 'small' }, { grant: { roles: ['exec-allow'] } }]) {
    await expect(acme.apply([object(kinds.Namespace, 'a2', spec)])).rejects.toThrow('only an administrator');
  }
  await expect(acme.apply([object(kinds.Namespace, 'default')])).rejects.toThrow('is taken');
  await expect(acme.apply([object(kinds.Namespace, 'a3')])).rejects.toThrow(
    'namespaces is limited to 2, with 2 in use',
  );
  await expect(admin.apply([object(kinds.Namespace, 'a', { owner: 'bolt' })])).rejects.toThrow('cannot be changed');
});

test('every container takes the size of the plan, and the same manifest twice changes nothing', async () => {
  const { acme } = await startTenants();
  const spec = podSpec(
    { resources: { limits: { cpu: '8' } } },
    { restartPolicy: 'Never', initContainers: [{ name: 'i', command: ['x'] }] },
  );
  const job = object(kinds.Job, 'a/j', { template: { spec } });
  await acme.apply([job]);
  const { containers, initContainers } = (await acme.get(kinds.Job, 'j', 'a')).spec.template.spec;
  expect([...containers, ...initContainers]).toMatchObject([{ resources: SIZE }, { resources: SIZE }]);
  expect((await acme.apply([job]))[0].outcome).toBe(ApplyOutcome.UNCHANGED);
});

test('a quota counts all that is asked for, states limit and usage, and lets an excess shrink', async () => {
  const hard = { pods: '4', memory: '1Gi', storage: '3Gi', addons: '1' };
  const { admin, acme } = await startTenants({ hard, roles: ['autoscale-allow', 'addon-management'] });
  const scaleTargetRef = { kind: 'Deployment', name: 'web' };
  await admin.apply([object(kinds.Plan, 'huge', { resources: { limits: { memory: '1Gi' } } })]);
  await acme.apply([deployment('a/web', 2), object(kinds.Addon, 'a/db', { type: 'redis' })]);
  for (const [cause, refused] of [
    ['pods is limited to 4, with 3 in use, and this would make it 5', deployment('a/web', 4)],
    ['make it 10', object(kinds.HorizontalPodAutoscaler, 'a/h', { scaleTargetRef, maxReplicas: 9 })],
    ['make it 6', object(kinds.App, 'a/shop', { scale: { worker: 2 } })],
    ['memory is limited to 1Gi, with 192Mi in use', object(kinds.App, 'a/shop', { plan: 'huge' })],
    ['storage is limited to 3Gi, with 1Gi in use', object(kinds.PersistentVolumeClaim, 'a/c', claim('3Gi'))],
    ['addons is limited to 1', object(kinds.Addon, 'a/cache', { type: 'memcached' })],
  ]) {
    await expect(acme.apply([refused])).rejects.toThrow(cause);
  }
  await admin.apply([object(kinds.Plan, 'small', { default: true, resources: SIZE, hard: { pods: '1' } })]);
  await acme.apply([deployment('a/web', 1)]);
});

test("a storage quota counts every copy, a class must be able to have them, and backups are the tenant's own", async () => {
  const { admin, acme } = await startTenants({ hard: { storage: '3Gi' }, roles: ['addon-management'] });
  const storageClass = (name, parameters) =>
    create(kinds.StorageClass.schema, { metadata: { name }, provisioner: 'berth/local', parameters });
  await admin.apply([storageClass('twice', { copies: '2' }), storageClass('lvm', { volumeType: 'LVM' })]);
  const asking = (copies) => ({ annotations: { 'berth/copies': copies } });
  const named = (spec, metadata) => object(kinds.PersistentVolumeClaim, 'a/c', spec, metadata);
  const set = (metadata, spec) => {
    const { selector, template } = deployment('a/db').spec;
    const volumeClaimTemplates = [{ metadata: { name: 'v', ...metadata }, spec }];
    return object(kinds.StatefulSet, 'a/db', { selector, template, volumeClaimTemplates });
  };
  const from = (to, namespace) => ({ fromBackup: { target: { to, secretName: 's' }, namespace, claim: 'c' } });
  for (const [cause, refused] of [
    ['make it 4Gi', named(claim('2Gi', { storageClassName: 'twice' }))],
    [
      'fromBackup.policy: is not allowed',
      named(claim('1Gi', { fromBackup: { policy: 'ops/all', namespace: 'a', claim: 'c' } })),
    ],
    ['make it 4Gi', set(asking('4'), claim('1Gi'))],
    ['make it 4Gi', set({}, claim('2Gi', { storageClassName: 'twice' }))],
    ['make it 4Gi', object(kinds.App, 'a/shop', { storage: { size: '2Gi', storageClassName: 'twice' } })],
    ['make it 5Gi', object(kinds.Addon, 'a/db', { type: 'redis', storage: { copies: 5 } })],
    ['must be 1 with the class lvm: LVM volumes', named(claim('1Gi', { storageClassName: 'lvm' }), asking('2'))],
    ['must be 1 with the class lvm: LVM volumes', set(asking('2'), claim('1Gi', { storageClassName: 'lvm' }))],
    ["a tenant's target must be", named(claim('1Gi', from('/srv', 'a')))],
    ['only the backups of the same namespace', set({}, claim('1Gi', from('s3:https://s3.example/b', 'b')))],
  ]) {
    await expect(acme.apply([refused])).rejects.toThrow(cause);
  }
  await acme.apply([named(claim('1Gi'), asking('3'))]);
  await expect(acme.apply([named(claim('1Gi'), asking('4'))])).rejects.toThrow('with 3Gi in use');
  await expect(acme.apply([named(claim('2Gi'))])).rejects.toThrow('make it 6Gi');
});

test('requests that race for the last of a quota do not all win', async () => {
  const { acme } = await startTenants({ hard: { pods: '3' } });
  const results = await Promise.allSettled([1, 2, 3, 4, 5, 6].map((each) => acme.apply([deployment(`a/web${each}`)])));
  expect(results.filter(({ status }) => status === 'fulfilled')).toHaveLength(3);
  expect(await acme.list(kinds.Deployment)).toHaveLength(3);
});

test('a plan is honoured by name or refused, has no rival default, and cannot be deleted while in use', async () => {
  const { admin, acme } = await startTenants();
  await admin.apply([
    object(kinds.Plan, 'disk', { type: 'Storage', storage: '1Gi' }),
    object(kinds.Plan, 'old', {}),
    object(kinds.Plan, 'private', { owner: 'bolt', default: true }),
  ]);
  await acme.apply([object(kinds.App, 'a/kept', { plan: 'old' })]);
  await admin.apply([object(kinds.Plan, 'old', { disabled: true })]);
  await acme.apply([object(kinds.App, 'a/kept', { plan: 'old', branch: 'next' })]);
  for (const [spec, cause] of [
    [{ plan: 'smal' }, 'there is no plan "smal"; did you mean "small"?'],
    [{ plan: 'private' }, 'there is no plan "private"'],
    [{ plan: 'old' }, 'is disabled'],
    [{ plan: 'disk' }, 'is a Storage plan'],
    [{ storage: { plan: 'small' } }, 'is a Compute plan'],
  ]) {
    await expect(acme.apply([object(kinds.App, 'a/new', spec)])).rejects.toThrow(cause);
  }
  for (const [spec, cause] of [
    [{ default: true }, 'plan small is already the default'],
    [{ hard: { cpu: '1' } }, 'would count nothing'],
    [{ hard: { constructor: '1' } }, 'spec.hard[constructor]'],
    [{ resources: { limits: { memory: '1GB' } } }, 'spec.resources.limits[memory]'],
    [{ roles: ['base'] }, 'spec.roles[0]'],
  ]) {
    await expect(admin.apply([object(kinds.Plan, 'bad', spec)])).rejects.toThrow(cause);
  }
  await expect(admin.delete(kinds.Plan, 'old')).rejects.toThrow('in use by App a/kept');
  await expect(admin.delete(kinds.Plan, 'private')).rejects.toThrow('in use by Namespace b');
  expect((await admin.delete(kinds.Plan, 'disk')).deleted).toHaveLength(1);
});

test("without a plan a tenant's namespace takes no workload", async () => {
  const { admin, acme } = await startTenants();
  await admin.apply([object(kinds.Plan, 'small', {})]);
  await expect(acme.apply([deployment('a/web')])).rejects.toThrow('an administrator must apply a default Plan');
});

test("a tenant can delete a retained volume with its claim, and no volume that is not the claim's", async () => {
  const { store, admin, acme } = await startTenants();
  const { PersistentVolumeClaim: Claim, PersistentVolume: Volume } = kinds;
  const stored = (kind, key, spec, uid) => putObject(object(kind, key, spec, { uid }));
  await store.write([
    ...['kept', 'wiped'].flatMap((uid) => [
      stored(Claim, `a/${uid}`, claim('1Gi'), uid),
      stored(Volume, `pvc-${uid}`, { claimRef: { uid }, persistentVolumeReclaimPolicy: 'Retain' }, `of-${uid}`),
    ]),
    stored(Claim, 'a/hopeful', claim('1Gi', { volumeName: 'pvc-kept' }), 'hopeful'),
  ]);
  await acme.delete(Claim, 'kept', { namespace: 'a' });
  for (const name of ['wiped', 'hopeful']) await acme.delete(Claim, name, { namespace: 'a', deleteData: true });
  const deleted = (await admin.list(Volume)).filter(({ metadata }) => metadata.deletionTimestamp);
  expect(deleted.map(({ metadata }) => metadata.name)).toEqual(['pvc-wiped']);
});
