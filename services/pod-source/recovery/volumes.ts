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
import { copiesOf, movingCopyOf, withCopies } from '../../../libs/model/volumes/copies.ts';
import type { Transaction } from '../../../libs/transport/store/operations.ts';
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
  const { claimRef, accessModes, storageClassName, volumeMode, capacity } = spec;
  const { namespace, name, uid = '' } = claimRef ?? {};
  return create(PersistentVolumeClaimSchema, {
    metadata: withRestoreLabel({ ...newMetadata({ namespace, name }), uid }, handshake),
    spec: { accessModes, storageClassName, volumeMode, volumeName, resources: { requests: capacity } },
  });
}

function addVolume(reported: PersistentVolume, view: StoredDisks, handshake: RestoreHandshake): Transaction {
  const { metadata, spec, status } = reported;
  if (!metadata || !spec || !status) return [];
  const name = view.volumes.has(metadata.name) ? alternativeName(metadata) : metadata.name;
  const needsClaim = status.phase === 'Bound' && spec.podVolume === '' && spec.claimRef !== undefined;
  const claim = spec.claimRef && view.claims.get(keyOf(spec.claimRef));
  const hasLostClaim = needsClaim && claim !== undefined && metaOf(claim).uid !== spec.claimRef?.uid;
  // Drops all that could get the volume wiped: its owner, a pending deletion, and its reclaim policy.
  const unowned = { ...metadata, name, resourceVersion: '', ownerReferences: [], deletionTimestamp: '' };
  const volume: PersistentVolume = {
    ...reported,
    metadata: withRestoreLabel(unowned, handshake),
    spec: { ...spec, persistentVolumeReclaimPolicy: 'Retain', copies: [], secondCopy: undefined },
    status: { ...status, phase: hasLostClaim ? 'Released' : status.phase, keptRoom: undefined },
  };
  return [putObject(volume), ...(needsClaim && !claim ? [putObject(claimFor(name, spec, handshake))] : [])];
}

/** For a volume that has moved or grown since the backup. A move that was under way resumes after its switch. */
function updateVolume(
  reported: VolumeSpec,
  stored: PersistentVolume,
  view: StoredDisks,
  handshake: RestoreHandshake,
): Transaction {
  const { spec, status } = stored;
  if (!spec || !status || !handshake.mayOverrule || reported.dataGeneration < spec.dataGeneration) return [];
  const { allocation, capacity, dataGeneration } = reported;
  if (dataGeneration === spec.dataGeneration) {
    const hasGrown = spec.allocation?.node === handshake.node && (allocation?.bytes ?? 0n) > spec.allocation.bytes;
    const grown = { ...stored, spec: { ...spec, allocation, capacity } };
    return hasGrown ? [putObject(grown)] : [];
  }
  const move = view.moves.find(
    ({ status }) =>
      BEFORE_THE_SWITCH.includes(status?.phase ?? '') && status?.volumes.some(({ uid }) => uid === metaOf(stored).uid),
  );
  const continues =
    move?.status?.destination === handshake.node && movingCopyOf(reported)?.allocation?.node === move.status.source;
  const moved = {
    ...stored,
    spec: { ...spec, allocation, capacity, dataGeneration },
    status: { ...status, provisioned: true, data: undefined },
  };
  const switched = move?.status && { ...move, status: { ...move.status, phase: continues ? 'Starting' : 'Succeeded' } };
  const write = putObject(withCopies(moved, continues ? copiesOf(reported) : []));
  return switched ? [write, putObject(switched)] : [write];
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

/** The writes for a volume that the node reports, if any. */
export function adoptVolume(reported: PersistentVolume, view: StoredDisks, handshake: RestoreHandshake): Transaction {
  if (reported.spec?.allocation?.node !== handshake.node) return [];
  const metadata = metaOf(reported);
  const namesakes = [view.volumes.get(metadata.name), view.volumes.get(alternativeName(metadata))];
  const stored = namesakes.find((each) => each?.metadata?.uid === metadata.uid);
  if (stored === undefined) return addVolume(reported, view, handshake);
  const update = updateVolume(reported.spec, stored, view, handshake);
  return update.length > 0 ? update : retainVolume(reported.spec, stored, handshake);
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
