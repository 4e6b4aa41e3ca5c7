// What protects a volume from the loss of its node: its replicas and its backups.
import { create } from '@bufbuild/protobuf';
import type { PersistentVolume, PersistentVolumeClaim } from '../../../gen/berth/v1/volume_pb.ts';
import { type LiveReplica, type VolumeCopies, VolumeCopiesSchema } from '../../../gen/berth/v1/volume_service_pb.ts';
import { formatDuration } from '../../basics/text/duration.ts';
import { controllerOf, keyOf, metaOf } from '../resources/metadata.ts';
import { describeBytes } from '../resources/quantity.ts';
import { mountsSnapshot } from '../volumes/claims.ts';
import { replicasOf } from '../volumes/copies.ts';
import { wantedCopies } from '../volumes/replication.ts';
import { backupsOf } from './backup-health.ts';

export const isWhole = ({ state }: { state: string }): boolean => state === 'Current' || state === 'Late';

/** What the store has of a volume's copies, which is all but their ages. */
export function storedCopiesOf(volume: PersistentVolume): VolumeCopies {
  const { spec, status } = volume;
  const { lastBackupTime, lastRestoreTestTime } = backupsOf(volume);
  return create(VolumeCopiesSchema, {
    volume: metaOf(volume).name,
    claim: status?.phase === 'Bound' && spec?.claimRef ? keyOf(spec.claimRef) : '',
    node: spec?.allocation?.node,
    wanted: wantedCopies(spec),
    replicas: replicasOf(spec).map(({ allocation }) => {
      const { state = 'Building', message } = status?.replicas.find(({ node }) => node === allocation?.node) ?? {};
      return { node: allocation?.node, state, message };
    }),
    lastBackupTime,
    lastRestoreTestTime,
    message: status?.replicationMessage,
  });
}

/** False of a claim that goes with its owner, as an ephemeral volume's does, and of one that only mounts a snapshot. */
function holdsOwnData(claim: PersistentVolumeClaim): boolean {
  return !(claim.spec && mountsSnapshot(claim.spec)) && controllerOf(metaOf(claim)) === undefined;
}

/** True if the loss of one node would take the claim's data for good. */
export function isUnprotected(claim: PersistentVolumeClaim, { replicas, lastBackupTime }: VolumeCopies): boolean {
  return holdsOwnData(claim) && !replicas.some(isWhole) && lastBackupTime === '';
}

/** "3s old", "late, 5m old", "building, 2 GiB to go". */
export function describeReplica({ state, ageSeconds, pendingBytes }: LiveReplica): string {
  const age = ageSeconds === undefined ? undefined : `${formatDuration(1000 * ageSeconds)} old`;
  if (state === 'Current') return age ?? 'whole, age unknown';
  const left = pendingBytes > 0n && `${describeBytes(Number(pendingBytes))} to go`;
  return [state.toLowerCase(), age, left].filter(Boolean).join(', ');
}
