import type { VolumeSnapshotSpec } from '../../../../gen/berth/v1/volume_pb.ts';
import { snapshotHealth } from '../../../model/health/storage-health.ts';
import type { Field } from '../../../model/resources/field.ts';
import { kinds } from '../../../model/resources/kinds.ts';
import { markDeleted, removeObject } from '../../../model/resources/object-operations.ts';
import { checkName, nameForms } from '../../admission/names.ts';
import { isPresent } from '../../admission/values.ts';
import { defineKind } from '../definition.ts';

function admitVolumeSnapshot(spec: VolumeSnapshotSpec, field: Field): void {
  if (!isPresent(spec.source, field.at('source'))) return;
  checkName(spec.source.persistentVolumeClaimName, field.at('source.persistentVolumeClaimName'), nameForms.subdomain);
  if (spec.volumeSnapshotClassName !== '')
    field.at('volumeSnapshotClassName').warn('is ignored: there are no snapshot classes');
}

export const volumeSnapshotDefinition = defineKind(kinds.VolumeSnapshot, {
  admitSpec: admitVolumeSnapshot,
  immutable: ['spec'],
  needsCleanup: true,
  // Force is the operator's word that the snapshot's node is gone for good.
  delete: ({ object }, { force }) => (force ? [removeObject(object)] : markDeleted(object)),
  health: snapshotHealth,
  columns: {
    READYTOUSE: (snapshot) =>
      snapshotHealth(snapshot).state === 'unknown' ? '<unknown>' : String(snapshot.status?.readyToUse ?? false),
    SOURCEPVC: ({ spec }) => spec?.source?.persistentVolumeClaimName,
    RESTORESIZE: ({ status }) => status?.restoreSize,
    NODE: ({ status }) => status?.allocation?.node,
    STATUS: (snapshot) => snapshotHealth(snapshot).word,
    ERROR: ({ status }) => status?.error?.message,
  },
  columnsShowHealth: true,
});
