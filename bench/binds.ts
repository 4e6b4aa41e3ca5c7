import assert from 'node:assert/strict';
import { create } from '@bufbuild/protobuf';
import { startEmbedded } from '../cli/host/embedded.ts';
import { openBus } from '../cli/host/host.ts';
import { BatchSchema } from '../gen/berth/internal/v1/feed_pb.ts';
import type { Deployment } from '../gen/berth/v1/workload_pb.ts';
import { createDeferred, settlesWithin, sleep } from '../libs/async/wait.ts';
import type { Bus } from '../libs/bus/bus.ts';
import { subjects } from '../libs/bus/subjects.ts';
import { type BerthClient, connect, findCluster } from '../libs/client/client.ts';
import { fromBinary } from '../libs/codec/codec.ts';
import { PODS, parseRecordKey } from '../libs/pods/pod-record.ts';
import { kinds } from '../libs/resources/kinds.ts';
import { resolveSettings } from '../libs/settings/settings.ts';
import { createKeys } from '../libs/trust/keys.ts';
import { startSimulatedNodes } from '../services/agent/simulated.ts';
import { deploySeparately } from '../test/support/deployments.ts';
import { type Figure, repeat } from './figures.ts';
import { log, type Rig, withRig } from './rig.ts';

const NODES = 5_000;
const WORKLOADS = 100;
const REPLICAS = 100;
const POD_CPUS = 1;
const NODE_CPUS = 32;
const RUN_TIMEOUT_MS = 120_000;
/** One whole round of heartbeats, so that the clock starts on an idle fleet. */
const SETTLE_MS = 5_000;

async function embedded({ home, teardown }: Rig): Promise<Bus> {
  const bus = teardown.add(await openBus('', log));
  const flags = { port: '0', httpPort: '0', httpsPort: '0' };
  const sizes = { nodes: 0, simulatedNodes: NODES };
  await startEmbedded({
    keys: await createKeys(),
    bus,
    log,
    home,
    teardown,
    host: '127.0.0.1',
    leaseTtlMs: 5_000,
    ...sizes,
    valuesFor: (table) => resolveSettings(table, flags),
  });
  return bus;
}

async function separate({ home, env, teardown }: Rig): Promise<Bus> {
  const { natsUrl } = teardown.add(
    await deploySeparately({ env, nodes: 0, simulatedNodes: 0, etcdArgs: ['--max-txn-ops=4096'] }),
  );
  const bus = teardown.add(await openBus(natsUrl, log));
  const { address: apiAddress, token: joinToken } = await findCluster({ home });
  await teardown
    .add(await startSimulatedNodes({ bus, log, home, host: '127.0.0.1', apiAddress, joinToken }, { count: NODES }))
    .ready();
  return bus;
}

function workload(index: number): Deployment {
  const labels = { app: `app-${index}` };
  const containers = [
    { name: 'main', command: ['true'], resources: { requests: { cpu: `${POD_CPUS}`, memory: '1Gi' } } },
  ];
  return create(kinds.Deployment.schema, {
    metadata: { name: labels.app },
    spec: {
      replicas: REPLICAS,
      selector: { matchLabels: labels },
      template: { metadata: { labels }, spec: { containers } },
    },
  });
}

/** Storage publishes a change only once it is on disk, so its feed tells when the last bind is durable. */
function watchBinds(bus: Bus, total: number): { done: Promise<void>; count(): number } {
  const done = createDeferred();
  let count = 0;
  bus.subscribe(subjects.changes(PODS), ({ data }) => {
    for (const { key } of fromBinary(BatchSchema, data).entries) if (parseRecordKey(key)[0] === 'binding') count++;
    if (count >= total) done.resolve();
  });
  return { done: done.promise, count: () => count };
}

async function checkPlacement(client: BerthClient): Promise<void> {
  const pods = await client.list(kinds.Pod);
  assert.equal(pods.length, WORKLOADS * REPLICAS);
  const cpus = new Map<string, number>();
  for (const { spec } of pods) cpus.set(spec?.nodeName ?? '', (cpus.get(spec?.nodeName ?? '') ?? 0) + POD_CPUS);
  assert(!cpus.has(''), 'a pod is not bound');
  assert(Math.max(...cpus.values()) <= NODE_CPUS, 'a node is overbooked');
}

async function bindsPerSecond(rig: Rig, start: (rig: Rig) => Promise<Bus>): Promise<number> {
  const bus = await start(rig);
  const client = await connect({ home: rig.home });
  rig.teardown.add({ close: async () => client.close() });
  await sleep(SETTLE_MS);
  const total = WORKLOADS * REPLICAS;
  const binds = watchBinds(bus, total);
  const workloads = Array.from({ length: WORKLOADS }, (_, index) => workload(index));

  const startMs = performance.now();
  await client.apply(workloads);
  assert(await settlesWithin(RUN_TIMEOUT_MS, binds.done), `only ${binds.count()} pods were bound`);
  const seconds = (performance.now() - startMs) / 1000;

  await checkPlacement(client);
  assert.equal(binds.count(), total, 'a pod was bound twice');
  return total / seconds;
}

export async function* measure(runs: number): AsyncIterable<Figure> {
  const shapes = { 'one process, LMDB': embedded, 'separate processes, NATS, etcd': separate };
  for (const [shape, start] of Object.entries(shapes)) {
    const samples = await repeat(runs, () => withRig((rig) => bindsPerSecond(rig, start)));
    yield { name: `Durable binds: ${shape}`, unit: 'a second', samples };
  }
}
