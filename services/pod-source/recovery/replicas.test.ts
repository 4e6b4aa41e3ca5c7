import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { RestoreSchema } from '../../../gen/berth/internal/v1/stored_pb.ts';
import { FailoverSchema, type PersistentVolume, PersistentVolumeSchema } from '../../../gen/berth/v1/volume_pb.ts';
import { fromBinary } from '../../../libs/basics/codec/codec.ts';
import { kinds, requireKind } from '../../../libs/model/resources/kinds.ts';
import { divergedVolumeOf, promoted } from '../../../libs/model/volumes/failover.ts';
import { adoptVolume } from './volumes.ts';

const restore = create(RestoreSchema, { backupRevision: 100n, epochStart: 1024n });

/** On `node`, with replicas given as "node id generation". */
function volume(
  node: string,
  replicas: string[],
  { dataGeneration = 1, resourceVersion = '200', fence, phase = 'Bound' } = {},
) {
  const copies = replicas
    .map((text) => text.split(' '))
    .map(([node, id, generation = '1']) => ({
      allocation: { node },
      role: 'Replica',
      id,
      generation: Number(generation),
    }));
  const claimRef = { namespace: 'shop', name: 'data', uid: 'claim' };
  return create(PersistentVolumeSchema, {
    metadata: { name: 'pv', uid: 'uid', resourceVersion },
    spec: { allocation: { node }, copies, claimRef, dataGeneration, replication: { copies: 2, fence } },
    status: { phase, provisioned: true },
  });
}

/** Runs each node's handshake in turn, and gives the store as one line for each volume. */
function afterReports(backup: PersistentVolume[], reports: [string, ...PersistentVolume[]][], mayOverrule = true) {
  const view = { volumes: new Map(backup.map((each) => [each.metadata.name, each])), claims: new Map(), moves: [] };
  for (const [node, ...held] of reports) {
    for (let round = 0; ; round++) {
      const writes = held.flatMap((each) => adoptVolume(each, view, { node, restore, mayOverrule }));
      if (writes.length === 0) break;
      expect(round, 'the handshake settles').toBeLessThan(5);
      for (const { collection, key, value } of writes) {
        const kind = requireKind(collection);
        (kind === kinds.PersistentVolume ? view.volumes : view.claims).set(key, fromBinary(kind.schema, value));
      }
    }
  }
  const lines = [...view.volumes.values()].map(({ spec }) => {
    const copies = spec.copies.map(({ role, allocation, id }) => `${role} ${allocation.node} ${id}`);
    const own = `${spec.divergedFrom ? 'diverged' : 'primary'} ${spec.allocation.node} ${spec.dataGeneration}`;
    return [own, ...copies, ...(spec.replication?.fence ? ['fenced'] : [])].join(', ');
  });
  return { lines: lines.sort(), claims: [...view.claims.values()] };
}

const ordersOf = (items) =>
  items.length < 2
    ? [items]
    : items.flatMap((first) => ordersOf(items.filter((each) => each !== first)).map((rest) => [first, ...rest]));

const original = volume('n1', ['n2 a', 'n3 b']);
const failedOver = promoted(original, create(FailoverSchema, { from: 'n1', to: 'n2', time: 'then' }));
const afterFailover = ['diverged n1 1', 'primary n2 2, Replica n3 b'];
const moved = volume('n2', ['n1 c 1', 'n3 b'], { dataGeneration: 2 });
const rebuilt = volume('n1', ['n3 b', 'n4 d']);
const fenced = volume('n1', ['n2 a'], {
  fence: { id: 'f', node: 'n2', nodeIsGone: true, term: 7n },
  resourceVersion: '50',
});

test.each([
  [
    'a newer volume',
    [],
    [
      ['n1', original],
      ['n2', original],
    ],
    ['primary n1 1, Replica n2 a, Replica n3 b'],
  ],
  ['one whose primary is dead', [], [['n2', original]], ['primary n1 1, Replica n2 a, Replica n3 b']],
  [
    'a failover that the old node missed',
    [original],
    [
      ['n1', original],
      ['n2', failedOver],
      ['n3', original],
    ],
    afterFailover,
  ],
  [
    'one that it learnt of',
    [original],
    [
      ['n1', divergedVolumeOf(original)],
      ['n2', failedOver],
    ],
    afterFailover,
  ],
  [
    'one that only a replica reports',
    [original],
    [
      ['n1', original],
      ['n3', failedOver],
    ],
    afterFailover,
  ],
  [
    'one of a newer volume',
    [],
    [
      ['n1', original],
      ['n2', failedOver],
      ['n3', failedOver],
    ],
    afterFailover,
  ],
  [
    'a move',
    [original],
    [
      ['n1', original],
      ['n2', moved],
    ],
    ['primary n2 2, Replica n1 c, Replica n3 b'],
  ],
  [
    'a rebuild',
    [original],
    [
      ['n1', rebuilt],
      ['n4', rebuilt],
    ],
    ['primary n1 1, Replica n3 b, Replica n4 d, Discarded n2 a'],
  ],
  ['a fence in the backup', [fenced], [['n2', fenced]], ['primary n1 1, Replica n2 a']],
  ['a node that is behind the backup', [rebuilt], [['n1', fenced]], ['primary n1 1, Replica n3 b, Replica n4 d']],
  ["a replica's word that its volume is being wiped", [], [['n2', volume('n1', ['n2 a'], { phase: 'Wiping' })]], []],
])('%s is recorded alike, whichever node reports first', (_what, backup, reports, expected) => {
  const sorted = (lines: string[]) => lines.map((line) => line.split(', ').sort());
  for (const order of ordersOf(reports)) expect(sorted(afterReports(backup, order).lines)).toEqual(sorted(expected));
});

test('a newer claim asks for the copies that its volume has', () => {
  expect(afterReports([], [['n1', original]]).claims[0].metadata.annotations).toEqual({ 'berth/copies': '2' });
});

test('a newer primary copy that cannot take over is kept, and is no longer a replica to be overwritten', () => {
  const { lines } = afterReports([original], [['n2', failedOver]], false);
  expect(lines).toEqual(['diverged n2 2', 'primary n1 1, Replica n3 b']);
});
