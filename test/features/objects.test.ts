import { once } from 'node:events';
import { mkdir, readFile, writeFile } from 'node:fs/promises';
import { connect, createServer } from 'node:net';
import { join } from 'node:path';
import { pipeline } from 'node:stream';
import { expect, onTestFinished, test } from 'vitest';
import { homeFiles } from '../../libs/basics/process/home.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { runBerth, useCluster } from '../support/cluster.ts';
import { BERTH } from '../support/deployments.ts';
import { startProcess } from '../support/processes.ts';

const cluster = useCluster({ nodes: 0, simulatedNodes: 2 });

const deployment = (name, { cpu = '100m', extra = 'replicas: 2' } = {}) => `apiVersion: apps/v1
kind: Deployment
metadata: { name: ${name}, labels: { app: ${name} } }
spec:
  ${extra}
  selector: { matchLabels: { app: ${name} } }
  template:
    metadata: { labels: { app: ${name} } }
    spec:
      containers: [{ name: main, command: [serve], resources: { requests: { cpu: ${cpu} } } }]
`;
const simple = (kind, name, body = '') => `---\napiVersion: v1\nkind: ${kind}\nmetadata: { name: ${name} }\n${body}\n`;
const shop = `${deployment('shop')}
${simple('Service', 'shop', 'spec: { selector: { app: shop }, ports: [{ port: 80 }] }')}
${simple('Secret', 'shop', 'stringData: { password: hunter2 }')}
${simple('ServiceAccount', 'shop')}`;

const tryApply = (manifest, ...args) => runBerth(cluster().env, ['apply', '-f', '-', ...args], manifest);

test('applying again, or applying what get printed, changes nothing', async () => {
  const first = await cluster().apply(shop, '--wait');
  expect(first.stdout).toBe('deployment/shop created\nservice/shop created\nsecret/shop created\n');
  expect(first.stderr).toMatch(/warning: stdin:\d+: ServiceAccount shop: is skipped/);
  expect(first.stderr).toContain('deployment/shop: ready, 2 of 2 available');

  const printed = await cluster().berth('get', 'all,secrets', '-o', 'yaml');
  expect((await cluster().apply(printed.stdout)).stdout).toMatch(/^(\S+ unchanged\n){5}$/);
  expect((await cluster().apply(shop)).stdout).toMatch(/^(\S+ unchanged\n){3}$/);
});

test('get and describe show objects, and describe keeps a Secret', async () => {
  await cluster().apply(shop, '--wait');
  const [pods, one, described, offers] = await Promise.all([
    cluster().berth('get', 'po', '-A', '-l', 'app=shop', '-o', 'wide', '--show-labels'),
    cluster().berth('get', 'deployment.apps/shop', 'svc/gone', '-o=name', '-n=default'),
    cluster().berth('describe', 'deploy,secret', 'shop'),
    cluster().berth('get', 'offers', '-o', 'json'),
  ]);
  expect(pods.stdout).toMatch(
    /^NAMESPACE +NAME +READY .* NODE .* LABELS\n(default +shop-\S+ +1\/1 +Running .*app=shop.*\n){2}$/,
  );
  expect(one).toEqual({
    code: 1,
    stdout: 'deployment/shop\n',
    stderr: 'error: service/gone not found in namespace default\n',
  });
  expect(described.stdout).toMatch(/Pods:\n.*\n +shop-.*password: +7 bytes/s);
  expect(described.stdout).not.toMatch(/hunter2|aHVudGVyMg/);
  expect(JSON.parse(offers.stdout).items.map(({ allocatable }) => allocatable.cpu)).toEqual(['32', '32']);
});

test('a mistake that the API finds names its file and line, and nothing is stored', async () => {
  const folder = join(cluster().home, 'manifests');
  await mkdir(folder);
  await writeFile(join(folder, 'a.yaml'), simple('ConfigMap', 'innocent'));
  await writeFile(join(folder, 'b.yaml'), deployment('wrong', { cpu: '1GB' }));
  const { code, stdout, stderr } = await cluster().berth('apply', '-f', folder);
  expect([code, stdout]).toEqual([1, '']);
  expect(stderr).toContain(
    'b.yaml:10: Deployment wrong: spec.template.spec.containers[0].resources.requests[cpu]: "1GB"',
  );
  const dry = await cluster().berth('apply', '--dry-run', '-f', join(folder, 'a.yaml'));
  expect(dry.stdout).toBe('configmap/innocent created (dry run)\n');
  expect(await cluster().client.get(kinds.ConfigMap, 'innocent')).toBeUndefined();
});

