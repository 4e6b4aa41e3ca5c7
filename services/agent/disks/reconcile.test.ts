import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { PersistentVolumeSchema } from '../../../gen/berth/v1/volume_pb.ts';
import { temporaryFolder } from '../../../test/support/services.ts';
import type { DiskContext } from './context.ts';
import { openRecords } from './copies/records.ts';
import { reconcileVolume } from './reconcile.ts';

/** A plain file stands in for the disk, so that this needs no root. */
async function nodeWithRawDisk() {
  const folder = await temporaryFolder();
  const disk = join(folder, 'disk');
  writeFileSync(disk, '');
  const copies = {
    records: await openRecords(join(folder, 'records')),
    attach: async () => ({ path: disk, sizeEnforced: true }),
    driverOf: () => ({}),
    wipe: async () => writeFileSync(disk, ''),
  };
  const context = { node: 'n1', copies, usersOf: () => [] } as unknown as DiskContext;
  const spec = { volumeMode: 'Block', dataGeneration: 1, allocation: { node: 'n1', type: 'Device', pool: disk } };
  const reconcile = (uid: string, status: object = { provisioned: true }) =>
    reconcileVolume(context, create(PersistentVolumeSchema, { metadata: { uid }, spec, status }), false);
  return { disk, reconcile };
}

test('a raw volume from a backup neither gets nor wipes a disk that has gone to a newer volume', async () => {
  const { disk, reconcile } = await nodeWithRawDisk();
  writeFileSync(disk, 'newer data');
  await reconcile('newer');
  await expect(reconcile('older')).rejects.toThrow('now holds another volume, newer');
  expect(await reconcile('older', { provisioned: true, phase: 'Wiping' })).toMatchObject({ state: 'Wiped' });
  expect(readFileSync(disk, 'utf8')).toBe('newer data');
});

test('a raw volume with no record is taken back, unless its disk has been wiped', async () => {
  const { disk, reconcile } = await nodeWithRawDisk();
  await expect(reconcile('volume')).rejects.toThrow('is blank');
  writeFileSync(disk, 'data');
  expect(await reconcile('volume')).toMatchObject({ state: 'Ready', path: disk });
});
