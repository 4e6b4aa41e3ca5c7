import { create, toBinary } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { RecoveryService } from '../../gen/berth/internal/v1/backup_pb.ts';
import { RestoreSchema } from '../../gen/berth/internal/v1/stored_pb.ts';
import { VolumeMoveSchema } from '../../gen/berth/v1/volume_move_pb.ts';
import {
  directory,
  GIB,
  mounts,
  replicatedVolume,
  replicatingClasses,
} from '../../libs/decisions/placement/disks/disks.fixture.ts';
import { claimOf } from '../../libs/decisions/placement/replicas/replicas.fixture.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { putObject } from '../../libs/model/resources/object-operations.ts';
import { withDiscarded } from '../../libs/model/volumes/copies.ts';
import { createClient } from '../../libs/transport/rpc/client.ts';
import { createLeaderChannel } from '../../libs/transport/rpc/leader-channel.ts';
import { put } from '../../libs/transport/store/operations.ts';
import { LAST_RESTORE, RESTORES, UNKNOWN_NODE_PREFIX } from '../../libs/transport/store/restores.ts';
import { closing } from '../../test/support/services.ts';
import { startDiskServices } from '../storage-extender/extender.fixture.ts';

const DISKS = [
  directory('n1', '40Gi', { hasRestic: true }),
  directory('n2', '10Gi'),
  directory('n3', '20Gi'),
  directory('n4', '99Gi', { replicates: false }),
];
const start = (objects, pods = {}) => startDiskServices([...replicatingClasses(), ...objects], pods, DISKS);
const using = (claims: string[], cpu = '0') => ({ cpu, spec: { volumes: mounts(...claims), restartPolicy: 'Always' } });
const entriesOf = ({ spec }) =>
  spec.copies.map(({ role, allocation }) => `${role} ${allocation.node} ${Number(allocation.bytes) / GIB}`);

test('a bind stores every copy with its pod, and is refused if one no longer fits', async () => {
  const { bind, volumes, snapshotOf, store } = await start(
    [
      claimOf('a', '2Gi', 'copies3', { fromBackup: { claim: 'old' } }),
      claimOf('b', '1Gi'),
      claimOf('c', '3Gi'),
      ...['d', 'e'].map((name) => claimOf(name, '1Gi', 'automatic')),
    ],
    {
      db: using(['a', 'b']),
      other: using(['c']),
      auto: using(['d'], '1500m'),
      rival: using(['e'], '1'),
      web: { cpu: '1' },
    },
  );
  for (const [wrong, reason] of [
    ['db n1 n2', 'its replicas need 2 other nodes'],
    ['db n1 n2 n2', 'n2 would have two copies'],
    ['db n1 n1 n2', 'n1 would have two copies'],
    ['db n1 n2 n9', 'there is no node n9'],
    ['db n1 n2 n4', 'for a replica, n4 cannot replicate'],
    ['db n3 n1 n2', 'n3 has no restic'],
  ]) {
    expect(await bind(wrong)).toEqual([expect.stringContaining(reason)]);
  }
  expect(await volumes()).toEqual([]);

  expect(await bind('db n1 n2 n3', 'other n1 n2')).toEqual([
    expect.stringContaining('1: for a replica, n2 is 2 GiB short'),
  ]);
  const [a, b] = await volumes();
  expect(entriesOf(a)).toEqual(['Clone n1 2', 'Replica n2 2', 'Clone n2 2', 'Replica n3 2', 'Clone n3 2']);
  expect(entriesOf(b)).toEqual(['Clone n1 1', 'Replica n2 1', 'Clone n2 1']);
  expect(new Set([...a.spec.copies, ...b.spec.copies].map(({ id }) => id).filter(Boolean)).size).toBe(3);
  expect(a.spec).toMatchObject({
    allocation: { bytes: BigInt(2 * GIB) },
    fromBackup: { claim: 'old' },
    replication: { copies: 3, failover: 'Manual', group: b.spec.replication.group },
  });

  const before = await snapshotOf('n3');
  expect(Object.keys(before.peers).sort()).toEqual(['n1', 'n2']);
  const disks = await store.getObject(kinds.NodeLocalStorage, 'n1');
  disks.status.transfer.port = 2;
  await store.write([putObject(disks)]);
  await expect.poll(async () => (await snapshotOf('n3')).peers.n1.port).toBe(2);
  expect((await snapshotOf('n3')).revision).toBeGreaterThan(before.revision);

  expect(await bind('auto n1 n3', 'rival n2 n3')).toEqual(['1: n3 has too little cpu free for default/rival']);
  expect(await bind('web n3')).toEqual(['0: n3 has too little cpu free']);
  expect(await bind('web n2')).toEqual([]);
});

