import { create } from '@bufbuild/protobuf';
import type { DataReport, StatusReport } from '../../gen/berth/internal/v1/node_pb.ts';
import {
  type DataState,
  type PersistentVolume,
  SnapshotErrorSchema,
  type VolumeSnapshot,
} from '../../gen/berth/v1/volume_pb.ts';
import { sameMessage } from '../../libs/codec/same.ts';
import { BerthError } from '../../libs/errors/berth-error.ts';
import type { Recorder } from '../../libs/events/recorder.ts';
import type { Catalogue } from '../../libs/placement/disks/catalogue.ts';
import { metaOf, timestamp } from '../../libs/resources/metadata.ts';
import { putObject, removeObject, type Transaction } from '../../libs/store/operations.ts';
import type { PodWriter } from './pod-writer.ts';

const ROUNDS_MAX = 5;
const TROUBLES = ['Missing', 'Failed'];

export type StoreDataReports = (reports: readonly { node: string; report: StatusReport }[]) => Promise<void>;

function settleVolume(volume: PersistentVolume, data: DataState): Transaction {
  const { status } = volume;
  if (data.state === 'Wiped') return status?.phase === 'Wiping' ? [removeObject(volume)] : [];
  if (!status || (status.data && sameMessage(status.data, data))) return [];
  const next = { ...volume, status: { ...status, data, provisioned: status.provisioned || data.state === 'Ready' } };
  return [putObject(next)];
}

function settleSnapshot(snapshot: VolumeSnapshot, { state, message }: DataState): Transaction {
  const { status } = snapshot;
  if (state === 'Wiped') return status?.wiping ? [removeObject(snapshot)] : [];
  if (!status) return [];
  const readyToUse = state === 'Ready' && !status.wiping;
  const creationTime = status.creationTime || (state === 'Ready' ? timestamp() : '');
  const error = TROUBLES.includes(state) ? create(SnapshotErrorSchema, { message: message || state }) : undefined;
  const next = { ...snapshot, status: { ...status, readyToUse, creationTime, error } };
  return sameMessage(next, snapshot) ? [] : [putObject(next)];
}

/**
 * Stores what nodes say of their volumes and snapshots. These need no ordering: a node sees the stored state in its
 * next snapshot, and corrects one that a late report has set back.
 */
export function createDataReports(catalogue: Catalogue, writer: PodWriter, record: Recorder): StoreDataReports {
  function aboutVolume(node: string, { key, uid, dataGeneration, data }: DataReport): Transaction {
    const volume = catalogue.volumes.get(key);
    const { allocation, claimRef } = volume?.spec ?? {};
    if (!data || volume?.metadata?.uid !== uid || allocation?.node !== node) return [];
    if (volume.spec?.dataGeneration !== dataGeneration) return [];
    const transaction = settleVolume(volume, data);
    if (transaction.length > 0 && TROUBLES.includes(data.state)) {
      const about = claimRef ?? { kind: 'PersistentVolume', ...metaOf(volume) };
      record({ about, type: 'Warning', reason: `Volume${data.state}`, message: `${key} on ${node}: ${data.message}` });
    }
    return transaction;
  }

  function aboutSnapshot(node: string, { key, uid, data }: DataReport): Transaction {
    const snapshot = catalogue.snapshots.get(key);
    return data && snapshot?.metadata?.uid === uid && snapshot.status?.allocation?.node === node
      ? settleSnapshot(snapshot, data)
      : [];
  }

  return async (reports) => {
    const latest = new Map<string, () => Transaction>();
    for (const { node, report } of reports) {
      for (const each of report.volumes) latest.set(`${node} ${each.uid}`, () => aboutVolume(node, each));
      for (const each of report.volumeSnapshots) latest.set(`${node} ${each.uid}`, () => aboutSnapshot(node, each));
    }
    for (let round = 0, remaining = [...latest.values()]; remaining.length > 0; round++) {
      if (round === ROUNDS_MAX) throw new BerthError('Aborted', 'a volume keeps changing');
      const changes = remaining
        .map((decide) => ({ decide, writes: decide() }))
        .filter(({ writes }) => writes.length > 0);
      const results = await writer.commit(changes.map(({ writes }) => writes));
      remaining = changes.filter((_, index) => results[index]?.revision === 0n).map(({ decide }) => decide);
    }
  };
}
