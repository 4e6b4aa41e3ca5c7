import type { VolumeMove } from '../../../gen/berth/v1/volume_move_pb.ts';
import type { PersistentVolume } from '../../../gen/berth/v1/volume_pb.ts';
import type { Catalogue } from '../../decisions/placement/disks/catalogue.ts';
import { type Need, shapeOf } from '../../decisions/placement/disks/request.ts';
import { metaOf } from '../resources/metadata.ts';
import { capacityBytes } from './claims.ts';
import type { VolumeType } from './classes.ts';

/** On a move that a drain started, the node being drained. Uncordoning that node cancels the move. */
export const DRAIN_ANNOTATION = 'berth/drain';

/** On a volume, the uid of a move that ended while its source was out of the cluster. The source drops that seal. */
export const ENDED_MOVE_ANNOTATION = 'berth/ended-move';

const DEFAULT_MAX_PAUSE_SECONDS = 60;

export function maxPauseMsOf(maxPauseSeconds: number | undefined): number {
  return 1000 * (maxPauseSeconds || DEFAULT_MAX_PAUSE_SECONDS);
}

/** Whether it is an image outside its node's pool. Such a volume can be moved to the node that it is on. */
export function canEnterPool({ spec, status }: PersistentVolume): boolean {
  return spec?.allocation?.type === 'Directory' && Boolean(status?.data?.sizeEnforced) && !status?.data?.pooled;
}

export function isOver({ status }: VolumeMove): boolean {
  return ['Succeeded', 'Cancelled', 'Failed'].includes(status?.phase ?? '');
}

export function hasSwitched({ status }: VolumeMove): boolean {
  return ['Starting', 'Freeing', 'Succeeded'].includes(status?.phase ?? '');
}

/** The room that a second copy takes. A raw volume may have been written to its very end, past what was asked for. */
export function shapeOfCopy(volume: PersistentVolume, { classes }: Catalogue): Omit<Need, 'name' | 'spdk'> {
  const { allocation, storageClassName = '', podVolume, volumeMode } = volume.spec ?? {};
  const type = allocation?.type as VolumeType;
  const storageClass = classes.get(storageClassName);
  const shape = storageClass && shapeOf(storageClass);
  const { pool, media } = shape?.type === type ? shape : { pool: (podVolume && allocation?.pool) || '', media: '' };
  const bytes = volumeMode === 'Block' ? Number(allocation?.bytes) : capacityBytes(volume);
  return { id: `copy ${metaOf(volume).name}`, type, bytes, pool, media };
}
