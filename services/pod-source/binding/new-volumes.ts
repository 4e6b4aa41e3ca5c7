import { create } from '@bufbuild/protobuf';
import type { Operation } from '../../../gen/berth/internal/v1/storage_pb.ts';
import { type PersistentVolume, PersistentVolumeSchema, type VolumeCopy } from '../../../gen/berth/v1/volume_pb.ts';
import type { DiskAllocation } from '../../../libs/decisions/placement/disks/inventory.ts';
import { cloneBeside, replicaEntries } from '../../../libs/decisions/placement/disks/new-replicas.ts';
import { copiesNeeded, type DiskRequest, type VolumeNeed } from '../../../libs/decisions/placement/disks/request.ts';
import type { DiskReservation } from '../../../libs/decisions/placement/disks/reservations.ts';
import type { PoolChoice } from '../../../libs/decisions/placement/disks/search.ts';
import type { StorageIndex } from '../../../libs/decisions/placement/disks/storage-index.ts';
import { capacityKeptFor, keepsCapacityForPod } from '../../../libs/model/pods/kept-capacity.ts';
import type { PodRecord } from '../../../libs/model/pods/pod-record.ts';
import { metaOf, newMetadata } from '../../../libs/model/resources/metadata.ts';
import { putObject, targetOf } from '../../../libs/model/resources/object-operations.ts';
import { formatBytes } from '../../../libs/model/resources/quantity.ts';
import { inlineVolumeName, isEphemeral, volumeNameFor } from '../../../libs/model/volumes/claims.ts';
import { FS_TYPE_PARAMETER } from '../../../libs/model/volumes/classes.ts';
import { replicationFor } from '../../../libs/model/volumes/replication.ts';
import { check } from '../../../libs/transport/store/operations.ts';

/** Where the volumes are wanted, and for which pod, if any. */
interface VolumeTarget {
  readonly node: string;
  readonly pod?: PodRecord;
  readonly storageIndex: StorageIndex;
  /** The new volumes' own, which say where their replicas go. */
  readonly reservations: readonly DiskReservation[];
}

interface AllocatedNeed {
  readonly need: VolumeNeed;
  readonly allocation: DiskAllocation;
}

function copiesFor({ need, allocation }: AllocatedNeed, { reservations }: VolumeTarget): VolumeCopy[] {
  if (copiesNeeded(need) === 1) return [];
  const { replicas = [] } = reservations.find(({ id }) => id === need.id) ?? {};
  const { bytes } = allocation;
  return [cloneBeside(allocation, 1), ...replicas.flatMap((replica) => replicaEntries({ ...replica, bytes }, 1))];
}

/** New volumes join the group of their pod's other volumes, or else form one. */
function groupFor({ volumes, needs }: DiskRequest): string {
  const joined = volumes.map(({ spec }) => spec?.replication?.group).find(Boolean);
  return joined ?? volumeNameFor(needs.find(({ replication }) => replication)?.id ?? '');
}

function claimVolume(allocated: AllocatedNeed, target: VolumeTarget, request: DiskRequest): PersistentVolume {
  const { need, allocation } = allocated;
  const { pod, storageIndex } = target;
  const { claim, snapshot, replication } = need;
  const { namespace, name, uid } = metaOf(claim ?? {});
  const storageClass = storageIndex.classNamed(claim?.spec?.storageClassName);
  const source = snapshot && { ...metaOf(snapshot), ...snapshot.status };
  return create(PersistentVolumeSchema, {
    metadata: newMetadata({ name: volumeNameFor(uid) }),
    spec: {
      capacity: { storage: formatBytes(need.bytes) },
      accessModes: claim?.spec?.accessModes,
      claimRef: { kind: 'PersistentVolumeClaim', namespace, name, uid },
      // An ephemeral volume is named after a pod that will not come back, so retaining it would only leak space.
      persistentVolumeReclaimPolicy:
        allocation.bytes === 0 || (claim && isEphemeral(claim)) ? 'Delete' : storageClass?.reclaimPolicy,
      storageClassName: storageClass?.metadata?.name,
      volumeMode: claim?.spec?.volumeMode,
      mountOptions: storageClass?.mountOptions,
      allocation: { ...allocation, bytes: BigInt(allocation.bytes) },
      dataGeneration: 1,
      fsType: source?.fsType || storageClass?.parameters[FS_TYPE_PARAMETER],
      copies: copiesFor(allocated, target),
      replication: replication && replicationFor(storageClass, replication.copies, groupFor(request)),
      fromBackup: claim?.spec?.fromBackup,
      origin: source && {
        snapshot: { kind: 'VolumeSnapshot', namespace, name: source.name, uid: source.uid },
        node: source.allocation?.node,
        readOnly: allocation.bytes === 0,
      },
    },
    status: { phase: 'Bound', keptRoom: pod && claim && keepsCapacityForPod(claim) ? capacityKeptFor(pod) : undefined },
  });
}

function inlineVolume({ need, allocation }: AllocatedNeed, pod: PodRecord): PersistentVolume {
  const { name: podVolume, bytes, inline } = need;
  const { namespace, name, uid } = pod.metadata;
  return create(PersistentVolumeSchema, {
    metadata: newMetadata({ name: inlineVolumeName(uid, podVolume) }),
    spec: {
      capacity: { storage: formatBytes(bytes) },
      accessModes: ['ReadWriteOnce'],
      claimRef: { kind: 'Pod', namespace, name, uid },
      persistentVolumeReclaimPolicy: 'Delete',
      volumeMode: 'Filesystem',
      allocation: { ...allocation, bytes: BigInt(allocation.bytes) },
      dataGeneration: 1,
      fsType: inline?.fsType,
      podVolume,
    },
    status: { phase: 'Bound' },
  });
}

/** The writes that make a request's new volumes, and checks that the objects it was read from have not changed. */
export function volumeOperations(
  request: DiskRequest,
  choices: readonly PoolChoice[],
  target: VolumeTarget,
): Operation[] {
  const { node, pod, storageIndex } = target;
  const placed = [
    ...choices.map(({ need, pool, bytes }) => ({
      need,
      allocation: { node, type: pool.type, pool: pool.name, bytes: copiesNeeded(need) > 1 ? need.bytes : bytes },
    })),
    ...request.inPlace.map((need) => {
      const { type = '', pool = '' } = need.snapshot?.status?.allocation ?? {};
      return { need, allocation: { node, type, pool, bytes: 0 } };
    }),
  ];
  const reliedOn = [
    ...placed.flatMap(({ need }) => [need.claim, need.snapshot]),
    ...request.volumes.flatMap((volume) => [volume, storageIndex.claimOf(volume)]),
  ];
  return [
    ...reliedOn.flatMap((object) => (object ? [check(targetOf(object))] : [])),
    ...placed.map((each) =>
      putObject(each.need.inline && pod ? inlineVolume(each, pod) : claimVolume(each, target, request)),
    ),
  ];
}
