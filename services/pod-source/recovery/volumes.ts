import { create } from '@bufbuild/protobuf';
import type { VolumeMove } from '../../../gen/berth/v1/volume_move_pb.ts';
import {
  type PersistentVolume,
  type PersistentVolumeClaim,
  PersistentVolumeClaimSchema,
  type VolumeSnapshot,
  type VolumeSpec,
} from '../../../gen/berth/v1/volume_pb.ts';
import type { StorageIndex } from '../../../libs/decisions/placement/disks/storage-index.ts';
import { keyOf, metaOf, newMetadata } from '../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../libs/model/resources/object-operations.ts';
import { copiesOf, copyOn, withCopies, withoutMovingCopy } from '../../../libs/model/volumes/copies.ts';
import { withFence } from '../../../libs/model/volumes/failover.ts';
import { isMoveOver } from '../../../libs/model/volumes/moves.ts';
import { COPIES_ANNOTATION } from '../../../libs/model/volumes/replication.ts';
import type { Transaction } from '../../../libs/transport/store/operations.ts';
import { keepFailedOverCopy, keepRivalCopy, withReportedReplicas } from './replicas.ts';
import { type RestoreHandshake, withRestoreLabel } from './restore-handshake.ts';

const BEFORE_THE_SWITCH = ['Reserving', 'Copying', 'Stopping', 'Verifying', 'Undoing'];

export interface StoredDisks extends Pick<StorageIndex, 'volumes' | 'claims' | 'snapshots'> {
  readonly moves: readonly VolumeMove[];
}

/** The name for an object whose own name is taken by another object. */
const alternativeName = ({ name, uid }: { name: string; uid: string }): string =>
  `${name.slice(0, 200)}-${uid.slice(0, 8)}`;

/** Makes the volume's claim again, so that its pods find the volume, as does their workload if it is applied again. */
function claimFor(volumeName: string, spec: VolumeSpec, handshake: RestoreHandshake): PersistentVolumeClaim {
  const { claimRef, accessModes, storageClassName, volumeMode, capacity, replication } = spec;
  const annotations = replication && { [COPIES_ANNOTATION]: String(replication.copies) };
  const { namespace, name, uid = '' } = claimRef ?? {};
  return create(PersistentVolumeClaimSchema, {
    metadata: withRestoreLabel({ ...newMetadata({ namespace, name, annotations }), uid }, handshake),
    spec: { accessModes, storageClassName, volumeMode, volumeName, resources: { requests: capacity } },
  });
}

/** `replaced` is a record of the same volume that was made from another node's report. */
function addVolume(
  reported: PersistentVolume,
  view: StoredDisks,
  handshake: RestoreHandshake,
  replaced?: PersistentVolume,
): Transaction {
  const { metadata, spec, status } = withoutMovingCopy(withFence(reported, undefined));
  if (!metadata || !spec || !status) return [];
  const name = view.volumes.has(metadata.name) && !replaced ? alternativeName(metadata) : metadata.name;
  const needsClaim = status.phase === 'Bound' && spec.podVolume === '' && spec.claimRef !== undefined;
  const claim = spec.claimRef && view.claims.get(keyOf(spec.claimRef));
  const hasLostClaim = needsClaim && claim !== undefined && metaOf(claim).uid !== spec.claimRef?.uid;
  // Drops all that could get the volume wiped: its owner, a pending deletion, and its reclaim policy.
  const unowned = {
    ...metadata,
    name,
    resourceVersion: replaced?.metadata?.resourceVersion ?? '',
    ownerReferences: [],
    deletionTimestamp: '',
  };
  const volume: PersistentVolume = {
    ...reported,
    metadata: withRestoreLabel(unowned, handshake),
    spec: { ...spec, persistentVolumeReclaimPolicy: 'Retain' },
    status: { ...status, phase: hasLostClaim ? 'Released' : status.phase, keptRoom: undefined },
  };
  return [putObject(volume), ...(needsClaim && !claim ? [putObject(claimFor(name, spec, handshake))] : [])];
}

/** For a volume that has moved or failed over since the backup. A move that was under way resumes after its switch. */
function relocateVolume(
  reported: PersistentVolume,
  stored: PersistentVolume,
  view: StoredDisks,
  handshake: RestoreHandshake,
): Transaction {
  const { spec, status } = stored;
  const { spec: now } = withFence(reported, undefined);
  if (!spec || !status || !now) return [];
  const { allocation, capacity, dataGeneration, replication } = now;
  const { lastFailover, replicas = [] } = reported.status ?? {};
  const move = view.moves.find(
    (each) => !isMoveOver(each) && each.status?.volumes.some(({ uid }) => uid === metaOf(stored).uid),
  );
  const continues =
    move?.status?.destination === allocation?.node && copyOn(now, move?.status?.source ?? '', 'Superseded', 'Replica');
  const moved = {
    ...stored,
    spec: { ...spec, allocation, capacity, dataGeneration, replication },
    status: { ...status, provisioned: true, data: undefined, lastFailover, replicas },
  };
  const write = putObject(withCopies(moved, copiesOf(continues ? now : withoutMovingCopy(reported).spec)));
  const writes = [write, ...keepFailedOverCopy({ reported, stored }, view, handshake)];
  // The controller ends a move that a failover has overtaken, and frees what the move had reserved.
  if (
    !move?.status ||
    lastFailover?.time !== status.lastFailover?.time ||
    !BEFORE_THE_SWITCH.includes(move.status.phase)
  )
    return writes;
  const switched: VolumeMove = { ...move, status: { ...move.status, phase: continues ? 'Starting' : 'Succeeded' } };
  return [...writes, putObject(switched)];
}

