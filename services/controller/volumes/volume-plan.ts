import { create } from '@bufbuild/protobuf';
import {
  DataStateSchema,
  type KeptRoom,
  type PersistentVolume,
  type PersistentVolumeClaim,
  type VolumeStatus,
  VolumeStatusSchema,
} from '../../../gen/berth/v1/volume_pb.ts';
import { holderOf } from '../../../libs/decisions/placement/disks/storage-index.ts';
import { capacityKeptFor, keepsCapacityForPod } from '../../../libs/model/pods/kept-capacity.ts';
import { holdsCapacity } from '../../../libs/model/pods/pod-record.ts';
import { keyOf, metaOf } from '../../../libs/model/resources/metadata.ts';
import { removeObject } from '../../../libs/model/resources/object-operations.ts';
import { hasReplicaData, movingCopyOf, replicaNodesOf, withDiscarded } from '../../../libs/model/volumes/copies.ts';
import { withFence } from '../../../libs/model/volumes/failover.ts';

import { type StoragePlan, type StorageView, stateWithoutNode } from './storage-plan.ts';

function withStatus(volume: PersistentVolume, change: Partial<VolumeStatus>): PersistentVolume {
  return { ...volume, status: { ...(volume.status ?? create(VolumeStatusSchema)), ...change } };
}

export function asReleased(volume: PersistentVolume): PersistentVolume {
  return withStatus(volume, { phase: 'Released', keptRoom: undefined });
}

/** The compute capacity to keep on the volume's node, so that the claim's pod can return there after it is replaced. */
function capacityToKeep(
  { status }: PersistentVolume,
  claim: PersistentVolumeClaim,
  view: StorageView,
): KeptRoom | undefined {
  if (!keepsCapacityForPod(claim)) return undefined;
  const { namespace } = metaOf(claim);
  const before = status?.keptRoom;
  const users = view
    .usersOf(keyOf(metaOf(claim)))
    .filter((pod) => holdsCapacity(pod) && pod.spec.restartPolicy === 'Always');
  const user = users.find(({ metadata }) => metadata.name === before?.pod) ?? users[0];
  const kept = user ? capacityKeptFor(user) : before;
  return kept?.owner && !view.exists(kept.owner, namespace) ? undefined : kept;
}

function planHeld(volume: PersistentVolume, holder: string, view: StorageView): StoragePlan<PersistentVolume> {
  if (volume.spec?.podVolume) {
    const pod = view.pod(holder);
    if (pod && pod.metadata.uid === volume.spec.claimRef?.uid && holdsCapacity(pod)) return {};
  } else {
    const claim = view.storageIndex.claimOf(volume);
    if (claim) return { next: withStatus(volume, { keptRoom: capacityToKeep(volume, claim, view) }) };
  }
  return { next: asReleased(volume), irreversible: true };
}

/** A snapshot needs its volume only until it has been taken. */
function hasDependents({ metadata, spec }: PersistentVolume, { storageIndex }: StorageView): boolean {
  return [...storageIndex.snapshotsOn(spec?.allocation?.node ?? '')].some(
    ({ status }) => status?.volume?.uid === metadata?.uid && !status?.creationTime,
  );
}

/** Data is wiped only once its claim is gone, and only if the volume was deleted or its reclaim policy is Delete. */
export function planVolume(volume: PersistentVolume, view: StorageView): StoragePlan<PersistentVolume> {
  const { spec, status } = volume;
  if (status?.phase === 'Wiping' && status.data?.state === 'Wiped') {
    // pod-source keeps the record while a replica has yet to be wiped.
    return hasReplicaData(spec) ? {} : { writes: [removeObject(volume)] };
  }
  const absent = stateWithoutNode(spec?.allocation?.node, status?.data?.state, view);
  if (absent && absent.message !== status?.data?.message) {
    const data = { ...(status?.data ?? create(DataStateSchema)), ...absent };
    return { next: withStatus(volume, { data }), irreversible: absent.state === 'Lost' };
  }
  const holder = holderOf(volume);
  if (status?.phase === 'Wiping') return {};
  if (holder !== undefined) return planHeld(volume, holder, view);
  const isDoomed =
    metaOf(volume).deletionTimestamp || (spec?.claimRef && spec.persistentVolumeReclaimPolicy === 'Delete');
  if (!isDoomed) return spec?.claimRef ? {} : { next: withStatus(volume, { phase: 'Available' }) };
  if (movingCopyOf(spec) || hasDependents(volume, view)) return { retryLater: true };
  const discarded = withDiscarded(withFence(volume, undefined), replicaNodesOf(spec));
  return { next: withStatus(discarded, { phase: 'Wiping' }), irreversible: true };
}
