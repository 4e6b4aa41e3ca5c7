import { expect, test, vi } from 'vitest';
import { explainWait } from '../explain/why.ts';
import { node, type PodOptions, pod, replicas, run, schedulerOn } from '../placement.fixture.ts';
import type { Scheduler } from '../scheduler.ts';
import { claim, inventory, storageClass, usedGib, volumeOf } from './disks.fixture.ts';
import type { StorageObject } from './storage-index.ts';

function cluster(names: string[], objects: StorageObject[], strategy?: 'binpack'): Scheduler {
  const scheduler = schedulerOn(
    names.map((name) => node(name)),
    strategy,
  );
  for (const object of [storageClass('lvm'), ...objects]) scheduler.state.disks.set(object);
  return scheduler;
}

function using(name: string, claims: string[], { spec, ...options }: PodOptions = {}) {
  const volumes = claims.map((claimName) => ({ name: claimName, persistentVolumeClaim: { claimName } }));
  return pod(name, { ...options, spec: { volumes, ...spec } });
}

const range = (count: number) => Array.from({ length: count }, (_, index) => index);
const keptRoom = { pod: 'db-0', requests: { cpu: '3', pods: '1' } };

test.each([undefined, 'binpack'])(
  'replicas with a 1T and a 100G claim each get a node of their own (%s)',
  (strategy) => {
    const names = ['n1', 'n2', 'n3', 'n4'];
    const claims = range(3).flatMap((index) => [claim(`data${index}`, '1T'), claim(`log${index}`, '100G')]);
    const scheduler = cluster(
      names,
      [...names.map((name) => inventory(name, { big: '1.7T', small: '560G' })), ...claims],
      strategy,
    );
    const { bound } = run(
      scheduler,
      range(3).map((index) => using(`db-${index}`, [`data${index}`, `log${index}`])),
    );
    expect(new Set(Object.values(bound)).size).toBe(3);
    expect(Object.keys(bound).flatMap((uid) => scheduler.state.disks.reservationsOf(uid))).toHaveLength(6);
  },
);

test('eight pods at once get eight different devices', () => {
  const devices = range(4).map((index) => ({ name: `d${index}`, size: '100Gi' }));
  const claims = range(8).map((index) => claim(`c${index}`, '1Gi', { storageClassName: 'raw' }));
  const raw = storageClass('raw', { volumeType: 'Device', mediaType: 'ssd' });
  const scheduler = cluster(
    ['n1', 'n2'],
    [inventory('n1', {}, { devices }), inventory('n2', {}, { devices }), raw, ...claims],
  );
  const { bound } = run(
    scheduler,
    range(8).map((index) => using(`db-${index}`, [`c${index}`])),
  );
  const units = Object.keys(bound).flatMap((uid) => scheduler.state.disks.reservationsOf(uid));
  expect(new Set(units.map((unit) => `${unit.node} ${unit.pool}`)).size).toBe(8);
});

test('of five inline volumes of 3Gi a 10Gi node takes three, and a fourth once a pod has gone', () => {
  const scheduler = cluster(['n1'], [inventory('n1', { p: '10Gi' })]);
  const volumes = [{ name: 'tmp', csi: { driver: 'berth/local', volumeAttributes: { vgName: 'p', size: '3Gi' } } }];
  const pods = range(5).map((index) => pod(`job-${index}`, { spec: { volumes } }));
  expect(Object.keys(run(scheduler, pods).bound)).toEqual(['job-0', 'job-1', 'job-2']);
  expect(explainWait(scheduler.state, pods[3])).toMatchObject({
    message: '0 of 1 node fits: 1 with too little free storage',
    nearest: [{ message: 'n1 is 2 GiB short in volume group p', shortfall: { storage: '2Gi' } }],
  });
  scheduler.forget('job-0');
  expect(run(scheduler).bound).toEqual({ 'job-3': 'n1' });
});