function growVolume(
  { allocation, capacity, dataGeneration }: VolumeSpec,
  stored: PersistentVolume,
  { node, mayOverrule }: RestoreHandshake,
): Transaction {
  const { spec } = stored;
  if (!mayOverrule || spec?.allocation?.node !== node || dataGeneration !== spec.dataGeneration) return [];
  const grown: PersistentVolume = { ...stored, spec: { ...spec, allocation, capacity } };
  return (allocation?.bytes ?? 0n) > spec.allocation.bytes ? [putObject(grown)] : [];
}

/** The backup's policy would wipe a volume that has since been set to Retain, or has gone to another claim. */
function retainVolume(reported: VolumeSpec, stored: PersistentVolume, handshake: RestoreHandshake): Transaction {
  const { spec, status } = stored;
  if (spec?.persistentVolumeReclaimPolicy !== 'Delete' || status?.phase === 'Wiping') return [];
  if (spec.allocation?.node !== handshake.node) return [];
  if (reported.persistentVolumeReclaimPolicy !== 'Retain' && reported.claimRef?.uid === spec.claimRef?.uid) return [];
  const metadata = withRestoreLabel(metaOf(stored), handshake);
  const retained = { ...stored, metadata, spec: { ...spec, persistentVolumeReclaimPolicy: 'Retain' } };
  return [putObject(retained)];
}

/** A replica's node is heard too, since the primary's may be dead. It can have no other node wipe or format anything. */
function isWitness({ spec, status }: PersistentVolume, node: string): boolean {
  if (spec?.allocation?.node === node) return true;
  return (
    copyOn(spec, node, 'Replica', 'Discarded') !== undefined &&
    status?.phase !== 'Wiping' &&
    Boolean(status?.provisioned)
  );
}

/** The next writes for a volume that the node reports, if any. */
export function adoptVolume(reported: PersistentVolume, view: StoredDisks, handshake: RestoreHandshake): Transaction {
  const { spec } = reported;
  if (!spec || !isWitness(reported, handshake.node)) return [];
  const metadata = metaOf(reported);
  const namesakes = [view.volumes.get(metadata.name), view.volumes.get(alternativeName(metadata))];
  const stored = namesakes.find((each) => each?.metadata?.uid === metadata.uid);
  if (!stored?.spec) return addVolume(reported, view, handshake);
  if (handshake.mayOverrule && spec.dataGeneration > stored.spec.dataGeneration)
    return relocateVolume(reported, stored, view, handshake);
  const replicated = withReportedReplicas(reported, stored, handshake);
  if (replicated !== stored) return [putObject(replicated)];
  if (spec.allocation?.node !== handshake.node) return [];
  if (stored.spec.allocation?.node !== handshake.node) return keepRivalCopy({ reported, stored }, view, handshake);
  const isUnclaimedGuess = stored.spec.divergedFrom && stored.status?.phase === 'Released' && handshake.mayOverrule;
  if (isUnclaimedGuess && reported.status?.phase === 'Bound' && spec.claimRef?.uid !== stored.spec.claimRef?.uid) {
    return addVolume(reported, view, handshake, stored);
  }
  const growth = growVolume(spec, stored, handshake);
  return growth.length > 0 ? growth : retainVolume(spec, stored, handshake);
}

export function adoptSnapshot(reported: VolumeSnapshot, view: StoredDisks, handshake: RestoreHandshake): Transaction {
  if (reported.status?.allocation?.node !== handshake.node) return [];
  const metadata = { ...metaOf(reported), resourceVersion: '', ownerReferences: [], deletionTimestamp: '' };
  const renamed = { ...metadata, name: alternativeName(metadata) };
  const stored = view.snapshots.get(keyOf(metadata));
  if (stored?.metadata?.uid === metadata.uid) {
    // The snapshot was taken after the backup. Taking it again would overwrite its data.
    const taken = { ...stored, status: reported.status };
    return stored.status?.allocation || !handshake.mayOverrule ? [] : [putObject(taken)];
  }
  if (view.snapshots.has(keyOf(renamed))) return [];
  return [putObject({ ...reported, metadata: withRestoreLabel(stored ? renamed : metadata, handshake) })];
}
