import type { VolumeMove } from '../../../../gen/berth/v1/volume_move_pb.ts';
import type { PersistentVolume } from '../../../../gen/berth/v1/volume_pb.ts';
import { getOrAdd } from '../../../basics/collections/maps.ts';
import { type Amounts, demandOf } from '../../../model/pods/demand.ts';
import { parseAmount } from '../../../model/resources/quantity.ts';
import { copyOn } from '../../../model/volumes/copies.ts';
import type { PlacementPod } from '../pod.ts';
import { holderOf } from './storage-index.ts';

/** CPU, memory and other resources kept for a stopped pod, which must return to the node that has its volumes. */
export interface KeptCapacity {
  /** "namespace/name" of the pod that last used the volumes. */
  readonly pod: string;
  readonly claims: string[];
  readonly amounts: Amounts;
}

export const NOTHING_KEPT: readonly KeptCapacity[] = [];

export function amountsKeptBy({ status }: PersistentVolume): Amounts {
  const requests = Object.entries(status?.keptRoom?.requests ?? {});
  return new Map(requests.map(([resource, text]) => [resource, parseAmount(resource, text)]));
}

/** What the pod's new volumes will keep once they are stored. A pod that runs to completion is not coming back. */
export function capacityToKeepFor({ key, spec }: Pick<PlacementPod, 'key' | 'spec'>): KeptCapacity | undefined {
  return spec.restartPolicy === 'Always' ? { pod: key, claims: [], amounts: demandOf(spec).amounts } : undefined;
}

/** Whether the volume's pod may have to start on this node, which has a copy, with no one there to make room for it. */
export function keepsCapacityOn(node: string, { spec }: PersistentVolume, moves: Iterable<VolumeMove> = []): boolean {
  if (spec?.allocation === undefined || spec.allocation.node === node) return true;
  if (copyOn(spec, node, 'Incoming', 'Superseded')) return true;
  if (!copyOn(spec, node, 'Replica')) return false;
  const isEndOfMove = ({ status }: VolumeMove): boolean => status?.source === node || status?.destination === node;
  return spec.replication?.failover === 'Automatic' || [...moves].some(isEndOfMove);
}

/** What a node's volumes keep. Each pod counts once, and not while a pod on the node uses any of its claims. */
export function keptCapacityOf(
  volumes: Iterable<PersistentVolume>,
  isUsedHere: (claim: string) => boolean,
): KeptCapacity[] {
  const byPod = new Map<string, { volume: PersistentVolume; claims: string[] }>();
  for (const volume of volumes) {
    const claim = holderOf(volume);
    const kept = volume.status?.keptRoom;
    if (claim === undefined || kept === undefined) continue;
    const pod = `${volume.spec?.claimRef?.namespace}/${kept.pod}`;
    getOrAdd(byPod, pod, () => ({ volume, claims: [] as string[] })).claims.push(claim);
  }
  return [...byPod]
    .filter(([, { claims }]) => !claims.some(isUsedHere))
    .map(([pod, { volume, claims }]) => ({ pod, claims, amounts: amountsKeptBy(volume) }));
}

export function totalOf(kept: readonly KeptCapacity[]): Map<string, number> {
  const total = new Map<string, number>();
  for (const { amounts } of kept) {
    for (const [resource, amount] of amounts) total.set(resource, (total.get(resource) ?? 0) + amount);
  }
  return total;
}
