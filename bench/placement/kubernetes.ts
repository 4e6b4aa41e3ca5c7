import { inParallel } from '../../libs/basics/async/in-parallel.ts';
import { createScope, sleep } from '../../libs/basics/async/wait.ts';
import type { KubePod } from '../../libs/client/kubernetes/objects.ts';
import { createWatcher } from '../../libs/client/kubernetes/watcher.ts';
import { type Kubernetes, type Manifest, startKubernetes } from '../../test/support/kubernetes.ts';
import { node } from '../../test/support/kubernetes-objects.ts';
import { log, type Rig } from '../rig.ts';
import { describeNode, GPU, labelsOf, podSpecOf } from './pod-specs.ts';
import { nodeName, type PackingStrategy, type PodGroup, type Scenario } from './scenarios.ts';
import { BindProgress, type SystemUnderTest } from './system.ts';
import type { BoundPod } from './verify.ts';

const PODS = '/api/v1/namespaces/default/pods';
const CALLS_AT_ONCE = 32;

export interface KubernetesOptions {
  readonly strategy?: PackingStrategy;
  /** Starts a scheduler of this name, in place of kube-scheduler. */
  readonly other?: { readonly name: string; start(kube: Kubernetes): Promise<void> };
}

export function createAll(kube: Kubernetes, manifests: Manifest[]): Promise<void> {
  return inParallel(manifests, { limit: CALLS_AT_ONCE }, kube.create);
}

function schedulerConfig(strategy: PackingStrategy): object {
  const resources = ['cpu', 'memory', GPU].map((name) => ({ name, weight: 1 }));
  const scoringStrategy = { type: strategy === 'spread' ? 'LeastAllocated' : 'MostAllocated', resources };
  return { profiles: [{ pluginConfig: [{ name: 'NodeResourcesFit', args: { scoringStrategy } }] }] };
}

function podsOf(group: PodGroup, schedulerName: string | undefined): Manifest[] {
  return Array.from({ length: group.replicas ?? 1 }, (_, index) => ({
    kind: 'Pod',
    metadata: { name: `${group.name}-${index}`, labels: labelsOf(group) },
    spec: { ...podSpecOf(group), schedulerName },
  }));
}

/** Waits until the scheduler has read the nodes, by binding a pod without requests in another namespace. */
async function awaitFirstBind(kube: Kubernetes, schedulerName: string | undefined): Promise<void> {
  const spec = { schedulerName, containers: [{ name: 'main', image: 'app' }] };
  await kube.create({ kind: 'Pod', metadata: { name: 'first', namespace: 'kube-public' }, spec });
  const path = '/api/v1/namespaces/kube-public/pods/first';
  while (!(await kube.admin.call<KubePod>('GET', path)).spec.nodeName) await sleep(100);
}

function placementOf({ metadata, spec }: KubePod): BoundPod[] {
  return spec.nodeName ? [{ pod: metadata.name, node: spec.nodeName }] : [];
}

/** Workloads are submitted as bare pods, so Kubernetes' controllers cost it no time. Its nodes have no kubelets. */
export async function startKubernetesWith(
  { teardown }: Rig,
  scenario: Scenario,
  { strategy = 'spread', other }: KubernetesOptions = {},
): Promise<SystemUnderTest> {
  const kube = teardown.add(await startKubernetes());
  const nodes = scenario.nodes.map(describeNode);
  await createAll(
    kube,
    nodes.map(({ labels, capacity }, index) => node(nodeName(index), { labels, allocatable: capacity })),
  );
  await (other ? other.start(kube) : kube.startScheduler(schedulerConfig(strategy)));
  await awaitFirstBind(kube, other?.name);

  const progress = new BindProgress();
  const bound = new Set<string>();
  function read({ metadata: { name }, spec, status }: KubePod): void {
    if (spec.nodeName || status?.conditions?.length) progress.answered.add(name);
    if (spec.nodeName) progress.noteBinds(bound.add(name).size - progress.bound);
  }
  const watching = createScope();
  teardown.add({ close: async () => watching.abort() });
  const watcher = createWatcher({ client: kube.admin, log }, { path: PODS, read });
  void watcher.run(watching.signal);
  await watcher.listed;

  return {
    progress,
    submit: (groups) =>
      createAll(
        kube,
        groups.flatMap((group) => podsOf(group, other?.name)),
      ),
    placements: async () => (await kube.admin.call<{ items: KubePod[] }>('GET', PODS)).items.flatMap(placementOf),
  };
}
