import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { resolveSettings } from '../../libs/basics/process/settings.ts';
import { connect } from '../../libs/client/berth/client.ts';
import { isReady, PODS } from '../../libs/model/pods/pod-record.ts';
import { createPodCache } from '../../libs/model/pods/pod-table.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { seededRandom, withFaults } from '../../libs/transport/bus/faulty-bus.fixture.ts';
import { createMemoryBus } from '../../libs/transport/bus/memory-bus.ts';
import { connectStore } from '../../libs/transport/store/store.ts';
import { serviceTokenOf } from '../../libs/transport/trust/keys.ts';
import { startEmbedded } from '../../server/embedded.ts';
import { createTeardown } from '../../server/lifecycle/shutdown.ts';
import { closing, following, testLog as log, temporaryFolder, testKeys } from '../support/services.ts';

const NODES = 6;
const NODE_CPUS = 32;
const POD_CPUS = 8;
const ROOM = (NODES * NODE_CPUS) / POD_CPUS;
const flags = { port: '0', httpPort: '0', httpsPort: '0', heartbeat: '200ms', bindTimeout: '200ms' };

const deployment = (name: string, replicas: number) =>
  create(kinds.Deployment.schema, {
    metadata: { name },
    spec: {
      replicas,
      selector: { matchLabels: { app: name } },
      template: {
        metadata: { labels: { app: name } },
        spec: { containers: [{ name, command: ['true'], resources: { requests: { cpu: `${POD_CPUS}` } } }] },
      },
    },
  });

test.each([Number(process.env.TEST_SEED ?? 1)])(
  'with a fifth of messages dropped, a fifth repeated and a fifth late, it converges and never overbooks (seed %i)',
  async (seed) => {
    const sound = closing(createMemoryBus({ log }));
    const bus = withFaults(sound, { seed, rate: 0.2 });
    const home = await temporaryFolder();
    const teardown = closing(createTeardown(log));
    await startEmbedded({
      ...{ bus, log, home, teardown, host: '127.0.0.1', leaseTtlMs: 5_000, nodes: 0, simulatedNodes: NODES },
      keys: await testKeys,
      valuesFor: (table) => resolveSettings(table, flags),
    });
    const client = closing(await connect({ home }));

    // The judge reads every commit over a sound bus, so no overbooking can pass between two looks.
    const store = closing(connectStore({ bus: sound, log, serviceToken: serviceTokenOf(await testKeys) }));
    const truth = await following(createPodCache((sink) => store.follow(PODS, sink)));
    let fullest = 0;
    truth.onChange((_key, pod) => {
      if (pod?.node) fullest = Math.max(fullest, truth.onNode(pod.node).size * POD_CPUS);
    });
    const counts = () => ({
      all: truth.pods.size,
      ready: [...truth.pods.values()].filter((pod) => isReady(pod.status)).length,
    });

    const random = seededRandom(seed);
    const names = ['a', 'b', 'c'];
    for (const total of [ROOM + 9, ROOM - 6, ROOM]) {
      const first = Math.floor(random() * total * 0.6);
      const second = Math.floor(random() * (total - first));
      const replicas = [first, second, total - first - second];
      await client.apply(names.map((name, index) => deployment(name, replicas[index] ?? 0)));
      await expect.poll(counts).toEqual({ all: total, ready: Math.min(total, ROOM) });
    }
    for (const name of names) await client.delete(kinds.Deployment, name);
    await expect.poll(counts).toEqual({ all: 0, ready: 0 });

    expect(fullest).toBe(NODE_CPUS);
    expect(Math.min(...Object.values(bus.faults))).toBeGreaterThan(20);
  },
);
