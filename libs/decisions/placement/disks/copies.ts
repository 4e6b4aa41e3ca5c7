// Fits the second copies of volumes that moves and snapshots make.

import type { PersistentVolume } from '../../../../gen/berth/v1/volume_pb.ts';
import { metaOf } from '../../../model/resources/metadata.ts';
import { capacityBytes } from '../../../model/volumes/claims.ts';
import type { VolumeType } from '../../../model/volumes/classes.ts';
import { describeMisfit } from './explain-misfit.ts';
import type { VolumeNeed } from './request.ts';
import { requestFor, shapeOf } from './request.ts';
import type { PoolChoice } from './search.ts';
import { fitDisks } from './search.ts';
import type { NodeSpace } from './space.ts';
import type { StorageIndex } from './storage-index.ts';

export type CopyShape = Omit<VolumeNeed, 'name' | 'spdk'>;

/** What a second copy of the volume needs. A block volume may have been written to its very end, past its request. */
export function shapeOfCopy(volume: PersistentVolume, { classes }: StorageIndex): CopyShape {
  const { allocation, storageClassName = '', podVolume, volumeMode } = volume.spec ?? {};
  const type = allocation?.type as VolumeType;
  const storageClass = classes.get(storageClassName);
  const shape = storageClass && shapeOf(storageClass);
  const { pool, media } = shape?.type === type ? shape : { pool: (podVolume && allocation?.pool) || '', media: '' };
  const bytes = volumeMode === 'Block' ? Number(allocation?.bytes) : capacityBytes(volume);
  return { id: `copy ${metaOf(volume).name}`, type, bytes, pool, media };
}

/** A pool for each copy, or why they do not fit. */
export function fitCopies(shapes: readonly CopyShape[], space: NodeSpace): readonly PoolChoice[] | string {
  const request = requestFor(...shapes.map((shape) => ({ ...shape, name: shape.id, spdk: space.spdk })));
  const fit = fitDisks(request, space, 'spread');
  return fit.fits ? fit.choices : describeMisfit(request, space, fit);
}
