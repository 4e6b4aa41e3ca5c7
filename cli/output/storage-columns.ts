import { claimHealth, snapshotHealth } from '../../libs/model/health/storage-health.ts';
import { formatList } from '../../libs/model/resources/cells.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { keyOf, metaOf } from '../../libs/model/resources/metadata.ts';
import { describeBytes } from '../../libs/model/resources/quantity.ts';
import { DEFAULT_CLASS_ANNOTATION, volumeTypeOf } from '../../libs/model/volumes/classes.ts';
import { describeMove } from '../../libs/model/volumes/move-progress.ts';
import { displayDataState, displayPhase } from '../../libs/model/volumes/volume-state.ts';
import { columns } from './kind-columns.ts';

function poolList(
  pools: readonly { name: string; allocatable: bigint }[] = [],
  offered: readonly string[] = [],
): string {
  const shown = pools.filter(({ name }) => offered.includes(name));
  return formatList(shown.map(({ name, allocatable }) => `${name} (${describeBytes(Number(allocatable))})`));
}

export const storageColumns = [
  columns(kinds.StorageClass, {
    PROVISIONER: ({ provisioner }) => provisioner,
    TYPE: volumeTypeOf,
    'RECLAIM POLICY': ({ reclaimPolicy }) => reclaimPolicy,
    EXPANDABLE: ({ allowVolumeExpansion }) => String(allowVolumeExpansion),
    DEFAULT: (each) => String(metaOf(each).annotations[DEFAULT_CLASS_ANNOTATION] === 'true'),
  }),
  columns(
    kinds.PersistentVolumeClaim,
    {
      STATUS: (claim) => claimHealth(claim).word,
      VOLUME: ({ spec }) => spec?.volumeName,
      CAPACITY: ({ status }) => status?.capacity.storage,
      STORAGECLASS: ({ spec }) => spec?.storageClassName,
      NODE: ({ status }) => status?.node,
    },
    { 'ACCESS MODES': ({ spec }) => formatList(spec?.accessModes), VOLUMEMODE: ({ spec }) => spec?.volumeMode },
  ),
  columns(
    kinds.PersistentVolume,
    {
      CAPACITY: ({ spec }) => spec?.capacity.storage,
      'RECLAIM POLICY': ({ spec }) => spec?.persistentVolumeReclaimPolicy,
      STATUS: displayPhase,
      DATA: displayDataState,
      CLAIM: ({ spec }) => spec?.claimRef && keyOf(spec.claimRef),
      NODE: ({ spec }) => spec?.allocation?.node,
      TYPE: ({ spec }) => spec?.allocation?.type,
    },
    {
      POOL: ({ spec }) => spec?.allocation?.pool,
      STORAGECLASS: ({ spec }) => spec?.storageClassName,
      PATH: ({ status }) => status?.data?.path,
    },
  ),
  columns(kinds.VolumeSnapshot, {
    READYTOUSE: (snapshot) =>
      snapshotHealth(snapshot).state === 'unknown' ? '<unknown>' : String(snapshot.status?.readyToUse ?? false),
    SOURCEPVC: ({ spec }) => spec?.source?.persistentVolumeClaimName,
    RESTORESIZE: ({ status }) => status?.restoreSize,
    NODE: ({ status }) => status?.allocation?.node,
    STATUS: (snapshot) => snapshotHealth(snapshot).word,
    ERROR: ({ status }) => status?.error?.message,
  }),
  columns(kinds.VolumeMove, {
    VOLUME: ({ spec }) => spec?.volumeName,
    FROM: ({ status }) => status?.source,
    STATUS: ({ status }) => status?.phase ?? 'Pending',
    PROGRESS: describeMove,
  }),
  columns(kinds.NodeLocalStorage, {
    'VOLUME GROUPS': ({ status }) =>
      poolList(status?.nodeStorageInfo?.volumeGroups, status?.filteredStorageInfo?.volumeGroups),
    DIRECTORIES: ({ status }) =>
      poolList(status?.nodeStorageInfo?.directories, status?.filteredStorageInfo?.directories),
    'MOUNT POINTS': ({ status }) => status?.filteredStorageInfo?.mountPoints.length ?? 0,
    DEVICES: ({ status }) => status?.filteredStorageInfo?.devices.length ?? 0,
  }),
];
