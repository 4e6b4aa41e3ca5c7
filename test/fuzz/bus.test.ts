import { pino } from 'pino';
import { expect, onTestFinished, test, vi } from 'vitest';
import { resolveSettings } from '../../libs/basics/process/settings.ts';
import { type BerthClient, connect } from '../../libs/client/berth/client.ts';
import { pod, service, workload } from '../../libs/decisions/manifest/manifest.fixture.ts';
import { parseObjects } from '../../libs/decisions/manifest/read.ts';
import { parseAmounts } from '../../libs/model/pods/demand.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { createMemoryBus } from '../../libs/transport/bus/memory-bus.ts';
import { subjects, subjectsOfNode } from '../../libs/transport/bus/subjects.ts';
import { startEmbedded } from '../../server/embedded.ts';
import { createTeardown } from '../../server/lifecycle/shutdown.ts';
import { closing, temporaryFolder, testKeys } from '../support/services.ts';
import { PATIENCE } from './damage.ts';
import { forge, REAL_NODE } from './forgeries.ts';
import { matches, tap } from './tapped-bus.ts';

const [ROGUE, SOUND] = ['sim-1', 'sim-2'];
const WORDS = [
  ROGUE,
  SOUND,
  'nobody',
  'default',
  'sound',
  'lots',
  '-1Gi',
  'cpu',
  'Failed',
  'Ready',
  'Wiped',
  'x'.repeat(200_000),
];
const FLAGS = {
  port: '0',
  httpPort: '0',
  httpsPort: '0',
  commands: 'off',
  containerEngine: 'off',
  podNetwork: 'off',
  commandResend: '100ms',
};

const on = (node: string) => ({ nodeSelector: { 'kubernetes.io/hostname': node } });
const named = (name: string, manifest: object) => ({ ...manifest, metadata: { name } });

function apply(client: BerthClient, ...manifests: object[]): Promise<unknown> {
  return client.apply(manifests.flatMap((manifest) => parseObjects(JSON.stringify(manifest))));
}

async function startCluster(home: string, { nodes, simulatedNodes }: { nodes: number; simulatedNodes: number }) {
  const errors: string[] = [];
  const log = pino({ level: 'error' }, { write: (line) => errors.push(line.slice(0, 1_000)) });
  const cut = new Set<string>();
  const wire = closing(createMemoryBus({ log }));
  const bus = tap(wire, (subject) => cut.has(subject));
  const teardown = closing(createTeardown(log));
  await startEmbedded({
    ...{ bus, log, home, teardown, nodes, simulatedNodes, host: '127.0.0.1', leaseTtlMs: 60_000 },
    simulatedDisk: [{ type: 'Directory', label: 'default', bytes: 2 ** 40 }],
    keys: await testKeys,
    valuesFor: (table) => resolveSettings(table, FLAGS),
  });
  const client = closing(await connect({ home }));
  const phaseOf = async (name: string) => (await client.get(kinds.Pod, name))?.status?.phase;
  return { bus, wire, cut, errors, client, phaseOf, stop: teardown.close };
}

type Cluster = Awaited<ReturnType<typeof startCluster>>;

/** Work on both nodes, so that there are real messages to start from and something to spoil. */
async function giveWork({ client, phaseOf, bus, cut }: Cluster): Promise<void> {
  const ports = [{ containerPort: 80 }];
  const claim = {
    metadata: { name: 'data' },
    spec: { accessModes: ['ReadWriteOnce'], resources: { requests: { storage: '1Gi' } } },
  };
  const step = { name: 'a', commands: [{ exec: ['true'] }] };
  // The step then stays open on that node.
  cut.add(subjects.node(ROGUE, 'results'));
  await apply(
    client,
    named('db', workload('StatefulSet', { volumeClaimTemplates: [claim] }, on(ROGUE))),
    named('web', workload('Deployment', { replicas: 3 }, on(ROGUE))),
    named('sound', pod(on(SOUND), { ports })),
    service(),
    {
      apiVersion: 'berth/v1',
      kind: 'Operation',
      metadata: { name: 'op' },
      spec: { nodes: [ROGUE, SOUND], steps: [step] },
    },
  );
  await expect.poll(() => Promise.all(['db-0', 'sound'].map(phaseOf))).toEqual(['Running', 'Running']);
  await expect.poll(() => bus.heard.has(subjects.node(ROGUE, 'results'))).toBe(true);
}

async function attack({ bus, wire }: Cluster, targets: readonly string[], count: number): Promise<void> {
  const forged = targets.map((subject) => ({ subject, ...forge(bus, subject, { count, words: WORDS }) }));
  for (const sort of ['believable', 'wild'] as const) {
    const sending = forged.map(async ({ subject, [sort]: messages }) => {
      // Reports that arrive together are merged, and only the last would be stored.
      const timeoutMs = sort === 'believable' && subject.endsWith('.status') ? 100 : 1;
      for (const data of messages) await wire.request(subject, data, { timeoutMs }).catch(() => {});
    });
    await Promise.all(sending);
  }
}

function watchForCrashes(): unknown[] {
  const crashes: unknown[] = [];
  const note = (error: unknown): void => void crashes.push(error);
  process.on('uncaughtException', note).on('unhandledRejection', note);
  onTestFinished(() => void process.off('uncaughtException', note).off('unhandledRejection', note));
  return crashes;
}

test('no message crashes a service, and none from one node troubles another', PATIENCE, async () => {
  // A forged Cluster must find no Kubernetes around it.
  vi.stubEnv('KUBERNETES_SERVICE_HOST', '');
  onTestFinished(() => void vi.unstubAllEnvs());
  const crashes = watchForCrashes();
  const home = await temporaryFolder();
  const cluster = await startCluster(home, { nodes: 1, simulatedNodes: 2 });
  const { bus, client, phaseOf } = cluster;
  await giveWork(cluster);
  const soundParts = () => Promise.all([client.get(kinds.Pod, 'sound'), client.get(kinds.Node, SOUND)]);
  const before = await soundParts();

  const listenedTo = [...bus.patterns].map((pattern) => pattern.replace('*', ROGUE)).sort();
  const ofNodes = listenedTo.filter((subject) => subjectsOfNode(ROGUE).publish.some((own) => matches(own, subject)));
  expect(ofNodes.length).toBeGreaterThanOrEqual(3);
  await attack(cluster, ofNodes, 50);

  const once = pod({ ...on(REAL_NODE), restartPolicy: 'Never' }, { command: ['true'] });
  await apply(client, named('real', once), named('next', pod(on(SOUND))));
  await expect.poll(() => Promise.all(['real', 'next'].map(phaseOf))).toEqual(['Succeeded', 'Running']);
  expect(await soundParts()).toEqual(before);
  for (const { status } of await client.list(kinds.Node)) parseAmounts(status?.allocatable ?? {});
  expect([crashes, cluster.errors]).toEqual([[], []]);

  // Whoever can send the rest is the control plane, and may mislead the services until they restart.
  cluster.cut.add(subjects.node(REAL_NODE, 'pods'));
  await attack(
    cluster,
    listenedTo.filter((subject) => !ofNodes.includes(subject)),
    6,
  );
  await cluster.stop();
  const restarted = await startCluster(home, { nodes: 0, simulatedNodes: 3 });
  await apply(restarted.client, named('last', pod(on('sim-3'))));
  await expect.poll(() => restarted.phaseOf('last')).toBe('Running');
  expect(crashes).toEqual([]);
});
