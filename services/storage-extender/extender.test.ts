import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { NodeSpecSchema } from '../../gen/berth/v1/cluster_pb.ts';
import { claim, GIB, mounts, volumeOf } from '../../libs/decisions/placement/disks/disks.fixture.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { putObject } from '../../libs/model/resources/object-operations.ts';
import { closing, settingsWith } from '../../test/support/services.ts';
import * as scheduler from '../scheduler-offer/main.ts';
import { settings as schedulerSettings } from '../scheduler-offer/settings.ts';
import { startDiskServices } from './extender.fixture.ts';

const NAMES = ['a', 'b', 'c', 'd', 'e'];
const podWith = (name: string) => ({ key: `default/${name}`, uid: name, volumes: mounts(name) });
const reasons = (verdicts) => verdicts.map(({ reason }) => reason);

test('fit and score say where volumes would go, or what is lacking', async () => {
  const { disks } = await startDiskServices([claim('a', '15Gi'), claim('b', '5Gi')]);
  expect((await disks.fit({ pods: [podWith('a')], nodes: ['n1', 'n2', 'unknown'] })).pods[0].nodes).toMatchObject([
    { reason: 'InsufficientLVM', message: 'n1 is 5 GiB short in volume group p' },
    { reason: '', volumes: [{ id: 'uid-a', allocation: { node: 'n2', pool: 'p', bytes: BigInt(15 * GIB) } }] },
    { reason: 'NoVolumeGroup' },
  ]);
  const { pods } = await disks.score({ pods: [podWith('b'), { ...podWith('b'), binpack: true }] });
  expect(pods.map(({ nodes }) => nodes.map(({ score }) => score))).toEqual([
    [5, 7],
    [5, 2],
  ]);
});

test('requests that cannot be read or are too large are refused, and reserve nothing', async () => {
  const { disks } = await startDiskServices([claim('a', '10Gi'), claim('b', '10Gi')]);
  await expect(disks.reserve({ pods: [{ pod: podWith('a'), node: 'n1' }, { node: 'n1' }] })).rejects.toThrow(
    'needs a uid',
  );
  await expect(disks.score({ antiAffinity: 'Tape' })).rejects.toThrow('expected MountPoint or Device');
  await expect(disks.fit({ pods: Array(10_001).fill(podWith('a')) })).rejects.toThrow('ask in parts');
  expect(reasons((await disks.reserve({ pods: [{ pod: podWith('b'), node: 'n1' }] })).verdicts)).toEqual(['']);
});

test('a burst reserves only what fits, and a release makes way', async () => {
  const { disks } = await startDiskServices(NAMES.map((name) => claim(name, '3Gi')));
  const reserve = async (...names: string[]) =>
    reasons((await disks.reserve({ pods: names.map((name) => ({ pod: podWith(name), node: 'n1' })) })).verdicts);
  expect((await Promise.all(NAMES.map((name) => reserve(name)))).flat().sort()).toEqual([
    '',
    '',
    '',
    'InsufficientLVM',
    'InsufficientLVM',
  ]);
  await disks.release({ podUids: NAMES });
  expect(await reserve('e', 'e', 'd', 'c', 'b')).toEqual(['', '', '', '', 'InsufficientLVM']);
});

test('the scheduler leaves alone room that another caller holds, until that is abandoned', async () => {
  const { disks, context, offer, volumes, waitOf } = await startDiskServices(
    [claim('a', '15Gi'), claim('b', '15Gi')],
    { db: { spec: { volumes: mounts('b') } } },
    { reservationLifetime: '1500ms' },
  );
  const renew = () => disks.reserve({ pods: [{ pod: podWith('a'), node: 'n2' }] });
  await renew();
  const renewing = setInterval(() => renew().catch(() => {}), 20);
  try {
    await closing(await scheduler.start(context, settingsWith(schedulerSettings))).ready();
    offer();
    await expect.poll(() => waitOf('db')).toMatch(/short in volume group p|too little free storage/);
    expect(await volumes()).toEqual([]);
  } finally {
    clearInterval(renewing);
  }
  await expect.poll(volumes).toMatchObject([{ spec: { claimRef: { name: 'b' }, allocation: { node: 'n2' } } }]);
});

test('a new leader rebuilds from the store, and holds nothing that was only reserved', async () => {
  const stored = claim('a', '4Gi');
  const { disks, failOver } = await startDiskServices([
    stored,
    volumeOf(stored, 'n1', 'p'),
    claim('b', '6Gi'),
    claim('c', '6Gi'),
    claim('d', '7Gi'),
  ]);
  await disks.reserve({ pods: [{ pod: podWith('b'), node: 'n1' }] });
  await failOver();
  const { pods } = await disks.fit({ pods: [podWith('c'), podWith('d')], nodes: ['n1'] });
  expect(pods.flatMap(({ nodes }) => reasons(nodes))).toEqual(['', 'InsufficientLVM']);
});

test('a claim is bound once, on the node given or on the best that is open', async () => {
  const { disks, store, volumes } = await startDiskServices(NAMES.map((name) => claim(name, '4Gi')));
  const nodeOf = async (name: string, node = '') =>
    (await disks.bindClaim({ key: `default/${name}`, node })).allocation.node;
  expect([await nodeOf('a'), await nodeOf('a'), await nodeOf('b', 'n1'), await nodeOf('b', 'n1')]).toEqual([
    'n2',
    'n2',
    'n1',
    'n1',
  ]);
  await expect(nodeOf('a', 'n1')).rejects.toThrow('its volume, which is on n2');
  await store.write([
    putObject({ ...(await store.getObject(kinds.Node, 'n2')), spec: create(NodeSpecSchema, { unschedulable: true }) }),
  ]);
  expect(await nodeOf('c')).toBe('n1');
  await expect(nodeOf('d')).rejects.toThrow('has room for default/d');
  await expect(nodeOf('missing')).rejects.toThrow('there is no claim');
  expect(await volumes()).toHaveLength(3);
});
