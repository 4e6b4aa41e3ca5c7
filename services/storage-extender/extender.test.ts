import { create, fromBinary } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { BindRequestSchema } from '../../gen/berth/internal/v1/binds_pb.ts';
import { NodeSpecSchema } from '../../gen/berth/v1/cluster_pb.ts';
import { TransferEndpointSchema } from '../../gen/berth/v1/volume_pb.ts';
import { createDeferred } from '../../libs/basics/async/wait.ts';
import {
  claim,
  directory,
  mounts,
  replicatedVolume,
  replicatingClasses,
  volumeOf,
} from '../../libs/decisions/placement/disks/disks.fixture.ts';
import { DiskLedger } from '../../libs/decisions/placement/disks/ledger.ts';
import {
  catchUpAll,
  createStorageCaches,
  feedLedger,
  listCaches,
} from '../../libs/decisions/placement/disks/storage-caches.ts';
import { claimOf } from '../../libs/decisions/placement/replicas/replicas.fixture.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { putObject } from '../../libs/model/resources/object-operations.ts';
import { createAllocator } from '../../libs/model/volumes/allocator.ts';
import { replicaNodesOf } from '../../libs/model/volumes/copies.ts';
import { LOCAL_CLUSTER, subjects } from '../../libs/transport/bus/subjects.ts';
import { createLeaderChannel } from '../../libs/transport/rpc/leader-channel.ts';
import { closing, following, settingsWith } from '../../test/support/services.ts';
import * as scheduler from '../scheduler-offer/main.ts';
import { settings as schedulerSettings } from '../scheduler-offer/settings.ts';
import { bindClaim } from './claims/bind-claim.ts';
import { startDiskServices } from './extender.fixture.ts';

const NAMES = ['a', 'b', 'c', 'd', 'e'];

/** Starts a scheduler whose first bind, to n2, does not reach pod-source before `deliver` is called. */
async function startDelayedScheduler({ context, offer }) {
  const [sent, delivery] = [createDeferred(), createDeferred()];
  async function request(subject, data, options) {
    if (subject === subjects.binds(LOCAL_CLUSTER) && fromBinary(BindRequestSchema, data).binds.length > 0) {
      sent.resolve();
      await delivery.promise;
    }
    return context.bus.request(subject, data, options);
  }
  const delayed = { ...context, bus: { ...context.bus, request } };
  await closing(await scheduler.start(delayed, settingsWith(schedulerSettings))).ready();
  offer(['n2']);
  await sent.promise;
  offer();
  return { deliver: delivery.resolve };
}

const nodesByClaim = (volumes) =>
  Object.fromEntries(volumes.map(({ spec }) => [spec.claimRef.name, spec.allocation.node]));

test('a new leader rebuilds its ledger from the store', async () => {
  const stored = claim('a', '14Gi');
  const { disks, failOver } = await startDiskServices([
    stored,
    volumeOf(stored, 'n2', 'p'),
    claim('b', '11Gi'),
    claim('c', '7Gi'),
  ]);
  await failOver();
  await expect(disks.bindClaim({ key: 'default/b' })).rejects.toThrow('has room for default/b');
  expect((await disks.bindClaim({ key: 'default/c' })).allocation.node).toBe('n1');
});

test('a pod goes elsewhere when a claim takes its disk while its bind is in flight', async () => {
  const services = await startDiskServices([claim('a', '15Gi'), claim('b', '8Gi')], {
    db: { spec: { volumes: mounts('b') } },
  });
  const { deliver } = await startDelayedScheduler(services);
  await services.disks.bindClaim({ key: 'default/a' });
  deliver();
  await expect.poll(async () => nodesByClaim(await services.volumes())).toEqual({ a: 'n2', b: 'n1' });
});

