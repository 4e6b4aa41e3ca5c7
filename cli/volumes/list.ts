import type { PersistentVolume } from '../../gen/berth/v1/volume_pb.ts';
import type { VolumeCopies } from '../../gen/berth/v1/volume_service_pb.ts';
import type { BerthClient } from '../../libs/client/berth/client.ts';
import { holderOf } from '../../libs/decisions/placement/disks/storage-index.ts';
import { describeReplica, storedCopiesOf } from '../../libs/model/health/protection.ts';
import { volumeHealth } from '../../libs/model/health/storage-health.ts';
import { formatAgo, NONE } from '../../libs/model/resources/cells.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { metaOf } from '../../libs/model/resources/metadata.ts';
import { movingCopyOf } from '../../libs/model/volumes/copies.ts';
import { isReplicated } from '../../libs/model/volumes/replication.ts';
import { displayDataState, displayPhase } from '../../libs/model/volumes/volume-state.ts';
import { formatTable } from '../output/table.ts';
import { listCopiesIfServed } from './live-copies.ts';

const HEADER = ['CLAIM', 'SIZE', 'TYPE', 'NODE', 'VOLUME', 'STATE', 'REPLICAS', 'BACKED UP', 'PROVED RESTORABLE'];

function stateOf(volume: PersistentVolume): string {
  const { spec, status } = volume;
  const diverged = spec?.divergedFrom && status?.phase !== 'Bound' && `diverged from ${spec.divergedFrom.volume?.name}`;
  const degraded = volumeHealth(volume).state === 'degraded' && 'Degraded';
  return [displayPhase(volume), displayDataState(volume), status?.data?.message, degraded, diverged]
    .filter(Boolean)
    .join(', ');
}

function replicasIn({ replicas, wanted }: VolumeCopies): string {
  const missing = wanted - 1 - replicas.length;
  const listed = replicas.map((replica) => `${replica.node} (${describeReplica(replica)})`);
  return [...listed, ...(missing > 0 ? [`${missing} missing`] : [])].join(', ') || NONE;
}

function rowOf(volume: PersistentVolume, copies = storedCopiesOf(volume)): string[] {
  const { allocation, capacity } = volume.spec ?? {};
  const other = movingCopyOf(volume.spec)?.allocation;
  const node = other ? `${allocation?.node} (copy on ${other.node})` : allocation?.node;
  const place = [holderOf(volume) ?? NONE, capacity?.storage, allocation?.type, node, metaOf(volume).name];
  const backups = [copies.lastBackupTime, copies.lastRestoreTestTime].map(formatAgo);
  return [...place.map((cell) => cell ?? ''), stateOf(volume), replicasIn(copies), ...backups];
}

/** In every namespace, if none is given. */
export async function listVolumes(client: BerthClient, namespace: string | undefined): Promise<void> {
  const volumes = (await client.list(kinds.PersistentVolume)).filter(
    ({ spec }) => namespace === undefined || (spec?.claimRef?.namespace ?? namespace) === namespace,
  );
  const live = volumes.some(({ spec }) => isReplicated(spec)) ? await listCopiesIfServed(client, namespace) : [];
  const byName = new Map(live.map((copies) => [copies.volume, copies]));
  const rows = volumes.map((volume) => rowOf(volume, byName.get(metaOf(volume).name)));
  if (rows.length === 0) console.error('No volumes found.');
  process.stdout.write(formatTable(HEADER, rows.sort()));
}
