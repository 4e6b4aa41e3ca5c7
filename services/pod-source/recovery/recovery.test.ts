import { create } from '@bufbuild/protobuf';
import { describe, expect, test } from 'vitest';
import { Action } from '../../../gen/berth/internal/v1/storage_pb.ts';
import { BindingSchema, RestoreSchema, StoredPodSchema } from '../../../gen/berth/internal/v1/stored_pb.ts';
import { VolumeMoveSchema } from '../../../gen/berth/v1/volume_move_pb.ts';
import {
  PersistentVolumeClaimSchema,
  PersistentVolumeSchema,
  VolumeSnapshotSchema,
} from '../../../gen/berth/v1/volume_pb.ts';
import { fromBinary, toBinary } from '../../../libs/basics/codec/codec.ts';
import type { PodRecord } from '../../../libs/model/pods/pod-record.ts';
import { assemblePods } from '../../../libs/model/pods/pod-table.ts';
import { requireKind } from '../../../libs/model/resources/kinds.ts';
import type { Transaction } from '../../../libs/transport/store/operations.ts';
import { adoptPod, withdrawPod } from './pods.ts';
import { adoptSnapshot, adoptVolume, type StoredDisks } from './volumes.ts';

const restore = create(RestoreSchema, { backupRevision: 100n, epochStart: 1024n });
const handshake = { node: 'here', restore, mayOverrule: true };
const distrusted = { ...handshake, mayOverrule: false };

describe('pods', () => {
  const alone = { hasOwner: false, hasTemplate: false };

  function pod(uid: string, { node = '', revision = 50n, year = 2020, owner = '' }): PodRecord {
    const ownerReferences = owner ? [{ kind: owner, name: 'db', controller: true }] : [];
    const metadata = {
      namespace: 'shop',
      name: 'db-0',
      uid,
      creationTimestamp: `${year}-01-01T00:00:00Z`,
      ownerReferences,
    };
    const own = {
      key: 'shop/db-0',
      value: toBinary(StoredPodSchema, { metadata, spec: {} }),
      revision,
      deleted: false,
    };
    const binding = { ...own, key: 'shop/db-0#binding', value: toBinary(BindingSchema, { node }) };
    return assemblePods(node ? [own, binding] : [own])[0] as PodRecord;
  }
  const written = ([first]: Transaction) => first && fromBinary(StoredPodSchema, first.value).metadata;
  const newer = pod('newer', { revision: 200n, year: 2021, owner: 'StatefulSet' });

  test('a newer pod keeps its owner only if the store has that', () => {
    expect(written(adoptPod(newer, undefined, alone, handshake))).toMatchObject({
      uid: 'newer',
      ownerReferences: [],
      labels: { 'berth/after-backup': '1' },
    });
    const owned = adoptPod(newer, undefined, { ...alone, hasOwner: true }, handshake);
    expect(written(owned)?.ownerReferences).toHaveLength(1);
  });

  test('a pod that was deleted before the backup, on a node that had not heard, is not brought back', () => {
    expect(adoptPod(pod('stale', {}), undefined, alone, handshake)).toEqual([]);
  });

  test('of two pods with one name the later stays, and a node that came after the release displaces none', () => {
    expect(written(adoptPod(newer, pod('older', { node: 'there' }), alone, handshake))?.uid).toBe('newer');
    expect(adoptPod(newer, pod('newest', { node: 'there', year: 2022 }), alone, handshake)).toEqual([]);
    expect(adoptPod(newer, pod('older', { node: 'there' }), alone, distrusted)).toEqual([]);
  });

  test('a pod that was waiting at the backup is bound where it has run since, once', () => {
    const [, binding] = adoptPod(pod('a', {}), pod('a', {}), alone, handshake);
    expect(binding && fromBinary(BindingSchema, binding.value).node).toBe('here');
    expect(adoptPod(pod('a', {}), pod('a', { node: 'there' }), alone, handshake)).toEqual([]);
  });

  test('a pod that its node no longer has is left to its workload, or waits as a new one', () => {
    const actions = (transaction: Transaction) => transaction.map(({ action }) => Action[action]);
    expect(actions(withdrawPod(pod('a', { node: 'here', owner: 'Deployment' }), handshake))).not.toContain('PUT');
    const requeued = withdrawPod(pod('a', { node: 'here' }), handshake);
    expect(actions(requeued)).toEqual(['PUT', 'DELETE', 'DELETE']);
    expect(written(requeued)?.uid).not.toBe('a');
    expect(withdrawPod(pod('a', { node: 'here', revision: 2_000n }), handshake)).toEqual([]);
  });
});

