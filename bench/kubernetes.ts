import { Agent, request } from 'node:http';
import { json } from 'node:stream/consumers';
import { sleep } from '../libs/basics/async/wait.ts';
import { BERTH, deployEmbedded } from '../test/support/deployments.ts';
import { type Kubernetes, startKubernetes } from '../test/support/kubernetes.ts';
import { INVENTORY_DEFINITION, inventory, OPEN_LOCAL } from '../test/support/kubernetes-objects.ts';
import { startProcess } from '../test/support/processes.ts';
import { type Figure, percentile, repeat } from './figures.ts';
import { usePeer } from './peers.ts';
import { createAll, startKubernetesWith } from './placement/kubernetes.ts';
import { SCENARIOS } from './placement/scenarios.ts';
import { place } from './placement/system.ts';
import { type Rig, withRig } from './rig.ts';

const NODES = 5_000;
const FILTERS = { warmUp: 50, timed: 500 };

const names = (prefix: string, count: number): string[] => Array.from({ length: count }, (_, index) => prefix + index);

async function attachBerth(kube: Kubernetes, { env, teardown }: Rig): Promise<void> {
  for (const file of ['observer-rbac.yaml', 'scheduler-rbac.yaml']) await kube.install(file);
  teardown.add(await deployEmbedded({ nodes: 0, simulatedNodes: 0, env }));
  const kubeconfig = await kube.kubeconfig({ token: await kube.tokenFor('berth-scheduler') });
  const attach = startProcess(process.execPath, [BERTH, 'cluster', 'attach', 'k', '--kubeconfig', kubeconfig], env);
  if ((await attach.exited) !== 0) throw new Error(attach.output());
}

/** The plain scenario, with Berth as the scheduler of a Kubernetes cluster. */
function bindRate(): Promise<number> {
  return withRig(async (rig) => {
    const scenario = SCENARIOS.plain(1);
    const other = { name: 'berth', start: (kube: Kubernetes) => attachBerth(kube, rig) };
    return (await place(await startKubernetesWith(rig, scenario, { other }), scenario)).perSecond ?? Number.NaN;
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
    // Two pods alternate, so that as in a burst each call ends one reservation and finds another on every node.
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
    return percentile(timings.slice(FILTERS.warmUp), 99);
  });
}

export async function* measure(runs: number): AsyncIterable<Figure> {
  if (!usePeer('kubernetes')) return;
  yield { name: "Binds as Kubernetes' scheduler", unit: 'a second', samples: await repeat(runs, bindRate) };
  yield { name: `Extender filter, p99 (${NODES} node names)`, unit: 'ms', samples: await repeat(runs, filterMs) };
}