test('a claim goes elsewhere when a pod takes the disk that was chosen for it', async () => {
  const { context, store, bind, volumes } = await startDiskServices([claim('a', '8Gi'), claim('b', '15Gi')], {
    db: { spec: { volumes: mounts('b') } },
  });
  const storage = createStorageCaches(store);
  await Promise.all(listCaches(storage).map(following));
  const ledger = new DiskLedger();
  feedLedger(ledger, storage);
  const allocate = createAllocator(closing(createLeaderChannel(context, 'pod-source')), undefined);
  const tried = [];
  await bindClaim(
    { key: 'default/a', node: '' },
    {
      ledger,
      chooseReplicas: () => [],
      catchUp: () => catchUpAll(storage),
      node: (name) => store.getObject(kinds.Node, name),
      async allocate(change) {
        tried.push(change.value.node);
        await bind('db n2');
        return allocate(change);
      },
    },
  );
  expect([tried, nodesByClaim(await volumes())]).toEqual([['n2', 'n1'], { a: 'n1', b: 'n2' }]);
});

test('a move is not sent to a disk that a bind in flight will fill', async () => {
  const [small, large] = [claim('small', '4Gi'), claim('large', '6Gi')];
  const services = await startDiskServices(
    [small, volumeOf(small, 'n1', 'p'), large, volumeOf(large, 'n1', 'p'), claim('b', '15Gi')],
    { db: { spec: { volumes: mounts('b') } } },
  );
  for (const node of ['n1', 'n2']) {
    const stored = await services.store.getObject(kinds.NodeLocalStorage, node);
    await services.store.write([
      putObject({ ...stored, status: { ...stored.status, transfer: create(TransferEndpointSchema) } }),
    ]);
  }
  const { deliver } = await startDelayedScheduler(services);
  const destinationOf = async (name: string) =>
    (await services.disks.chooseDestinations({ groups: [{ source: 'n1', volumes: [`pvc-uid-${name}`] }] }))
      .destinations[0];
  expect(await destinationOf('small')).toMatchObject({ node: 'n2' });
  expect((await destinationOf('large')).blocker).toBe('no other node can take it: n2 is 1 GiB short in volume group p');
  deliver();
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

test('replicas get nodes with a claim or later, and a move prefers them', async () => {
  const [stored, alone] = [claimOf('stored', '2Gi'), claimOf('alone', '2Gi')];
  const current = { replicas: [{ node: 'n2', state: 'Current', time: '2026-01-01T00:00:00Z' }] };
  const { disks, context, offer, volumes, store } = await startDiskServices(
    [
      ...replicatingClasses(),
      claimOf('new', '1Gi'),
      claimOf('wide', '1Gi', 'copies4'),
      replicatedVolume(stored, ['n1', 'n2'], current),
      replicatedVolume(alone, ['n1']),
    ],
    {},
    [
      directory('n1', '40Gi'),
      directory('n2', '4Gi'),
      directory('n3', '20Gi'),
      directory('n4', '99Gi', { replicates: false }),
    ],
  );
  await closing(await scheduler.start(context, settingsWith(schedulerSettings))).ready();
  offer();
  await expect(disks.bindClaim({ key: 'default/wide' })).rejects.toThrow(
    'n3 has nodes for only 1 of its 3 replicas (n2 is 2 GiB short',
  );
  expect((await disks.bindClaim({ key: 'default/new' })).allocation.node).toBe('n3');
  expect((await volumes()).map(({ spec }) => replicaNodesOf(spec))).toEqual([[], ['n1'], ['n2']]);

  const group = (name: string, destination = '') => ({ source: 'n1', destination, volumes: [`pvc-uid-${name}`] });
  const replicaFor = async (leaving: string[]) =>
    (await disks.chooseReplicaNode({ group: group('stored'), leaving })).destination;
  await expect.poll(() => replicaFor([])).toMatchObject({ node: 'n3' });
  expect((await replicaFor(['n3'])).blocker).toContain('no node can take a replica: n4 cannot replicate');

  const destinationsOf = async (...groups: object[]) =>
    (await disks.chooseDestinations({ groups })).destinations.map(({ node, blocker }) => node || blocker);
  expect(await destinationsOf(group('stored'), group('alone'), group('stored', 'n4'))).toEqual([
    'n2',
    'n3',
    expect.stringContaining('n4 cannot replicate'),
  ]);
  await store.write([putObject({ ...(await store.getObject(kinds.Node, 'n1')), status: undefined })]);
  expect(await destinationsOf(group('stored'), group('alone'))).toEqual([
    expect.stringContaining('"berth volume failover"'),
    'n1 is silent, and it has the only copy',
  ]);
});
