import { create } from '@bufbuild/protobuf';
import { expect, test, vi } from 'vitest';
import { VolumeMoveSchema } from '../../../../gen/berth/v1/volume_move_pb.ts';
import { withDiscarded } from '../../../model/volumes/copies.ts';
import { ledgerOf, mounts, replicatedVolume, storageClass, user } from '../disks/disks.fixture.ts';
import { DiskLedger } from '../disks/ledger.ts';
import { explainWait } from '../explain/why.ts';
import { pod, run } from '../placement.fixture.ts';
import { firstNodeFor } from '../preview/relocation.ts';
import { previewStoredClaims } from '../preview/stored-claims.ts';
import { chooseGroupReplica } from './group-replica.ts';
import { claimOf, fleet, nodesOfPod, usedByNode, using } from './replicas.fixture.ts';

const rack = (name: string, disk = '10Gi', zone?: string) => ({ disk, labels: { rack: name, ...(zone && { zone }) } });
const onN1 = { requiredNode: 'n1' };
const keptRoom = { pod: 'db', requests: { cpu: '3' } };
const keptOn = ({ state }, node: string) => state.nodes.get(node).kept.get('cpu') ?? 0;

test('copies go to other zones, then other racks, then the emptiest nodes, and each takes twice its size', () => {
  const scheduler = fleet(
    {
      n1: rack('a', '10Gi', 'x'),
      n2: rack('a', '90Gi', 'x'),
      n3: rack('b', '20Gi', 'x'),
      n4: rack('b', '30Gi', 'x'),
      n5: rack('c', '10Gi', 'y'),
    },
    claimOf('data', '3Gi', 'copies3'),
    claimOf('log', '1Gi'),
    claimOf('cache', '1Gi', 'copies1'),
  );
  run(scheduler, [using('db', ['data', 'log', 'cache'], onN1)]);
  expect(nodesOfPod(scheduler, 'db')).toEqual(['n1', 'n5', 'n4']);
  const charged = { n1: 9, n2: 0, n3: 0, n4: 6, n5: 8 };
  expect([usedByNode(scheduler), usedByNode(scheduler.clone())]).toEqual([charged, charged]);

  scheduler.markBound(using('db', ['data', 'log', 'cache'], { ...onN1, ready: true }), 'n1');
  expect(usedByNode(scheduler)).toEqual(charged);
  scheduler.state.disks.set(replicatedVolume(claimOf('data', '3Gi', 'copies3'), ['n1', 'n5', 'n4']));
  expect(usedByNode(scheduler)).toEqual(charged);
  scheduler.forget('db');
  expect(usedByNode(scheduler)).toEqual({ n1: 6, n2: 0, n3: 0, n4: 6, n5: 6 });
});

test('a replica goes only where the pod could run, and never on a simulated node', () => {
  const [labels, disk] = [{ tier: 'db' }, '99Gi'];
  const scheduler = fleet(
    {
      n1: { labels },
      other: { disk },
      cordoned: { labels, disk, spec: { unschedulable: true } },
      tainted: { labels, disk, spec: { taints: [{ key: 'gpu', effect: 'NoSchedule' }] } },
      plain: { labels, disk, status: { replicates: false } },
      simulated: { labels: { ...labels, 'berth/simulated': 'true' }, disk },
      small: { labels, disk: '2Gi' },
    },
    claimOf('data', '1Gi'),
  );
  run(scheduler, [using('db', ['data'], { ...onN1, spec: { nodeName: 'n1', nodeSelector: labels } })]);
  expect(nodesOfPod(scheduler, 'db')).toEqual(['n1', 'small']);
});

test('a pod leaves the only node that can hold its replica to the replica', () => {
  const scheduler = fleet(
    { n1: { disk: '99Gi' }, n2: { size: { cpu: '1' } }, n3: { disk: '1Gi' } },
    claimOf('data', '1Gi', 'automatic'),
    claimOf('other', '1Gi'),
  );
  const requests = { cpu: '2' };
  expect(run(scheduler, [using('db', ['data'], { requests }), using('web', ['other'], { requests })]).bound).toEqual({
    web: 'n1',
  });
  expect(explainWait(scheduler.state, using('db', ['data'], { requests })).nearest[0].message).toContain(
    'n1 has no node for its replica (n2 is 1 core short of cpu to keep for a failover; n3 is 1 GiB short',
  );
});

test("a new volume has its replica beside those of the pod's other volumes", () => {
  const old = claimOf('old', '1Gi');
  const scheduler = fleet(
    { n1: {}, n2: {}, n3: { disk: '99Gi' } },
    old,
    replicatedVolume(old, ['n1', 'n2']),
    claimOf('new', '1Gi'),
  );
  run(scheduler, [using('db', ['old', 'new'])]);
  expect(nodesOfPod(scheduler, 'db')).toEqual(['n1', 'n2']);
});

