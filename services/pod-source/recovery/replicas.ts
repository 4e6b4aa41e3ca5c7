// What a node's report changes in a replicated volume. Several nodes report on each, in any order, and any may be behind.

import type { PersistentVolume, VolumeCopy } from '../../../gen/berth/v1/volume_pb.ts';
import { sameMessage } from '../../../libs/basics/codec/same.ts';
import { nodesOf, type StorageIndex } from '../../../libs/decisions/placement/disks/storage-index.ts';
import { metaOf, revisionOf } from '../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../libs/model/resources/object-operations.ts';
import { copiesOf, copyOn, movingCopyOf, withCopies, withoutMovingCopy } from '../../../libs/model/volumes/copies.ts';
import { divergedVolumeOf, fenceOf, predatesRestore, withFence } from '../../../libs/model/volumes/failover.ts';
import type { Transaction } from '../../../libs/transport/store/operations.ts';
import { type RestoreHandshake, withRestoreLabel } from './restore-handshake.ts';

type StoredVolumes = Pick<StorageIndex, 'volumes'>;

const nodeOf = ({ allocation }: VolumeCopy): string | undefined => allocation?.node;

/** Stores the volume's primary copy as a diverged volume, unless that has been done. */
function keepDiverged(volume: PersistentVolume, view: StoredVolumes, handshake: RestoreHandshake): Transaction {
  const diverged = divergedVolumeOf(volume);
  const metadata = withRestoreLabel(metaOf(diverged), handshake);
  return view.volumes.has(metadata.name) ? [] : [putObject({ ...diverged, metadata })];
}

/** For a report of a later generation. If a failover led there, the node in the backup may have writes of its own. */
export function keepFailedOverCopy(
  { reported, stored }: { reported: PersistentVolume; stored: PersistentVolume },
  view: StoredVolumes,
  handshake: RestoreHandshake,
): Transaction {
  const hasFailedOver = reported.status?.lastFailover?.time !== stored.status?.lastFailover?.time;
  // A node that has a copy again has set the old one aside, and reports that itself.
  const isLeft = !nodesOf(reported).includes(stored.spec?.allocation?.node ?? '');
  return hasFailedOver && isLeft ? keepDiverged(stored, view, handshake) : [];
}

/**
 * For a node that takes its copy for the primary one, where the store has another. Unless a move left it there, the copy
 * may hold writes that no other has. So it becomes a diverged volume, and no replica is built over it.
 */
export function keepRivalCopy(
  { reported, stored }: { reported: PersistentVolume; stored: PersistentVolume },
  view: StoredVolumes,
  handshake: RestoreHandshake,
): Transaction {
  const { node } = handshake;
  const generation = reported.spec?.dataGeneration ?? 0;
  const own = copyOn(stored.spec, node, 'Replica', 'Discarded', 'Superseded');
  const wasMoved = own?.generation === generation && generation < (stored.spec?.dataGeneration ?? 0);
  if (wasMoved || !(reported.spec?.replication || stored.spec?.replication)) return [];
  const others = copiesOf(stored.spec).filter((copy) => nodeOf(copy) !== node);
  return [...keepDiverged(reported, view, handshake), ...(own ? [putObject(withCopies(stored, others))] : [])];
}

/** The primary's node knows every replica that it has filled. Any other in the store is gone, or was never whole. */
function copiesFromPrimary(reported: PersistentVolume, stored: PersistentVolume): VolumeCopy[] {
  const known = nodesOf(reported);
  const unknown = copiesOf(withoutMovingCopy(stored).spec).filter((copy) => !known.includes(nodeOf(copy) ?? ''));
  const discarded = unknown.map((copy) => (copy.role === 'Replica' ? { ...copy, role: 'Discarded' } : copy));
  return [...copiesOf(withoutMovingCopy(reported).spec), ...discarded];
}

/** A replica's node is believed only about its own copy, and the room beside the primary one that this needs. */
function copiesFromReplica(reported: PersistentVolume, stored: PersistentVolume, node: string): readonly VolumeCopy[] {
  const [own, known] = [reported, stored].map(({ spec }) => copyOn(spec, node, 'Replica', 'Discarded'));
  if (own?.id === known?.id && (own?.role === known?.role || known?.role === 'Discarded')) return copiesOf(stored.spec);
  const nodes = [node, stored.spec?.allocation?.node];
  const isReplaced = (copy: VolumeCopy): boolean => nodes.includes(nodeOf(copy));
  return [
    ...copiesOf(withoutMovingCopy(stored).spec).filter((copy) => !isReplaced(copy)),
    ...copiesOf(reported.spec).filter(isReplaced),
  ];
}

/** The stored volume with the replicas that a report of the same generation shows, and with no fence from the backup. */
export function withReportedReplicas(
  reported: PersistentVolume,
  stored: PersistentVolume,
  { node, restore, mayOverrule }: RestoreHandshake,
): PersistentVolume {
  const fence = fenceOf(stored);
  const unfenced = fence && predatesRestore(fence, restore.epochStart) ? withFence(stored, undefined) : stored;
  const { spec } = unfenced;
  const { allocation, dataGeneration, replication } = withFence(reported, undefined).spec ?? {};
  const isSameCopy = allocation?.node === spec?.allocation?.node && dataGeneration === spec?.dataGeneration;
  const isNewer = mayOverrule && revisionOf(reported) > restore.backupRevision;
  if (!spec || !replication || !isSameCopy || !isNewer || stored.status?.phase === 'Wiping') return unfenced;
  if (movingCopyOf(reported.spec)) return unfenced;
  const copies =
    allocation?.node === node ? copiesFromPrimary(reported, stored) : copiesFromReplica(reported, stored, node);
  const next = withCopies({ ...unfenced, spec: { ...spec, replication: spec.replication ?? replication } }, copies);
  return sameMessage(next, stored) ? stored : next;
}
