// The VolumeSnapshots that Backups are read from. They have a label and no owner, since a Backup may be in another
// namespace. Tenants cannot write snapshots, and a Backup knows its own by their uids.

import { create } from '@bufbuild/protobuf';
import type { BackedUpClaim, Backup } from '../../../gen/berth/v1/backup_policy_pb.ts';
import { type PersistentVolume, type VolumeSnapshot, VolumeSnapshotSchema } from '../../../gen/berth/v1/volume_pb.ts';
import { BerthError, refuse } from '../../../libs/basics/errors/berth-error.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { keyOf, metaOf, newMetadata } from '../../../libs/model/resources/metadata.ts';
import { markDeleted } from '../../../libs/model/resources/object-operations.ts';
import { BACKUP_LABEL, claimNamespaceOf, isBackupOver } from '../../../libs/model/volumes/backup-runs.ts';
import { SNAPSHOT_GROUP_ANNOTATION, SNAPSHOT_GROUP_SIZE_ANNOTATION } from '../../../libs/model/volumes/replication.ts';
import { defineIndex } from '../../../libs/transport/feed/indexes.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';
import type { ControllerContext } from '../context.ts';
import { startKeyQueue } from '../reconcile/key-queue.ts';
import type { StorageContext } from '../volumes/storage-context.ts';

const backupUidOf = (snapshot: VolumeSnapshot): string | undefined => metaOf(snapshot).labels[BACKUP_LABEL];
const snapshotsFor = defineIndex((snapshot: VolumeSnapshot) => [backupUidOf(snapshot)]);
const runningWithUid = defineIndex((backup: Backup) => (isBackupOver(backup) ? [] : [metaOf(backup).uid]));

export function newSnapshot(backup: Backup, claim: string, index: number): VolumeSnapshot {
  const { uid } = metaOf(backup);
  const size = backup.spec?.claims.length ?? 1;
  const metadata = newMetadata({
    namespace: claimNamespaceOf(backup),
    name: `backup-${uid}-${index}`,
    labels: { [BACKUP_LABEL]: uid },
    annotations: size > 1 ? { [SNAPSHOT_GROUP_ANNOTATION]: uid, [SNAPSHOT_GROUP_SIZE_ANNOTATION]: String(size) } : {},
  });
  return create(VolumeSnapshotSchema, { metadata, spec: { source: { persistentVolumeClaimName: claim } } });
}

/** Throws unless the snapshot is the one that the Backup made, and is of the volume and on the node that it began with. */
export function snapshotOf(entry: BackedUpClaim, context: ControllerContext): VolumeSnapshot {
  const { claim, node, volume, volumeSnapshot } = entry;
  const snapshot = volumeSnapshot && context.informer(kinds.VolumeSnapshot).items.get(keyOf(volumeSnapshot));
  if (!snapshot || metaOf(snapshot).uid !== volumeSnapshot?.uid || metaOf(snapshot).deletionTimestamp) {
    refuse(`the snapshot of claim ${claim} was deleted`);
  }
  const { allocation, volume: source } = snapshot.status ?? {};
  if (allocation && source?.uid !== volume?.uid) refuse(`claim ${claim} was given another volume meanwhile`);
  if (allocation && allocation.node !== node) refuse(`claim ${claim} went to ${allocation.node} meanwhile`);
  return snapshot;
}

/** Its space will soon be free again, and may be all that the node has for the next one. */
export function isWipingSnapshotOf(volume: PersistentVolume, { view }: StorageContext): boolean {
  return [...view.storageIndex.snapshotsOn(volume.spec?.allocation?.node ?? '')].some(
    (snapshot) =>
      backupUidOf(snapshot) && snapshot.status?.wiping && snapshot.status.volume?.uid === metaOf(volume).uid,
  );
}

/** Deletes each snapshot whose Backup is over or gone, and wakes the Backup of any other when it changes. */
export function startSnapshotCleanup(term: Term, context: ControllerContext, wake: (backup: string) => void): void {
  const [backups, snapshots] = [context.informer(kinds.Backup), context.informer(kinds.VolumeSnapshot)];

  async function handle(key: string): Promise<void> {
    const snapshot = snapshots.items.get(key);
    const uid = snapshot && backupUidOf(snapshot);
    if (!uid) return;
    // A Backup is in the cache before it makes a snapshot, so one that is missing is gone.
    const [backup] = runningWithUid(backups, uid);
    if (backup) wake(backup);
    else if (!(await context.commit([markDeleted(snapshot)]))) throw new BerthError('Aborted', `${key} has changed`);
  }

  const queue = startKeyQueue(term, snapshots, { name: 'backup snapshots', workers: 16, handle });
  backups.onChange((_key, next, previous) => {
    const uid = previous?.metadata?.uid;
    if (uid && (next?.metadata?.uid !== uid || isBackupOver(next))) snapshotsFor(snapshots, uid).forEach(queue.add);
  }, term.signal);
}
