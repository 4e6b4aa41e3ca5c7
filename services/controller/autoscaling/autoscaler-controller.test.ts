import { fromBinary } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { UsageQuerySchema, UsageReportSchema } from '../../../gen/berth/internal/v1/pod_access_pb.ts';
import { toBinary } from '../../../libs/basics/codec/codec.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { subjects } from '../../../libs/transport/bus/subjects.ts';
import { objectOf, startController, workload } from '../controller.fixture.ts';
import { recommend, stabilize } from './recommendation.ts';

const half = { type: 'Utilization', averageUtilization: 50 };
const using = (...used: (number | undefined)[]) =>
  used.map((usedMilli) => ({ requestMilli: 100, ready: true, usedMilli }));

test.each([
  ['twice the target doubles the pods', using(100, 100), 4],
  ['a quarter of it keeps a quarter', using(10, 10, 15, 15), 1],
  ['within a tenth of it nothing changes', using(54, 55), 2],
  ['a pod without a reading counts as idle on the way up', using(90, undefined), 2],
  ['and as fully used on the way down', using(10, 10, 10, undefined), 3],
  [
    'a pod that is starting is expected to take its share',
    [...using(100), { requestMilli: 100, ready: false, usedMilli: 900 }],
    2,
  ],
])('%s', (_promise, pods, replicas) => {
  expect(recommend(pods, half, pods.length).replicas).toBe(replicas);
});

test('a utilization target needs requests, and an average value does not', () => {
  const pods = [{ requestMilli: 0, ready: true, usedMilli: 600 }];
  expect(recommend(pods, half, 1).problem).toContain('needs a CPU request');
  expect(recommend(pods, { type: 'AverageValue', averageValue: '200m' }, 1).replicas).toBe(3);
});

test('scaling down waits out its window, and scaling up goes in bounded steps', () => {
  const windows = { upWindowMs: 0, downWindowMs: 300 };
  const advice = (...pairs: [number, number][]) => pairs.map(([atMs, replicas]) => ({ atMs, replicas }));
  expect(stabilize(advice([0, 8], [100, 5], [200, 2]), 8, windows)).toBe(8);
  expect(stabilize(advice([0, 8], [100, 5], [350, 2]), 8, windows)).toBe(5);
  expect(stabilize(advice([0, 1], [15, 100]), 1, windows)).toBe(5);
  expect(stabilize(advice([0, 10], [15, 100]), 10, windows)).toBe(20);
});

test('a Deployment follows its load, between minReplicas and maxReplicas', async () => {
  const { bus, apply, rollOut, running, condition } = await startController({ flags: { autoscalePeriod: '100ms' } });
  let cpuMilli = 100;
  bus.subscribe(subjects.everyNode('usage'), ({ data, respond }) => {
    const pods = fromBinary(UsageQuerySchema, data).podUids.map((uid) => ({
      uid,
      containers: [{ name: 'main', usage: { cpuMilli } }],
    }));
    respond(toBinary(UsageReportSchema, { pods }));
  });
  const containers = [{ name: 'main', command: ['v1'], resources: { requests: { cpu: '100m' } } }];
  await rollOut(workload(kinds.Deployment, 'web', 'v1', { pod: { containers } }), 1);
  const spec = {
    scaleTargetRef: { kind: 'Deployment', name: 'web' },
    minReplicas: 2,
    maxReplicas: 5,
    metrics: [{ type: 'Resource', resource: { name: 'cpu', target: half } }],
    behavior: { scaleDown: { stabilizationWindowSeconds: 0 } },
  };
  await apply(objectOf(kinds.HorizontalPodAutoscaler, 'web', { spec }));
  await expect.poll(() => running('web')).toEqual(Array(5).fill('v1'));
  await expect
    .poll(() => condition(kinds.HorizontalPodAutoscaler, 'web', 'ScalingLimited'))
    .toMatchObject({ status: 'True' });
  cpuMilli = 1;
  await expect.poll(() => running('web')).toEqual(['v1', 'v1']);
});
