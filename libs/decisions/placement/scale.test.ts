import { expect, test } from 'vitest';
import { NODE_NAME } from './node.ts';
import { node, pod, replicas, schedulerOn } from './placement.fixture.ts';
import type { PlacementPod, PlacementStrategy } from './pod.ts';

const NODES = 5_000;
const PODS = 10_000;
/** Judging every node for every pod would take at least 5,000. */
const LOOKS_PER_POD_MAX = 100;

/** Places the pods, and counts every look at a node's size or labels in place of timing it. */
function place(pods: readonly PlacementPod[], strategy: PlacementStrategy) {
  let looks = 0;
  const model = node('model', { size: { cpu: '32', memory: '128Gi' } });
  const nodes = Array.from({ length: NODES }, (_, index) => {
    const name = `n${index}`;
    const zone = index % 10 === 0 ? 'small' : `z${index % 2}`;
    const attributes = { zone, [NODE_NAME]: name, 'kubernetes.io/hostname': name };
    const look = <Value>(value: Value) => {
      looks++;
      return value;
    };
    return {
      ...model,
      name,
      get allocatable() {
        return look(model.allocatable);
      },
      get attributes() {
        return look(attributes);
      },
    };
  });
  const scheduler = schedulerOn(nodes, strategy);
  for (const each of pods) scheduler.submit(each);
  let bound = 0;
  for (const { binds } of scheduler.scheduleAll()) bound += binds.length;
  return { bound, looksPerPod: looks / pods.length };
}

function workloads(count: number, specOf: (app: string) => object): PlacementPod[] {
  return Array.from({ length: count }, (_, index) => `w${index}`).flatMap((app) =>
    replicas(app, PODS / count, { requests: { cpu: '500m', memory: '1Gi' }, spec: { ...specOf(app) } }),
  );
}

function spreadOut(app: string) {
  const labelSelector = { matchLabels: { app } };
  const apart = [{ labelSelector, topologyKey: 'kubernetes.io/hostname' }];
  return {
    topologySpreadConstraints: [{ labelSelector, topologyKey: 'zone', maxSkew: 1, whenUnsatisfiable: 'DoNotSchedule' }],
    affinity: { podAntiAffinity: { requiredDuringSchedulingIgnoredDuringExecution: apart } },
  };
}

const singles = (cpuOf: (index: number) => string) =>
  Array.from({ length: PODS }, (_, index) =>
    pod(`p${index}`, {
      app: `default/Pod/p${index}`,
      requests: { cpu: cpuOf(index), memory: `${128 + ((index * 104_729) % 32_000)}Mi` },
    }),
  );
const varied = singles((index) => `${100 + ((index * 7_919) % 8_000)}m`);
const unique = { constraints: [{ attribute: 'hostname', op: 'MAXPER', value: 2 }] };

test.for([
  ['100 workloads', 'spread', PODS, workloads(100, () => ({}))],
  ['single pods of varied sizes', 'spread', PODS, varied],
  ['single pods of varied sizes', 'binpack', PODS, varied],
  ['zone spread and host anti-affinity', 'spread', PODS, workloads(100, spreadOut)],
  ['one workload, two to a host', 'binpack', PODS, workloads(1, () => unique)],
  ['pods that fit nowhere', 'spread', 0, singles((index) => `${33_000 + index}m`)],
] as const)('%s, by %s: no pod looks at the whole fleet', ([, strategy, expected, pods]) => {
  const { bound, looksPerPod } = place(pods, strategy);
  expect(bound).toBe(expected);
  expect(looksPerPod).toBeLessThan(LOOKS_PER_POD_MAX);
});
