import { create } from '@bufbuild/protobuf';
import { describe, expect, test } from 'vitest';
import { claim, ledgerOf, mounts } from '../../../../libs/decisions/placement/disks/disks.fixture.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { withDiscarded } from '../../../../libs/model/volumes/copies.ts';
import { whyNotReplicable } from '../../../../libs/model/volumes/replicable.ts';
import { planReplicas } from './replica-plan.ts';
import { replicaStateOf } from './replica-state.ts';
import { planStatus, scrubEvents } from './replica-status.ts';
import { BUILDING, DELETED, group, member, replicated, silentFor } from './replicas.fixture.ts';
import { regrouped } from './replication-spec.ts';
import { withoutSpentCopies } from './spent-copies.ts';

describe('adding and discarding', () => {
  function outcome(...given: Parameters<typeof group>): string {
    const { addition, discards } = planReplicas(group(...given), { rebuildAfterMs: 1_000, canSend: () => true });
    const added = addition && `add ${addition.volumes.length} on ${addition.node ?? 'a new node'}`;
    const gone = [...discards].map(([{ spec }, nodes]) => `discard ${spec.claimRef.name} on ${nodes}`);
    return [added, ...gone].filter(Boolean).join(', ');
  }
  const two = (replicas, name = 'a') => member(name, replicas, { copies: 2 });
  const unknown = { state: 'Unknown' };
  const [lost, drained] = [{ n2: silentFor(1_000) }, { n2: { isDraining: true } }];
  const failing = { state: 'Failed', failingMs: 1_000, report: { failed: true } };
  const racks = { n1: { rack: 'x' }, n2: { rack: 'x' }, n3: { rack: 'y' } };

  test.each([
    ['has what it wants', [two({ n2: {} })], {}, ''],
    ['lacks a replica', [two({})], {}, 'add 1 on a new node'],
    ['has a replica that is away', [two({ n2: unknown })], { n2: silentFor(999) }, ''],
    ['has lost one', [two({ n2: unknown })], lost, 'add 1 on a new node'],
    ['had one on a deleted node', [two({ n2: unknown })], { n2: DELETED }, 'add 1 on a new node'],
    ['has one that keeps failing', [two({ n2: failing })], {}, 'add 1 on a new node'],
    ['is rebuilding one', [two({ n2: unknown, n3: BUILDING })], lost, ''],
    ['is rebuilding one under a new leader', [two({ n2: unknown, n3: BUILDING })], { n2: silentFor(0) }, ''],
    ['has rebuilt one', [two({ n2: unknown, n3: {} })], lost, 'discard a on n2'],
    ['got one back during the rebuild', [two({ n2: {}, n3: BUILDING })], {}, 'discard a on n3'],
    ['has one on a drained node', [two({ n2: {} })], drained, 'add 1 on a new node'],
    ['is replacing that', [two({ n2: {}, n3: BUILDING })], drained, ''],
    ['has only a late successor', [two({ n2: {}, n3: { state: 'Late' } })], drained, ''],
    ['has only an outdated successor', [two({ n2: {}, n3: { report: { generation: 0 } } })], drained, ''],
    ['has one on a cordoned node', [two({ n2: {} })], { n2: { isCordoned: true } }, ''],
    ['has one too many', [two({ n2: {}, n3: {} })], {}, 'discard a on n3'],
    ["has one too many, in the primary's rack", [two({ n2: {}, n3: {} })], racks, 'discard a on n2'],
    ['wants none', [member('a', { n2: {} }, { copies: 1 })], {}, 'discard a on n2'],
    ['wants none, and has a silent primary', [member('a', { n2: {} }, { copies: 1 })], { n1: silentFor(1) }, ''],
    ['has a new member', [two({ n2: {} }), two({}, 'b')], {}, 'add 2 on n2'],
    ['was two groups', [two({ n2: {} }), two({ n2: BUILDING, n3: {} }, 'b')], {}, ''],
    ['has become one', [two({ n2: {} }), two({ n3: {}, n2: {} }, 'b')], {}, 'discard b on n3'],
    [
      'wants more of one member',
      [member('a', { n2: {} }, { copies: 3 }), two({ n2: {} }, 'b')],
      {},
      'add 1 on a new node',
    ],
  ])('a group that %s', (_what, members, nodes, expected) => {
    expect(outcome(members, nodes)).toBe(expected);
  });

  test('a replica where the pod cannot run is replaced, and kept until then', () => {
    const rules = { whyPodsCannotRunOn: (node: string) => (node === 'n2' ? 'it has a taint' : undefined) };
    const stages = [{ n2: {} }, { n2: {}, n3: BUILDING }, { n2: {}, n3: {} }];
    expect(stages.map((each) => outcome([two(each)], {}, rules))).toEqual([
      'add 1 on a new node',
      '',
      'discard a on n2',
    ]);
  });

  test('an image outside a pool loses the replicas that it never filled, and then its clone', () => {
    const outside = member('a', { n2: BUILDING, n3: {}, n4: { report: undefined } });
    outside.volume.status.data.pooled = false;
    expect(outcome([outside])).toBe('discard a on n2');
    expect(withoutSpentCopies(withDiscarded(outside.volume, ['n2', 'n3', 'n4']), () => true).spec.copies).toEqual([]);
  });

  test('nothing is discarded during a move', () => {
    expect(outcome([two({ n2: {}, n3: BUILDING })], {}, { isMoving: true })).toBe('');
  });

  test('a discarded replica and the clones stay charged until it is wiped', () => {
    const volume = withDiscarded(replicated('a', ['n2'], { copies: 1 }), ['n2']);
    const roles = (isGone: boolean) =>
      withoutSpentCopies(volume, () => isGone).spec.copies.map(({ role, allocation }) => `${role} ${allocation.node}`);
    expect([roles(false), roles(true)]).toEqual([['Discarded n2', 'Clone n2'], []]);
  });
});

