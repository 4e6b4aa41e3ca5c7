import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { VolumeSnapshotSchema } from '../../gen/berth/v1/volume_pb.ts';
import { claim, GIB, mounts, volumeOf } from '../../libs/decisions/placement/disks/disks.fixture.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { putObject } from '../../libs/model/resources/object-operations.ts';
import { startDiskServices } from '../storage-extender/extender.fixture.ts';

const using = (...claims: string[]) => ({ spec: { volumes: mounts(...claims) } });
const stored = (name: string, size: string, status = {}) => [
  claim(name, size),
  volumeOf(claim(name, size), 'n1', 'p', { provisioned: true, ...status }),
];
const snapshotOf = (name: string, persistentVolumeClaimName: string) =>
  create(VolumeSnapshotSchema, {
    metadata: { namespace: 'default', name, uid: name },
    spec: { source: { persistentVolumeClaimName } },
  });

test('a pod and its volumes are one write, or none', async () => {
  const { bind, volumes, bindingOf } = await startDiskServices([claim('a', '6Gi'), claim('b', '6Gi')], {
    db: using('a', 'b'),
  });
  expect(await bind('db n1')).toEqual(['0: n1 is 2 GiB short in volume group p']);
  expect([await volumes(), await bindingOf('db')]).toEqual([[], undefined]);
  expect([await bind('db n2'), await bind('db n2')]).toEqual([[], []]);
  const revision = String((await bindingOf('db')).revision);
  expect((await volumes()).map(({ metadata }) => metadata.resourceVersion)).toEqual([revision, revision]);
});

test('binds that race cannot overbook a disk', async () => {
  const names = ['a', 'b', 'c', 'd', 'e'];
  const { bind, volumes } = await startDiskServices(
    names.map((name) => claim(name, '3Gi')),
    Object.fromEntries(names.map((name) => [name, using(name)])),
  );
  await bind();
  const refusals = await Promise.all([bind('a n1', 'b n1'), bind('c n1', 'd n1'), bind('e n1')]);
  expect(refusals.flat()).toHaveLength(2);
  expect(await volumes()).toHaveLength(3);
});

test('pods that share a new claim get one volume, and only on its node', async () => {
  const { bind, volumes } = await startDiskServices([claim('a', '6Gi')], {
    x: using('a'),
    y: using('a'),
    z: using('a'),
  });
  expect(await bind('x n1', 'y n1', 'z n2')).toEqual(['2: n2 does not have its volume, which is on n1']);
  expect(await volumes()).toHaveLength(1);
});

test('a gang that lacks disk for one member stores nothing', async () => {
  const member = (name: string) => ({ spec: { volumes: mounts(name), gang: { name: 'pair', minMembers: 2 } } });
  const { bind, volumes } = await startDiskServices([claim('a', '6Gi'), claim('b', '6Gi')], {
    a: member('a'),
    b: member('b'),
  });
  expect(await bind('a n1', 'b n1')).toHaveLength(2);
  expect(await volumes()).toEqual([]);
  expect(await bind('a n2', 'b n2')).toEqual([]);
});

test('kept room goes only to the pod it is kept for', async () => {
  const keptRoom = { pod: 'db', requests: { cpu: '1500m' } };
  // n2 keeps more than it has.
  const onN2 = ['x', 'y'].flatMap((pod) => [
    claim(pod, '1Gi'),
    volumeOf(claim(pod, '1Gi'), 'n2', 'p', { provisioned: true, keptRoom: { ...keptRoom, pod } }),
  ]);
  const { bind } = await startDiskServices([...stored('a', '1Gi', { keptRoom }), ...onN2], {
    db: { ...using('a'), cpu: '1500m' },
    x: { ...using('x'), cpu: '1500m' },
    y: { ...using('y'), cpu: '1500m' },
    big: { cpu: '1' },
    small: { cpu: '500m' },
  });
  expect(await bind('small n2', 'x n2', 'y n2')).toEqual([0, 2].map((index) => `${index}: n2 has too little cpu free`));
  expect(await bind('big n1', 'db n1', 'small n1')).toEqual(['0: n1 has too little cpu free']);
});

