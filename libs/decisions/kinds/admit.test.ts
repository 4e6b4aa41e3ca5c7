import { describe, expect, test } from 'vitest';
import { admitted, cronJob, job, object, pod, problemsOf, service, workload } from '../manifest/manifest.fixture.ts';
import { toManifest } from '../manifest/to-manifest.ts';
import { admit } from './admit.ts';

const deployment = (spec?, podSpec?) => workload('Deployment', spec, podSpec);
const rolling = (maxSurge, maxUnavailable) => ({ strategy: { rollingUpdate: { maxSurge, maxUnavailable } } });
const requesting = (requests) => pod({}, { resources: { requests } });
const mounting = (volume, mount = {}) =>
  pod({ volumes: [{ name: 'v', ...volume }] }, { volumeMounts: [{ name: 'v', mountPath: '/v', ...mount }] });
const autoscaler = (spec = {}) =>
  object('autoscaling/v2', 'HorizontalPodAutoscaler', {
    spec: { scaleTargetRef: { kind: 'Deployment', name: 'web' }, maxReplicas: 3, ...spec },
  });
const ingress = (host, path = '/') => {
  const backend = { service: { name: 'web', port: { number: 80 } } };
  const rules = [{ host, http: { paths: [{ path, pathType: 'Prefix', backend }] } }];
  return object('networking.k8s.io/v1', 'Ingress', { spec: { rules } });
};
const named = (manifest, name, rest = {}) => ({ ...manifest, metadata: { name, ...rest } });

describe('defaults', () => {
  test("a Deployment and its template get Kubernetes' defaults", () => {
    const main = { name: 'main', image: 'redis:7', resources: { limits: { cpu: 1 } } };
    const readinessProbe = { httpGet: { port: 80 } };
    expect(toManifest(admitted(deployment({}, { containers: [{ ...main, readinessProbe }] })))).toMatchObject({
      metadata: { namespace: 'default' },
      spec: {
        replicas: 1,
        progressDeadlineSeconds: 600,
        strategy: { type: 'RollingUpdate', rollingUpdate: { maxSurge: '25%', maxUnavailable: '25%' } },
        template: {
          spec: {
            restartPolicy: 'Always',
            terminationGracePeriodSeconds: 30,
            containers: [
              {
                imagePullPolicy: 'IfNotPresent',
                resources: { requests: { cpu: '1' } },
                readinessProbe: { httpGet: { path: '/', scheme: 'HTTP' }, periodSeconds: 10, failureThreshold: 3 },
              },
            ],
          },
        },
      },
    });
  });

  test.each([
    ['redis', 'Always'],
    ['redis:latest', 'Always'],
    ['localhost:5000/redis', 'Always'],
    ['redis@sha256:abc', 'IfNotPresent'],
    ['redis:latest@sha256:abc', 'Always'],
  ])('the image %s is pulled %s', (image, policy) => {
    expect(admitted(pod({}, { image })).spec.containers[0].imagePullPolicy).toBe(policy);
  });

  test('a pull secret without a name is dropped', () => {
    expect(admitted(pod({ imagePullSecrets: [{ name: '' }] })).spec.imagePullSecrets).toEqual([]);
  });

  test('zero is kept where it differs from the default', () => {
    const { spec } = admitted(deployment({ replicas: 0 }, { terminationGracePeriodSeconds: 0 }));
    expect([spec.replicas, spec.template.spec.terminationGracePeriodSeconds]).toEqual([0, 0]);
  });

  test("a Secret's stringData wins over its data", () => {
    const secret = object('v1', 'Secret', { data: { a: 'b2xk', b: 'b2xk' }, stringData: { a: 'new' } });
    expect(toManifest(admitted(secret))).toEqual({
      ...object('v1', 'Secret', { type: 'Opaque', data: { a: 'bmV3', b: 'b2xk' } }),
      metadata: { name: 'o', namespace: 'default' },
    });
  });

  test.each([
    mounting({ secret: { secretName: 's' } }),
    mounting({}),
    mounting({ projected: { sources: [{}, { secret: { name: 's' } }] } }),
    deployment(),
    workload('StatefulSet'),
    workload('DaemonSet'),
    job(),
    job({ parallelism: 2 }),
    cronJob({ timeZone: 'Europe/Paris', schedule: '@daily' }),
    service({ type: 'NodePort' }),
    autoscaler(),
    ingress('*.example.com'),
    object('v1', 'Secret', { immutable: true, stringData: { constructor: 'x' } }),
    object('scheduling.k8s.io/v1', 'PriorityClass', { value: 0 }),
  ])('a $kind that is printed and applied again is unchanged', (manifest) => {
    const printed = toManifest(admitted(manifest));
    expect(admitted(printed)).toEqual(admitted(manifest));
    expect(problemsOf(printed, manifest)).toEqual([]);
  });
});