test('a pod goes by free space, past nodes without the group', () => {
  const scheduler = cluster(
    ['bare', 'large', 'other', 'small'],
    [
      storageClass('named', { vgName: 'p' }),
      inventory('small', { p: '10Gi' }),
      inventory('large', { p: '100Gi' }),
      inventory('other', { q: '500Gi' }),
      volumeOf(claim('old', '50Gi'), 'large', 'p'),
      claim('a', '20Gi', { storageClassName: 'named' }),
      claim('b', '40Gi', { storageClassName: 'named' }),
    ],
  );
  expect(run(scheduler, [using('db', ['a'])]).bound).toEqual({ db: 'large' });
  expect(explainWait(scheduler.state, using('next', ['b']))).toMatchObject({
    message: '0 of 4 nodes fit: 2 without the kind of storage it needs, 2 with too little free storage',
    advice: 'lower the storage request of claim b to 30Gi; it would then fit on large',
  });
});

test('binpack takes the fuller disk and spread the emptier, but spread keeps replicas apart first', () => {
  const objects = [
    inventory('n1', { p: '1000Gi' }),
    inventory('n2', { p: '20Gi' }),
    claim('a', '10Gi'),
    claim('b', '10Gi'),
  ];
  const pods = [using('db-0', ['a']), using('db-1', ['b'])];
  expect(run(cluster(['n1', 'n2'], objects, 'binpack'), pods).bound).toEqual({ 'db-0': 'n2', 'db-1': 'n2' });
  expect(run(cluster(['n1', 'n2'], objects), pods).bound).toEqual({ 'db-0': 'n1', 'db-1': 'n2' });
});

test('each replica goes back to its own volume, or waits for that node', () => {
  const [a, b] = [claim('a', '1Gi'), claim('b', '1Gi')];
  const scheduler = cluster(['n1', 'n2'], [a, b, volumeOf(a, 'n2', 'p'), volumeOf(b, 'n1', 'p')]);
  expect(run(scheduler, [using('db-0', ['a']), using('db-1', ['b'])]).bound).toEqual({ 'db-0': 'n2', 'db-1': 'n1' });
  scheduler.state.removeNode('n2');
  expect(run(scheduler, [using('db-0', ['a'])]).bound).toEqual({});
  expect(explainWait(scheduler.state, using('db-0', ['a'])).advice).toBe('bring back n2, which has its volume');
});

test('a stopped pod gets its CPU back from a flood of any priority, and is not charged twice', () => {
  const [a, b] = [claim('a', '1Gi'), claim('b', '1Gi')];
  const scheduler = cluster(['n1'], [a, b, volumeOf(a, 'n1', 'p', { keptRoom }), volumeOf(b, 'n1', 'p', { keptRoom })]);
  const flood = range(4).map((index) => pod(`batch-${index}`, { requests: { cpu: '1' }, priority: 100 }));
  expect(Object.keys(run(scheduler, flood).bound)).toEqual(['batch-0']);
  expect(explainWait(scheduler.state, flood[1]).nearest[0].message).toContain('it keeps 3 for stopped pods');
  expect(run(scheduler, [using('db-0', ['a', 'b'], { requests: { cpu: '3500m' } })]).bound).toEqual({});
  expect(run(scheduler, [using('db-0', ['a', 'b'], { requests: { cpu: '3' } })])).toEqual({
    bound: { 'db-0': 'n1' },
    victims: [],
  });
  expect(scheduler.state.nodes.get('n1').used.get('cpu')).toBe(4_000);
  scheduler.noteChange();
  expect(run(scheduler)).toEqual({ bound: {}, victims: [] });
});

test('kept room is no use on a node that has since shrunk', () => {
  const data = claim('a', '1Gi');
  const scheduler = cluster(['n1'], [data, volumeOf(data, 'n1', 'p', { keptRoom })]);
  scheduler.state.setNode(node('n1', { size: { cpu: '2' } }));
  expect(run(scheduler, [using('db-0', ['a'], { requests: { cpu: '3' } })]).bound).toEqual({});
});

