import { create } from '@bufbuild/protobuf';
import type { Node } from '../../../gen/berth/v1/cluster_pb.ts';
import { type Allocation, AllocationSchema, type PersistentVolume } from '../../../gen/berth/v1/volume_pb.ts';
import { type CopyShape, fitCopies } from '../../../libs/decisions/placement/disks/copies.ts';
import type { DiskAllocation } from '../../../libs/decisions/placement/disks/inventory.ts';
import { amountsKeptBy } from '../../../libs/decisions/placement/disks/kept-capacity.ts';
import type { DiskLedger } from '../../../libs/decisions/placement/disks/ledger.ts';
import type { Transaction } from '../../../libs/transport/store/operations.ts';
import type { CapacityToKeep, NodeCapacity } from './node-capacity.ts';

/** The reason for a refusal, or the change's writes. A change that is already stored has no writes. */
export type DiskChangeCheck = string | Transaction;

/** What the disk changes of one request share while they are checked. */
export interface Batch {
  readonly ledger: DiskLedger;
  readonly capacity: NodeCapacity;
  readonly nodes: ReadonlyMap<string, Node>;
  /** The holders of the batch's reservations, which are released after the check. */
  readonly holders: string[];
}

/** Charges the space until the batch ends, or the change that is being checked is refused. */
export function hold({ ledger, holders }: Batch, allocations: readonly DiskAllocation[]): void {
  for (const allocation of allocations) {
    const id = `change ${holders.length}`;
    ledger.hold(id, [{ ...allocation, id }]);
    holders.push(id);
  }
}

/** Reserves space on the node for one more copy of a volume, or says why it does not fit. */
export function reserveCopy(batch: Batch, node: string, shape: CopyShape): Allocation | string {
  const fit = fitCopies([shape], batch.ledger.spaceOn(node));
  if (typeof fit === 'string') return fit;
  const { pool, bytes = 0 } = fit[0] ?? {};
  const reserved = { node, type: shape.type, pool: pool?.name ?? '', bytes };
  hold(batch, [reserved]);
  return create(AllocationSchema, { ...reserved, bytes: BigInt(bytes) });
}

/** What the volume's node keeps for its pod, as another node would keep it. */
export function keptOn(node: string, volume: PersistentVolume): CapacityToKeep {
  const pod = `${volume.spec?.claimRef?.namespace}/${volume.status?.keptRoom?.pod}`;
  return { node, pod, amounts: amountsKeptBy(volume) };
}