test('stored volumes get replicas all together or not at all, and grow on every node or none', async () => {
  const [a, b, c] = [claimOf('a', '2Gi'), claimOf('b', '4Gi'), claimOf('c', '1Gi')];
  const plain = replicatedVolume(c, ['n1'], { data: { state: 'Ready' } });
  const { allocate, volumes, store } = await start([
    a,
    b,
    c,
    replicatedVolume(a, ['n1']),
    replicatedVolume(b, ['n1']),
    plain,
  ]);
  const add = (node: string, ...names: string[]) => ({
    case: 'addReplicas',
    value: { node, volumes: names.map((name) => `pvc-uid-${name}`) },
  });
  expect(await allocate(add('n2', 'a', 'b'), add('n3', 'a', 'c'), add('n1', 'a'), add('n4', 'a'))).toEqual([
    expect.stringContaining('0: n2 is 2 GiB short'),
    '1: pvc-uid-c is not an image in a pool',
    '2: n1 would have two copies',
    expect.stringContaining('3: n4 cannot replicate'),
  ]);
  expect((await volumes()).flatMap(entriesOf)).toEqual([]);
  expect(await allocate(add('n2', 'a'), add('n3', 'a', 'b'), add('n2', 'a'))).toEqual([]);
  const [first] = await volumes();
  expect(entriesOf(first)).toEqual(['Clone n1 2', 'Replica n2 2', 'Clone n2 2', 'Replica n3 2', 'Clone n3 2']);

  const asking = await store.getObject(kinds.PersistentVolumeClaim, 'default/a');
  asking.spec.resources.requests.storage = '6Gi';
  await store.write([putObject(asking)]);
  const grow = { case: 'growClaim', value: 'default/a' };
  expect(await allocate(grow)).toEqual([expect.stringContaining('n2 is 2 GiB short in directory d')]);
  await store.write([putObject(withDiscarded(first, ['n2']))]);
  expect(await allocate(grow, add('n2', 'a'))).toEqual(['1: n2 has yet to wipe its discarded replica of pvc-uid-a']);
  expect(entriesOf((await volumes())[0])).toEqual([
    'Clone n1 6',
    'Discarded n2 2',
    'Clone n2 2',
    'Replica n3 6',
    'Clone n3 6',
  ]);
});

test("a replicated volume moves to a replica, whose node keeps the pod's CPU while the move lasts", async () => {
  const a = claimOf('a', '1Gi');
  const volume = replicatedVolume(a, ['n1', 'n2'], { keptRoom: { pod: 'db', requests: { cpu: '1500m' } } });
  const { allocate, bind, volumes, store } = await start([a, volume], { web: { cpu: '1' }, late: { cpu: '1' } });
  const moveTo = async (node: string) => {
    const status = { phase: 'Reserving', source: 'n1', destination: node, volumes: [{ name: 'pvc-uid-a' }] };
    await store.write([putObject(create(VolumeMoveSchema, { metadata: { name: node }, status }))]);
    return allocate({ case: 'copyVolume', value: { key: 'pvc-uid-a', node } });
  };
  expect(await bind('web n2')).toEqual([]);
  expect(await moveTo('n2')).toEqual(['0: n2 has too little cpu free for default/db']);
  expect(await moveTo('n3')).toEqual([]);
  expect(entriesOf((await volumes())[0])).toEqual([
    'Clone n1 1',
    'Replica n2 1',
    'Clone n2 1',
    'Replica n3 1',
    'Clone n3 1',
  ]);
  expect(await bind('late n3')).toEqual(['0: n3 has too little cpu free']);
});

test("after a restore, a replica's node that the backup does not know is not taken for a deleted one", async () => {
  const a = claimOf('a', '1Gi');
  const { context, store } = await start([a, replicatedVolume(a, ['n1', 'deleted'])]);
  await store.write([put(LAST_RESTORE, toBinary(RestoreSchema, create(RestoreSchema)))]);
  const recovery = createClient(RecoveryService, closing(createLeaderChannel(context, 'pod-source')));
  await recovery.takeHoldings({ node: 'n1', held: { volumes: [replicatedVolume(a, ['n1', 'n2', 'deleted', 'new'])] } });
  const { entries } = await store.list({ collection: RESTORES, prefix: UNKNOWN_NODE_PREFIX });
  expect(entries.map(({ key }) => key)).toEqual([`${UNKNOWN_NODE_PREFIX}new`]);
});
