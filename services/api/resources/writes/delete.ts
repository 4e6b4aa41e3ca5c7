import { isMessage } from '@bufbuild/protobuf';
import type { DeleteRequest, ResourceName } from '../../../../gen/berth/v1/resource_service_pb.ts';
import { BerthError } from '../../../../libs/basics/errors/berth-error.ts';
import { TENANT_GRACE_MAX_SECONDS } from '../../../../libs/decisions/admission/confinement.ts';
import { deletePod, removePod } from '../../../../libs/model/pods/pod-operations.ts';
import { isMirror } from '../../../../libs/model/pods/pod-record.ts';
import { DEFAULT_NAMESPACE, kinds } from '../../../../libs/model/resources/kinds.ts';
import { metaOf, revisionOf, splitKey, timestamp } from '../../../../libs/model/resources/metadata.ts';
import { putObject, removeObject } from '../../../../libs/model/resources/object-operations.ts';
import { volumeNameFor } from '../../../../libs/model/volumes/claims.ts';
import { deleteOrMark } from '../../../../libs/model/volumes/deletion.ts';
import { check, type Transaction } from '../../../../libs/transport/store/operations.ts';
import type { Store } from '../../../../libs/transport/store/store.ts';
import { type Access, access, fenceAccess } from '../../auth/access.ts';
import { type Caller, deny, nodeCredentialKey, removeCredential } from '../../auth/credentials.ts';
import { storedFence } from '../../cluster/lease-service.ts';
import type { Api } from '../../context.ts';
import { refuseLinkedAddons, unlinkLeavingApps } from '../addon-protection.ts';
import { CONFLICT_ROUNDS_MAX, checkBatchSize } from '../limits.ts';
import { describeLocated, type Found, type Located, locateName, lookUp } from '../lookup.ts';
import { refusePlansInUse } from '../tenancy/plan-checks.ts';
import { refuseClaimedVolumes, refuseMovesUnderWay } from '../volume-protection.ts';

/** What an object owns is removed afterwards, by the controller. */
function deletion({ kind, key }: Located, { object, pod }: Found, request: DeleteRequest): Transaction {
  if (pod) {
    if (request.force) return removePod(pod);
    if (!isMirror(pod)) return deletePod(pod, request.gracePeriodSeconds);
    throw new BerthError('FailedPrecondition', `${key} is a static pod; remove its file on ${pod.node} instead`);
  }
  if (kind === kinds.Node) return [removeObject(object), removeCredential(nodeCredentialKey(key))];
  // Force is the operator's word that a node is gone for good. A claim needs no node to be removed.
  if (request.force && kind !== kinds.PersistentVolumeClaim && kind !== kinds.Namespace) return [removeObject(object)];
  if (kind !== kinds.Namespace) return deleteOrMark(object);
  if (key === DEFAULT_NAMESPACE) throw new BerthError('FailedPrecondition', 'the default namespace cannot be deleted');
  const metadata = metaOf(object);
  return metadata.deletionTimestamp
    ? []
    : [putObject({ ...object, metadata: { ...metadata, deletionTimestamp: timestamp() } })];
}

/** Only a volume that is bound to this very claim goes, since the caller may have no right to any other. */
async function deleteVolumeOf(store: Store, found: Found | undefined): Promise<Transaction> {
  const claim = found?.object;
  if (!isMessage(claim, kinds.PersistentVolumeClaim.schema)) return [];
  const { uid } = metaOf(claim);
  const key = claim.spec?.volumeName || volumeNameFor(uid);
  const volume = await store.getObject(kinds.PersistentVolume, key);
  if (volume?.spec?.claimRef?.uid === uid) return deleteOrMark(volume);
  // It may be given its volume at this moment.
  return [check({ collection: kinds.PersistentVolume.collection, key, ifRevision: revisionOf(volume) })];
}

function accessFor({ force, fence }: DeleteRequest, targets: readonly Located[]): Access[] {
  const forced = force ? targets : [];
  return [
    ...forced.map(({ kind, key }) => access('update', `${kind.collection}/finalizers`, splitKey(key))),
    ...fenceAccess(fence),
    ...targets.map(({ kind, key }) => access('delete', kind.collection, splitKey(key))),
  ];
}

export async function deleteResources(
  { store, authorizeAll }: Api,
  request: DeleteRequest,
  caller: Caller,
): Promise<{ deleted: ResourceName[]; notFound: ResourceName[] }> {
  checkBatchSize(request.names.length);
  if ((request.gracePeriodSeconds ?? 0) < 0)
    throw new BerthError('InvalidArgument', 'a grace period cannot be negative');
  if (caller.scope && (request.gracePeriodSeconds ?? 0) > TENANT_GRACE_MAX_SECONDS)
    deny(`a tenant's grace period is at most ${TENANT_GRACE_MAX_SECONDS} s`);
  const targets = request.names.map((name) => ({ name, ...locateName(name), uid: undefined as string | undefined }));
  const wanted = accessFor(request, targets);
  await authorizeAll(caller, wanted);

  let remaining = targets;
  for (let round = 0; remaining[0] !== undefined; round++) {
    if (round === CONFLICT_ROUNDS_MAX)
      throw new BerthError('Aborted', `${describeLocated(remaining[0])} keeps changing`);
    const found = await lookUp(store, remaining);
    // The caller was let in before this read, and a name may have passed to another tenant since.
    if (round === 0) await authorizeAll(caller, wanted);
    refuseMovesUnderWay(found);
    if (!request.force) await refuseClaimedVolumes(store, found);
    if (!request.force) await refuseLinkedAddons(store, found);
    await refusePlansInUse(store, found);
    const unlinks = await unlinkLeavingApps(store, found);
    const wipes = request.deleteData ? await Promise.all(found.map((each) => deleteVolumeOf(store, each))) : [];
    const transactions = remaining.map((target, index) => {
      const current = found[index];
      if (round === 0) target.uid = current?.object.metadata?.uid;
      // A successor under the same name is not what was asked for.
      if (!current || metaOf(current.object).uid !== target.uid) return [];
      return [...deletion(target, current, request), ...(unlinks[index] ?? []), ...(wipes[index] ?? [])];
    });
    const results = await store.commit(transactions, storedFence(request.fence));
    remaining = remaining.filter((_, index) => results[index]?.revision === 0n);
  }
  const namesWhere = (existed: boolean): ResourceName[] =>
    targets.filter(({ uid }) => (uid !== undefined) === existed).map(({ name }) => name);
  return { deleted: namesWhere(true), notFound: namesWhere(false) };
}
