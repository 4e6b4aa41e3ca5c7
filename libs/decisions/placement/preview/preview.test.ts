import { expect, test } from 'vitest';
import { parseObjects } from '../../manifest/read.ts';
import { node, schedulerOn } from '../placement.fixture.ts';
import { prioritiesFrom } from '../pod.ts';
import { preview, runToEnd } from './preview.ts';

function workload(kind: string, { cpu = 1, rules = {}, ...rest } = {}) {
  const containers = [{ name: 'main', command: ['true'], resources: { requests: { cpu } } }];
  const template = { metadata: { labels: { app: kind } }, spec: { containers, ...rules } };
  const selector = kind === 'Job' ? {} : { selector: { matchLabels: { app: kind } } };
  const apiVersion = kind === 'Job' ? 'batch/v1' : 'apps/v1';
  return parseObjects(
    JSON.stringify({ apiVersion, kind, metadata: { name: 'w' }, spec: { template, ...selector, ...rest } }),
  );
}

/** Two nodes of four CPUs. Each call previews an apply on what the calls before it left. */
function cluster() {
  const scheduler = schedulerOn([node('n1'), node('n2', { labels: { disk: 'ssd' } })]);
  let applies = 0;
  return (objects) => {
    const existingPods = [...scheduler.state.placed.values()].map(({ pod, nodeState }) => {
      const renamed = { ...pod, uid: `${applies} ${pod.uid}` };
      scheduler.forget(pod.uid);
      scheduler.markBound(renamed, nodeState.node.name);
      const revision = pod.labels['pod-template-hash'] ?? pod.labels['controller-revision-hash'];
      return { pod: renamed, revision, createdAt: '' };
    });
    applies++;
    const outcome = runToEnd(
      preview({ scheduler, existingPods, objects, newPods: [], priorities: prioritiesFrom([]) }),
    );
    return {
      placed: outcome.placed.map(({ node: name }) => name).sort(),
      waiting: outcome.pending.flatMap(({ pods }) => pods).length,
      stopped: outcome.stopped.map(({ reason }) => reason),
      warnings: outcome.warnings.map(({ message }) => message),
    };
  };
}

const NOTHING = { placed: [], waiting: 0, stopped: [], warnings: [] };
const REPLACED = 'replaced by the update';

test('an unchanged workload moves nothing, and a smaller one only stops pods', () => {
  const apply = cluster();
  apply(workload('Deployment', { replicas: 3 }));
  expect(apply(workload('Deployment', { replicas: 3 }))).toEqual(NOTHING);
  expect(apply(workload('Deployment', { replicas: 2 }))).toEqual({ ...NOTHING, stopped: ['no longer wanted'] });
});

test.each([
  ['Deployment', { replicas: 2, strategy: { rollingUpdate: { maxUnavailable: 1 } } }],
  ['Deployment', { replicas: 2, strategy: { type: 'Recreate' } }],
  ['StatefulSet', { replicas: 2, serviceName: 'w' }],
  ['DaemonSet', {}],
])('an update of a %s uses the room that its old pods free', (kind, spec) => {
  const apply = cluster();
  apply(workload(kind, { ...spec, cpu: 3 }));
  const outcome = apply(workload(kind, { ...spec, cpu: 4 }));
  expect(outcome).toEqual({ ...NOTHING, placed: ['n1', 'n2'], stopped: [REPLACED, REPLACED] });
});

test('an update that needs room it will not make stalls, keeps the old pods, and says so', () => {
  const apply = cluster();
  apply(workload('Deployment', { replicas: 2, cpu: 3 }));
  const outcome = apply(workload('Deployment', { replicas: 2, cpu: 4 }));
  expect(outcome).toEqual({
    ...NOTHING,
    waiting: 1,
    warnings: [expect.stringMatching(/stall with 2 .*maxUnavailable/)],
  });
});

test('an ordered StatefulSet accounts for the pods behind one that waits', () => {
  const outcome = cluster()(workload('StatefulSet', { replicas: 5, serviceName: 'w', cpu: 3 }));
  expect(outcome).toMatchObject({ placed: ['n1', 'n2'], waiting: 3 });
});

test('a DaemonSet goes only where it may, and a Job shows the pods that run at once', () => {
  expect(cluster()(workload('DaemonSet', { rules: { nodeSelector: { disk: 'ssd' } } })).placed).toEqual(['n2']);
  const job = workload('Job', { parallelism: 2, completions: 9, rules: { restartPolicy: 'Never' } });
  expect(cluster()(job).placed).toEqual(['n1', 'n2']);
});

test('the pods that a workload would preempt are listed', () => {
  const apply = cluster();
  apply(workload('Deployment', { replicas: 2, cpu: 3 }));
  const outcome = apply(workload('StatefulSet', { serviceName: 'w', cpu: 3, rules: { priority: 5 } }));
  expect(outcome).toMatchObject({ placed: ['n1'], stopped: ['preempted by default/w-0'] });
});