test('on a node that keeps more than it has, the first pod back runs, and the next is told what is missing', () => {
  const [a, b] = [claim('a', '1Gi'), claim('b', '1Gi')];
  const grown = volumeOf(b, 'n1', 'p', { keptRoom: { ...keptRoom, pod: 'db-1' } });
  const scheduler = cluster(['n1'], [a, b, volumeOf(a, 'n1', 'p', { keptRoom }), grown]);
  const pods = ['a', 'b'].map((name, index) => using(`db-${index}`, [name], { requests: { cpu: '3' } }));
  expect(run(scheduler, [...pods, pod('web', { requests: { cpu: '1' } })]).bound).toEqual({ 'db-0': 'n1' });
  expect(explainWait(scheduler.state, pods[1]).advice).toBe(
    "lower the pod's cpu request to 1; it would then fit on n1",
  );
  expect(explainWait(scheduler.state, pods[1]).nearest[0].message).toContain('is 2 cores short of cpu');
});

test('a pod waits for the exit of one that is stopping on its claim', () => {
  const data = claim('a', '1Gi');
  const scheduler = cluster(['n1'], [data, volumeOf(data, 'n1', 'p')]);
  scheduler.markBound(using('old', ['a'], { terminating: true }), 'n1');
  expect(run(scheduler, [using('new', ['a'])]).bound).toEqual({});
  expect(scheduler.queue.waiters.get('new').group.obstacle).toBe('claim a is still in use by old');
  scheduler.forget('old');
  expect(run(scheduler).bound).toEqual({ new: 'n1' });
});

test('a ReadWriteOncePod claim goes to one pod of a burst', () => {
  const scheduler = cluster(
    ['n1'],
    [inventory('n1', { p: '10Gi' }), claim('a', '1Gi', { accessModes: ['ReadWriteOncePod'] })],
  );
  expect(run(scheduler, [using('first', ['a']), using('second', ['a'])]).bound).toEqual({ first: 'n1' });
});

test('a gang without disk for all reserves none', () => {
  const scheduler = cluster(['n1'], [inventory('n1', { p: '10Gi' }), claim('a', '6Gi'), claim('b', '6Gi')]);
  const spec = { gang: { name: 'pair', minMembers: 2 } };
  expect(run(scheduler, [using('x', ['a'], { spec }), using('y', ['b'], { spec })]).bound).toEqual({});
  expect(usedGib(scheduler.state.disks, 'n1')).toEqual([0]);
});

test('a pod that waits for a large claim does not hold up one of the same spec with a small one', () => {
  const scheduler = cluster(['n1'], [inventory('n1', { p: '1Gi' }), claim('a', '50Gi'), claim('b', '5Gi')]);
  expect(run(scheduler, [using('db-0', ['a']), using('db-1', ['b'])]).bound).toEqual({});
  scheduler.state.disks.set(inventory('n1', { p: '10Gi' }));
  scheduler.noteChange();
  expect(run(scheduler).bound).toEqual({ 'db-1': 'n1' });
});

test('a pod with claims visits a few nodes, not all, and one without never touches the ledger', () => {
  const names = range(300).map((index) => `n${index}`);
  const claims = range(600).map((index) => claim(`c${index}`, '10Gi'));
  const scheduler = cluster(names, [...names.map((name) => inventory(name, { p: '100Gi' })), ...claims]);
  const [visits, reads] = [vi.spyOn(scheduler.state.disks, 'spaceOn'), vi.spyOn(scheduler.state.disks, 'requestOf')];
  expect(Object.keys(run(scheduler, replicas('web', 100)).bound)).toHaveLength(100);
  expect([visits.mock.calls, reads.mock.calls]).toEqual([[], []]);
  const pods = range(600).map((index) => using(`db${Math.floor(index / 20)}-${index}`, [`c${index}`]));
  expect(Object.keys(run(scheduler, pods).bound)).toHaveLength(600);
  expect(visits.mock.calls.length / pods.length).toBeLessThan(20);
});