test('a gang is charged for all of its replicas or none, and a preemptor keeps its own while it waits', () => {
  const scheduler = fleet({ n1: { disk: '99Gi' }, n2: {} }, claimOf('a', '3Gi'), claimOf('b', '3Gi'));
  const member = { ...onN1, spec: { gang: { name: 'pair', minMembers: 2 } } };
  expect(run(scheduler, [using('x', ['a'], member), using('y', ['b'], member)]).bound).toEqual({});
  expect(usedByNode(scheduler)).toEqual({ n1: 0, n2: 0 });
  for (const uid of ['x', 'y']) scheduler.forget(uid);

  const requests = { cpu: '4' };
  scheduler.markBound(pod('low', { requests }), 'n1');
  const pods = [using('db', ['a'], { ...onN1, requests, priority: 1 }), using('late', ['b'], onN1)];
  expect(run(scheduler, pods)).toEqual({ bound: {}, victims: ['low'] });
  expect(usedByNode(scheduler)).toEqual({ n1: 6, n2: 6 });
  scheduler.forget('low');
  expect(run(scheduler).bound).toEqual({ db: 'n1' });
  expect(nodesOfPod(scheduler, 'db')).toEqual(['n1', 'n2']);
});

test("a replica's node keeps the pod's CPU only under Automatic, or for a move", () => {
  const [automatic, manual] = [claimOf('a', '1Gi', 'automatic'), claimOf('m', '1Gi')];
  const scheduler = fleet({ n1: {}, n2: {} }, automatic, manual);
  const { disks } = scheduler.state;
  const db = using('db', ['a'], { ...onN1, requests: { cpu: '3' } });
  run(scheduler, [db]);
  expect(keptOn(scheduler, 'n2')).toBe(3000);
  const stored = replicatedVolume(automatic, ['n1', 'n2'], { keptRoom });
  disks.set(stored);
  expect([keptOn(scheduler, 'n1'), keptOn(scheduler, 'n2')]).toEqual([0, 3000]);
  // What is kept there is the pod's own to move into.
  expect(firstNodeFor(scheduler.state, [{ ...db, requiredNode: '' }], ['n2'])).toEqual({ node: 'n2' });
  expect([keptOn(scheduler, 'n1'), keptOn(scheduler, 'n2')]).toEqual([0, 3000]);
  disks.set(withDiscarded(stored, ['n2']));
  disks.set(replicatedVolume(manual, ['n1', 'n2'], { keptRoom }));
  expect(keptOn(scheduler, 'n2')).toBe(0);

  const move = (phase: string) =>
    create(VolumeMoveSchema, { status: { phase, source: 'n1', destination: 'n2', volumes: [{ name: 'pvc-uid-m' }] } });
  const copying = move('Copying');
  disks.replaceMove(undefined, copying);
  expect([keptOn(scheduler, 'n2'), keptOn(scheduler.clone(), 'n2')]).toEqual([3000, 3000]);
  disks.replaceMove(copying, move('Cancelled'));
  expect(keptOn(scheduler, 'n2')).toBe(0);
});

test.each([
  [
    { n1: {}, n2: { disk: '5Gi' } },
    'copies2',
    '0 of 2 nodes fit: 1 with too little free storage, 1 with too few other nodes for its replicas',
    'n1 has no node for its replica (n2 is 3 GiB short in directory d (each copy takes twice its size))',
    'lower the storage request of claim data to 2560Mi; it would then fit on n1',
  ],
  [
    { n1: {}, n2: { status: { replicates: false, lacks: { xfsprogs: 'mkfs.xfs was not found' } } } },
    'copies2',
    '0 of 2 nodes fit: 1 unable to replicate, 1 with too few other nodes for its replicas',
    'n1 has no node for its replica (n2 cannot replicate (it lacks xfsprogs))',
    'install xfsprogs on n2; it would then fit on n1',
  ],
  [
    { n1: {}, n2: {} },
    'copies4',
    '0 of 2 nodes fit: 2 with too few other nodes for its replicas',
    'n1 has nodes for only 1 of its 3 replicas (there is no other node)',
    'add 2 nodes, or ask for fewer copies with the annotation berth/copies; it would then fit on n1',
  ],
])('why says what keeps the copies from fitting (%#)', (nodes, className, message, nearest, advice) => {
  const scheduler = fleet(nodes, claimOf('data', '4Gi', className));
  expect(run(scheduler, [using('db', ['data'])]).bound).toEqual({});
  const why = explainWait(scheduler.state, using('db', ['data']));
  expect([why.message, why.nearest[0].message, why.advice]).toEqual([message, nearest, advice]);
});

test("why offers a failover when a replicated volume's node is gone", () => {
  const data = claimOf('data', '1Gi');
  const { state } = fleet({ n2: {} }, data, replicatedVolume(data, ['n1', 'n2']));
  expect(explainWait(state, using('db', ['data'])).advice).toBe(
    'bring back n1, which has its volume; or run "berth volume failover data", which loses the latest writes',
  );
});

test('a backup is restored only on a node with restic, which its replica does not need', () => {
  const data = claimOf('data', '1Gi', 'copies2', { fromBackup: { claim: 'old' } });
  const scheduler = fleet({ n1: { disk: '99Gi' }, n2: { status: { hasRestic: true } } }, data);
  expect(explainWait(scheduler.state, using('db', ['data'])).message).toBe('1 of 2 nodes fit: 1 without restic');
  run(scheduler, [using('db', ['data'])]);
  expect(nodesOfPod(scheduler, 'db')).toEqual(['n2', 'n1']);
});

