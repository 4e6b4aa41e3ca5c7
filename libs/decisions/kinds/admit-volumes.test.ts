import { expect, test } from 'vitest';
import { admitted, problemsOf } from '../manifest/manifest.fixture.ts';
import { readText } from '../manifest/read.ts';
import { admit } from './admit.ts';

const VERSIONS = {
  StorageClass: 'storage.k8s.io/v1',
  StatefulSet: 'apps/v1',
  VolumeSnapshot: 'snapshot.storage.k8s.io/v1',
};
const object = (kind: string, rest: object) => ({
  apiVersion: VERSIONS[kind] ?? 'v1',
  kind,
  metadata: { name: 'x' },
  ...rest,
});

const spec = (rest = {}, storage = '1Gi') => ({ resources: { requests: { storage } }, ...rest });
const claim = (rest?: object, storage?: string) => object('PersistentVolumeClaim', { spec: spec(rest, storage) });
const storageClass = (parameters: object, rest = {}) =>
  object('StorageClass', { provisioner: 'berth/local', parameters, ...rest });
const containers = [{ name: 'c', command: ['true'], volumeMounts: [{ name: 'v', mountPath: '/v' }] }];
const pod = (source: object) => object('Pod', { spec: { containers, volumes: [{ name: 'v', ...source }] } });
const set = (...volumeClaimTemplates: object[]) =>
  object('StatefulSet', {
    spec: {
      selector: { matchLabels: { a: 'b' } },
      template: { metadata: { labels: { a: 'b' } }, spec: { containers } },
      volumeClaimTemplates,
    },
  });
const template = (rest?: object, storage?: string) => ({
  apiVersion: 'v1',
  kind: 'PersistentVolumeClaim',
  metadata: { name: 'v' },
  spec: spec(rest, storage),
});
const volume = (rest: object, phase: string) =>
  object('PersistentVolume', {
    spec: { claimRef: { name: 'a' }, allocation: { node: 'n1' }, ...rest },
    status: { phase },
  });

const problems = (manifest: object, before?: object) => problemsOf(manifest, before).join('\n');

test.each([
  [claim({}, '0'), 'spec.resources.requests[storage]: is required'],
  [claim({}, '1GB'), 'is not a quantity'],
  [claim({ accessModes: ['ReadWriteMany'] }), 'warning: spec.accessModes[0]'],
  [claim({ dataSource: { kind: 'PersistentVolumeClaim', name: 'a' } }), 'spec.dataSource.kind: must be'],
  [storageClass({ volumeType: 'lvm' }), 'parameters[volumeType]: must be'],
  [storageClass({ volumeType: 'Device' }), 'parameters[mediaType]: is required'],
  [storageClass({ volumeType: 'LVM', vgname: 'a' }), 'did you mean "vgName"'],
  [storageClass({ vgName: 'a' }), 'is ignored for Directory volumes'],
  [storageClass({}, { provisioner: 'ebs.csi.aws.com' }), 'warning: provisioner'],
  [pod({ persistentVolumeClaim: {} }), 'persistentVolumeClaim.claimName'],
  [pod({ csi: { driver: 'berth/local' } }), 'volumeAttributes[vgName]: is required'],
  [pod({ csi: { driver: 'secrets-store.csi.k8s.io' } }), 'runs no CSI drivers'],
  [pod({ ephemeral: {} }), 'volumeClaimTemplate: is required'],
  [set(template(), template()), 'is used twice'],
  [set(template({ volumeName: 'a' })), 'only in a claim of its own'],
  [object('VolumeSnapshot', { spec: {} }), 'spec.source: is required'],
])('a mistake in storage is named: %#', (manifest, message) => {
  expect(problems(manifest)).toContain(message);
});

test('data is retained, and placed with its pod, unless a class says otherwise', () => {
  expect(admitted(storageClass({}))).toMatchObject({
    reclaimPolicy: 'Retain',
    volumeBindingMode: 'WaitForFirstConsumer',
  });
});

const bound = {
  ...claim({ volumeName: 'pvc-1', storageClassName: 'a' }, '2Gi'),
  status: { capacity: { storage: '2Gi' } },
};

