import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { PersistentVolumeSchema } from '../../../gen/berth/v1/volume_pb.ts';
import { arePeers, leaseStartMs, renewalByControlPlane, renewalByReplica } from './lease.ts';

const copy = (node: string, role = 'Replica') => ({ role, allocation: { node } });
const volume = (spec: object = {}) =>
  create(PersistentVolumeSchema, {
    metadata: { uid: 'uid' },
    spec: {
      allocation: { node: 'p' },
      dataGeneration: 2,
      copies: [copy('r'), copy('s'), copy('x', 'Discarded')],
      ...spec,
    },
  });
const request = { uid: 'uid', generation: 2, caller: 'p' };
const fenced = (node: string) => volume({ replication: { fence: { node } } });
const outcomeOf = ({ granted = false, superseded = false }) =>
  granted ? 'granted' : superseded ? 'superseded' : 'refused';

test.each([
  ['the primary', volume(), request, 'granted', 'granted'],
  ['another node', volume(), { ...request, caller: 's' }, 'refused', 'refused'],
  ['another volume of that name', volume(), { ...request, uid: 'other', generation: 1 }, 'refused', 'refused'],
  ['a volume that is gone', undefined, request, 'refused', 'refused'],
  ['an earlier generation', volume(), { ...request, generation: 1 }, 'superseded', 'superseded'],
  ['a later generation', volume(), { ...request, generation: 3 }, 'refused', 'refused'],
  ['a fence that names the replica', fenced('r'), request, 'refused', 'refused'],
  ['a fence that names another', fenced('s'), request, 'refused', 'granted'],
  ['a discarded replica', volume({ copies: [copy('r', 'Discarded')] }), request, 'granted', 'refused'],
])('a renewal for %s', (_, stored, asked, byControlPlane, byReplica) => {
  expect(outcomeOf(renewalByControlPlane(stored, asked, { isRestoreHeld: false }))).toBe(byControlPlane);
  expect(outcomeOf(renewalByReplica(stored, asked, { node: 'r' }))).toBe(byReplica);
});

test('a restored store renews nothing, nor does a node whose copy is ahead of its PodSnapshot', () => {
  expect(outcomeOf(renewalByControlPlane(volume(), request, { isRestoreHeld: true }))).toBe('refused');
  const awaiting = (name: string) =>
    outcomeOf(renewalByControlPlane(volume(), request, { isRestoreHeld: false, isAwaited: (node) => node === name }));
  expect(['p', 'r', 'x', 'z'].map(awaiting)).toEqual(['refused', 'refused', 'refused', 'granted']);
  expect(outcomeOf(renewalByReplica(volume(), request, { node: 'r', generation: 3 }))).toBe('refused');
});

test('a lease runs from the control plane or from the slowest replica, and no replicas renew nothing', () => {
  const startOf = (byNode: object, { spec } = volume()) =>
    leaseStartMs(spec, { byControlPlane: 1, byNode: new Map(Object.entries(byNode)) });
  expect([startOf({ r: 5, s: 3 }), startOf({ r: 5, x: 5 }), startOf({ r: 5 }, volume({ copies: [] }))]).toEqual([
    3, 1, 1,
  ]);
});

test("a volume's primary and replicas are peers, and nobody else", () => {
  const pairs = ['pr', 'rp', 'rs', 'pp', 'px', 'zp'];
  expect(pairs.filter(([one = '', other = '']) => arePeers(volume().spec, one, other))).toEqual(['pr', 'rp', 'rs']);
});
