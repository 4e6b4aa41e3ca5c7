import type { Node } from '../../../gen/berth/v1/cluster_pb.ts';
import type { OwnerReference } from '../../../gen/berth/v1/meta_pb.ts';
import type { StorageIndex } from '../../../libs/decisions/placement/disks/storage-index.ts';
import type { PodRecord } from '../../../libs/model/pods/pod-record.ts';
import type { Transaction } from '../../../libs/transport/store/operations.ts';

/** What the steps for claims, volumes and snapshots are decided from. */
export interface StorageView {
  readonly storageIndex: StorageIndex;
  node(name: string): Node | undefined;
  /** What would keep a claim's volume off every node, such as a class that does not exist. */
  faultOf(claimKey: string): string | undefined;
  pod(key: string): PodRecord | undefined;
  /** The pods that name a claim, placed or not. */
  usersOf(claimKey: string): PodRecord[];
  exists(owner: OwnerReference, namespace: string): boolean;
}

/** What one look at an object calls for. */
export interface StoragePlan<Item> {
  /** The object as it should be stored. */
  readonly next?: Item;
  /** In place of `next`. */
  readonly writes?: Transaction;
  /** It rests on something being absent, and does harm if that is wrong, so it is decided again on caches that are caught up. */
  readonly irreversible?: boolean;
  /** Room to ask for. If it is refused, the step is decided again with the reason. */
  readonly request?: 'bind' | 'grow' | 'snapshot';
  /** It waits for something whose change does not bring it up again. */
  readonly retryLater?: boolean;
}
