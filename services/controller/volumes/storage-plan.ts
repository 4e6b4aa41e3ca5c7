import type { Node } from '../../../gen/berth/v1/cluster_pb.ts';
import type { OwnerReference } from '../../../gen/berth/v1/meta_pb.ts';
import type { DataState } from '../../../gen/berth/v1/volume_pb.ts';
import type { StorageIndex } from '../../../libs/decisions/placement/disks/storage-index.ts';
import type { PodRecord } from '../../../libs/model/pods/pod-record.ts';
import type { Transaction } from '../../../libs/transport/store/operations.ts';
import { isSilent } from '../nodes/node-status.ts';

/** What the plans for claims, volumes, snapshots and moves are decided from. */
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

/** What reconciling one claim, volume or snapshot calls for. */
export interface StoragePlan<Item> {
  /** The object as it should be stored. */
  readonly next?: Item;
  /** Committed in place of `next`. */
  readonly writes?: Transaction;
  /**
   * The plan relies on something being absent, and does harm if the caches are merely behind. So they catch up, and the
   * plan is made again before it is applied.
   */
  readonly irreversible?: boolean;
  /** Disk space to request. If that is refused, the plan is made again with the reason. */
  readonly request?: 'bind' | 'grow' | 'snapshot';
  /** The object waits for something whose change would not queue it, so it is retried on a timer. */
  readonly retryLater?: boolean;
}

/**
 * The state to store for a volume or snapshot whose node is silent or deleted, in place of the node's last report. The
 * controller never restores that report: a node that returns sees what is stored, checks the data, and reports again.
 */
export function stateWithoutNode(
  name: string | undefined,
  stored: string | undefined,
  view: StorageView,
): Pick<DataState, 'state' | 'message'> | undefined {
  if (!name) return undefined;
  const node = view.node(name);
  if (node === undefined) return { state: 'Lost', message: `its node ${name} has been deleted` };
  if (isSilent(node)) return { state: 'Unknown', message: `its node ${name} is silent` };
  return stored === 'Lost' ? { state: 'Unknown', message: `its node ${name} has not reported on it yet` } : undefined;
}
