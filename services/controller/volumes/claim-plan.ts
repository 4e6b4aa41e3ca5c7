import { create } from '@bufbuild/protobuf';
import { type Condition, ObjectReferenceSchema } from '../../../gen/berth/v1/meta_pb.ts';
import {
  ClaimStatusSchema,
  type PersistentVolume,
  type PersistentVolumeClaim,
} from '../../../gen/berth/v1/volume_pb.ts';
import { asCondition } from '../../../libs/model/health/health.ts';
import { NO_CONSUMER, primaryHealth, volumeHealth } from '../../../libs/model/health/storage-health.ts';
import { whyUnplaced } from '../../../libs/model/pods/pod-marks.ts';
import { holdsCapacity, waitsForNode } from '../../../libs/model/pods/pod-record.ts';
import { keyOf, metaOf, withCondition } from '../../../libs/model/resources/metadata.ts';
import { putObject, removeObject, targetOf } from '../../../libs/model/resources/object-operations.ts';
import { formatBytes } from '../../../libs/model/resources/quantity.ts';
import { capacityBytes, requestedBytes, SELECTED_NODE_ANNOTATION } from '../../../libs/model/volumes/claims.ts';
import { isShared } from '../../../libs/model/volumes/classes.ts';
import { check } from '../../../libs/transport/store/operations.ts';
import type { StoragePlan, StorageView } from './storage-plan.ts';
import { asReleased } from './volume-plan.ts';

type Claim = PersistentVolumeClaim;

/** A claim has one condition at a time, which says what it is waiting for. */
function conditionOf({ status }: Claim, next: Parameters<typeof withCondition>[1]): Condition[] {
  return withCondition(status?.conditions, next).filter(({ type }) => type === next.type);
}

function withoutVolume(claim: Claim, phase: 'Pending' | 'Lost', message = '', reason = ''): Claim {
  const conditions = message ? conditionOf(claim, { type: 'Provisioning', status: 'False', reason, message }) : [];
  return { ...claim, status: create(ClaimStatusSchema, { phase, conditions }) };
}

function planDeleted(claim: Claim, view: StorageView): StoragePlan<Claim> {
  const users = view.usersOf(keyOf(metaOf(claim))).filter(holdsCapacity);
  if (users.length > 0) {
    const names = users.map(({ metadata }) => metadata.name).sort();
    const message = `it is kept until ${names.slice(0, 5).join(', ')} has exited`;
    const conditions = conditionOf(claim, { type: 'InUse', status: 'True', message });
    return { next: { ...claim, status: { ...(claim.status ?? create(ClaimStatusSchema)), conditions } } };
  }
  const volume = view.storageIndex.volumeOf(claim);
  // One transaction, so that a new claim of the same name can never be taken for this volume's claim.
  return { irreversible: true, writes: [removeObject(claim), ...(volume ? [putObject(asReleased(volume))] : [])] };
}

function planBound(claim: Claim, volume: PersistentVolume, refusal: string | undefined): StoragePlan<Claim> {
  const { allocation, storageClassName, capacity } = volume.spec ?? {};
  const { provisioned, data } = volume.status ?? {};
  const health = volumeHealth(volume);
  const isUsable = primaryHealth(volume).state === 'healthy';
  const isLost = data?.state === 'Lost';
  // A volume that was lost before it was provisioned is still named in the claim, so that it can be replaced.
  if (!(provisioned || isLost) || !claim.spec || !allocation) {
    return { next: withoutVolume(claim, 'Pending', isUsable ? '' : health.why) };
  }
  const madeBytes = data?.bytes ?? 0n;
  const isWhole = !isShared(allocation.type) || madeBytes >= allocation.bytes;
  const mustGrow = requestedBytes(claim.spec) > capacityBytes(volume);
  const isGrowing = mustGrow || (!isWhole && data?.state === 'Ready');
  const resizing = { type: 'Resizing', status: refusal ? 'False' : 'True', message: refusal ?? data?.message } as const;
  const storage = isWhole ? capacity?.storage : claim.status?.capacity.storage;
  const condition = isUsable && isGrowing ? resizing : health.state !== 'healthy' && asCondition(health);
  const status = create(ClaimStatusSchema, {
    phase: isLost ? 'Lost' : 'Bound',
    node: allocation.node,
    capacity: { storage: storage ?? formatBytes(Number(madeBytes)) },
    conditions: condition ? conditionOf(claim, condition) : [],
  });
  const spec = {
    ...claim.spec,
    volumeName: metaOf(volume).name,
    storageClassName: claim.spec.storageClassName ?? storageClassName,
  };
  return { next: { ...claim, spec, status }, request: mustGrow && isUsable ? 'grow' : undefined };
}

