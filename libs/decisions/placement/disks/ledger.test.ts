import { create } from '@bufbuild/protobuf';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { VolumeSnapshotSchema } from '../../../../gen/berth/v1/volume_pb.ts';
import { claim, GIB, inventory, ledgerOf, mounts, storageClass, usedGib, user, volumeOf } from './disks.fixture.ts';
import { diskAllocationOf } from './inventory.ts';
import type { DiskLedger } from './ledger.ts';

function reserve(ledger: DiskLedger, pod: string, node: string, ...claims: string[]): string {
  const { fit, request } = ledger.reserve(user(pod, mounts(...claims)), node, 'binpack');
  return fit.fits ? 'ok' : (request.fault?.message ?? fit.reason);
}

const oneGroup = inventory('n1', { p: '100Gi' });

test('two claims that fit only one at a time reserve nothing', () => {
  const ledger = ledgerOf(oneGroup, claim('a', '60Gi'), claim('b', '60Gi'));
  expect(reserve(ledger, 'db', 'n1', 'a', 'b')).toBe('InsufficientLVM');
  expect(usedGib(ledger, 'n1')).toEqual([0]);
});

test('reserving again changes nothing, another node moves it, and a node without room leaves it', () => {
  const ledger = ledgerOf(oneGroup, inventory('n2', { p: '100Gi' }), inventory('n3', { p: '1Gi' }), claim('a', '60Gi'));
  const used = () => ['n1', 'n2', 'n3'].flatMap((node) => usedGib(ledger, node));
  expect([reserve(ledger, 'db', 'n1', 'a'), reserve(ledger, 'db', 'n1', 'a'), used()]).toEqual([
    'ok',
    'ok',
    [60, 0, 0],
  ]);
  expect([reserve(ledger, 'db', 'n2', 'a'), used()]).toEqual(['ok', [0, 60, 0]]);
  expect([reserve(ledger, 'db', 'n3', 'a'), used()]).toEqual(['InsufficientLVM', [0, 60, 0]]);
});

test('pods that share a claim share its node and its reservation, which the last one releases', () => {
  const ledger = ledgerOf(oneGroup, inventory('n2', { p: '100Gi' }), claim('a', '60Gi'));
  reserve(ledger, 'first', 'n1', 'a');
  expect([reserve(ledger, 'second', 'n2', 'a'), reserve(ledger, 'second', 'n1', 'a')]).toEqual([
    'VolumeOnOtherNode',
    'ok',
  ]);
  ledger.release('first');
  expect(usedGib(ledger, 'n1')).toEqual([60]);
  ledger.release('second');
  expect(usedGib(ledger, 'n1')).toEqual([0]);
});

test("a volume replaces its reservation, in the volume's own group, and holds its room until it is deleted", () => {
  const data = claim('a', '60Gi');
  const ledger = ledgerOf(inventory('n1', { p: '100Gi', q: '200Gi' }), data);
  reserve(ledger, 'db', 'n1', 'a');
  ledger.set(volumeOf(data, 'n1', 'q'));
  expect(usedGib(ledger, 'n1')).toEqual([0, 60]);
  ledger.release('db');
  ledger.delete(data);
  ledger.set(volumeOf(data, 'n1', 'q', { phase: 'Released' }));
  expect(usedGib(ledger, 'n1')).toEqual([0, 60]);
  ledger.delete(volumeOf(data, 'n1', 'q'));
  expect(usedGib(ledger, 'n1')).toEqual([0, 0]);
});

test('a thousand claims come and go under ten names, half without a volume, and leave nothing behind', () => {
  const ledger = ledgerOf(oneGroup);
  for (let index = 0; index < 1_000; index++) {
    const data = claim(`c${index % 10}`, '60Gi', { uid: `uid-${index}` });
    ledger.set(data);
    expect(reserve(ledger, `pod-${index}`, 'n1', data.metadata.name)).toBe('ok');
    if (index % 2) ledger.set(volumeOf(data, 'n1', 'p'));
    ledger.delete(data);
    if (index % 2) ledger.delete(volumeOf(data, 'n1', 'p'));
  }
  expect(usedGib(ledger, 'n1')).toEqual([0]);
});

test('a claim made again under its old name is not sent to the old volume', () => {
  const old = volumeOf(claim('a', '10Gi', { uid: 'old' }), 'n2', 'p');
  expect(reserve(ledgerOf(oneGroup, old, claim('a', '10Gi')), 'db', 'n1', 'a')).toBe('ok');
});

test('the ledger is the same in whatever order its objects arrive, and however often', () => {
  const [a, b] = [claim('a', '20Gi'), claim('b', '30Gi')];
  const objects = [
    oneGroup,
    storageClass('lvm'),
    claim('a', '45Gi'),
    b,
    volumeOf(a, 'n1', 'p'),
    volumeOf(b, 'n1', 'p'),
  ];
  const orders = fc.shuffledSubarray([...objects, ...objects], { minLength: 12 });
  fc.assert(
    fc.property(orders, (order) => {
      const ledger = ledgerOf();
      for (const object of order) {
        ledger.set(object);
        ledger.spaceOn('n1');
      }
      expect(usedGib(ledger, 'n1')).toEqual([75]);
    }),
    { seed: 8, numRuns: 200 },
  );
});

