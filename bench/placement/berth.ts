import { create } from '@bufbuild/protobuf';
import { BatchSchema } from '../../gen/berth/internal/v1/feed_pb.ts';
import { fromBinary } from '../../libs/basics/codec/codec.ts';
import { resolveSettings } from '../../libs/basics/process/settings.ts';
import { type BerthClient, connect } from '../../libs/client/berth/client.ts';
import { findCluster } from '../../libs/client/berth/find-cluster.ts';
import { nodesOf } from '../../libs/decisions/placement/disks/storage-index.ts';
import { PODS, parseRecordKey } from '../../libs/model/pods/pod-record.ts';
import { type AnyObject, kinds } from '../../libs/model/resources/kinds.ts';
import { metaOf } from '../../libs/model/resources/metadata.ts';
import { parseQuantity } from '../../libs/model/resources/quantity.ts';
import { claimNameOf } from '../../libs/model/volumes/claims.ts';
import type { Bus } from '../../libs/transport/bus/bus.ts';
import { subjects } from '../../libs/transport/bus/subjects.ts';
import { createKeys } from '../../libs/transport/trust/keys.ts';
import { openBus } from '../../server/bus-and-keys.ts';
import { startEmbedded } from '../../server/embedded.ts';
import { startSimulatedNodes } from '../../services/agent/simulated/nodes.ts';
import { deploySeparately } from '../../test/support/deployments.ts';
import { log, type Rig } from '../rig.ts';
import { describeNode, labelsOf, podSpecOf } from './pod-specs.ts';
import type { PackingStrategy, PodGroup, Scenario } from './scenarios.ts';
import { BindProgress, type SystemUnderTest } from './system.ts';
import type { BoundPod } from './verify.ts';

const GIB = 2 ** 30;
const HOST = '127.0.0.1';
const STORAGE_CLASS = create(kinds.StorageClass.schema, {
  metadata: { name: 'lvm' },
  provisioner: 'berth/local',
  volumeBindingMode: 'WaitForFirstConsumer',
  parameters: { volumeType: 'LVM' },
});

export interface Berth extends SystemUnderTest {
  readonly bus: Bus;
  readonly client: BerthClient;
}

export function manifestOf(group: PodGroup): AnyObject {
  const { name, replicas, claimsGiB } = group;
  const [labels, spec] = [labelsOf(group), podSpecOf(group)];
  if (replicas === undefined) return create(kinds.Pod.schema, { metadata: { name, labels }, spec });
  const common = { replicas, selector: { matchLabels: labels }, template: { metadata: { labels }, spec } };
  if (claimsGiB === undefined) return create(kinds.Deployment.schema, { metadata: { name }, spec: common });
  const volumeClaimTemplates = claimsGiB.map((size, index) => ({
    metadata: { name: `disk${index}` },
    spec: {
      storageClassName: 'lvm',
      accessModes: ['ReadWriteOnce'],
      resources: { requests: { storage: `${size}Gi` } },
    },
  }));
  const stateful = { ...common, serviceName: name, podManagementPolicy: 'Parallel', volumeClaimTemplates };
  return create(kinds.StatefulSet.schema, { metadata: { name }, spec: stateful });
}

type JoinBus = () => Promise<Bus>;

async function inOneProcess({ home, teardown }: Rig, placementStrategy: PackingStrategy): Promise<JoinBus> {
  const bus = teardown.add(await openBus('', log));
  const flags = { port: '0', httpPort: '0', httpsPort: '0', placementStrategy };
  await startEmbedded({
    ...{ bus, log, home, teardown, host: HOST, leaseTtlMs: 5_000, nodes: 0, simulatedNodes: 0 },
    keys: await createKeys(),
    valuesFor: (table) => resolveSettings(table, flags),
  });
  return async () => bus;
}

async function separately({ env, teardown }: Rig, strategy: PackingStrategy): Promise<JoinBus> {
  const options = { nodes: 0, simulatedNodes: 0, etcdArgs: ['--max-txn-ops=4096'] };
  const deployment = await deploySeparately({ ...options, env: { ...env, BERTH_PLACEMENT_STRATEGY: strategy } });
  const { natsUrl } = teardown.add(deployment);
  return async () => teardown.add(await openBus(natsUrl, log));
}

/** Storage publishes a change only once it is on disk, so its feed tells when a bind is durable. */
function followBinds(bus: Bus): BindProgress {
  const progress = new BindProgress();
  bus.subscribe(subjects.changes(PODS), ({ data }) => {
    let binds = 0;
    for (const { key, deleted } of fromBinary(BatchSchema, data).entries) {
      const [part, pod] = parseRecordKey(key);
      if (part === 'binding' && !deleted) binds++;
      if (part === 'binding' || part === 'status') progress.answered.add(pod);
    }
    progress.noteBinds(binds);
  });
  return progress;
}

async function readPlacements(client: BerthClient): Promise<BoundPod[]> {
  const volumes = await client.list(kinds.PersistentVolume);
  const byClaim = new Map(
    volumes.map((volume) => [
      volume.spec?.claimRef?.name,
      { node: nodesOf(volume).join(), sizeGiB: parseQuantity(volume.spec?.capacity.storage ?? '0') / GIB },
    ]),
  );
  return (await client.list(kinds.Pod)).flatMap((pod) => {
    const [{ name }, { nodeName = '', volumes: used = [] } = {}] = [metaOf(pod), pod.spec];
    const held = used.flatMap((volume) => byClaim.get(claimNameOf(name, volume)) ?? []);
    return nodeName === '' ? [] : [{ pod: name, node: nodeName, volumes: held }];
  });
}

/** Starts Berth with simulated nodes. A scenario is submitted as one apply, through the public API. */
export async function startBerth(
  rig: Rig,
  { nodes }: Scenario,
  { embedded = false, strategy = 'spread' }: { embedded?: boolean; strategy?: PackingStrategy } = {},
): Promise<Berth> {
  const { home, teardown } = rig;
  const joinBus = await (embedded ? inOneProcess : separately)(rig, strategy);
  // On a shared connection, bind changes would queue behind the snapshots of thousands of nodes, and be dropped with
  // them.
  const [bus, nodesBus] = [await joinBus(), await joinBus()];
  const { address: apiAddress, token: joinToken } = await findCluster({ home });
  const diskGiB = nodes[0]?.diskGiB ?? 0;
  const simulated = await startSimulatedNodes(
    { bus: nodesBus, log, home, host: HOST, apiAddress, joinToken },
    {
      count: nodes.length,
      shapes: nodes.map(describeNode),
      disks: diskGiB > 0 ? [{ type: 'LVM', label: 'fast', bytes: diskGiB * GIB }] : [],
    },
  );
  await teardown.add(simulated).ready();
  const client = await connect({ home });
  teardown.add({ close: async () => client.close() });
  await client.apply([STORAGE_CLASS]);
  return {
    bus,
    client,
    progress: followBinds(bus),
    submit: async (groups) => void (await client.apply(groups.map(manifestOf))),
    placements: () => readPlacements(client),
  };
}
