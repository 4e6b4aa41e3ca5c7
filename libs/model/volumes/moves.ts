import type { VolumeMove } from '../../../gen/berth/v1/volume_move_pb.ts';
import type { PersistentVolume } from '../../../gen/berth/v1/volume_pb.ts';

/** On a move that a drain started, the node being drained. Uncordoning that node cancels the move. */
export const DRAIN_ANNOTATION = 'berth/drain';

/** On a cordoned node whose drain takes its data along, so that its replicas are replaced. Uncordoning removes it. */
export const DRAINS_REPLICAS_ANNOTATION = 'berth/drain-replicas';

/** On a volume: the uid of a move that ended while its source was out of the cluster. The source drops that seal. */
export const ENDED_MOVE_ANNOTATION = 'berth/ended-move';

const DEFAULT_MAX_PAUSE_SECONDS = 60;

export function maxPauseMsOf(maxPauseSeconds: number | undefined): number {
  return 1000 * (maxPauseSeconds || DEFAULT_MAX_PAUSE_SECONDS);
}

/** True of a disk image outside its node's pool. A move to the node that it is already on takes it into the pool. */
export function canEnterPool({ spec, status }: PersistentVolume): boolean {
  return spec?.allocation?.type === 'Directory' && Boolean(status?.data?.sizeEnforced) && !status?.data?.pooled;
}

export function isMoveOver({ status }: VolumeMove): boolean {
  return ['Succeeded', 'Cancelled', 'Failed'].includes(status?.phase ?? '');
}

export function hasSwitched({ status }: VolumeMove): boolean {
  return ['Starting', 'Freeing', 'Succeeded'].includes(status?.phase ?? '');
}
