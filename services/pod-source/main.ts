import { RecoveryService } from '../../gen/berth/internal/v1/backup_pb.ts';
import { CapacityService } from '../../gen/berth/internal/v1/binds_pb.ts';
import { FeedService } from '../../gen/berth/internal/v1/feed_pb.ts';
import { SnapshotService } from '../../gen/berth/internal/v1/node_pb.ts';
import type { ValuesOf } from '../../libs/basics/process/settings.ts';
import { DiskLedger } from '../../libs/decisions/placement/disks/ledger.ts';
import {
  createStorageCaches,
  feedLedger,
  feedMoves,
  listCaches,
} from '../../libs/decisions/placement/disks/storage-caches.ts';
import { createOfferCache } from '../../libs/model/nodes/offer-cache.ts';
import { PODS } from '../../libs/model/pods/pod-record.ts';
import { startEventRecorder } from '../../libs/model/resources/event-recorder.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { LOCAL_CLUSTER } from '../../libs/transport/bus/subjects.ts';
import type { FeedFollower } from '../../libs/transport/feed/feed-follower.ts';
import type { FeedSource } from '../../libs/transport/feed/feed-source.ts';
import { createManager, type Manager } from '../../libs/transport/manager/manager.ts';
import { announceLeader } from '../../libs/transport/rpc/leader-channel.ts';
import { createRpcServer } from '../../libs/transport/rpc/server.ts';
import {
  createTermSlot,
  electionFor,
  type RunningService,
  type ServiceContext,
  servicesOnly,
} from '../../libs/transport/service/service.ts';
import { createRestoreHold, readRestore } from '../../libs/transport/store/restores.ts';
import { connectStore } from '../../libs/transport/store/store.ts';
import { type BindCommitter, createBindCommitter } from './binding/bind-committer.ts';
import { serveBindRequests } from './binding/bind-requests.ts';
import { followOccupants } from './binding/disk-capacity.ts';
import { indexGangs } from './binding/gangs.ts';
import type { PodSourceContext } from './context.ts';
import { startLaunchWatchdog } from './node-sync/launch-watchdog.ts';
import { type PodSnapshotSender, startPodSnapshots } from './node-sync/pod-snapshots.ts';
import { startStatusReports } from './node-sync/status-reports.ts';
import { attachedFeed, type ClusterAttachment, startAttachments } from './origins/kubernetes/attachments.ts';
import { createPodWriter } from './origins/store/pod-writer.ts';
import { createSchedulerFeed } from './origins/store/scheduler-feed.ts';
import { createRecovery } from './recovery/recovery.ts';
import type { settings } from './settings.ts';

const ROLE = 'pod-source';

/** Feeds the scheduler, commits its binds, sends each node its pods, and stores the status that nodes report. */
export async function start(service: ServiceContext, values: ValuesOf<typeof settings>): Promise<RunningService> {
  const { bus, log } = service;
  const store = connectStore(service);
  const { pods, publish } = createSchedulerFeed(store, bus);
  const clusters = store.informer(kinds.Cluster);
  const nodes = store.informer(kinds.Node);
  const offers = createOfferCache({ bus, cluster: LOCAL_CLUSTER });
  nodes.onChange((name, node) => node ?? offers.forget(name));
  const storage = createStorageCaches(store);
  const disks = new DiskLedger();
  const moves = store.informer(kinds.VolumeMove);
  feedLedger(disks, storage);
  feedMoves(disks, moves);
  followOccupants(disks, pods);
  const followers = new Map<string, FeedFollower>([
    [PODS, pods],
    [kinds.PersistentVolumeClaim.collection, storage.claims],
    [kinds.PersistentVolume.collection, storage.volumes],
    [kinds.VolumeSnapshot.collection, storage.volumeSnapshots],
  ]);
  const caches = { pods, nodes, offers, storage, moves, disks, podsOfGang: indexGangs(pods) };

  const leader = createTermSlot<{
    feed: Pick<FeedSource, 'sync'>;
    committer: BindCommitter;
    podSnapshots: PodSnapshotSender;
    recovery: ReturnType<typeof createRecovery>;
  }>(ROLE);
  const server = createRpcServer(service);
  const authenticate = servicesOnly(service);
  server.add(FeedService, authenticate, {
    async *sync(request) {
      const { feed } = leader.get();
      yield* (request.feed === LOCAL_CLUSTER ? feed : attachedFeed(manager.clusters, request.feed)).sync(request);
    },
  });
  server.add(SnapshotService, authenticate, {
    buildSnapshot: ({ node }) => ({ snapshot: leader.get().podSnapshots.build(node) }),
  });
  server.add(RecoveryService, authenticate, {
    takeHoldings: (...call) => leader.get().recovery.takeHoldings(...call),
    describe: (...call) => leader.get().recovery.describe(...call),
  });
  server.add(CapacityService, authenticate, {
    resize: async (request) => ({ refusals: await leader.get().committer.resize(request) }),
    allocate: async (request) => ({ refusals: await leader.get().committer.allocate(request) }),
  });
  const address = await server.listen(service.host, 0);

  const manager: Manager<ClusterAttachment> = createManager({
    log,
    election: electionFor(ROLE, store, service),
    caches: [pods, clusters, nodes, offers, moves, ...listCaches(storage)],
    async setup(term) {
      const epochStart = (await readRestore(store))?.epochStart ?? 0n;
      let isPaused = true;
      const record = startEventRecorder(term, store, ROLE);
      const writer = createPodWriter(term, { store, pods, followers, record });
      const context: PodSourceContext = { ...caches, term, bus, store, writer };
      const committer = createBindCommitter(context);
      const podSnapshots = startPodSnapshots(context, {
        overlays: [values.envOverlay],
        epochStart,
        isBinding: committer.isBusy,
        onRegistryEvent: startLaunchWatchdog(context, { timeoutMs: values.launchTimeout, isPaused: () => isPaused }),
      });
      startStatusReports(context, podSnapshots);
      // After a restore, free capacity is unknown until the nodes have reported what they run, so binds wait.
      await createRestoreHold(store).afterRelease(term, [], () => {
        isPaused = false;
        term.addRunnable('decisions', serveBindRequests(context, committer));
      });
      const recovery = createRecovery(context, podSnapshots);
      const allowExec = values.kubeconfigExec;
      startAttachments(context, { record, clusters, allowExec, clients: manager.clusters });
      leader.set(term, { feed: publish(term), committer, podSnapshots, recovery });
      announceLeader(bus, { role: ROLE, address, term: term.id, signal: term.signal });
    },
  });
  manager.run();
  server.reportHealth(manager.health);

  return {
    ready: manager.leading,
    health: manager.health,
    async close() {
      await server.close();
      await manager.close();
      store.close();
    },
  };
}
