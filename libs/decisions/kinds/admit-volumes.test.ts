import { expect, test } from 'vitest';
import { admitted, problemsOf } from '../manifest/manifest.fixture.ts';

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
