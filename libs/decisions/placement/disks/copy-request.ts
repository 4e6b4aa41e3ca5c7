import type { PersistentVolume } from '../../../../gen/berth/v1/volume_pb.ts';
import { metaOf } from '../../../model/resources/metadata.ts';
import { capacityBytes } from '../../../model/volumes/claims.ts';
import type { VolumeType } from '../../../model/volumes/classes.ts';
import { shapeOf, type VolumeNeed } from './request.ts';
import type { StorageIndex } from './storage-index.ts';

/** The room that a second copy takes. A raw volume may have been written to its very end, past what was asked for. */
export function shapeOfCopy(volume: PersistentVolume, { classes }: StorageIndex): Omit<VolumeNeed, 'name' | 'spdk'> {
  const { allocation, storageClassName = '', podVolume, volumeMode } = volume.spec ?? {};
  const type = allocation?.type as VolumeType;
  const storageClass = classes.get(storageClassName);
  const shape = storageClass && shapeOf(storageClass);
  const { pool, media } = shape?.type === type ? shape : { pool: (podVolume && allocation?.pool) || '', media: '' };
  const bytes = volumeMode === 'Block' ? Number(allocation?.bytes) : capacityBytes(volume);
  return { id: `copy ${metaOf(volume).name}`, type, bytes, pool, media };
}