test.each([
  [claim({}, '2Gi'), bound, /^$/],
  [claim({}, '3Gi'), bound, /^$/],
  [claim({}, '1Gi'), bound, /cannot shrink/],
  [claim({}, '1Gi'), claim({}, '2Gi'), /^$/],
  [claim({ storageClassName: 'b' }, '2Gi'), bound, /Only the size can change/],
  [set(template({}, '2Gi')), set(template()), /^warning: .* is for new claims/],
  [set(template({ volumeMode: 'Block' })), set(template()), /Only the size can change/],
  [storageClass({ volumeType: 'LVM' }), storageClass({}), /^parameters: cannot be changed/],
  [volume({ persistentVolumeReclaimPolicy: 'Delete' }, ''), volume({}, 'Bound'), /^$/],
  [volume({ allocation: { node: 'n2' } }, ''), volume({}, 'Bound'), /cannot be changed/],
  [volume({ claimRef: null }, ''), volume({}, 'Bound'), /cannot be changed/],
  [volume({ claimRef: null }, ''), volume({}, 'Released'), /^$/],
])('an apply changes only what is safe to change: %#', (manifest, before, expected) => {
  expect(problems(manifest, before)).toMatch(expected);
});

const asking = (copies: string, manifest: object = claim()) => ({
  ...manifest,
  metadata: { ...manifest.metadata, annotations: { 'berth/copies': copies } },
});
const snapshot = { kind: 'VolumeSnapshot', name: 's' };
const fromBackup = { target: { to: '/backups', secretName: 's' }, namespace: 'default', claim: 'old' };

test.each([
  [storageClass({ copies: 2 }), 'parameters[copies]: must be text, but is a number; put it in quotes'],
  [storageClass({ copies: '6' }), 'parameters[copies]: must be a whole number from 1 to 5'],
  [storageClass({ copies: '2', volumeType: 'LVM' }), 'parameters[copies]: LVM volumes cannot have replicas'],
  [storageClass({ copyInterval: '5' }), 'parameters[copyInterval]: must be a duration from 200ms to 24h'],
  [storageClass({ failover: 'automatic' }), 'parameters[failover]: must be Manual or Automatic'],
  [
    storageClass({ failover: 'Automatic', failoverLease: '1s' }),
    'parameters[failoverLease]: must be a duration from 2s',
  ],
  [
    storageClass({ failover: 'Automatic', maxCopyAge: '5s' }),
    'parameters[maxCopyAge]: must be longer than copyInterval',
  ],
  [
    storageClass({ failoverLease: '30s' }),
    'warning: parameters[failoverLease]: is ignored without failover: Automatic',
  ],
  [asking('0'), 'metadata.annotations[berth/copies]: must be a whole number'],
  [
    asking('2', claim({ dataSource: snapshot, accessModes: ['ReadOnlyMany'] })),
    'mounts a snapshot in place has one copy',
  ],
  [set(asking('2.5', template())), 'spec.volumeClaimTemplates[0].metadata.annotations[berth/copies]: must be'],
  [pod({ ephemeral: { volumeClaimTemplate: asking('2', { spec: spec() }) } }), 'an ephemeral volume goes with its pod'],
  [claim({ fromBackup, dataSource: snapshot }), 'spec.fromBackup: cannot be combined with dataSource'],
  [claim({ fromBackup: { ...fromBackup, snapshot: '--latest' } }), 'spec.fromBackup.snapshot: must be'],
])('copies and backups that cannot be had are refused with the reason (%#)', (manifest, problem) => {
  expect(problems(manifest)).toContain(problem);
});

test('copies and backups that can be had draw no remark', () => {
  const all = { copies: '3', copyInterval: '1s', failover: 'Automatic', failoverLease: '2s', maxCopyAge: '1m' };
  const manifests = [
    storageClass(all),
    storageClass({ volumeType: 'LVM', copies: '1' }),
    asking('5'),
    claim({ fromBackup }),
  ];
  expect(manifests.flatMap((manifest) => problemsOf(manifest))).toEqual([]);
});

test('what Berth 0.1 stored under these names stays editable, and a manifest that omits copies keeps them', () => {
  const stored = (manifest: object) => readText(JSON.stringify(manifest), 'm.json').manifests[0].object;
  const again = (manifest: object) => admit(stored(manifest), stored(manifest)).problems.map(({ warning }) => warning);
  const policies = { reclaimPolicy: 'Retain', volumeBindingMode: 'Immediate' };
  const defaults = { accessModes: ['ReadWriteOnce'], volumeMode: 'Filesystem' };
  expect(again(storageClass({ copies: 'two', copyInterval: 'soon' }, policies))).toEqual([true, true]);
  expect(again(asking('many', claim(defaults)))).toEqual([]);

  const copiesAfter = (metadata: object) => {
    const applied = stored({ ...claim(), metadata });
    Object.assign(applied.metadata, metadata);
    admit(applied, admitted(asking('3')));
    return applied.metadata.annotations['berth/copies'];
  };
  expect([copiesAfter({ name: 'x' }), copiesAfter({ name: 'x', resourceVersion: '7' })]).toEqual(['3', undefined]);
});
