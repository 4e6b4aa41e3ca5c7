import type { PersistentVolume, VolumeSnapshot } from '../../../gen/berth/v1/volume_pb.ts';
import { refuse } from '../../../libs/errors/berth-error.ts';
import type { Channel } from '../../../libs/rpc/client.ts';
import { NOT_YET, type StepOrder } from '../../../libs/volumes/steps.ts';
import type { Copies } from './copies.ts';

/** What the node's latest snapshot says, by uid. */
export interface Wanted {
  readonly volumes: ReadonlyMap<string, PersistentVolume>;
  readonly snapshots: ReadonlyMap<string, VolumeSnapshot>;
}

/** What each part of the node's disks is built on. */
export interface DiskContext {
  readonly node: string;
  readonly api: Channel;
  readonly copies: Copies;
  /** Aborts when the agent closes. */
  readonly signal: AbortSignal;
  wanted(): Wanted;
  /** The uids of the pods that were given this copy and may still be running. */
  usersOf(id: string): string[];
  /** Has the copy looked at again soon. */
  revisit(id: string): void;
}

/** The volume that a step is about, if the snapshot agrees that this node has that copy of it. */
export function volumeOfOrder(
  { node, wanted }: DiskContext,
  order: StepOrder,
  copy: 'allocation' | 'secondCopy',
): PersistentVolume {
  const volume = wanted().volumes.get(order.volume);
  if (volume?.spec?.[copy]?.node === node && volume.spec.dataGeneration === order.generation) return volume;
  return refuse(NOT_YET);
}