test.each([
  [named(pod(), 'a/b'), 'metadata.name: "a/b" is not valid'],
  [named(object('v1', 'Node'), 'a#b'), 'metadata.name: "a#b" is not valid'],
  [named(cronJob(), 'c'.repeat(53)), 'longer than 52'],
  [named(pod(), 'p', { namespace: 'a.b' }), 'metadata.namespace'],
  [named(pod(), 'p', { labels: { 'a/b/c': '' } }), 'metadata.labels[a/b/c]'],
  [named(pod(), 'p', { annotations: { a: 'x'.repeat(300_000) } }), 'the limit is 262144'],
  [pod({}, { command: [] }), 'containers[0]: needs an image, or a command'],
  [pod({}, { args: ['a\0b'] }), 'args[0]: must not contain a NUL'],
  [pod({ initContainers: [{ name: 'main', image: 'i' }] }), 'containers[0].name: "main" is used twice'],
  [
    pod({ initContainers: [{ name: 'i', image: 'i', lifecycle: { preStop: { sleep: {} } } }] }),
    'restartPolicy: Always',
  ],
  [requesting({ memory: '1GB' }), 'requests[memory]: "1GB" is not a quantity'],
  [requesting({ memory: -1 }), 'must not be negative'],
  [requesting({ memory: '400m' }), /^warning: .*did you mean 400Mi/],
  [requesting({ memroy: '1Gi' }), 'did you mean "memory"'],
  [pod({}, { resources: { requests: { cpu: 2 }, limits: { cpu: '1500m' } } }), 'more than the limit'],
  [pod({}, { resources: { limits: { 'a b/gpu': 1 } } }), 'limits[a b/gpu]'],
  [pod({}, { resources: { limits: { 'example.com/gpu': 0.5 } } }), 'whole number'],
  [pod({}, { ports: [{ containerPort: 70_000 }] }), 'from 1 to 65535'],
  [pod({}, { ports: [1, 2].map((containerPort) => ({ containerPort, hostPort: 80 })) }), '"80/TCP" is used twice'],
  [pod({}, { env: [{ name: 'A=B' }] }), 'env[0].name'],
  [pod({}, { env: [{ name: 'A', valueFrom: { fieldRef: { fieldPath: 'spec.x' } } }] }), 'fieldPath: must be'],
  [pod({}, { livenessProbe: { tcpSocket: { port: 'web' } } }), 'no port named "web"'],
  [pod({}, { livenessProbe: { periodSeconds: 1 } }), 'needs one of exec, httpGet, tcpSocket or grpc'],
  [pod({}, { startupProbe: { httpGet: { port: 1, httpHeaders: [{ name: 'a', value: 'b\r\nc' }] } } }), 'one line'],
  [mounting({}, { name: 'w' }), 'no volume named "w"'],
  [mounting({}, { mountPath: '/a/../../etc' }), 'must not contain ".."'],
  [mounting({}, { subPath: '/etc' }), 'must not start with "/"'],
  [mounting({ configMap: { name: 'c', items: [{ key: 'k', path: '../k' }] } }), 'items[0].path'],
  [mounting({ configMap: { name: 'c', defaultMode: 644 } }), 'leading 0'],
  [
    mounting({ projected: { sources: [{ secret: { name: 's', items: [{ key: 'k', path: '../k' }] } }] } }),
    'secret.items[0].path',
  ],
  [mounting({ projected: { sources: [{ secret: { name: 's' }, configMap: { name: 'c' } }] } }), 'only one of'],
  [mounting({ emptyDir: {}, hostPath: { path: '/x' } }), 'emptyDir and hostPath'],
  [pod({ tolerations: [{ key: 'k', tolerationSeconds: 5 }] }), 'must be NoExecute'],
  [pod({ affinity: { podAffinity: { requiredDuringSchedulingIgnoredDuringExecution: [{}] } } }), 'topologyKey'],
  [pod({ constraints: [{ attribute: 'rack', op: 'MAXPER', value: 0 }] }), 'spec.constraints[0].value: MAXPER'],
  [deployment({ selector: { matchLabels: { app: 'db' } } }), 'do not match the selector'],
  [deployment({ selector: {} }), 'at least one label'],
  [deployment({ replicas: 100_001 }), 'from 0 to 100000'],
  [deployment({}, { restartPolicy: 'Never' }), 'must be Always'],
  [deployment(rolling(0, '0%')), 'could never move'],
  [deployment({ replicas: 5, ...rolling(0, '10%') }), /^warning: .*rounds down to 0/],
  [deployment({ strategy: { type: 'recreate' } }), 'must be RollingUpdate or Recreate'],
  [workload('DaemonSet', { updateStrategy: { rollingUpdate: { maxUnavailable: 0 } } }), 'could never move'],
  [job({}, { restartPolicy: undefined }), 'is required: OnFailure or Never'],
  [
    pod(
      {},
      {
        env: [{ name: 'IP', valueFrom: { fieldRef: { fieldPath: 'status.podIP' } } }],
        readinessProbe: { exec: { command: ['ping', '$(IP)'] } },
      },
    ),
    /^warning: .*command\[1\]: \$\(IP\) is empty in a probe/,
  ],
  [cronJob({ schedule: '61 * * * *' }), 'is not a schedule'],
  [cronJob({ schedule: '* * * * * *' }), 'five fields'],
  [cronJob({ schedule: '0 0 30 2 *' }), /^warning: .*never comes due/],
  [cronJob({ schedule: '*/90 * * * *' }), /^warning: .*only its first minute/],
  [cronJob({ schedule: '*/0 * * * *' }), 'is not a schedule'],
  [cronJob({ schedule: '60/5 * * * *' }), 'is not a schedule'],
  [cronJob({ schedule: '@every day' }), 'is not a schedule'],
  [cronJob({ schedule: '@reboot' }), 'is not a schedule'],
  [cronJob({ schedule: '1 Jan 2030 10:00 GMT' }), 'five fields'],
  [cronJob({ timeZone: 'Mars/Olympus' }), 'not a time zone'],
  [service({ ports: [{ port: 80, nodePort: 30_080 }] }), 'needs the type NodePort'],
  [service({ ports: [{ port: 80, name: 'a' }, { port: 81 }] }), 'ports[1].name: is required'],
  [ingress('10.0.0.1'), 'not an address'],
  [ingress('a.example', 'api'), 'must start with "/"'],
  [autoscaler({ minReplicas: 4 }), 'maxReplicas: must be from 4'],
  [object('v1', 'ConfigMap', { data: { '../x': '' } }), 'data[../x]'],
  [object('v1', 'ConfigMap', { data: { a: 'é'.repeat(600_000) } }), 'the limit is 1048576'],
  [object('v1', 'Secret', { type: 'kubernetes.io/tls', stringData: { 'tls.crt': '' } }), 'data[tls.key]: is required'],
  [object('policy/v1', 'PodDisruptionBudget', { spec: { selector: {}, minAvailable: '101%' } }), 'at most 100%'],
])('one mistake gives one problem: $1', (manifest, expected) => {
  const problems = problemsOf(manifest);
  expect(problems).toHaveLength(1);
  expect(problems[0]).toMatch(expected);
  expect(problems[0].startsWith('warning')).toBe(expected instanceof RegExp);
});