function whyNotAdopt(claim: Claim, { metadata, spec, status }: PersistentVolume): string | undefined {
  const holder = spec?.claimRef;
  if (metadata?.deletionTimestamp || status?.phase === 'Wiping') return 'is being deleted';
  if (status?.phase === 'Bound') return `is bound to ${holder && keyOf(holder)}`;
  if (holder && holder.namespace !== metaOf(claim).namespace)
    return `holds the data of ${keyOf(holder)}; remove its spec.claimRef to share that`;
  if (spec?.podVolume) return 'is an inline volume';
  return spec?.volumeMode === claim.spec?.volumeMode ? undefined : `has the volumeMode ${spec?.volumeMode}`;
}

/** For a claim that names a volume and is not bound to it: it adopts a retained volume, or its own volume is gone. */
function planNamed(claim: Claim, volumeName: string, { storageIndex }: StorageView): StoragePlan<Claim> {
  const volume = storageIndex.volumes.get(volumeName);
  if (!volume?.spec || !volume.status) {
    const phase = claim.status === undefined || claim.status.phase === 'Pending' ? 'Pending' : 'Lost';
    return { next: withoutVolume(claim, phase, `there is no volume ${volumeName}`), irreversible: phase === 'Lost' };
  }
  const objection = whyNotAdopt(claim, volume);
  if (objection)
    return { next: withoutVolume(claim, 'Pending', `volume ${volumeName} ${objection}`), retryLater: true };
  const { namespace, name, uid } = metaOf(claim);
  const claimRef = create(ObjectReferenceSchema, { kind: 'PersistentVolumeClaim', namespace, name, uid });
  const adopted = { ...volume, spec: { ...volume.spec, claimRef }, status: { ...volume.status, phase: 'Bound' } };
  return { writes: [check(targetOf(claim)), putObject(adopted)] };
}

/** For a claim whose volume is placed together with its first pod. */
function planWaiting(claim: Claim, view: StorageView): StoragePlan<Claim> {
  const key = keyOf(metaOf(claim));
  const fault = view.faultOf(key);
  if (fault) return { next: withoutVolume(claim, 'Pending', fault), retryLater: true };
  const users = view.usersOf(key).filter(waitsForNode);
  const stuck = users.find(whyUnplaced);
  if (stuck) {
    const message = `its pod ${stuck.metadata.name} has no node: ${whyUnplaced(stuck)}`;
    return { next: withoutVolume(claim, 'Pending', message, 'Unschedulable') };
  }
  const message = users.length > 0 ? '' : 'its volume is made when a pod first uses it';
  return { next: withoutVolume(claim, 'Pending', message, NO_CONSUMER) };
}

/** `refusal` is the reason for which this plan's `request` was just refused. */
export function planClaim(claim: Claim, view: StorageView, refusal?: string): StoragePlan<Claim> {
  const { deletionTimestamp, annotations } = metaOf(claim);
  if (deletionTimestamp) return planDeleted(claim, view);
  const volume = view.storageIndex.volumeOf(claim);
  if (volume) return planBound(claim, volume, refusal);
  if (claim.spec?.volumeName) return planNamed(claim, claim.spec.volumeName, view);
  const isImmediate = view.storageIndex.classNamed(claim.spec?.storageClassName)?.volumeBindingMode === 'Immediate';
  if (!isImmediate && !annotations[SELECTED_NODE_ANNOTATION]) return planWaiting(claim, view);
  return { next: withoutVolume(claim, 'Pending', refusal), request: 'bind' };
}
