import fc from 'fast-check';

const { array, constant, constantFrom: oneOf, integer, record, subarray } = fc;
/** Present about one time in `odds`. */
const sometimes = (value, odds = 2) =>
  fc.oneof({ arbitrary: constant(undefined), weight: odds - 1 }, { arbitrary: value, weight: 1 });
const some = (value, maxLength = 2) => array(value, { minLength: 1, maxLength });

export const NAMESPACES = { default: {}, blue: { team: 'blue' }, green: { team: 'green' } };
const [ZONES, APPS] = [
  ['a', 'b', 'c'],
  ['web', 'db', 'cache'],
];
const topologyKey = oneOf('zone', 'zone', 'rack', 'kubernetes.io/hostname');
const effect = oneOf('NoSchedule', 'NoExecute', 'PreferNoSchedule');

export const nodeShape = record({
  labels: record({
    zone: oneOf(...ZONES, ...ZONES, undefined),
    rack: oneOf('r1', 'r2', 'r3', 'r4', undefined),
    cores: oneOf('4', '16', '64', 'many', undefined),
  }),
  spec: record({
    unschedulable: sometimes(constant(true), 10),
    taints: sometimes(
      record({ key: oneOf('gpu', 'spot'), value: oneOf('', 'yes'), effect }).map((taint) => [taint]),
      3,
    ),
  }),
  allocatable: record({
    cpu: oneOf('2', '3500m', '8'),
    memory: oneOf('4Gi', '8G', '16Gi'),
    pods: oneOf('2', '110', '110', '110'),
    'example.com/gpu': oneOf('1', '2', undefined),
  }),
});

const requirement = (key, values) =>
  fc.oneof(
    record({ key: constant(key), operator: oneOf('In', 'In', 'NotIn'), values: subarray(values, { minLength: 1 }) }),
    record({ key: constant(key), operator: oneOf('Exists', 'Exists', 'DoesNotExist') }),
  );
const labelSelector = fc.oneof(
  { weight: 6, arbitrary: record({ matchLabels: record({ app: oneOf(...APPS) }) }) },
  { weight: 3, arbitrary: record({ matchExpressions: some(requirement('app', APPS), 1) }) },
  { weight: 1, arbitrary: oneOf({}, undefined) },
);
const nodeTerm = (hosts) =>
  record({
    matchExpressions: sometimes(
      some(
        fc.oneof(
          requirement('zone', ZONES),
          record({ key: constant('cores'), operator: oneOf('Gt', 'Lt'), values: constant(['16']) }),
        ),
      ),
      1,
    ),
    matchFields: sometimes(
      some(
        record({ key: constant('metadata.name'), operator: oneOf('In', 'NotIn'), values: some(oneOf(...hosts), 1) }),
        1,
      ),
      5,
    ),
  });
/** The API server refuses label keys without a selector. */
const withLabelKeys = (term) =>
  fc
    .tuple(term, sometimes(constant(['track']), 4))
    .map(([each, keys]) => ({ ...each, matchLabelKeys: each.labelSelector && keys }));
const podTerms = record({
  requiredDuringSchedulingIgnoredDuringExecution: some(
    withLabelKeys(
      record({
        labelSelector,
        topologyKey,
        namespaces: sometimes(subarray(Object.keys(NAMESPACES)), 4),
        namespaceSelector: sometimes(oneOf({}, { matchLabels: { team: 'blue' } }), 4),
      }),
    ),
  ),
});
const spread = withLabelKeys(
  record({
    labelSelector,
    topologyKey,
    maxSkew: oneOf(1, 1, 2),
    whenUnsatisfiable: constant('DoNotSchedule'),
    minDomains: sometimes(integer({ min: 2, max: 5 }), 4),
    nodeAffinityPolicy: oneOf('Honor', 'Ignore', undefined),
    nodeTaintsPolicy: oneOf('Honor', 'Ignore', undefined),
  }),
);
const toleration = fc.oneof(
  record({ key: oneOf('gpu', 'spot'), value: oneOf('', 'yes'), effect: sometimes(effect) }),
  record({
    key: oneOf('gpu', 'spot', 'node.kubernetes.io/unschedulable', ''),
    operator: constant('Exists'),
    effect: sometimes(effect),
  }),
);

const container = (name, rest = {}) =>
  record({
    name: constant(name),
    image: constant('app'),
    resources: record({
      requests: record({ cpu: oneOf('250m', '0.5', '1', undefined), memory: oneOf('512Mi', '1G', '2Gi', undefined) }),
      limits: sometimes(oneOf({ 'example.com/gpu': '1' }, { cpu: '1500m' }), 8),
    }),
    ...rest,
  });
const port = record({ containerPort: constant(80), hostPort: oneOf(80, 443), protocol: oneOf('TCP', 'TCP', 'UDP') });

/** `odds` is how rare the rules about other pods are. */
export const podShape = (hosts, odds) =>
  record({
    metadata: record({
      namespace: oneOf('default', 'default', 'default', 'blue', 'green'),
      labels: record({ app: oneOf(...APPS, ...APPS, undefined), track: oneOf('stable', 'canary', undefined) }),
    }),
    spec: record({
      containers: fc
        .tuple(container('app', { ports: sometimes(some(port, 1), 4) }), sometimes(container('helper'), 4))
        .map((all) => all.filter(Boolean)),
      initContainers: sometimes(
        fc.tuple(container('first', { restartPolicy: sometimes(constant('Always')) }), container('second')),
        4,
      ),
      resources: sometimes(constant({ requests: { cpu: '3300m' } }), 12),
      nodeSelector: sometimes(record({ zone: oneOf(...ZONES) }), 8),
      tolerations: sometimes(some(toleration)),
      topologySpreadConstraints: sometimes(
        fc.uniqueArray(spread, { minLength: 1, maxLength: 2, selector: (each) => each.topologyKey }),
        odds - 1,
      ),
      affinity: record({
        nodeAffinity: sometimes(
          record({
            requiredDuringSchedulingIgnoredDuringExecution: record({ nodeSelectorTerms: some(nodeTerm(hosts)) }),
          }),
          4,
        ),
        podAffinity: sometimes(podTerms, odds),
        podAntiAffinity: sometimes(podTerms, odds),
      }),
    }),
  });

const residentShape = (hosts) =>
  record({
    pod: podShape(hosts, 14),
    host: oneOf(...hosts),
    fate: oneOf('stopping', 'ended', ...Array(6).fill('running')),
  });

export const sample = (shape, numRuns, seed) => fc.sample(shape, { numRuns, seed, unbiased: true });

/** No kubelet would run two pods on one host port, and kube-scheduler takes the port for free once either has ended. */
export function sampleResidents(hosts, count, seed) {
  const taken = new Set();
  return sample(residentShape(hosts), count, seed).filter(({ pod, host }) => {
    const [first] = pod.spec.containers[0].ports ?? [];
    const port = `${host} ${first?.hostPort}/${first?.protocol}`;
    return first === undefined || (!taken.has(port) && taken.add(port));
  });
}
