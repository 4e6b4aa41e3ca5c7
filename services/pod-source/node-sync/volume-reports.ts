import { create } from '@bufbuild/protobuf';
import type { DataReport, StatusReport } from '../../../gen/berth/internal/v1/node_pb.ts';
import {
  type DataState,
  type PersistentVolume,
  SnapshotErrorSchema,
  type VolumeSnapshot,
} from '../../../gen/berth/v1/volume_pb.ts';
import { sameMessage } from '../../../libs/basics/codec/same.ts';
import type { StorageIndex } from '../../../libs/decisions/placement/disks/storage-index.ts';
import { metaOf, timestamp } from '../../../libs/model/resources/metadata.ts';
import { putObject, removeObject } from '../../../libs/model/resources/object-operations.ts';
import { hasReplicaData } from '../../../libs/model/volumes/copies.ts';
import type { Transaction } from '../../../libs/transport/store/operations.ts';
import type { PodSourceContext } from '../context.ts';
import { NO_WRITE, type PlannedWrite } from '../origins/store/pod-writer.ts';

const FAULT_STATES = ['Missing', 'Failed'];

function writesForVolume(volume: PersistentVolume, data: DataState): Transaction {
  const { status } = volume;
  if (data.state === 'Wiped' && status?.phase !== 'Wiping') return [];
  // While a replica has yet to be wiped the record stays, and the controller removes it afterwards.
  if (data.state === 'Wiped' && !hasReplicaData(volume.spec)) return [removeObject(volume)];
  if (!status || (status.data && sameMessage(status.data, data))) return [];
  const next = { ...volume, status: { ...status, data, provisioned: status.provisioned || data.state === 'Ready' } };
  return [putObject(next)];
}

function writesForSnapshot(snapshot: VolumeSnapshot, { state, message }: DataState): Transaction {
  const { status } = snapshot;
  if (state === 'Wiped') return status?.wiping ? [removeObject(snapshot)] : [];
  if (!status) return [];
  const readyToUse = state === 'Ready' && !status.wiping;
  const creationTime = status.creationTime || (state === 'Ready' ? timestamp() : '');
  const error = FAULT_STATES.includes(state)
    ? create(SnapshotErrorSchema, { reason: state, message: message || state })
    : undefined;
  const next = { ...snapshot, status: { ...status, readyToUse, creationTime, error, message: error ? '' : message } };
  return sameMessage(next, snapshot) ? [] : [putObject(next)];
}

function aboutVolume(node: string, { key, uid, dataGeneration, data }: DataReport, stored: StorageIndex): PlannedWrite {
  const volume = stored.volumes.get(key);
  const { allocation, claimRef } = volume?.spec ?? {};
  if (!data || volume?.metadata?.uid !== uid || allocation?.node !== node) return NO_WRITE;
  if (volume.spec?.dataGeneration !== dataGeneration) return NO_WRITE;
  const writes = writesForVolume(volume, data);
  if (!FAULT_STATES.includes(data.state)) return { writes };
  const about = claimRef ?? { kind: 'PersistentVolume', ...metaOf(volume) };
  const message = `${key} on ${node}: ${data.message}`;
  return { writes, events: [{ about, type: 'Warning', reason: `Volume${data.state}`, message }] };
}

function aboutSnapshot(node: string, { key, uid, data }: DataReport, stored: StorageIndex): PlannedWrite {
  const snapshot = stored.snapshots.get(key);
  return data && snapshot?.metadata?.uid === uid && snapshot.status?.allocation?.node === node
    ? { writes: writesForSnapshot(snapshot, data) }
    : NO_WRITE;
}

/**
 * Stores nodes' reports on their volumes and volume snapshots. The reports need no ordering: a node sees the stored
 * state in its next PodSnapshot, and reports again if a late report has set that state back.
 */
export async function storeVolumeReports(
  reports: readonly { node: string; report: StatusReport }[],
  { disks, writer }: PodSourceContext,
): Promise<void> {
  const stored = disks.storageIndex;
  const latest = new Map<string, () => PlannedWrite>();
  for (const { node, report } of reports) {
    const { volumes, volumeSnapshots } = report;
    for (const each of volumes) latest.set(`${node} ${each.uid}`, () => aboutVolume(node, each, stored));
    for (const each of volumeSnapshots) latest.set(`${node} ${each.uid}`, () => aboutSnapshot(node, each, stored));
  }
  await writer.update(latest.keys(), (id) => latest.get(id)?.() ?? NO_WRITE);
}