describe('updates', () => {
  const frozen = (data) => object('v1', 'ConfigMap', { immutable: true, data });
  const gated = (...names) => pod({ schedulingGates: names.map((name) => ({ name })) });
  const stuck = { replicas: 5, ...rolling(0, '10%') };

  test('a restart is not repeated by the next apply, but can be undone', () => {
    const annotations = { 'kubectl.kubernetes.io/restartedAt': '2025-01-01T00:00:00Z' };
    const restarted = admitted(deployment());
    restarted.spec.template.metadata.annotations = annotations;
    const undone = admitted(named(deployment(), 'web', { resourceVersion: '7' }));
    expect(admit(admitted(deployment()), restarted).object).toEqual(restarted);
    expect(admit(undone, restarted).object.spec.template.metadata.annotations).toEqual({});
  });

  test.each([
    ['a resize', pod(), requesting({ cpu: 1, memory: '1Gi' })],
    ['a pod that was placed and given a priority', pod({ nodeName: 'n1', priority: 5 }), pod()],
    ['a new toleration', pod(), pod({ tolerations: [{ operator: 'Exists' }] })],
    ['a lifted gate', gated('a', 'b'), gated('b')],
    ['an earlier deadline', pod({ activeDeadlineSeconds: 9 }), pod({ activeDeadlineSeconds: 5 })],
    ["a Job's parallelism", job({ completions: 4 }), job({ completions: 4, parallelism: 2 })],
  ])('%s is allowed', (_, before, after) => {
    expect(problemsOf(after, before)).toEqual([]);
  });

  test.each([
    ['spec.containers[0].command', pod(), pod({}, { command: ['other'] })],
    ['spec.containers[0].resources', pod(), requesting({ 'example.com/gpu': 1 })],
    ['spec.nodeName', pod({ nodeName: 'n1' }), pod({ nodeName: 'n2' })],
    ['spec.tolerations', pod({ tolerations: [{ operator: 'Exists' }] }), pod()],
    ['spec.schedulingGates', gated('a'), gated('a', 'b')],
    ['spec.activeDeadlineSeconds', pod({ activeDeadlineSeconds: 9 }), pod()],
    [
      'spec.selector',
      deployment(),
      deployment({ selector: { matchExpressions: [{ key: 'app', operator: 'Exists' }] } }),
    ],
    ['spec.strategy.rollingUpdate.maxUnavailable', deployment(stuck), deployment(stuck, { hostname: 'new' })],
    ['spec.template', job(), job({}, { hostname: 'new' })],
    ['data', frozen({ a: '1' }), frozen({ a: '2' })],
    ['data', frozen({ a: '1' }), frozen({})],
  ])('a change is refused at %s', (field, before, after) => {
    expect(problemsOf(after, before).map((problem) => problem.split(':')[0])).toEqual([field]);
  });
});