test('a wait says why a pod is pending, and fails when the rollout or the clock does', async () => {
  const file = join(cluster().home, 'patient.yaml');
  await writeFile(file, deployment('patient', { cpu: '64' }));
  const patient = startProcess(process.execPath, [BERTH, 'apply', '-f', file, '--wait'], cluster().env);
  onTestFinished(() => patient.stop());
  const [stalled, late] = await Promise.all([
    tryApply(deployment('huge', { cpu: '64', extra: 'progressDeadlineSeconds: 6' }), '--wait'),
    tryApply(deployment('late', { cpu: '64' }), '--wait', '--timeout', '500ms'),
  ]);
  expect([stalled.code, late.code]).toEqual([1, 1]);
  expect(stalled.stderr).toMatch(/error: deployment\/huge: failed: no progress.*cpu/i);
  expect(late.stderr).toContain('error: deployment/late: timed out after 0.5s');
  await patient.waitFor(/^deployment\/patient: pod patient-\S+: .*cpu/im);
  await cluster().client.delete(kinds.Deployment, 'patient');
  expect(await patient.exited).toBe(1);
  const events = async () => (await cluster().berth('events', '--for', 'deploy/huge', '--types', 'Warning')).stdout;
  await expect.poll(events).toMatch(/^LAST SEEN.*\n.*ProgressDeadlineExceeded +deployment\/huge .*\n$/);
});

test('a scaled count outlasts a manifest without one, and a stale copy cannot undo it', async () => {
  const manifest = deployment('scaled', { extra: '' });
  await cluster().apply(manifest);
  const copy = (await cluster().berth('get', 'deploy/scaled', '-o', 'json')).stdout;
  const scaled = await cluster().berth('scale', 'deploy/scaled', '--replicas', '3', '--wait');
  expect([scaled.code, scaled.stdout]).toEqual([0, 'deployment/scaled scaled\n']);
  expect((await cluster().apply(manifest)).stdout).toBe('deployment/scaled unchanged\n');
  expect((await tryApply(copy)).stderr).toContain('has changed since');
  expect((await cluster().apply(copy.replace('"replicas": 1', '"replicas": 3'))).stdout).toContain('unchanged');
});

/** A way to the API that can be cut and mended. */
async function startLink() {
  const [host, port] = (await readFile(homeFiles.address(cluster().home), 'utf8')).trim().split(':');
  const sockets = [];
  let open = true;
  const server = createServer((socket) => {
    sockets.push(socket);
    if (open) pipeline(socket, connect(Number(port), host), socket, () => {});
    else socket.destroy();
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  onTestFinished(() => void server.close());
  const setOpen = (now) => {
    open = now;
    for (const socket of sockets.splice(0)) socket.destroy();
  };
  return { address: `127.0.0.1:${server.address().port}`, setOpen };
}

test('a watch shows what it missed while it was cut off, and repeats nothing', async () => {
  const link = await startLink();
  const env = { ...cluster().env, BERTH_ADDRESS: link.address };
  const watch = startProcess(process.execPath, [BERTH, 'get', 'cm', '--watch'], env);
  onTestFinished(() => watch.stop());
  await cluster().apply(simple('ConfigMap', 'one') + simple('ConfigMap', 'two'));
  await watch.waitFor(/^two /m);
  link.setOpen(false);
  const deleted = await cluster().berth('delete', 'cm', 'two', 'three');
  expect([deleted.code, deleted.stdout]).toEqual([1, 'configmap/two deleted\n']);
  link.setOpen(true);
  await watch.waitFor(/^two .*\(deleted\)$/m);
  expect(watch.output().match(/^one /gm)).toHaveLength(1);
});

test('a watch of offers outlasts a break too, and shows a node that has gone', async () => {
  const link = await startLink();
  const env = { ...cluster().env, BERTH_ADDRESS: link.address };
  const watch = startProcess(process.execPath, [BERTH, '-o', 'wide', 'get', 'offers', '--watch'], env);
  onTestFinished(() => watch.stop());
  await watch.waitFor(/^sim-2 /m);
  link.setOpen(false);
  await watch.waitFor(/connection to Berth was lost/);
  await cluster().client.resources.delete({ names: [{ kind: 'Node', name: 'sim-2' }] });
  link.setOpen(true);
  await watch.waitFor(/^sim-2 .*\(deleted\)$/m);
});

test('delete returns once the objects of a manifest are gone', async () => {
  const manifest =
    simple('Namespace', 'brief') + simple('Pod', 'p', 'spec: { containers: [{ name: a, command: [a] }] }');
  await cluster().apply(manifest, '-n', 'brief', '--wait');
  const deleted = await runBerth(cluster().env, ['delete', '-n', 'brief', '-f', '-'], manifest);
  expect([deleted.code, deleted.stdout]).toEqual([0, 'namespace/brief deleted\npod/p deleted\n']);
  expect(await cluster().client.get(kinds.Pod, 'p', 'brief')).toBeUndefined();
  expect(await cluster().client.get(kinds.Namespace, 'brief')).toBeUndefined();
});

test.each([
  [['delete', 'pods', '-l', ''], 'say which to delete'],
  [['get', 'depoyments'], 'did you mean "deployments"'],
  [['scale', 'svc/shop', '--replicas', '1'], 'only deployments and statefulsets'],
])('%j is wrong usage', async (args, message) => {
  expect(await cluster().berth(...args)).toMatchObject({ code: 2, stderr: expect.stringContaining(message) });
});
