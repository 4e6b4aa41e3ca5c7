import { create } from '@bufbuild/protobuf';
import type { Operation } from '../../../gen/berth/internal/v1/storage_pb.ts';
import { type PersistentVolume, PersistentVolumeSchema } from '../../../gen/berth/v1/volume_pb.ts';
import type { DiskAllocation } from '../../../libs/decisions/placement/disks/inventory.ts';
import type { DiskRequest, VolumeNeed } from '../../../libs/decisions/placement/disks/request.ts';
import type { PoolChoice } from '../../../libs/decisions/placement/disks/search.ts';
import type { StorageIndex } from '../../../libs/decisions/placement/disks/storage-index.ts';
import { capacityKeptFor, keepsCapacityForPod } from '../../../libs/model/pods/kept-capacity.ts';
import type { PodRecord } from '../../../libs/model/pods/pod-record.ts';
import { metaOf, newMetadata } from '../../../libs/model/resources/metadata.ts';
import { putObject, targetOf } from '../../../libs/model/resources/object-operations.ts';
import { formatBytes } from '../../../libs/model/resources/quantity.ts';
import { inlineVolumeName, isEphemeral, volumeNameFor } from '../../../libs/model/volumes/claims.ts';
import { FS_TYPE_PARAMETER } from '../../../libs/model/volumes/classes.ts';
import { check } from '../../../libs/transport/store/operations.ts';

/** Where the volumes are wanted, and for which pod, if any. */
interface VolumeTarget {
  readonly node: string;
  readonly pod?: PodRecord;
  readonly storageIndex: StorageIndex;
}

interface AllocatedNeed {
  readonly need: VolumeNeed;
  readonly allocation: DiskAllocation;
}

function claimVolume({ need, allocation }: AllocatedNeed, { pod, storageIndex }: VolumeTarget): PersistentVolume {
  const { claim, snapshot } = need;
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
      allocation: { node, type: pool.type, pool: pool.name, bytes },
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
    ...placed.map((each) => putObject(each.need.inline && pod ? inlineVolume(each, pod) : claimVolume(each, target))),
  ];
}
