import { DiskService } from '../../../gen/berth/internal/v1/disks_pb.ts';
import { ForecastService } from '../../../gen/berth/internal/v1/forecast_pb.ts';
import { DiskLedger } from '../../../libs/decisions/placement/disks/ledger.ts';
import { userOfClaim } from '../../../libs/decisions/placement/disks/request.ts';
import { createStorageCaches, feedLedger } from '../../../libs/decisions/placement/disks/storage-caches.ts';
import { indexClaimUsers } from '../../../libs/model/pods/claim-users.ts';
import { findKind, kinds } from '../../../libs/model/resources/kinds.ts';
import { type AllocateDisk, createAllocator } from '../../../libs/model/volumes/allocator.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';
import { type Channel, type Client, createClient } from '../../../libs/transport/rpc/client.ts';
import { createLeaderChannel, type ServiceCaller } from '../../../libs/transport/rpc/leader-channel.ts';
import type { ControllerContext } from '../context.ts';
import type { StorageView } from './storage-plan.ts';

/** What the volume and move controllers share: one disk ledger, and clients of the services that place data. */
export interface StorageContext extends ControllerContext {
  readonly view: StorageView;
  readonly allocate: AllocateDisk;
  readonly extender: Client<typeof DiskService>;
  readonly scheduler: Client<typeof ForecastService>;
}

export function createStorageContext(term: Term, context: ControllerContext, caller: ServiceCaller): StorageContext {
  const { pods } = context;
  const ledger = new DiskLedger();
  feedLedger(ledger, createStorageCaches(context), { signal: term.signal });
  const view: StorageView = {
    storageIndex: ledger.storageIndex,
    node: (name) => context.informer(kinds.Node).items.get(name),
    faultOf: (key) => ledger.requestOf(userOfClaim(key)).fault?.message,
    pod: (key) => pods.pods.get(key),
    usersOf: indexClaimUsers(pods, term.signal),
    exists({ kind: kindName, name, uid }, namespace) {
      const kind = findKind(kindName);
      if (kind === undefined || kind === kinds.Pod) return true;
      return context.informer(kind).items.get(kind.namespaced ? `${namespace}/${name}` : name)?.metadata?.uid === uid;
    },
  };

  function connect(role: string): Channel {
    const channel = createLeaderChannel(caller, role);
    term.signal.addEventListener('abort', () => channel.close());
    return channel;
  }

  return {
    ...context,
    view,
    allocate: createAllocator(connect('pod-source'), term.fence),
    extender: createClient(DiskService, connect('storage-extender')),
    scheduler: createClient(ForecastService, connect('scheduler-offer')),
  };
}
