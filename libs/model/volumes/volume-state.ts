import type { PersistentVolume, PersistentVolumeClaim } from '../../../gen/berth/v1/volume_pb.ts';

export function displayPhase({ metadata, status }: PersistentVolume | PersistentVolumeClaim): string {
  return metadata?.deletionTimestamp && status?.phase !== 'Wiping' ? 'Terminating' : (status?.phase ?? 'Pending');
}

export function displayDataState({ status }: PersistentVolume): string {
  const { state = 'Preparing', sizeEnforced } = status?.data ?? {};
  return state === 'Ready' && !sizeEnforced ? 'Ready,SizeNotEnforced' : state;
}
