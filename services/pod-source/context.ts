import type { Node } from '../../gen/berth/v1/cluster_pb.ts';
import type { VolumeMove } from '../../gen/berth/v1/volume_move_pb.ts';
import type { DiskLedger } from '../../libs/decisions/placement/disks/ledger.ts';
import type { StorageCaches } from '../../libs/decisions/placement/disks/storage-caches.ts';
import type { OfferCache } from '../../libs/model/nodes/offer-cache.ts';
import type { PodRecord } from '../../libs/model/pods/pod-record.ts';
import type { PodCache } from '../../libs/model/pods/pod-table.ts';
import type { Bus } from '../../libs/transport/bus/bus.ts';
import type { Informer } from '../../libs/transport/feed/informer.ts';
import type { Term } from '../../libs/transport/manager/term.ts';
import type { Store } from '../../libs/transport/store/store.ts';
import type { PodWriter } from './origins/store/pod-writer.ts';

/** What the leader's jobs share for one term. The caches show what is committed, and the nodes' offers. */
export interface PodSourceContext {
  readonly term: Term;
  readonly bus: Bus;
  readonly store: Store;
  readonly writer: PodWriter;
  readonly pods: PodCache;
  readonly nodes: Informer<Node>;
  readonly offers: OfferCache;
  readonly storage: StorageCaches;
  readonly moves: Informer<VolumeMove>;
  readonly disks: DiskLedger;
  podsOfGang(gang: string): PodRecord[];
}
