import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { displayPodStatus, whyPodWaits } from '../pods/pod-state.ts';
import { kinds } from '../resources/kinds.ts';
import { progressOf } from './rollout-progress.ts';

const settled = { observedGeneration: 2, replicas: 3, updatedReplicas: 3, availableReplicas: 3, desiredReplicas: 3 };
const stalled = { conditions: [{ type: 'Progressing', status: 'False', message: 'no progress' }] };

test.each([
  ['done', 'Deployment', {}, {}],
  ['moving', 'Deployment', {}, { observedGeneration: 1 }],
  ['moving', 'Deployment', {}, { observedGeneration: 1, ...stalled }],
  ['moving', 'Deployment', {}, { replicas: 4 }],
  ['moving', 'Deployment', {}, { updatedReplicas: 2 }],
  ['moving', 'Deployment', {}, { availableReplicas: 2 }],
  ['failed', 'Deployment', {}, stalled],
  ['paused', 'Deployment', { paused: true }, { updatedReplicas: 1 }],
  ['done', 'StatefulSet', { updateStrategy: { rollingUpdate: { partition: 2 } } }, { updatedReplicas: 1 }],
  ['moving', 'StatefulSet', { updateStrategy: { rollingUpdate: { partition: 1 } } }, { updatedReplicas: 1 }],
  ['done', 'DaemonSet', { updateStrategy: { type: 'OnDelete' } }, { updatedReplicas: 0 }],
  ['moving', 'DaemonSet', {}, { desiredReplicas: 4 }],
  ['moving', 'Job', {}, { failed: 1 }],
  ['done', 'Job', {}, { conditions: [{ type: 'Complete', status: 'True' }] }],
  ['failed', 'Job', {}, { conditions: [{ type: 'Failed', status: 'True' }] }],
])('%s: a %s with %j and %j', (state, kind, spec, status) => {
  const init = { metadata: { generation: 2 }, spec: { replicas: 3, ...spec }, status: { ...settled, ...status } };
  expect(progressOf(create(kinds[kind].schema, init)).state).toBe(state);
});

test('a revert fails the apply that caused it, but not a later one of the good manifest', () => {
  const conditions = [{ type: 'Progressing', status: 'False', reason: 'Reverted' }];
  const init = { metadata: { generation: 2 }, spec: { replicas: 3 }, status: { ...settled, conditions } };
  const reverted = create(kinds.Deployment.schema, init);
  expect([1, undefined, 2].map((asked) => progressOf(reverted, asked).state)).toEqual(['failed', 'failed', 'done']);
});

const crashing = {
  name: 'main',
  state: { waiting: { reason: 'CrashLoopBackOff' } },
  lastState: { terminated: { exitCode: 3 } },
};

test.each([
  [{}, 'Pending', undefined],
  [{ conditions: [{ type: 'PodScheduled', status: 'False', message: 'no room' }] }, 'Pending', 'no room'],
  [{ containerStatuses: [crashing] }, 'CrashLoopBackOff', 'container main: CrashLoopBackOff (exit code 3)'],
  [{ initContainerStatuses: [crashing] }, 'Init:CrashLoopBackOff', 'container main: CrashLoopBackOff (exit code 3)'],
  [
    { initContainerStatuses: [{ state: { terminated: { exitCode: 0 } } }, { state: { running: {} } }] },
    'Init:1/2',
    undefined,
  ],
  [{ phase: 'Succeeded' }, 'Completed', undefined],
])('a pod with %j shows as %s', (status, word, why) => {
  const pod = create(kinds.Pod.schema, { status });
  expect([displayPodStatus(pod), whyPodWaits(pod)]).toEqual([word, why]);
});