describe('status', () => {
  const volume = replicated('a', ['n2']);
  const node = create(kinds.Node.schema);
  const storing = (state: string) => ({
    ...volume,
    status: { ...volume.status, replicas: [{ node: 'n2', state, time: new Date(1_000).toISOString() }] },
  });

  test('without a report, an age comes only from a stored time that still means something', () => {
    const of = (stored: string) => replicaStateOf(storing(stored), { name: 'n2', node, report: undefined }, 61_000);
    expect([of('Current'), of('Late')]).toMatchObject([
      { state: 'Unknown', ageMs: undefined },
      { state: 'Unknown', ageMs: 60_000 },
    ]);
  });

  test('it is written, with an event, only when a state changes', () => {
    const first = planStatus(member('a', { n2: {} }), '', 0);
    const then = (replica) => planStatus({ ...member('a', { n2: replica }), volume: first.next }, '', 9_000);
    expect(first.events).toMatchObject([{ type: 'Normal', reason: 'ReplicaBuilt' }]);
    expect(then({ ageMs: 1 }).next).toBe(first.next);
    expect(then({ state: 'Unknown', isAwaited: true }).next).toBe(first.next);
    expect(then({ state: 'Late', ageMs: 40_000 }).events).toMatchObject([{ message: 'the replica on n2 is 40s old' }]);
  });

  test('a repair is reported once for each scrub', () => {
    const repaired = member('a', { n2: { report: { scrubbedAtMs: 5, repairedBytes: 4096 } } });
    expect([4, 5].map((seen) => scrubEvents(repaired, new Map([['a@n2', seen]])).length)).toEqual([1, 0]);
  });

  test.each([
    ['LVM', {}, {}, 'berth volume replace'],
    ['Directory', { sizeEnforced: false }, {}, 'plain folder'],
    ['Directory', { pooled: false }, {}, '"berth volume move a --to n1"'],
    ['Directory', {}, { replicates: false }, 'upgrade it'],
    ['Directory', {}, { replicates: false, lacks: { xfsprogs: 'mkfs.xfs is missing' } }, 'mkfs.xfs'],
  ])('a %s volume with %j on a node with %j is told what to do', (type, data, disks, remedy) => {
    const spec = { ...volume.spec, allocation: { node: 'n1', type } };
    const status = { ...volume.status, data: { ...volume.status.data, ...data } };
    expect(whyNotReplicable({ ...volume, spec, status }, { replicates: true, lacks: {}, ...disks })).toContain(remedy);
  });
});

test.each([
  ['share a pod are joined', ['g', 'h'], [['a', 'b']], ['b g']],
  ['share none are parted', ['g', 'g'], [['a'], ['b']], ['b new']],
  ['have no pod stay together', ['g', 'g'], [], []],
  ['have a pod for only one stay together', ['g', 'g'], [['a']], []],
])('volumes that %s', (_what, groups, claimsOfPods, expected) => {
  const volumes = ['a', 'b'].map((name, index) => replicated(name, ['n2'], { group: groups[index] }));
  const pods = claimsOfPods.map((claims) => ({
    claims,
    metadata: { namespace: 'default' },
    spec: { volumes: mounts(...claims) },
  }));
  const { storageIndex } = ledgerOf(...volumes, claim('a', '1Mi'), claim('b', '1Mi'));
  const usersOf = (key: string) => pods.filter(({ claims }) => claims.includes(key.split('/')[1]));
  const changed = regrouped(
    volumes.filter(({ spec }) => spec.replication.group === 'g'),
    { storageIndex, usersOf },
  );
  const nameOf = (name: string) => (groups.includes(name) ? name : 'new');
  expect(changed.map(({ spec }) => `${spec.claimRef.name} ${nameOf(spec.replication.group)}`)).toEqual(expected);
});
