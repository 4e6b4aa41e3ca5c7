import { mkdir, mkdtemp, rm, symlink, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import fc from 'fast-check';
import { describe, expect, onTestFinished, test } from 'vitest';
import { parse } from 'yaml';
import { limits } from '../../model/resources/limits.ts';
import { object, pod, problemsIn } from './manifest.fixture.ts';
import { parseObjects, readPaths, readText } from './read.ts';
import { toManifest } from './to-manifest.ts';
import { toYaml } from './yaml/to-yaml.ts';

const head = (kind, name = 'a', apiVersion = 'v1') =>
  `apiVersion: ${apiVersion}\nkind: ${kind}\nmetadata:\n  name: ${name}\n`;
const configMap = (data, name?) => `${head('ConfigMap', name)}data:\n${data}\n`;
/** The container's own lines start at line 9. */
const podWith = (container, spec = '') =>
  `${head('Pod')}spec:\n  containers:\n  - name: main\n    image: app:1\n${container}\n${spec}\n`;
const namesIn = (text) => parseObjects(text).map(({ metadata }) => metadata.name);

describe("kubectl's YAML", () => {
  test('octal modes, yes, dates and times mean what they do to kubectl', () => {
    const container = `    volumeMounts: [{name: v, mountPath: /v, readOnly: yes}]
    env: [{name: A, value: 2024-01-01}, {name: B, value: 12:30}, {name: C, value: !!str 5}, {name: D, value: }]`;
    const [{ spec }] = parseObjects(
      podWith(container, '  volumes: [{name: v, secret: {secretName: s, defaultMode: 0640}}]'),
    );
    expect(spec.volumes[0].secret.defaultMode).toBe(0o640);
    expect(spec.containers[0].volumeMounts[0].readOnly).toBe(true);
    expect(spec.containers[0].env.map(({ value }) => value)).toEqual(['2024-01-01', '12:30', '5', '']);
  });

  test.each(['no', 'On', '8080', '1.10', '1e3'])('a bare %s where text belongs advises quotes', (value) => {
    expect(problemsIn(podWith(`    env:\n    - name: A\n      value: ${value}`))).toEqual([
      expect.stringMatching(/^m.yaml:11: Pod a: spec.containers\[0\].env\[0\].value: must be text.*quotes$/),
    ]);
  });

  test('a quantity written as a number keeps every digit', () => {
    const [{ spec }] = parseObjects(podWith('    resources: {requests: {cpu: .10, memory: 129e6, a.b/c: 1_000}}'));
    expect(spec.containers[0].resources.requests).toEqual({ cpu: '.10', memory: '129e6', 'a.b/c': '1000' });
    expect(problemsIn(podWith('    resources: {requests: {memory: 9007199254740993}}'))[0]).toContain(
      '993 is too large',
    );
  });

  test("a mapping's own keys win over merged ones, and earlier merged ones over later", () => {
    const text = `${head('ConfigMap')}  labels: &one {a: one, b: one}\n  annotations: &two {b: two, c: two}
data: {a: own, <<: [*one, *two]}`;
    expect(parseObjects(text)[0].data).toEqual({ a: 'own', b: 'one', c: 'two' });
  });

  const clean = `${configMap('  script: |\n    é\n\n    two')}---\n${configMap('  a: b', 'b')}`;
  test.each([
    ['a BOM in each of two joined files', `\uFEFF${clean.replace('---\n', '---\n\uFEFF')}`],
    ['CRLF', clean.replaceAll('\n', '\r\n')],
    ['CR', clean.replaceAll('\n', '\r')],
    ['empty documents', `---\n# note\n---\n\n${clean}---\n...\n---\n{}\n`],
    ['UTF-16LE', Buffer.from(`\uFEFF${clean}`, 'utf16le')],
    ['UTF-16BE', Buffer.from(`\uFEFF${clean}`, 'utf16le').swap16()],
    ['UTF-16 without a BOM', Buffer.from(clean, 'utf16le')],
  ])('%s reads as the clean file does', (_, content) => {
    const objectsIn = (each) => readText(Buffer.from(each), 'm').manifests.map((manifest) => manifest.object);
    expect(objectsIn(clean)).toHaveLength(2);
    expect(objectsIn(content)).toEqual(objectsIn(clean));
    expect(problemsIn(Buffer.from(content))).toEqual([]);
  });

  test('lists, typed lists and streams of JSON are unpacked', () => {
    const item = (name) => ({ metadata: { name } });
    const typed = { apiVersion: 'v1', kind: 'ConfigMapList', items: [item('a'), item('b')] };
    const list = { apiVersion: 'v1', kind: 'List', items: [typed, { ...pod({}, { args: ['}"{'] }), ...item('c') }] };
    const stream = [list, pod()].map((each) => JSON.stringify(each, null, '\t')).join('\n');
    expect(namesIn(stream)).toEqual(['a', 'b', 'c', 'p']);
    expect(problemsIn(`${JSON.stringify(pod())}\n{"kind": "Pod"}`)[0]).toMatch(/^m.yaml:2: /);
  });

  test("a server's fields and empty values draw no comment", () => {
    const text = `${head('Pod')}  creationTimestamp: null
  managedFields: [{manager: kubectl, fieldsV1: {"f:spec": {}}}]
  annotations:
spec:
  dnsPolicy: ClusterFirst
  hostAliases: []
  tolerations: {}
  containers: [{name: a, image: a, resources: {}, env: null, terminationMessagePolicy: File}]
status: {qosClass: BestEffort, conditions: [{lastProbeTime: null, status: True}]}`;
    expect(problemsIn(text)).toEqual([]);
  });

  test('an autoscaling/v1 target becomes a metric', () => {
    const spec = {
      scaleTargetRef: { kind: 'Deployment', name: 'a' },
      maxReplicas: 2,
      targetCPUUtilizationPercentage: 55,
    };
    const [read] = parseObjects(JSON.stringify(object('autoscaling/v1', 'HorizontalPodAutoscaler', { spec })));
    expect(read.spec.metrics[0].resource.target.averageUtilization).toBe(55);
  });
});

describe('mistakes', () => {
  test('all are listed, each with its line, field and cause', () => {
    const container = '    imagePulPolicy: Never\n    ports:\n    - containerPort: "80"\n    - containerPort: 70000';
    const labels = `${head('ConfigMap', 'b')}  labels:\n    app.example/name: not valid\n`;
    expect(problemsIn(`${podWith(container, '  hostUsers: false\n  schedulerName: other')}---\n${labels}`)).toEqual([
      'm.yaml:9: Pod a: spec.containers[0].imagePulPolicy: is not a field; did you mean "imagePullPolicy"?',
      'm.yaml:11: Pod a: spec.containers[0].ports[0].containerPort: must be a whole number, but is text; remove the quotes',
      'm.yaml:12: Pod a: spec.containers[0].ports[1].containerPort: must be from 1 to 65535, not 70000',
      expect.stringContaining('m.yaml:13: Pod a: spec.hostUsers: is not supported: '),
      expect.stringContaining('warning: m.yaml:14: Pod a: spec.schedulerName: is ignored: '),
      expect.stringContaining('m.yaml:21: ConfigMap b: metadata.labels[app.example/name]: "not valid" is not valid'),
    ]);
  });

  test.each([
    ['// exported\n{\n  "kind": "Pod"\n}', '1: is a comment'],
    ['version: "3.8"\nservices:\n  web: {image: nginx}', '1: is a Docker Compose file'],
    ['apiVersion: v2\nname: shop\nversion: 1.0.0', '1: describes a Helm chart'],
    ['namespace: shop\nresources: [a.yaml]', '1: is a kustomization'],
    ['apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization', 'its patches would not be made'],
    [configMap('\ta: b'), '6: is indented with a tab'],
    [configMap('  a: *gone'), '6: has an alias with no anchor'],
    [configMap('  a: !vault x'), '6: has a tag that is not supported'],
    [configMap('  a: {{ .Values.a }}'), /6: .*template that was not rendered/],
    [configMap('  __proto__: x'), '6: ConfigMap a: data[__proto__]: cannot be used'],
    [`${head('ConfigMap')}constructor: x`, '5: ConfigMap a: constructor: is not a field'],
    [`${head('ConfigMap')}"\\e[2J": x`, '5: ConfigMap a: \\u001b[2J: is not a field'],
    [`${head('ConfigMap')}labels: {a: b}`, 'does it belong under metadata?'],
    [podWith('    ports:\n    - 80'), '10: Pod a: spec.containers[0].ports[0]: must be a mapping'],
    [`${head('Pod')}spec:\n  contaners: [{name: a}]`, 'did you mean "containers"?'],
    [head('Deploymnet', 'a', 'apps/v1'), '2: Deploymnet a: kind: "Deploymnet" is unknown; did you mean "Deployment"?'],
    [head('Deployment', 'a', 'extensions/v1beta1'), '1: Deployment a: apiVersion: must be apps/v1'],
    [head('Ingress', 'a', 'networking.k8.io/v1'), 'apiVersion: must be networking.k8s.io/v1'],
    [head('Ｐｏｄ'), 'cannot be a version and kind'],
    [head('Pod').replace(' ', '\u00a0'), '1: has a no-break space'],
    ['metadata: {name: a}', 'kind: is required'],
    ['just words', '1: must be an object with apiVersion and kind'],
    [`${configMap('  a: b')}---\n${configMap('  a: c')}`, '8: ConfigMap a: is also defined, differently, at m.yaml:1'],
    [Buffer.from(configMap('  a: é'), 'latin1'), '6: is not UTF-8'],
  ])('one mistake gives one finding: %#', (content, expected) => {
    const problems = problemsIn(content);
    expect(problems).toHaveLength(1);
    expect(problems[0]).toMatch(expected);
  });

  test.each([
    'data: {a: hunter2!}',
    'stringData: {a: 20240101}',
    'stringData: hunter2',
    'stringData:\n  a: |hunter2',
    'stringData:\n  a: *hunter2',
  ])("a Secret's value is not repeated in the error for %j", (body) => {
    const problems = problemsIn(`${head('Secret')}${body}`);
    expect(problems).toHaveLength(1);
    expect(problems[0]).not.toMatch(/hunter2|20240101/);
  });

  test('an object may not name another namespace than the one asked for', () => {
    expect(problemsIn(`${head('ConfigMap')}  namespace: one`, { namespace: 'two' })[0]).toContain(
      '--namespace is "two"',
    );
  });

  test('damaged text is answered with problems, never a crash', () => {
    const text = podWith(
      '    ports: [{containerPort: 80}]\n    env: &e\n    - {name: A, value: "b"}',
      '  constraints: *e',
    );
    const edit = fc.tuple(
      fc.nat(text.length),
      fc.nat(6),
      fc.constantFrom(...'[]{}:-?&*!|>"\n\t ,#%~', '<<: ', '\ud800', ''),
    );
    fc.assert(
      fc.property(fc.array(edit, { minLength: 1, maxLength: 4 }), (edits) => {
        const damaged = edits.reduce((all, [at, cut, put]) => all.slice(0, at) + put + all.slice(at + cut), text);
        for (const problem of problemsIn(damaged)) expect(problem).toMatch(/m\.yaml:\d+: /);
      }),
      { seed: 2, numRuns: 500 },
    );
  });
});

describe('kinds Berth lacks', () => {
  test.each([
    ['ServiceAccount', 'v1'],
    ['ClusterRole', 'rbac.authorization.k8s.io/v1'],
    ['Service', 'serving.knative.dev/v1'],
  ])('%s in %s is skipped with a warning', (kind, apiVersion) => {
    const text = `${head(kind, 'x', apiVersion)}---\n${head('ConfigMap')}`;
    expect(problemsIn(text)).toEqual([expect.stringContaining(`warning: m.yaml:1: ${kind} x: is skipped`)]);
    expect(namesIn(text)).toEqual(['a']);
  });

  test('a CiliumNetworkPolicy is refused unless skipping it was asked for', () => {
    const text = head('CiliumNetworkPolicy', 'x', 'cilium.io/v2');
    expect(problemsIn(text)).toEqual([expect.stringMatching(/^m.yaml:1: .*--skip-unsupported/)]);
    expect(problemsIn(text, { skipUnsupported: true })).toEqual([expect.stringMatching(/^warning: /)]);
  });
});

describe('limits', () => {
  const chain = (count, body) =>
    `a0: &a0 [x]\n${Array.from({ length: count }, (_, at) => `a${at + 1}: &a${at + 1} [${body(`*a${at}`)}]`).join('\n')}`;

  test.each([
    ['aliases expand to more than 8 MiB', chain(12, (alias) => Array(9).fill(alias))],
    ['nested more than 64 levels', chain(80, (alias) => alias)],
    ['nested more than 64 levels', '['.repeat(1_000_000)],
    ['nested more than 64 levels', '- '.repeat(100_000)],
    ['no anchor', 'a: &loop [*loop]'],
    ['larger than 16 MiB', Buffer.alloc(limits.fileBytes + 1, '#')],
  ])('refused: %s', (message, content) => {
    expect(problemsIn(content)[0]).toContain(message);
  });
});

test('of a repeated key the last is read, whole, with a warning', () => {
  const text = `${head('ConfigMap')}  labels: {a: b}\n  labels: {c: d}\ndata: {"k": first, k: last}`;
  const [{ metadata, data }] = parseObjects(text);
  expect([metadata.labels, data]).toEqual([{ c: 'd' }, { k: 'last' }]);
  expect(problemsIn(text)).toEqual([
    'warning: m.yaml:6: the key "labels" is repeated, and hides the one on line 5',
    'warning: m.yaml:7: the key "k" is repeated, and hides the one on line 7',
  ]);
});

describe("a chart's hooks", () => {
  const hook = (occasions: string, kind = 'ConfigMap', key = 'helm.sh/hook') =>
    `${head(kind)}  annotations:\n    ${key}: ${occasions}\n`;

  test.each([
    hook('pre-delete'),
    hook('post-delete, pre-rollback,post-rollback'),
    hook('test', 'NetworkPolicy'),
    `${hook('test-success', 'Pod')}spec: {hostUsers: false}`,
    hook('PostDelete', 'ConfigMap', 'argocd.argoproj.io/hook'),
  ])('one for another occasion is skipped unread, and it says so: %j', (text) => {
    expect(parseObjects(text)).toEqual([]);
    expect(problemsIn(text)).toEqual([expect.stringMatching(/^warning: m.yaml:6: .*is skipped/)]);
  });

  test.each(['pre-install', 'pre-delete, Post-Upgrade'])('one for %s is applied', (occasions) => {
    expect(parseObjects(hook(occasions))).toHaveLength(1);
  });

  test('an ordinary object wins over a hook of its name', () => {
    const ordinary = `${head('ConfigMap')}data: {a: b}\n`;
    for (const other of [hook('pre-install'), hook('post-delete')]) {
      for (const text of [`${other}---\n${ordinary}`, `${ordinary}---\n${other}`]) {
        expect(parseObjects(text)).toMatchObject([{ data: { a: 'b' } }]);
      }
    }
  });
});

test('a folder gives its manifests by name, and its subfolders only when asked', async () => {
  const folder = await mkdtemp(join(tmpdir(), 'berth-read-'));
  onTestFinished(() => rm(folder, { recursive: true }));
  await mkdir(join(folder, 'sub'));
  await symlink(folder, join(folder, 'sub', 'loop'));
  const files = { 'b.YML': 'b', 'a.yaml': 'a', 'notes.txt': 'x', '._a.yaml': 'z', 'sub/c.yaml': 'c' };
  for (const [file, name] of Object.entries(files)) await writeFile(join(folder, file), head('ConfigMap', name));
  const names = async (options) =>
    (await readPaths([folder], options)).manifests.map((each) => each.object.metadata.name);
  expect(await names({})).toEqual(['a', 'b']);
  expect(await names({ recursive: true })).toEqual(['a', 'b', 'c']);
  expect((await readPaths([join(folder, 'gone')])).problems).toMatchObject([
    { message: expect.stringContaining('no such') },
  ]);
});

test('any text survives being printed as YAML, for this reader and for others', () => {
  const awkward = [
    'no',
    '0644',
    '0o17',
    '0X1F',
    '1_0',
    '1e3',
    '12:30',
    '2024-01-01',
    '~',
    '<<',
    '=',
    '---',
    '#',
    ': ',
    '"',
  ];
  const piece = fc.constantFrom(...awkward, ' ', '\n', '\t', '\r', '\x1b', '\x85', '\u2028', '\ufeff', '\\', 'é', 'a');
  fc.assert(
    fc.property(fc.string({ unit: piece, maxLength: 5 }), fc.constantFrom('a', 'no', '010', '---'), (value, key) => {
      const [original] = parseObjects(JSON.stringify(object('v1', 'ConfigMap', { data: { [key]: value } })));
      const text = toYaml(toManifest(original));
      expect(parseObjects(text)[0].data).toEqual({ [key]: value });
      for (const version of ['1.1', '1.2']) expect(parse(text, { version }).data).toEqual({ [key]: value });
    }),
    { seed: 3, numRuns: 500 },
  );
});
