import type { NodeLocalStorage } from '../../../gen/berth/v1/volume_pb.ts';

/** The disks that a node was told to offer and cannot, each with the node's reason. */
export function faultyDisksOf({ status }: NodeLocalStorage): { name: string; message: string }[] {
  const { volumeGroups = [], mountPoints = [], deviceInfo = [], directories = [] } = status?.nodeStorageInfo ?? {};
  return [...volumeGroups, ...mountPoints, ...deviceInfo, ...directories].filter(
    ({ condition }) => condition === 'DiskFault',
  );
}
