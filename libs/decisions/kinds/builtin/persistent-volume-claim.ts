import type { ClaimSpec, PersistentVolumeClaim } from '../../../../gen/berth/v1/volume_pb.ts';
import { claimHealth } from '../../../model/health/storage-health.ts';
import { formatList } from '../../../model/resources/cells.ts';
import type { Field } from '../../../model/resources/field.ts';
import { kinds } from '../../../model/resources/kinds.ts';
import { metaOf, revisionOf } from '../../../model/resources/metadata.ts';
import { markDeleted } from '../../../model/resources/object-operations.ts';
import { formatBytes } from '../../../model/resources/quantity.ts';
import { capacityOfClaim, isEphemeral, requestedBytes, volumeNameFor } from '../../../model/volumes/claims.ts';
import { check, type Transaction } from '../../../transport/store/operations.ts';
import type { Store } from '../../../transport/store/store.ts';
import { admitClaimSpec, sameButForSize } from '../../admission/claims.ts';
import { checkCopiesAnnotation, keepCopiesAnnotation } from '../../admission/copies.ts';
import { confineClaim } from '../../admission/tenant-limits.ts';
import { IMMUTABLE } from '../../admission/values.ts';
import { defineKind, TENANTS_WRITE } from '../definition.ts';
import type { Draft, WriteRequest } from '../requests.ts';
import { checkCopiesAgainstClasses } from './claim-copies.ts';

function admitClaim(spec: ClaimSpec, field: Field, existing?: PersistentVolumeClaim): void {
  const sized = admitClaimSpec(spec, field);
  if (!existing && spec.fromBackup && spec.volumeName)
    field.at('fromBackup').warn('is ignored, since the claim takes over the volume that it names');
  if (!existing?.spec) return;
  // Binding fills these in, and a manifest need not repeat them.
  spec.volumeName ||= existing.spec.volumeName;
  spec.storageClassName ??= existing.spec.storageClassName;
  // So does a recovery.
  spec.fromBackup ??= existing.spec.fromBackup;
  if (!sameButForSize(spec, existing.spec)) field.refuse(`${IMMUTABLE}. Only the size can change`);
  const madeBytes = capacityOfClaim(existing);
  if (sized && requestedBytes(spec) < Math.min(madeBytes, requestedBytes(existing.spec))) {
    const size = field.at('resources.requests').item('storage');
    size.refuse(`a volume cannot shrink, and this one has ${formatBytes(madeBytes)}`);
  }
}

async function checkExpansion(drafts: readonly Draft<PersistentVolumeClaim>[], request: WriteRequest): Promise<void> {
  const growing = drafts.filter(
    ({ object, existing, root }) =>
      !root.isRefused && existing?.spec?.volumeName && requestedBytes(object.spec) > requestedBytes(existing.spec),
  );
  const classOf = ({ existing }: Draft<PersistentVolumeClaim>): string => existing?.spec?.storageClassName ?? '';
  const classes = await request.getAfterwards(kinds.StorageClass, growing.map(classOf));
  for (const draft of growing) {
    if (classes.get(classOf(draft))?.allowVolumeExpansion) continue;
    const field = draft.root.at('spec.resources.requests').item('storage');
    field.refuse(`cannot grow until the StorageClass ${classOf(draft)} has allowVolumeExpansion: true`);
  }
}

/** Only a volume that is bound to this very claim is deleted, since the caller may have no right to any other. */
async function deleteVolumeOf(claim: PersistentVolumeClaim, store: Store): Promise<Transaction> {
  const { uid } = metaOf(claim);
  const key = claim.spec?.volumeName || volumeNameFor(uid);
  const volume = await store.getObject(kinds.PersistentVolume, key);
  if (volume?.spec?.claimRef?.uid === uid) return markDeleted(volume);
  // The claim may be given its volume at this moment.
  return [check({ collection: kinds.PersistentVolume.collection, key, ifRevision: revisionOf(volume) })];
}

export const persistentVolumeClaimDefinition = defineKind(kinds.PersistentVolumeClaim, {
  admit(claim, root, before) {
    keepCopiesAnnotation(claim, before);
    checkCopiesAnnotation(claim, root, { before, isEphemeral: isEphemeral(before ?? claim) });
  },
  admitSpec: admitClaim,
  async admitInCluster(drafts, request) {
    await checkExpansion(drafts, request);
    await checkCopiesAgainstClasses(drafts, request);
  },
  needsCleanup: true,
  delete: async ({ object }, { store, deleteData }) => [
    ...markDeleted(object),
    ...(deleteData ? await deleteVolumeOf(object, store) : []),
  ],
  roles: TENANTS_WRITE,
  confine: ({ object, existing, root }, plan) =>
    confineClaim(object, root, { namespace: metaOf(object).namespace, plan, existing }),
  health: claimHealth,
  columns: {
    STATUS: (claim) => claimHealth(claim).word,
    VOLUME: ({ spec }) => spec?.volumeName,
    CAPACITY: ({ status }) => status?.capacity.storage,
    STORAGECLASS: ({ spec }) => spec?.storageClassName,
    NODE: ({ status }) => status?.node,
  },
  wideColumns: {
    'ACCESS MODES': ({ spec }) => formatList(spec?.accessModes),
    VOLUMEMODE: ({ spec }) => spec?.volumeMode,
  },
});
