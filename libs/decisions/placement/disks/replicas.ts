// What a replica needs of its node's disks, whether its volume is new or stored.

import type { PersistentVolume } from '../../../../gen/berth/v1/volume_pb.ts';
import { getOrAdd } from '../../../basics/collections/maps.ts';
import { metaOf } from '../../../model/resources/metadata.ts';
import { copyOn, replicasOf } from '../../../model/volumes/copies.ts';
import { wantedCopies } from '../../../model/volumes/replication.ts';
import type { CheckFailure } from '../check.ts';
import { shapeOfCopy } from './copies.ts';
import { describeMisfit } from './explain-misfit.ts';
import type { KeptCapacity } from './kept-capacity.ts';
import { copiesNeeded, requestFor, type VolumeNeed } from './request.ts';
import type { ReplicaReservation } from './reservations.ts';
import { fitDisks } from './search.ts';
import type { NodeSpace } from './space.ts';
import type { StorageIndex } from './storage-index.ts';

/** Where the replicas of a pod's new volumes go. */
export interface ReplicaPlan {
  /** Distinct, and not the pod's own. A volume that needs n of them has its replicas on the first n. */
  readonly nodes: readonly string[];
  /** What the pod would need of a node to which it fails over. */
  readonly kept?: KeptCapacity;
}

/** How many nodes the new volumes' replicas take. */
export function replicaCountOf(needs: readonly VolumeNeed[]): number {
  return needs.reduce((most, need) => Math.max(most, copiesNeeded(need) - 1), 0);
}

/** The new volumes that have a replica on their pod's replica node of this position, from 0. */
export function needsAt(position: number, needs: readonly VolumeNeed[]): VolumeNeed[] {
  return needs.filter((need) => copiesNeeded(need) > position + 1);
}

/** By the id of each new volume, its replicas' space; or why one does not fit. */
export function fitReplicas(
  needs: readonly VolumeNeed[],
  { nodes, kept }: ReplicaPlan,
  ledger: { spaceOn(node: string): NodeSpace },
): Map<string, ReplicaReservation[]> | string {
  const count = replicaCountOf(needs);
  if (nodes.length < count) return `its replicas need ${count} other ${count === 1 ? 'node' : 'nodes'}`;
  const replicas = new Map<string, ReplicaReservation[]>();
  for (const [position, node] of nodes.slice(0, count).entries()) {
    const [request, space] = [requestFor(...needsAt(position, needs)), ledger.spaceOn(node)];
    const fit = fitDisks(request, space, 'spread');
    if (!fit.fits) return `for a replica, ${describeMisfit(request, space, fit)}`;
    for (const { need, pool, bytes } of fit.choices) {
      const replica = { node, type: pool.type, pool: pool.name, bytes };
      getOrAdd(replicas, need.id, () => []).push(need.replication?.keepsCapacity ? { ...replica, kept } : replica);
    }
  }
  return replicas;
}

export function needOfReplica(volume: PersistentVolume, storageIndex: StorageIndex): VolumeNeed {
  const { spec } = volume;
  return {
    ...shapeOfCopy(volume, storageIndex),
    name: metaOf(volume).name,
    bytes: Number(spec?.allocation?.bytes),
    spdk: false,
    replication: {
      copies: Math.max(2, wantedCopies(spec)),
      keepsCapacity: spec?.replication?.failover === 'Automatic',
    },
  };
}

/** Whether a move of the volume goes by a replica. An image that is outside a pool is given none, whatever it asks for. */
export function movesByReplica({ spec, status }: PersistentVolume): boolean {
  return replicasOf(spec).length > 0 || (wantedCopies(spec) > 1 && Boolean(status?.data?.pooled));
}

/** An earlier copy of the volume that is still on the node, under the name that a new replica would take. */
export function earlierCopyOn(node: string, volume: PersistentVolume, index: StorageIndex): CheckFailure | undefined {
  const { name, uid } = metaOf(volume);
  if (copyOn(volume.spec, node, 'Discarded')) {
    return { detail: `has yet to wipe its discarded replica of ${name}`, remedy: `wait for ${node} to wipe it` };
  }
  if (volume.spec?.dataGeneration === 1) return undefined;
  for (const { metadata, spec, status } of index.volumesOn(node)) {
    const isDiverged = spec?.divergedFrom?.volume?.uid === uid && spec.allocation?.node === node;
    if (!isDiverged || status?.data?.state === 'Ready') continue;
    const { state = 'Unknown' } = status?.data ?? {};
    const detail = `has yet to set aside its diverged copy ${metadata?.name}, which is ${state}`;
    return { detail, remedy: `repair that copy, or give it up with "berth delete pv ${metadata?.name}"` };
  }
  return undefined;
}