test('copies that cannot be kept make a pod wait, and a malformed class with one copy works as it did', () => {
  const requestIn = (ledger: DiskLedger, parameters: Record<string, string>, rest = {}) => {
    ledger.set(storageClass('c', { volumeType: 'Directory', ...parameters }));
    const data = claimOf('data', '1Gi', 'c');
    ledger.set({ ...data, metadata: { ...data.metadata, ...rest } });
    const { fault, needs } = ledger.requestOf(user('db', mounts('data')));
    return fault?.message ?? needs[0].replication?.copies;
  };
  const ofPod = { ownerReferences: [{ kind: 'Pod', controller: true }] };
  expect(requestIn(new DiskLedger({ allowsForeignVolumes: true }), { copies: '2' })).toContain(
    'no replicas in Kubernetes',
  );
  expect(requestIn(ledgerOf(), { volumeType: 'LVM', copies: '2' })).toContain('LVM volumes cannot have replicas');
  expect(requestIn(ledgerOf(), { copies: '2', copyInterval: 'soon' })).toContain('the copyInterval of class c must be');
  expect(requestIn(ledgerOf(), { copies: 'two', failover: 'yes' })).toBeUndefined();
  expect(requestIn(ledgerOf(), { copies: '2' }, ofPod)).toBeUndefined();
  expect(requestIn(ledgerOf(), { failover: 'Automatic' })).toBe(1);
  expect(requestIn(ledgerOf(), { copies: '2' }, { annotations: { 'berth/copies': '3' } })).toBe(3);
});

test("a stored group's next replica is spread from the copies that stay, and avoids earlier copies", () => {
  const [a, b] = [claimOf('a', '1Gi'), claimOf('b', '1Gi')];
  const nodes = { n1: rack('a'), n2: rack('b'), n3: rack('b', '30Gi'), n4: rack('c', '20Gi') };
  const choose = (volumes, leaving: string[] = [], ...others) =>
    chooseGroupReplica(fleet(nodes, ...volumes, ...others).state, { volumes, pods: [], primary: 'n1', leaving });
  const whole = replicatedVolume(a, ['n1', 'n2']);
  expect(choose([whole])).toEqual({ node: 'n4' });
  expect(choose([whole], ['n2'])).toEqual({ node: 'n3' });
  expect(choose([whole, replicatedVolume(b, ['n1'])])).toEqual({ node: 'n2' });

  const promoted = withDiscarded(replicatedVolume(a, ['n1', 'n2', 'n3']), ['n3']);
  promoted.spec.dataGeneration = 2;
  const diverged = (state: string) => {
    const volume = replicatedVolume(b, ['n4'], { phase: 'Released', data: { state } });
    return { ...volume, spec: { ...volume.spec, divergedFrom: { volume: promoted.metadata } } };
  };
  expect(choose([promoted], [], diverged('Ready'))).toEqual({ node: 'n4' });
  expect(choose([promoted], [], diverged('Unknown')).blocker).toBe(
    'no node can take a replica: n3 has yet to wipe its discarded replica of pvc-uid-a; ' +
      'n4 has yet to set aside its diverged copy pvc-uid-b, which is Unknown',
  );
});

test("a preview shows a stored claim's new replicas, and which node keeps it from growing", () => {
  const stored = replicatedVolume(claimOf('a', '2Gi'), ['n1', 'n2']);
  const changed = claimOf('a', '4Gi');
  changed.metadata.annotations['berth/copies'] = '4';
  const { state } = fleet({ n1: {}, n2: { disk: '6Gi' }, n3: {}, n4: { disk: '3Gi' } }, stored, changed);
  const { replicas, warnings } = previewStoredClaims([changed], state);
  expect(replicas).toEqual([{ claim: 'default/a', node: 'n3' }]);
  expect(warnings.map(({ message }) => message)).toEqual([
    expect.stringContaining('it would not grow, since n2 is 2 GiB short'),
    expect.stringContaining('it would lack a replica, since no node can take a replica: n4 is 1 GiB short'),
  ]);
});

test('a burst of pods with replicas visits a few nodes for each, not the fleet', () => {
  const range = (length: number) => Array.from({ length }, (_, index) => index);
  const nodes = Object.fromEntries(range(200).map((index) => [`n${index}`, rack(`r${index % 10}`)]));
  const scheduler = fleet(nodes, ...range(330).map((index) => claimOf(`c${index}`, '1Gi', 'copies3')));
  const visits = vi.spyOn(scheduler.state.disks, 'spaceOn');
  const pods = range(330).map((index) => using(`db${Math.floor(index / 20)}-${index}`, [`c${index}`]));
  expect(Object.keys(run(scheduler, pods).bound)).toHaveLength(330);
  expect(visits.mock.calls.length / pods.length).toBeLessThan(60);
});
