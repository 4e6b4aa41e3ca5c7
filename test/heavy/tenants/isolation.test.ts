import { chmod, mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test, vi } from 'vitest';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { runBerth, useCluster } from '../../support/cluster.ts';

const cluster = useCluster();
const tokens = new Map<string, string>();
let scratch: string;

const SERVER = `require('http').createServer((_, out) => out.end('hello')).listen(process.env.PORT)`;

const site = (namespace: string, owner: string) => `
---
{ apiVersion: v1, kind: Namespace, metadata: { name: ${namespace} }, spec: { owner: "${owner}" } }
---
apiVersion: v1
kind: Pod
metadata: { name: web, namespace: ${namespace}, labels: { app: web } }
spec:
  volumes: [{ name: files, emptyDir: {} }]
  containers:
    - name: main
      command: [node, -e, "${SERVER}"]
      env: [{ name: PASSWORD, value: of-${namespace} }]
      ports: [{ containerPort: 80 }]
      readinessProbe: { tcpSocket: { port: 80 }, periodSeconds: 1 }
      volumeMounts: [{ name: files, mountPath: /data }]
---
{ apiVersion: v1, kind: Service, metadata: { name: web, namespace: ${namespace} }, spec: { selector: { app: web }, ports: [{ port: 80 }] } }`;

const inside = (namespace: string, ...command: string[]) =>
  runBerth({ ...cluster().env, BERTH_TOKEN: tokens.get(namespace) }, [
    'exec',
    '-n',
    namespace,
    'web',
    '--',
    ...command,
  ]);

beforeAll(async () => {
  const { berth, apply, client, home } = cluster();
  await berth('apply', '-f', 'examples/plans.yaml');
  await apply(site('a', 'acme') + site('b', 'bolt') + site('ops', ''), '--wait');
  for (const [namespace, tenant] of Object.entries({ a: 'acme', b: 'bolt' })) {
    tokens.set(namespace, (await berth('token', 'create', 'dev', '--tenant', tenant)).stdout.trim());
  }
  const ready = async () => (await client.list(kinds.Service)).filter(({ status }) => status?.readyEndpoints);
  await vi.waitUntil(async () => (await ready()).length === 3, 60_000);
  // As an operator might have made it. Its files must stay out of reach all the same.
  await chmod(home, 0o755);
  scratch = await mkdtemp(join(tmpdir(), 'berth-shared-'));
  await chmod(scratch, 0o1777);
});
afterAll(() => scratch && rm(scratch, { recursive: true, force: true }));

test("each tenant's processes run as its own user, without privileges, and can use their volume", async () => {
  for (const namespace of ['a', 'b']) {
    const { user } = (await cluster().client.get(kinds.Namespace, namespace)).spec;
    const script = 'id; grep -E "^(CapBnd|NoNewPrivs)" /proc/self/status; echo kept >/data/f; cat data/f';
    expect((await inside(namespace, 'sh', '-c', script)).stdout.split('\n')).toEqual([
      `uid=${user}(tenant) gid=${user}(tenant) groups=${user}(tenant)`,
      'CapBnd:\t0000000000000000',
      'NoNewPrivs:\t1',
      'kept',
      '',
    ]);
  }
});

test("a tenant's process can read neither Berth's home nor another tenant's files and variables", async () => {
  const { client, home } = cluster();
  const pidIn = async (namespace) => (await client.get(kinds.Pod, 'web', namespace)).status.containerStatuses[0].pid;
  const [own, other] = [await pidIn('a'), await pidIn('b')];
  expect(await inside('b', 'sh', '-c', `echo private | tee /data/mine ${scratch}/left`)).toMatchObject({ code: 0 });
  const paths = [
    `/proc/${own}/environ`,
    home,
    `/proc/${other}/environ`,
    `/proc/${other}/root/data/mine`,
    `${scratch}/left`,
  ];
  const { stdout } = await inside(
    'a',
    'sh',
    '-c',
    'for path; do test -r "$path" && echo yes || echo no; done',
    'sh',
    ...paths,
  );
  expect(stdout.trim().split('\n')).toEqual(['yes', 'no', 'no', 'no', 'no']);
});

test("the router takes a tenant's process only to its own Services, and the administrators' to any", async () => {
  const { client, httpPort } = cluster();
  const ports = (await client.list(kinds.Service)).map(({ spec }) => spec.ports[0].routerPort);
  const targets = ['a', 'b', 'ops'].flatMap((namespace, index) => [
    { port: ports[index] },
    { port: httpPort(), headers: { host: `web.${namespace}.localhost` } },
  ]);
  const script = `Promise.all(${JSON.stringify(targets)}.map((target) => new Promise((done) =>
    require('http').get({ host: '127.0.0.1', agent: false, ...target }, (answer) => done(answer.resume().statusCode))
      .on('error', () => done('reset'))))).then((all) => console.log(all.join(' ')))`;
  const reached = async (namespace) => (await inside(namespace, 'node', '-e', script)).stdout.trim();
  expect(await reached('a')).toBe('200 200 reset 403 reset 403');
  expect(await reached('b')).toBe('reset 403 200 200 reset 403');
  expect(await reached('ops')).toBe('200 200 200 200 200 200');
});
