import { create } from '@bufbuild/protobuf';
import type { VolumeMove } from '../../../gen/berth/v1/volume_move_pb.ts';
import {
  type PersistentVolume,
  type PersistentVolumeClaim,
  PersistentVolumeClaimSchema,
  type VolumeSnapshot,
  type VolumeSpec,
} from '../../../gen/berth/v1/volume_pb.ts';
import { keyOf, metaOf, newMetadata } from '../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../libs/model/resources/object-operations.ts';
import { copiesOf, movingCopyOf, withCopies } from '../../../libs/model/volumes/copies.ts';
import type { Transaction } from '../../../libs/transport/store/operations.ts';
import { type Meeting, marked } from './restore-handshake.ts';

const BEFORE_THE_SWITCH = ['Reserving', 'Copying', 'Stopping', 'Verifying', 'Undoing'];

export interface DiskView {
  readonly volumes: ReadonlyMap<string, PersistentVolume>;
  readonly claims: ReadonlyMap<string, PersistentVolumeClaim>;
  readonly snapshots: ReadonlyMap<string, VolumeSnapshot>;
  readonly moves: readonly VolumeMove[];
}

/** The name for an object whose own has gone to another. */
const asideName = ({ name, uid }: { name: string; uid: string }): string => `${name.slice(0, 200)}-${uid.slice(0, 8)}`;

/** Its pods go on finding the volume, and so does their workload if it is applied again. */
function claimFor(volumeName: string, spec: VolumeSpec, meeting: Meeting): PersistentVolumeClaim {
  const { claimRef, accessModes, storageClassName, volumeMode, capacity } = spec;
  const metadata = {
    ...newMetadata({ namespace: claimRef?.namespace, name: claimRef?.name }),
    uid: claimRef?.uid ?? '',
  };
  return create(PersistentVolumeClaimSchema, {
    metadata: marked(metadata, meeting),
    spec: { accessModes, storageClassName, volumeMode, volumeName, resources: { requests: capacity } },
  });
}

function addVolume(
  { metadata, spec, status, ...held }: PersistentVolume,
  view: DiskView,
  meeting: Meeting,
): Transaction {
  if (!metadata || !spec || !status) return [];
  const name = view.volumes.has(metadata.name) ? asideName(metadata) : metadata.name;
  const needsClaim = status.phase === 'Bound' && spec.podVolume === '' && spec.claimRef !== undefined;
  const claim = spec.claimRef && view.claims.get(keyOf(spec.claimRef));
  const hasLostClaim = needsClaim && claim !== undefined && metaOf(claim).uid !== spec.claimRef?.uid;
  const volume: PersistentVolume = {
    ...held,
    // Without what would have it wiped: an owner, a deletion that waits, or a policy.
    metadata: marked({ ...metadata, name, resourceVersion: '', ownerReferences: [], deletionTimestamp: '' }, meeting),
    spec: { ...spec, persistentVolumeReclaimPolicy: 'Retain', copies: [], secondCopy: undefined },
    status: { ...status, phase: hasLostClaim ? 'Released' : status.phase, keptRoom: undefined },
  };
  return [putObject(volume), ...(needsClaim && !claim ? [putObject(claimFor(name, spec, meeting))] : [])];
}

/** The volume has moved or grown since the backup. A move that the backup shows under way goes on from its switch. */
function updateVolume(held: VolumeSpec, stored: PersistentVolume, view: DiskView, meeting: Meeting): Transaction {
  const { spec, status } = stored;
  if (!spec || !status || !meeting.mayOverrule || held.dataGeneration < spec.dataGeneration) return [];
  const { allocation, capacity, dataGeneration } = held;
  if (dataGeneration === spec.dataGeneration) {
    const hasGrown = spec.allocation?.node === meeting.node && (allocation?.bytes ?? 0n) > spec.allocation.bytes;
    const grown = { ...stored, spec: { ...spec, allocation, capacity } };
    return hasGrown ? [putObject(grown)] : [];
  }
  const move = view.moves.find(
    ({ status }) =>
      BEFORE_THE_SWITCH.includes(status?.phase ?? '') && status?.volumes.some(({ uid }) => uid === metaOf(stored).uid),
  );
  const goesOn =
    move?.status?.destination === meeting.node && movingCopyOf(held)?.allocation?.node === move.status.source;
  const moved = {
    ...stored,
    spec: { ...spec, allocation, capacity, dataGeneration },
    status: { ...status, provisioned: true, data: undefined },
  };
  const switched = move?.status && { ...move, status: { ...move.status, phase: goesOn ? 'Starting' : 'Succeeded' } };
  return [putObject(withCopies(moved, goesOn ? copiesOf(held) : [])), ...(switched ? [putObject(switched)] : [])];
}

/** Since the backup it was told to be retained, or went to another claim. The backup's policy would wipe it unasked. */
function retainVolume(held: VolumeSpec, stored: PersistentVolume, meeting: Meeting): Transaction {
  const { spec, status } = stored;
  if (spec?.persistentVolumeReclaimPolicy !== 'Delete' || status?.phase === 'Wiping') return [];
  if (spec.allocation?.node !== meeting.node) return [];
  if (held.persistentVolumeReclaimPolicy !== 'Retain' && held.claimRef?.uid === spec.claimRef?.uid) return [];
  const metadata = marked(metaOf(stored), meeting);
  const retained = { ...stored, metadata, spec: { ...spec, persistentVolumeReclaimPolicy: 'Retain' } };
  return [putObject(retained)];
}

/** For a volume in the node's snapshot. Empty leaves the store as it is. */
export function adoptVolume(held: PersistentVolume, view: DiskView, meeting: Meeting): Transaction {
  if (held.spec?.allocation?.node !== meeting.node) return [];
  const metadata = metaOf(held);
  const namesakes = [view.volumes.get(metadata.name), view.volumes.get(asideName(metadata))];
  const stored = namesakes.find((each) => each?.metadata?.uid === metadata.uid);
  if (stored === undefined) return addVolume(held, view, meeting);
  const update = updateVolume(held.spec, stored, view, meeting);
  return update.length > 0 ? update : retainVolume(held.spec, stored, meeting);
}

export function adoptSnapshot(held: VolumeSnapshot, { snapshots }: DiskView, meeting: Meeting): Transaction {
  if (held.status?.allocation?.node !== meeting.node) return [];
  const metadata = { ...metaOf(held), resourceVersion: '', ownerReferences: [], deletionTimestamp: '' };
  const aside = { ...metadata, name: asideName(metadata) };
  const stored = snapshots.get(keyOf(metadata));
  if (stored?.metadata?.uid === metadata.uid) {
    // It was taken after the backup, and must not be taken again over the data that it holds.
    const taken = { ...stored, status: held.status };
    return stored.status?.allocation || !meeting.mayOverrule ? [] : [putObject(taken)];
  }
  if (snapshots.has(keyOf(aside))) return [];
  return [putObject({ ...held, metadata: marked(stored ? aside : metadata, meeting) })];
}