describe('volumes', () => {
  const empty: StoredDisks = { volumes: new Map(), claims: new Map(), snapshots: new Map(), moves: [] };
  const objectsIn = (writes: Transaction) =>
    writes.map(({ collection, value }) => fromBinary(requireKind(collection).schema, value));

  function volume({ uid = 'uid-1', node = 'here', bytes = 1n, dataGeneration = 1, second = '' }) {
    const claimRef = { namespace: 'shop', name: 'data', uid: 'claim-1' };
    const places = { allocation: { node, bytes }, secondCopy: second ? { node: second } : undefined };
    const spec = { ...places, claimRef, dataGeneration, persistentVolumeReclaimPolicy: 'Delete' };
    return create(PersistentVolumeSchema, { metadata: { name: 'pv', uid }, spec, status: { phase: 'Bound' } });
  }
  const having = (stored: ReturnType<typeof volume>): StoredDisks => ({ ...empty, volumes: new Map([['pv', stored]]) });

  test('a newer volume is retained whatever its policy was, and gets its claim back', () => {
    expect(objectsIn(adoptVolume(volume({}), empty, handshake))).toMatchObject([
      { spec: { persistentVolumeReclaimPolicy: 'Retain' }, status: { phase: 'Bound' } },
      { metadata: { name: 'data', uid: 'claim-1' }, spec: { volumeName: 'pv' } },
    ]);
  });

  test("one whose name and claim are another's in the backup is kept beside that", () => {
    const claim = create(PersistentVolumeClaimSchema, { metadata: { uid: 'claim-0' } });
    const view = { ...having(volume({ uid: 'uid-0' })), claims: new Map([['shop/data', claim]]) };
    expect(objectsIn(adoptVolume(volume({}), view, handshake))).toMatchObject([
      { metadata: { name: 'pv-uid-1' }, status: { phase: 'Released' } },
    ]);
  });

  test('growth and a move are taken over, and an older copy is not', () => {
    const placed = (held: object, stored: object, by = handshake) =>
      objectsIn(adoptVolume(volume(held), having(volume(stored)), by));
    expect(placed({}, {})).toEqual([]);
    expect(placed({ bytes: 2n }, {})).toMatchObject([{ spec: { allocation: { bytes: 2n } } }]);
    expect(placed({ dataGeneration: 2 }, { node: 'there' })).toMatchObject([
      { spec: { allocation: { node: 'here' }, dataGeneration: 2 } },
    ]);
    expect(placed({}, { node: 'there', dataGeneration: 2 })).toEqual([]);
    expect(placed({ dataGeneration: 2 }, { node: 'there' }, distrusted)).toEqual([]);
  });

  test.each([
    ['was set to be retained', { persistentVolumeReclaimPolicy: 'Retain' }],
    ['went to another claim', { claimRef: { ...volume({}).spec?.claimRef, uid: 'claim-2' } }],
  ])("one that %s after the backup is not left to the backup's Delete", (_what, change) => {
    const held = { ...volume({}), spec: { ...volume({}).spec, ...change } };
    const [retained] = objectsIn(adoptVolume(held, having(volume({})), handshake));
    expect(retained).toMatchObject({
      metadata: { labels: { 'berth/after-backup': '1' } },
      spec: { persistentVolumeReclaimPolicy: 'Retain' },
    });
    expect(adoptVolume(held, having(retained), handshake)).toEqual([]);
  });

  test('a move that has switched since the backup goes on from there', () => {
    const status = { phase: 'Copying', source: 'there', destination: 'here', volumes: [{ uid: 'uid-1' }] };
    const moves = [create(VolumeMoveSchema, { metadata: { name: 'move' }, status })];
    const view = { ...having(volume({ node: 'there', second: 'here' })), moves };
    expect(objectsIn(adoptVolume(volume({ dataGeneration: 2, second: 'there' }), view, handshake))).toMatchObject([
      { spec: { allocation: { node: 'here' }, secondCopy: { node: 'there' } } },
      { status: { phase: 'Starting' } },
    ]);
  });

  test('a newer snapshot is stored once', () => {
    const held = create(VolumeSnapshotSchema, {
      metadata: { namespace: 'shop', name: 'a', uid: 'u' },
      status: { allocation: { node: 'here' } },
    });
    expect(objectsIn(adoptSnapshot(held, empty, handshake))).toMatchObject([{ metadata: { name: 'a', uid: 'u' } }]);
    expect(adoptSnapshot(held, { ...empty, snapshots: new Map([['shop/a', held]]) }, handshake)).toEqual([]);
  });
});
