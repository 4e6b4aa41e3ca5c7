import { create } from '@bufbuild/protobuf';
import type { DiskChange, NewVolume, OnNode } from '../../../gen/berth/internal/v1/binds_pb.ts';
import { VolumeCopySchema, VolumeSnapshotStatusSchema } from '../../../gen/berth/v1/volume_pb.ts';
import { shapeOfCopy } from '../../../libs/decisions/placement/disks/copies.ts';
import { describeMisfit, POOL_WORDS } from '../../../libs/decisions/placement/disks/explain-misfit.ts';
import { fitGrowthOfCopies, growsWith } from '../../../libs/decisions/placement/disks/growth.ts';
import { chargeFor } from '../../../libs/decisions/placement/disks/inventory.ts';
import { earlierCopyOn, movesByReplica } from '../../../libs/decisions/placement/disks/replicas.ts';
import { userOfClaim } from '../../../libs/decisions/placement/disks/request.ts';
import { growthTarget } from '../../../libs/decisions/placement/disks/space.ts';
import { metaOf } from '../../../libs/model/resources/metadata.ts';
import { putObject, targetOf } from '../../../libs/model/resources/object-operations.ts';
import { describeBytes, formatBytes } from '../../../libs/model/resources/quantity.ts';
import { capacityBytes, requestedBytes } from '../../../libs/model/volumes/claims.ts';
import { isShared, type VolumeType } from '../../../libs/model/volumes/classes.ts';
import { copiesOf, hasReplicaData, movingCopyOf, withCopies } from '../../../libs/model/volumes/copies.ts';
import { canEnterPool } from '../../../libs/model/volumes/moves.ts';
import { check } from '../../../libs/transport/store/operations.ts';
import type { PodSourceContext } from '../context.ts';
import { type Batch, type DiskChangeCheck, hold, keptOn, reserveCopy } from './disk-batch.ts';
import { addReplicas, refusalOfReplicaNodes } from './new-replicas.ts';
import { volumeOperations } from './new-volumes.ts';
import { createNodeCapacity } from './node-capacity.ts';

type RequestedChange = Pick<DiskChange, 'change'>;

function bindClaim({ key, node, replicaNodes }: NewVolume, { ledger, nodes, holders }: Batch): DiskChangeCheck {
  if (!nodes.has(node)) return `there is no node ${node}`;
  const ruledOut = refusalOfReplicaNodes({ node, replicaNodes }, nodes);
  if (ruledOut) return ruledOut;
  const user = userOfClaim(key);
  holders.push(user.uid);
  const { request, fit, replicaMisfit } = ledger.reserve(user, node, 'spread', { nodes: replicaNodes });
  if (!fit.fits) return request.fault?.message ?? describeMisfit(request, ledger.spaceOn(node), fit);
  if (request.volumes.length > 0) return [];
  const target = { node, storageIndex: ledger.storageIndex, reservations: ledger.reservationsOf(user.uid) };
  return replicaMisfit ?? volumeOperations(request, fit.choices, target);
}

function growClaim(key: string, batch: Batch): DiskChangeCheck {
  const { ledger } = batch;
  const { storageIndex } = ledger;
  const claim = storageIndex.claims.get(key);
  const volume = claim && storageIndex.volumeOf(claim);
  const { spec } = volume ?? {};
  if (!claim || !volume || !spec?.allocation) return 'the claim has no volume';
  if (requestedBytes(claim.spec) <= capacityBytes(volume)) return [];
  const target = growthTarget(volume, storageIndex);
  const { node, type, pool, bytes } = spec.allocation;
  const where = `${POOL_WORDS[type as VolumeType]} ${pool}`;
  if (target === undefined) return `the class ${spec.storageClassName} does not allow expansion`;
  if (spec.origin?.readOnly) return 'a mounted snapshot cannot grow';
  if (movingCopyOf(spec)) return 'the volume is being moved';
  if (!isShared(type) && target > bytes) return `${where} holds only ${describeBytes(Number(bytes))}`;
  // The ledger charges growth from the moment it is requested, if the pool has the space.
  const lacking = ledger.spaceOn(node).growth.get(metaOf(volume).name);
  if (lacking) return `${node} is ${describeBytes(lacking)} short in ${where}`;
  const allocation = isShared(type) ? { ...spec.allocation, bytes: BigInt(chargeFor(type, target)) } : spec.allocation;
  const extras = copiesOf(spec).length > 0 ? fitGrowthOfCopies(volume, target, ledger) : [];
  if (typeof extras === 'string') return extras;
  hold(batch, extras);
  const copies = spec.copies.map((copy) =>
    copy.allocation && growsWith(volume, copy)
      ? { ...copy, allocation: { ...copy.allocation, bytes: allocation.bytes } }
      : copy,
  );
  const grown = { ...volume, spec: { ...spec, allocation, copies, capacity: { storage: formatBytes(target) } } };
  return [check(targetOf(claim)), putObject(grown)];
}

