import { equals } from '@bufbuild/protobuf';
import { type PersistentVolume, type VolumeSpec, VolumeSpecSchema } from '../../../../gen/berth/v1/volume_pb.ts';
import { BerthError } from '../../../basics/errors/berth-error.ts';
import { volumeHealth } from '../../../model/health/storage-health.ts';
import { formatList } from '../../../model/resources/cells.ts';
import type { Field } from '../../../model/resources/field.ts';
import { kinds } from '../../../model/resources/kinds.ts';
import { keyOf, metaOf } from '../../../model/resources/metadata.ts';
import { markDeleted, removeObject } from '../../../model/resources/object-operations.ts';
import { replicaNodesOf } from '../../../model/volumes/copies.ts';
import { displayDataState, displayPhase } from '../../../model/volumes/volume-state.ts';
import type { Transaction } from '../../../transport/store/operations.ts';
import { RECLAIM_POLICIES } from '../../admission/claims.ts';
import { checkResourceList } from '../../admission/names.ts';
import { checkChoice } from '../../admission/values.ts';
import { defineKind } from '../definition.ts';
import type { Stored } from '../kind-storage.ts';
import type { DeletionRequest } from '../requests.ts';

function admitPersistentVolume(spec: VolumeSpec, field: Field, existing?: PersistentVolume): void {
  spec.persistentVolumeReclaimPolicy ||= 'Retain';
  checkChoice(spec.persistentVolumeReclaimPolicy, field.at('persistentVolumeReclaimPolicy'), RECLAIM_POLICIES);
  checkResourceList(spec.capacity, field.at('capacity'));
  const before = existing?.spec;
  if (before === undefined) return;
  const mayLoseClaim = existing?.status?.phase === 'Released' && spec.claimRef === undefined;
  const { persistentVolumeReclaimPolicy } = spec;
  const allowed = { ...before, persistentVolumeReclaimPolicy, claimRef: mayLoseClaim ? undefined : before.claimRef };
  if (!equals(VolumeSpecSchema, spec, allowed)) {
    field.refuse('cannot be changed, except for persistentVolumeReclaimPolicy, and removing claimRef once Released');
  }
}

/** A deletion cannot be taken back, so one that would wait for a claim and then wipe its data is refused instead. */
async function deleteVolume(
  { object }: Stored<PersistentVolume>,
  { store, force, deletes }: DeletionRequest,
): Promise<Transaction> {
  // Force is the operator's word that the volume's node is gone for good.
  if (force) return [removeObject(object)];
  const holder = object.status?.phase === 'Bound' ? object.spec?.claimRef : undefined;
  if (holder && !deletes(kinds.PersistentVolumeClaim, keyOf(holder))) {
    const claim = await store.getObject(kinds.PersistentVolumeClaim, keyOf(holder));
    if (claim?.metadata?.uid === holder.uid && !claim.metadata.deletionTimestamp) {
      throw new BerthError(
        'FailedPrecondition',
        `volume ${metaOf(object).name} is bound to the claim ${keyOf(holder)}; delete that first`,
      );
    }
  }
  return markDeleted(object);
}

export const persistentVolumeDefinition = defineKind(kinds.PersistentVolume, {
  admitSpec: admitPersistentVolume,
  // A volume stands for space on a disk, which only pod-source may commit.
  whyNotCreatable: 'Berth makes volumes itself; apply a PersistentVolumeClaim',
  needsCleanup: true,
  delete: deleteVolume,
  health: volumeHealth,
  columns: {
    CAPACITY: ({ spec }) => spec?.capacity.storage,
    'RECLAIM POLICY': ({ spec }) => spec?.persistentVolumeReclaimPolicy,
    STATUS: displayPhase,
    DATA: displayDataState,
    CLAIM: ({ spec }) => spec?.claimRef && keyOf(spec.claimRef),
    NODE: ({ spec }) => spec?.allocation?.node,
    TYPE: ({ spec }) => spec?.allocation?.type,
  },
  wideColumns: {
    POOL: ({ spec }) => spec?.allocation?.pool,
    STORAGECLASS: ({ spec }) => spec?.storageClassName,
    PATH: ({ status }) => status?.data?.path,
    REPLICAS: ({ spec }) => formatList(replicaNodesOf(spec)),
  },
});
