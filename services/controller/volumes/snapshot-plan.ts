import { create } from '@bufbuild/protobuf';
import {
  SnapshotErrorSchema,
  type VolumeSnapshot,
  VolumeSnapshotStatusSchema,
} from '../../../gen/berth/v1/volume_pb.ts';
import { metaOf } from '../../../libs/model/resources/metadata.ts';
import { removeObject } from '../../../libs/model/resources/object-operations.ts';

import { type StoragePlan, type StorageView, stateWithoutNode } from './storage-plan.ts';

/** True if a volume is being filled from the snapshot, or mounts it read-only. */
function isInUse(snapshot: VolumeSnapshot, { storageIndex }: StorageView): boolean {
  for (const { spec, status } of storageIndex.volumes.values()) {
    if (spec?.origin?.snapshot?.uid === metaOf(snapshot).uid && (spec.origin.readOnly || !status?.provisioned))
      return true;
  }
  return false;
}

/** `refusal` is the reason for which this plan's `request` was just refused. */
export function planSnapshot(
  snapshot: VolumeSnapshot,
  view: StorageView,
  refusal?: string,
): StoragePlan<VolumeSnapshot> {
  const { status } = snapshot;
  const isDeleted = metaOf(snapshot).deletionTimestamp !== '';
  if (!status?.allocation) {
    if (isDeleted) return { writes: [removeObject(snapshot)] };
    const error = refusal === undefined ? undefined : { message: refusal };
    return { request: 'snapshot', next: { ...snapshot, status: create(VolumeSnapshotStatusSchema, { error }) } };
  }
  const absent = stateWithoutNode(status.allocation.node, status.error?.reason, view);
  if (absent && absent.message !== status.error?.message) {
    const error = create(SnapshotErrorSchema, { reason: absent.state, message: absent.message });
    const next = { ...snapshot, status: { ...status, readyToUse: false, error } };
    return { next, irreversible: absent.state === 'Lost' };
  }
  if (!isDeleted || status.wiping) return {};
  if (isInUse(snapshot, view)) return { retryLater: true };
  return { next: { ...snapshot, status: { ...status, wiping: true, readyToUse: false } }, irreversible: true };
}