test('growth, snapshots and second copies draw on the same room', async () => {
  const [a, b] = [stored('a', '2Gi'), stored('b', '2Gi')];
  const {
    allocate,
    store,
    volumes,
    snapshotOf: nodeSnapshot,
  } = await startDiskServices([
    claim('a', '5Gi'),
    a[1],
    ...b,
    snapshotOf('first', 'b'),
    snapshotOf('second', 'b'),
    claim('c', '19Gi'),
  ]);
  const copy = { case: 'copyVolume', value: { key: 'pvc-uid-b', node: 'n2' } };
  const take = (name: string) => ({ case: 'takeSnapshot', value: `default/${name}` });
  expect(await allocate({ case: 'growClaim', value: 'default/a' }, take('first'), take('second'))).toEqual([
    '2: n1 is 1 GiB short in volume group p',
  ]);
  expect(await allocate(copy, { case: 'bindClaim', value: { key: 'default/c', node: 'n2' } })).toEqual([
    '1: n2 is 1 GiB short in volume group p',
  ]);
  expect(await allocate(copy, take('first'), {})).toEqual(['2: the change is empty, or of an unknown kind']);
  expect(await volumes()).toMatchObject([
    { spec: { capacity: { storage: '5Gi' }, allocation: { bytes: BigInt(5 * GIB) } } },
    { spec: { secondCopy: { node: 'n2' } } },
  ]);
  expect((await store.getObject(kinds.VolumeSnapshot, 'default/first')).status).toMatchObject({
    restoreSize: '2Gi',
    volume: { name: 'pvc-uid-b' },
  });
  expect(await nodeSnapshot('n1')).toMatchObject({ volumes: { length: 2 }, volumeSnapshots: { length: 1 } });
  expect((await nodeSnapshot('n2')).volumes).toMatchObject([{ metadata: { name: 'pvc-uid-b' } }]);
});

test('a volume does not move to a node that has no room for its pod, and keeps that room once it does', async () => {
  const keptRoom = { pod: 'db', requests: { cpu: '1500m' } };
  const objects = [
    ...stored('a', '1Gi', { keptRoom }),
    ...stored('b', '1Gi', { keptRoom }),
    ...stored('c', '1Gi', { keptRoom: { ...keptRoom, pod: 'other' } }),
  ];
  const { allocate, bind } = await startDiskServices(objects, { web: { cpu: '1' } });
  const copies = ['a', 'b', 'c'].map((name) => ({ case: 'copyVolume', value: { key: `pvc-uid-${name}`, node: 'n2' } }));
  expect(await allocate(...copies)).toEqual(['2: n2 has too little cpu free for default/other']);
  expect(await bind('web n2')).toEqual(['0: n2 has too little cpu free']);
});

test("only a volume's own node is believed, and only a volume being wiped is forgotten", async () => {
  const {
    report,
    volumes,
    store,
    snapshotOf: nodeSnapshot,
  } = await startDiskServices(stored('a', '1Gi', { provisioned: false }));
  const say = (node: string, state: string, rest = {}) =>
    report(node, { volumes: [{ key: 'pvc-uid-a', uid: 'volume-uid-a', dataGeneration: 1, data: { state }, ...rest }] });
  const before = await nodeSnapshot('n1');
  await Promise.all([say('n2', 'Ready'), say('n1', 'Ready', { uid: 'earlier' })]);
  await say('n1', 'Ready', { dataGeneration: 2 });
  await say('n1', 'Wiped');
  expect(await volumes()).toMatchObject([{ status: { provisioned: false } }]);
  await say('n1', 'Ready');
  await say('n1', 'Missing');
  const [volume] = await volumes();
  expect(volume.status).toMatchObject({ provisioned: true, data: { state: 'Missing' } });
  expect((await nodeSnapshot('n1')).revision).toBeGreaterThan(before.revision);

  await store.write([putObject({ ...volume, status: { ...volume.status, phase: 'Wiping' } })]);
  await expect.poll(async () => (await nodeSnapshot('n1')).volumes[0].status.phase).toBe('Wiping');
  await say('n1', 'Wiped');
  expect(await volumes()).toEqual([]);
});
