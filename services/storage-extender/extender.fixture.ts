import { create, fromBinary } from '@bufbuild/protobuf';
import { BindReplySchema, BindRequestSchema, CapacityService } from '../../gen/berth/internal/v1/binds_pb.ts';
import { DiskService } from '../../gen/berth/internal/v1/disks_pb.ts';
import {
  NodeDescriptionSchema,
  OfferSchema,
  SnapshotService,
  StatusReportSchema,
} from '../../gen/berth/internal/v1/node_pb.ts';
import { NodeSchema } from '../../gen/berth/v1/cluster_pb.ts';
import { PodStatusSchema } from '../../gen/berth/v1/pod_pb.ts';
import { toBinary } from '../../libs/basics/codec/codec.ts';
import { inventory, storageClass } from '../../libs/decisions/placement/disks/disks.fixture.ts';
import { putPod } from '../../libs/model/pods/pod-operations.ts';
import { bindingKey, PODS, statusKey } from '../../libs/model/pods/pod-record.ts';
import { type AnyObject, kinds } from '../../libs/model/resources/kinds.ts';
import { newMetadata } from '../../libs/model/resources/metadata.ts';
import { putObject } from '../../libs/model/resources/object-operations.ts';
import { LOCAL_CLUSTER, subjects } from '../../libs/transport/bus/subjects.ts';
import { createClient } from '../../libs/transport/rpc/client.ts';
import { createLeaderChannel } from '../../libs/transport/rpc/leader-channel.ts';
import { decodeObject } from '../../libs/transport/store/objects.ts';
import { closing, settingsWith, startTestServices } from '../../test/support/services.ts';
import * as podSource from '../pod-source/main.ts';
import { type PodSketch, storedPod } from '../pod-source/pods.fixture.ts';
import { settings as podSourceSettings } from '../pod-source/settings.ts';
import { start } from './main.ts';
import { settings } from './settings.ts';

const patiently = { timeoutMs: 20_000 };

/** Real storage, pod-source and storage-extender. Nodes have two CPUs, and by default a group p of 10Gi and 20Gi. */
export async function startDiskServices(
  objects: AnyObject[],
  sketches: Record<string, PodSketch> = {},
  disks = [inventory('n1', { p: '10Gi' }), inventory('n2', { p: '20Gi' })],
) {
  const nodeNames = disks.map(({ metadata }) => metadata.name);
  const { context, bus, store } = await startTestServices();
  const status = { conditions: [{ type: 'Ready', status: 'True' }] };
  const nodes = nodeNames.map((name) => create(NodeSchema, { metadata: newMetadata({ name }), status }));
  await store.commit([
    [...nodes, ...disks, storageClass('lvm'), ...objects].map(putObject),
    Object.entries(sketches).map(([name, sketch]) => putPod(storedPod(name, { cpu: '0', ...sketch }), 0n)),
  ]);
  await closing(await podSource.start(context, settingsWith(podSourceSettings))).ready();
  const launch = async () => closing(await start(context, settingsWith(settings)));
  let extender = await launch();
  await extender.ready();
  const description = toBinary(NodeDescriptionSchema, {
    status: { allocatable: { cpu: '2', pods: '110' }, runtimes: ['process'] },
  });
  const offer = (names = nodeNames) => {
    for (const name of names) bus.publish(subjects.offer(LOCAL_CLUSTER, name), toBinary(OfferSchema, { description }));
  };
  offer();
  const channelTo = (role: string) => closing(createLeaderChannel(context, role));
  const toPodSource = channelTo('pod-source');
  let term: bigint;

  return {
    context,
    store,
    offer,
    disks: createClient(DiskService, channelTo('storage-extender')),
    /** Plays the scheduler. Each pair is "pod node", and may go on with the nodes of replicas. Gives the refusals. */
    async bind(...pairs: string[]) {
      term ??= (await store.leases.acquireLease({ lease: 'scheduler-offer', holder: 'test', ttlMs: 60_000 })).term;
      const binds = pairs
        .map((pair) => pair.split(' '))
        .map(([uid, node, ...replicaNodes]) => ({ key: `default/${uid}`, uid, node, replicaNodes }));
      const reply = await bus.request(
        subjects.binds(LOCAL_CLUSTER),
        toBinary(BindRequestSchema, { binds, term }),
        patiently,
      );
      return fromBinary(BindReplySchema, reply).refusals.map(({ index, reason }) => `${index}: ${reason}`);
    },
    async allocate(...changes: object[]) {
      const { refusals } = await createClient(CapacityService, toPodSource).allocate({
        changes: changes.map((change) => ({ change })),
      });
      return refusals.map(({ index, reason }) => `${index}: ${reason}`);
    },
    report: (node: string, report: object) =>
      bus.request(subjects.node(node, 'status'), toBinary(StatusReportSchema, report), patiently),
    snapshotOf: async (node: string) =>
      (await createClient(SnapshotService, toPodSource).buildSnapshot({ node })).snapshot,
    bindingOf: async (pod: string) => (await store.get([{ collection: PODS, key: bindingKey(`default/${pod}`) }]))[0],
    async waitOf(pod: string) {
      const [entry] = await store.get([{ collection: PODS, key: statusKey(`default/${pod}`) }]);
      return (entry && fromBinary(PodStatusSchema, entry.value).conditions[0]?.message) ?? '';
    },
    async volumes() {
      const { entries } = await store.list({ collection: kinds.PersistentVolume.collection });
      return entries.map((entry) => decodeObject(kinds.PersistentVolume, entry));
    },
    async failOver() {
      const standby = await launch();
      await extender.close();
      extender = standby;
      await extender.ready();
    },
  };
}
