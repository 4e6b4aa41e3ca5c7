import { Agent, request } from 'node:http';
import { json } from 'node:stream/consumers';
import { inParallel } from '../libs/async/in-parallel.ts';
import { createDeferred, createScope, sleep } from '../libs/async/wait.ts';
import type { KubePod } from '../libs/kubernetes/objects.ts';
import { createWatcher } from '../libs/kubernetes/watcher.ts';
import { BERTH, deployEmbedded } from '../test/support/deployments.ts';
import { type Kubernetes, type Manifest, startKubernetes } from '../test/support/kubernetes.ts';
import { INVENTORY_DEFINITION, inventory, node, OPEN_LOCAL, pod } from '../test/support/kubernetes-objects.ts';
import { startProcess } from '../test/support/processes.ts';
import { findOnPath } from '../test/support/programs.ts';
import { type Figure, repeat } from './figures.ts';
import { log, type Rig, withRig } from './rig.ts';

const NODES = Number(process.env.BENCH_NODES ?? 5_000);
const PODS = Number(process.env.BENCH_PODS ?? 10_000);
const FILTERS = { warmUp: 50, timed: 500 };

type SchedulerName = 'berth' | 'default-scheduler';

const names = (prefix: string, count: number): string[] => Array.from({ length: count }, (_, index) => prefix + index);

function createAll(kube: Kubernetes, manifests: Manifest[]): Promise<void> {
  return inParallel(manifests, { limit: 32 }, kube.create);
}

async function startScheduler(name: SchedulerName, kube: Kubernetes, { env, teardown }: Rig): Promise<void> {
  if (name === 'default-scheduler') return void (await kube.startScheduler());
  for (const file of ['observer-rbac.yaml', 'scheduler-rbac.yaml']) await kube.install(file);
  teardown.add(await deployEmbedded({ nodes: 0, simulatedNodes: 0, env }));
  const kubeconfig = await kube.kubeconfig({ token: await kube.tokenFor('berth-scheduler') });
  const attach = startProcess(process.execPath, [BERTH, 'cluster', 'attach', 'k', '--kubeconfig', kubeconfig], env);
  if ((await attach.exited) !== 0) throw new Error(attach.output());
}

/** Pods a second, from the first request to create one until a watch has shown them all bound. */
function bindRate(schedulerName: SchedulerName): Promise<number> {
  return withRig(async (rig) => {
    const kube = rig.teardown.add(await startKubernetes());
    await createAll(
      kube,
      names('n', NODES).map((name) => node(name)),
    );
    await startScheduler(schedulerName, kube, rig);

    const watching = createScope();
    const bound = new Set<string>();
    let awaited = { count: 0, reached: createDeferred() };
    const read = ({ metadata, spec }: KubePod): void => {
      if (spec.nodeName && bound.add(metadata.name).size === awaited.count) awaited.reached.resolve();
    };
    void createWatcher({ client: kube.admin, log }, { path: '/api/v1/pods', read }).run(watching.signal);
    async function place(pods: string[]): Promise<void> {
      awaited = { count: bound.size + pods.length, reached: createDeferred() };
      await createAll(
        kube,
        pods.map((name) => pod(name, { schedulerName })),
      );
      await awaited.reached.promise;
    }

    // Shows that the scheduler has read the nodes.
    await place(['first']);
    const startMs = performance.now();
    await place(names('p', PODS));
    watching.abort();
    return (PODS * 1000) / (performance.now() - startMs);
  });
}

/** The 99th percentile, as a caller on loopback sees it, for a pod that fits on every node. */
function filterMs(): Promise<number> {
  return withRig(async ({ env, teardown }) => {
    const kube = teardown.add(await startKubernetes());
    const NodeNames = names('node-', NODES);
    await kube.create(INVENTORY_DEFINITION);
    while (!(await kube.admin.call('GET', '/apis/csi.aliyun.com/v1alpha1/nodelocalstorages').catch(() => {}))) {
      await sleep(100);
    }
    await createAll(
      kube,
      NodeNames.map((name) => inventory(name, { fast: 500, slow: 2_000 })),
    );
    const args = [BERTH, 'serve', 'storage-extender', '--port', '0', '--kubeconfig', await kube.kubeconfig()];
    const extender = startProcess(process.execPath, args, env);
    teardown.add({ close: async () => void (await extender.stop()) });
    const [, address] = await extender.waitFor(/is ready on (\S+)/);

    const agent = new Agent({ keepAlive: true });
    const volumes = [{ name: 'data', csi: { driver: OPEN_LOCAL, volumeAttributes: { vgName: 'fast', size: '10Gi' } } }];
    // Two pods take turns, so that as in a burst each call ends one hold and meets another on every node.
    const bodies = names('p', 2).map((uid) => {
      return JSON.stringify({
        Pod: { metadata: { name: uid, namespace: 'default', uid }, spec: { volumes } },
        NodeNames,
      });
    });
    const timings = await repeat(FILTERS.warmUp + FILTERS.timed, async () => {
      const [body] = bodies.reverse();
      const startMs = performance.now();
      const answer = await new Promise((resolve, reject) => {
        const url = `http://${address}/scheduler/predicates`;
        request(url, { method: 'POST', agent }, (response) => resolve(json(response)))
          .on('error', reject)
          .end(body);
      });
      if ((answer as { NodeNames?: string[] }).NodeNames?.length !== NODES) throw new Error('a node did not pass');
      return performance.now() - startMs;
    });
    agent.destroy();
    return timings.slice(FILTERS.warmUp).sort((a, b) => a - b)[Math.ceil(0.99 * FILTERS.timed) - 1] ?? Number.NaN;
  });
}

export async function* measure(runs: number): AsyncIterable<Figure> {
  if (!findOnPath('kube-apiserver')) {
    console.error('Skipping the kubernetes suite: kube-apiserver is not on PATH.');
    return;
  }
  const size = `${PODS} pods, ${NODES} nodes`;
  yield {
    name: `Kubernetes binds, Berth (${size})`,
    unit: 'pods/s',
    samples: await repeat(runs, () => bindRate('berth')),
  };
  yield {
    name: `Kubernetes binds, kube-scheduler (${size})`,
    unit: 'pods/s',
    samples: await repeat(runs, () => bindRate('default-scheduler')),
  };
  yield { name: `Extender filter, p99 (${NODES} node names)`, unit: 'ms', samples: await repeat(runs, filterMs) };
}
