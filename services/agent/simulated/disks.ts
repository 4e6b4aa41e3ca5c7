import { create } from '@bufbuild/protobuf';
import { DataReportSchema, type PodSnapshot } from '../../../gen/berth/internal/v1/node_pb.ts';
import { type DataState, DataStateSchema, type NodeDisks, NodeDisksSchema } from '../../../gen/berth/v1/volume_pb.ts';
import { keyOf, metaOf } from '../../../libs/model/resources/metadata.ts';
import type { SimulatedDisk } from '../../../libs/model/volumes/simulated-disk.ts';
import type { StatusReporter } from '../protocol/status-reporter.ts';

const MESSAGE = 'simulated: there is no data';

export function describeSimulatedDisks(disks: readonly SimulatedDisk[]): NodeDisks | undefined {
  if (disks.length === 0) return undefined;
  const all = disks.map((disk, index) => ({ ...disk, total: BigInt(disk.bytes), name: `/simulated/disk${index + 1}` }));
  const ofType = (...types: string[]) => all.filter(({ type }) => types.includes(type));
  const pools = (type: string) => ofType(type).map(({ label: name, total }) => ({ name, allocatable: total }));
  const mountPoints = ofType('MountPoint').map(({ name, total }) => ({ name: `${name}.mount`, device: name, total }));
  return create(NodeDisksSchema, {
    nodeStorageInfo: {
      volumeGroups: pools('LVM').map((pool) => ({ ...pool, total: pool.allocatable })),
      directories: pools('Directory'),
      mountPoints: mountPoints.map((mountPoint) => ({ ...mountPoint, fsType: 'ext4' })),
      deviceInfo: ofType('MountPoint', 'Device').map(({ name, total, label }) => ({ name, total, mediaType: label })),
    },
    replicates: ofType('Directory').length > 0,
    filteredStorageInfo: {
      volumeGroups: pools('LVM').map(({ name }) => name),
      directories: pools('Directory').map(({ name }) => name),
      mountPoints: mountPoints.map(({ name }) => name),
      devices: ofType('Device').map(({ name }) => name),
    },
  });
}

/** Reports each volume and snapshot made, grown or wiped as soon as it is asked to be. */
export function simulateVolumes(node: string, wanted: PodSnapshot, reporter: StatusReporter): void {
  const dataOf = (isWiping: boolean, bytes?: bigint, pooled = false): DataState =>
    create(DataStateSchema, {
      state: isWiping ? 'Wiped' : 'Ready',
      bytes,
      pooled,
      sizeEnforced: pooled,
      message: MESSAGE,
    });
  for (const volume of wanted.volumes) {
    const { allocation, dataGeneration } = volume.spec ?? {};
    const isWiping = volume.status?.phase === 'Wiping';
    const { state, bytes, pooled } = volume.status?.data ?? {};
    const isPooled = allocation?.type === 'Directory';
    const isKnown = state === 'Ready' && bytes === allocation?.bytes && pooled === isPooled;
    if (allocation?.node !== node || (isKnown && !isWiping)) continue;
    const { name, uid } = metaOf(volume);
    const data = dataOf(isWiping, allocation.bytes, isPooled);
    reporter.reportData('volumes', create(DataReportSchema, { key: name, uid, dataGeneration, data }));
  }
  for (const snapshot of wanted.volumeSnapshots) {
    const { readyToUse, wiping = false } = snapshot.status ?? {};
    if (readyToUse && !wiping) continue;
    const report = { key: keyOf(metaOf(snapshot)), uid: metaOf(snapshot).uid, data: dataOf(wiping) };
    reporter.reportData('volumeSnapshots', create(DataReportSchema, report));
  }
}
