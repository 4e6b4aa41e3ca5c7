import type { MessageInitShape } from '@bufbuild/protobuf';
import type { RepositoryAccess } from '../../../gen/berth/internal/v1/backup_access_pb.ts';
import type { BackupOrder, BackupReportSchema, MoveOrder } from '../../../gen/berth/internal/v1/disk_steps_pb.ts';
import type { DataState, PersistentVolume, TransferEndpoint, VolumeSnapshot } from '../../../gen/berth/v1/volume_pb.ts';
import { BerthError } from '../../../libs/basics/errors/berth-error.ts';
import type { Logger } from '../../../libs/basics/process/logger.ts';
import { type CopyRole, copyOn } from '../../../libs/model/volumes/copies.ts';
import type { Copies } from './copies/copies.ts';
import type { CopyRecord } from './copies/records.ts';
import type { VolumeLeases } from './lease/volume-leases.ts';
import { notFound } from './tools/disk-tools.ts';
import type { AgentPeers } from './transfer/network/peers.ts';

/** The volumes and volume snapshots in the node's latest PodSnapshot, by uid. */
export interface WantedVolumes {
  readonly volumes: ReadonlyMap<string, PersistentVolume>;
  readonly snapshots: ReadonlyMap<string, VolumeSnapshot>;
  /** By name, the other nodes that hold the primary copy or a replica of any of those volumes. */
  readonly peers: ReadonlyMap<string, TransferEndpoint>;
}

/** A node's backups and restores. */
export interface Backups {
  /** Starts, reports on or cancels the backup of one claim. */
  step(order: BackupOrder): Promise<MessageInitShape<typeof BackupReportSchema>>;
  /**
   * For a new volume that has `fromBackup`: has it filled in the background, and gives its state until then. Once it is
   * filled, its record is ready and it is reconciled again.
   */
  fill(volume: PersistentVolume): Promise<DataState>;
  /** An encoded ListBackupsResponse. */
  list(repository: RepositoryAccess, signal: AbortSignal): Promise<Uint8Array>;
}

/** What each part of the node's disks is built on. */
export interface DiskContext {
  readonly node: string;
  readonly log: Logger;
  readonly copies: Copies;
  readonly peers: AgentPeers;
  readonly backups: Backups;
  readonly leases: VolumeLeases;
  /** Aborts when the agent closes. */
  readonly signal: AbortSignal;
  wanted(): WantedVolumes;
  /** The uids of the pods that were given this copy and may still be running. */
  usersOf(id: string): string[];
  /** Ends the running containers of those pods, which start again as their restart policy says. */
  restartUsers(id: string, cause: string): void;
  /** Why files cannot be copied on this node, or '' if they can. */
  rsyncProblem(): Promise<string>;
  /** Queues the copy to be reconciled again. */
  revisit(id: string): void;
}

/** The volume that an order names. Fails unless the node's PodSnapshot agrees that it has a copy in one of `roles`. */
export function volumeOfOrder(
  { node, wanted }: DiskContext,
  order: MoveOrder,
  ...roles: ['Primary'] | CopyRole[]
): PersistentVolume {
  const volume = wanted().volumes.get(order.volume);
  const copy = roles[0] === 'Primary' ? volume?.spec : copyOn(volume?.spec, node, ...(roles as CopyRole[]));
  if (copy?.allocation?.node === node && volume?.spec?.dataGeneration === order.generation) return volume;
  throw new BerthError('Aborted', 'the node has not heard of this yet');
}

export function readyCopy({ copies, node }: DiskContext, id: string): CopyRecord {
  const record = copies.records.get(id);
  return record?.stage === 'ready' ? record : notFound(`its data is not on ${node}`);
}