test('a node that offers its disks again has the same room as before', () => {
  const ledger = ledgerOf(
    inventory('n1', { p: '10Gi' }),
    volumeOf(claim('a', '4Gi'), 'n1', 'p'),
    claim('b', '5Gi'),
    claim('c', '2Gi'),
  );
  ledger.set(inventory('n1', {}));
  expect(reserve(ledger, 'db', 'n1', 'b')).toBe('NoVolumeGroup');
  ledger.set(inventory('n1', { p: '10Gi' }));
  expect([reserve(ledger, 'db', 'n1', 'b'), reserve(ledger, 'other', 'n1', 'c')]).toEqual(['ok', 'InsufficientLVM']);
});

test("a group's capacity is what is allocatable, not its total", () => {
  const cut = inventory('n1', { p: '10Gi' });
  cut.status.nodeStorageInfo.volumeGroups[0].total = BigInt(100 * GIB);
  const ledger = ledgerOf(cut, claim('a', '20Gi'));
  expect([reserve(ledger, 'db', 'n1', 'a'), ledger.spaceOn('n1').pools[0].bytes]).toEqual([
    'InsufficientLVM',
    10 * GIB,
  ]);
});

test('three devices of 100Gi hold three such claims, and none of 120Gi', () => {
  const devices = ['a', 'b', 'c'].map((name) => ({ name, size: '100Gi' }));
  const raw = (name: string, size: string) => claim(name, size, { storageClassName: 'raw' });
  const ledger = ledgerOf(
    inventory('n1', {}, { devices }),
    storageClass('raw', { volumeType: 'Device', mediaType: 'ssd' }),
    raw('big', '120Gi'),
    ...devices.map(({ name, size }) => raw(name, size)),
  );
  expect([reserve(ledger, 'x', 'n1', 'big'), reserve(ledger, 'y', 'n1', 'a', 'b', 'c')]).toEqual([
    'InsufficientDevices',
    'ok',
  ]);
});

test('growth that cannot fit is reported, charges nothing, and stops neither its pod nor others', () => {
  const ledger = ledgerOf(oneGroup, volumeOf(claim('a', '20Gi'), 'n1', 'p'), claim('a', '900Gi'), claim('b', '80Gi'));
  expect(ledger.spaceOn('n1').growth.get('pvc-uid-a')).toBe(800 * GIB);
  expect([reserve(ledger, 'db', 'n1', 'a'), reserve(ledger, 'other', 'n1', 'b')]).toEqual(['ok', 'ok']);
});

test('a snapshot is mounted on its own node, and restored on any with room', () => {
  const status = {
    readyToUse: true,
    restoreSize: '10Gi',
    volumeMode: 'Filesystem',
    allocation: { node: 'n1', type: 'LVM', pool: 'p', bytes: BigInt(10 * GIB) },
  };
  const dataSource = { kind: 'VolumeSnapshot', name: 'nightly' };
  const ledger = ledgerOf(
    oneGroup,
    inventory('n2', { p: '100Gi' }),
    create(VolumeSnapshotSchema, { metadata: { namespace: 'default', name: 'nightly' }, status }),
    claim('view', '10Gi', { dataSource, accessModes: ['ReadOnlyMany'] }),
    claim('copy', '10Gi', { dataSource }),
    claim('small', '9Gi', { dataSource }),
  );
  expect([
    reserve(ledger, 'a', 'n2', 'view'),
    reserve(ledger, 'a', 'n1', 'view'),
    reserve(ledger, 'b', 'n2', 'copy'),
  ]).toEqual(['SnapshotOnOtherNode', 'ok', 'ok']);
  expect(reserve(ledger, 'c', 'n2', 'small')).toBe('claim small is smaller than snapshot nightly');
  expect([usedGib(ledger, 'n1'), usedGib(ledger, 'n2')]).toEqual([[10], [10]]);
});

test.each([
  [[], 'there is no claim a'],
  [[claim('a', '1Gi', { storageClassName: 'gone' })], 'there is no StorageClass gone'],
  [[claim('a', '1Gi', { storageClassName: '' })], 'claim a has no StorageClass'],
  [
    [claim('a', '1Gi', { storageClassName: 'ebs' }), storageClass('ebs', {}, 'ebs.csi.aws.com')],
    'which Berth does not run',
  ],
  [[claim('a', '1Gi', { volumeName: 'pvc-1' })], 'claim a has lost its volume pvc-1'],
  [[claim('a', 'lots')], 'is not a quantity'],
])('a claim that cannot be served says why: %#', (objects, message) => {
  expect(reserve(ledgerOf(oneGroup, ...objects), 'db', 'n1', 'a')).toContain(message);
});

test("open-local's annotation names the group, unless it does not parse", () => {
  const groupWith = (annotation: string) => {
    const volume = volumeOf(claim('a', '1Gi'), '', '');
    const matchExpressions = [{ key: 'kubernetes.io/hostname', operator: 'In', values: ['n1'] }];
    volume.metadata.annotations['csi.aliyun.com/pv-allocated'] = annotation;
    volume.spec = {
      ...volume.spec,
      allocation: undefined,
      csi: { driver: 'local.csi.aliyun.com', volumeAttributes: { volumeType: 'LVM', vgName: 'stated' } },
      nodeAffinity: { required: { nodeSelectorTerms: [{ matchExpressions }] } },
    };
    return diskAllocationOf(volume).pool;
  };
  expect(['{"vgName":"noted"}', '{"vgName":""}', '{', 'null'].map(groupWith)).toEqual([
    'noted',
    'stated',
    'stated',
    'stated',
  ]);
});