function takeSnapshot(key: string, batch: Batch): DiskChangeCheck {
  const { storageIndex } = batch.ledger;
  const snapshot = storageIndex.snapshots.get(key);
  if (snapshot === undefined || metaOf(snapshot).deletionTimestamp) return 'the snapshot is gone';
  if (snapshot.status?.allocation) return [];
  const claimName = snapshot.spec?.source?.persistentVolumeClaimName;
  const claim = storageIndex.claims.get(`${metaOf(snapshot).namespace}/${claimName}`);
  if (claim === undefined || metaOf(claim).deletionTimestamp) return `there is no claim ${claimName}`;
  const volume = storageIndex.volumeOf(claim);
  if (!volume?.spec?.allocation || !volume.status?.provisioned) return `claim ${claimName} has no volume yet`;
  const { allocation, origin, volumeMode, fsType, capacity } = volume.spec;
  const { node, type, pool, bytes } = allocation;
  if (!isShared(type)) return `a ${type} volume cannot have snapshots`;
  if (origin?.readOnly) return `claim ${claimName} is itself a snapshot`;
  if (movingCopyOf(volume.spec)) return `the volume of claim ${claimName} is being moved`;
  const shape = { id: `snapshot ${key}`, type: type as VolumeType, bytes: Number(bytes), pool, media: '' };
  const reserved = reserveCopy(batch, node, shape);
  if (typeof reserved === 'string') return reserved;
  const { name, uid } = metaOf(volume);
  const source = { volume: { kind: 'PersistentVolume', name, uid }, volumeMode, fsType, restoreSize: capacity.storage };
  const taken = { ...snapshot, status: create(VolumeSnapshotStatusSchema, { ...source, allocation: reserved }) };
  return [check(targetOf(claim)), check(targetOf(volume)), putObject(taken)];
}

function copyVolume({ key, node }: OnNode, batch: Batch): DiskChangeCheck {
  const { ledger, nodes, capacity } = batch;
  const volume = ledger.storageIndex.volumes.get(key);
  const { spec } = volume ?? {};
  if (!volume || !spec?.allocation || volume.status?.phase === 'Wiping') return `there is no volume ${key}`;
  const other = movingCopyOf(spec)?.allocation;
  if (other) return other.node === node ? [] : `it already has a copy on ${other.node}`;
  if (spec.allocation.node === node && !canEnterPool(volume)) return `it is already on ${node}`;
  if (spec.origin?.readOnly) return 'a mounted snapshot cannot move';
  if (!nodes.has(node)) return `there is no node ${node}`;
  if (spec.allocation.node === node && movesByReplica(volume)) {
    return 'an image with replicas cannot enter a pool; lower its copies to 1 until it has';
  }
  if (movesByReplica(volume)) return addReplicas({ volumes: [key], node, isMove: true }, batch);
  if (hasReplicaData(spec)) return 'its discarded replicas are still being wiped';
  const earlier = earlierCopyOn(node, volume, ledger.storageIndex);
  if (earlier) return `${node} ${earlier.detail}`;
  const shape = shapeOfCopy(volume, ledger.storageIndex);
  const { allocation: primary, dataGeneration: generation } = spec;
  const isLocal = node === primary.node;
  const reserved = reserveCopy(batch, node, isLocal ? { ...shape, pool: primary.pool } : shape);
  if (typeof reserved === 'string') return reserved;
  const kept = capacity.keep(isLocal ? [] : [keptOn(node, volume)]);
  if ('refusal' in kept) return kept.refusal;
  const incoming = { allocation: reserved, role: 'Incoming', generation: isLocal ? generation : generation + 1 };
  const copies = [create(VolumeCopySchema, incoming)];
  // If a clone does not fit, the move uses rsync.
  const cloneShape = { ...shape, id: `clone ${key}`, pool: primary.pool, bytes: Number(primary.bytes) };
  const clone = volume.status?.data?.pooled ? reserveCopy(batch, primary.node, cloneShape) : '';
  if (typeof clone !== 'string') {
    copies.push(create(VolumeCopySchema, { allocation: clone, role: 'Clone', generation }));
  }
  return [putObject(withCopies(volume, copies))];
}

function checkChange({ change }: RequestedChange, batch: Batch): DiskChangeCheck {
  switch (change.case) {
    case 'bindClaim':
      return bindClaim(change.value, batch);
    case 'growClaim':
      return growClaim(change.value, batch);
    case 'takeSnapshot':
      return takeSnapshot(change.value, batch);
    case 'copyVolume':
      return copyVolume(change.value, batch);
    case 'addReplicas':
      return addReplicas(change.value, batch);
    default:
      return 'the change is empty, or of an unknown kind';
  }
}

/** Checks changes that take disk space against what is committed, and against each other. */
export function checkDiskChanges(changes: readonly RequestedChange[], context: PodSourceContext): DiskChangeCheck[] {
  const { disks: ledger, nodes } = context;
  const batch: Batch = { ledger, nodes: nodes.items, capacity: createNodeCapacity(context), holders: [] };
  try {
    return changes.map((change) => {
      const heldBefore = batch.holders.length;
      const result = checkChange(change, batch);
      if (typeof result === 'string') for (const holder of batch.holders.splice(heldBefore)) ledger.release(holder);
      return result;
    });
  } finally {
    for (const holder of batch.holders) ledger.release(holder);
  }
}
