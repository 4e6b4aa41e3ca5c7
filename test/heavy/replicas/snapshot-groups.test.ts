import { randomUUID } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { type VolumeSnapshot, VolumeSnapshotSchema } from '../../../gen/berth/v1/volume_pb.ts';
import { metaOf } from '../../../libs/model/resources/metadata.ts';
import { SNAPSHOT_GROUP_ANNOTATION, SNAPSHOT_GROUP_SIZE_ANNOTATION } from '../../../libs/model/volumes/replication.ts';
import { reconcileSnapshot } from '../../../services/agent/disks/capture/snapshots.ts';
import type { DiskContext } from '../../../services/agent/disks/context.ts';
import type { CopyPlace } from '../../../services/agent/disks/copies/records.ts';
import { makeDataFolder } from '../../../services/agent/disks/drivers/file-system.ts';
import { keepWriting, newPlace, usePool } from './pool.ts';

const pool = usePool();

function snapshotOf({ id, type, pool, bytes, block }: CopyPlace, name: string): VolumeSnapshot {
  const annotations = { [SNAPSHOT_GROUP_ANNOTATION]: 'nightly', [SNAPSHOT_GROUP_SIZE_ANNOTATION]: '4' };
  return create(VolumeSnapshotSchema, {
    // The uids are in the order of the names.
    metadata: { name, uid: name + randomUUID().slice(1), annotations },
    status: { volume: { uid: id }, volumeMode: block ? 'Block' : '', allocation: { type, pool, bytes: BigInt(bytes) } },
  });
}

test('a group of snapshots waits for all its members, and holds one instant of the pooled images', async () => {
  const { copies } = pool;
  const volumes = [await pool.newVolume(), await pool.newVolume(), await pool.newVolume({ block: true })];
  const folder = await copies.records.save({ ...newPlace(), stage: 'ready', generation: 1, users: [] });
  await makeDataFolder(join((await copies.pools.openDirectory('default')).path, folder.id));
  const [{ stamp }] = await copies.captures.capture([volumes[0]]);

  const group = [...volumes, folder].map((volume, index) => snapshotOf(volume, `${index}`));
  const snapshots = new Map<string, VolumeSnapshot>();
  const revisited: string[] = [];
  const { signal } = new AbortController();
  const parts = { node: 'n1', copies, signal, wanted: () => ({ snapshots }), revisit: (id) => revisited.push(id) };
  const context = parts as unknown as DiskContext;
  function reconcile(snapshot: VolumeSnapshot) {
    snapshots.set(metaOf(snapshot).uid, snapshot);
    return copies.withLock(metaOf(snapshot).uid, () => reconcileSnapshot(context, snapshot));
  }
  for (const [index, snapshot] of group.slice(0, -1).entries()) {
    const message = expect.stringContaining(`${index + 1} of 4`);
    expect(await reconcile(snapshot)).toMatchObject({ state: 'Pending', message });
  }
  expect(await reconcile(group[3])).toMatchObject({ state: 'Pending' });
  expect(revisited).toEqual([metaOf(group[0]).uid]);

  // Each round's number goes to one volume after another, so at any instant they are at most one round apart.
  const fileIn = (path: string, index: number) => (index === 2 ? path : join(path, 'round'));
  const step = 'for (const fd of fds) { fs.writeSync(fd, String(round).padStart(9), 0); fs.fdatasyncSync(fd); }';
  const stop = await keepWriting(
    volumes.map(({ path }, index) => fileIn(path, index)),
    'w',
    step,
  );
  const states = [];
  for (const snapshot of group) states.push(await reconcile(snapshot));
  await stop();
  expect(states.map(({ state }) => state)).toEqual(Array(4).fill('Ready'));
  expect(states.map(({ message }) => message)).toEqual(['', '', '', expect.stringContaining('same instant')]);
  const rounds = states.slice(0, 3).map(({ path }, index) => Number(readFileSync(fileIn(path, index)).subarray(0, 9)));
  expect(rounds[2]).toBeGreaterThan(0);
  expect(rounds).toEqual(rounds.toSorted((a, b) => b - a));
  expect(rounds[0] - rounds[2]).toBeLessThanOrEqual(1);

  // The first volume's clone is as its last capture left it.
  expect(await copies.captures.capture([volumes[0]])).toMatchObject([{ since: stamp, changed: expect.any(Array) }]);
  await expect(reconcile(snapshotOf(folder, '9'))).rejects.toThrow('its group was taken without it');
});
