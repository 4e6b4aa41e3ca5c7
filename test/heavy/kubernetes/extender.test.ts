import { execFileSync } from 'node:child_process';
import { readFile, writeFile } from 'node:fs/promises';
import { get } from 'node:https';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { parse } from 'yaml';
import { createKubeClient } from '../../../libs/client/kubernetes/client.ts';
import { readKubeconfig } from '../../../libs/client/kubernetes/kubeconfig.ts';
import { BERTH } from '../../support/deployments.ts';
import { claim, GIB, inventory, node, OPEN_LOCAL, pod, storageClass, using } from '../../support/kubernetes-objects.ts';
import { freePort } from '../../support/ports.ts';
import { type Started, startProcess } from '../../support/processes.ts';
import { projectRoot } from '../../support/programs.ts';
import { CLAIMS, range, SELECTED_NODE, startProvisioner, useKubernetes } from './kubernetes.fixture.ts';

const kube = useKubernetes();
const started = [];
let port: number;
let kubeconfig: string;
let extender: Started;
/** The replica that kube-scheduler asks, as extender-pod.yaml runs it. */
const beside = { args: [], port: 0, running: undefined as Started };

const readShipped = (file) => readFile(join(projectRoot, 'deploy/kubernetes', file), 'utf8');

function startExtender(...flags) {
  const args = ['serve', 'storage-extender', '--kubeconfig', kubeconfig, ...flags];
  return started[started.push(startProcess(process.execPath, [BERTH, ...args])) - 1];
}
async function restart(signal: NodeJS.Signals = 'SIGTERM') {
  await extender?.stop(signal);
  extender = startExtender('--port', String(port), '--scheduler-strategy', 'spread');
  await extender.waitFor(/is ready/);
}
async function restartBeside() {
  await beside.running?.stop('SIGKILL');
  beside.running = started[started.push(startProcess(process.execPath, [BERTH, ...beside.args])) - 1];
  await beside.running.waitFor(/is ready/);
}
const post = (path, body, at = port) =>
  fetch(`http://127.0.0.1:${at}${path}`, { method: 'POST', body: JSON.stringify(body) });
async function askAsDriver(name, host) {
  const response = await post(
    `/apis/scheduling/default/persistentvolumeclaims/${name}?nodeName=${host}&volumeType=LVM`,
  );
  return { status: response.status, text: await response.text() };
}
const select = (name, host) =>
  kube.admin.call('PATCH', `${CLAIMS}/${name}`, { body: { metadata: { annotations: { [SELECTED_NODE]: host } } } });
const asPod = (name, spec) => ({ metadata: { name, namespace: 'default', uid: name }, spec });

beforeAll(async () => {
  await kube.install('extender-rbac.yaml');
  await kube.defineInventories();
  await kube.create(
    storageClass('lvm', OPEN_LOCAL, { parameters: { volumeType: 'LVM' } }),
    storageClass('device', OPEN_LOCAL, { parameters: { volumeType: 'Device', mediaType: 'ssd' } }),
    inventory('disks', {}, { '/dev/a': 10, '/dev/b': 20 }),
  );
  [port, kubeconfig] = [
    await freePort(),
    await kube.kubeconfig({ token: await kube.tokenFor('berth-storage-extender') }),
  ];
  beside.port = await freePort();
  const schedulersOwn = await kube.kubeconfig({ token: kube.schedulerToken });
  const [shipped, staticPod] = (await Promise.all(['kube-scheduler.yaml', 'extender-pod.yaml'].map(readShipped))).map(
    (text) => parse(text.replaceAll('23000', beside.port).replaceAll('/etc/kubernetes/scheduler.conf', schedulersOwn)),
  );
  await kube.admin.call('POST', '/api/v1/namespaces/kube-system/pods?dryRun=All&fieldValidation=Strict', {
    body: staticPod,
  });
  // Its strategy differs from the leader's, so it keeps guessing wrong which group a volume gets.
  beside.args = staticPod.spec.containers[0].args;
  await Promise.all([
    restart(),
    restartBeside(),
    kube.startScheduler({ ...shipped, podMaxBackoffSeconds: 2 }),
    kube.startVolumeBinder(),
  ]);
});
afterAll(() => Promise.all(started.map((each) => each.stop('SIGKILL'))));

test('of a burst of 200 pods on disks that hold 150, exactly 150 are placed, with the extenders killed midway', async () => {
  await kube.createAll(range(10).map((index) => [node(`n${index}`), inventory(`n${index}`, { big: 10, small: 5 })]));
  const [made, refusals] = [new Map(), []];
  startProvisioner(kube, 'lvm', async ({ metadata }, host) => {
    const { status, text } = await askAsDriver(metadata.name, host);
    if (text.includes('Insufficient')) return refusals.push(text) && 'full';
    if (status !== 200) throw new Error(text);
    const { vgName } = JSON.parse(text);
    made.set(metadata.name, `${host}/${vgName}`);
    return { driver: OPEN_LOCAL, volumeAttributes: { volumeType: 'LVM', vgName } };
  });
  const burst = kube.createAll(
    range(200).map((index) => [
      claim(`db-${index}`, 'lvm'),
      pod(`db-${index}`, { schedulerName: 'default-scheduler', ...using(`db-${index}`) }),
    ]),
  );
  await expect.poll(() => made.size).toBeGreaterThan(40);
  expect(made.size).toBeLessThan(150);
  await Promise.all([restart('SIGKILL'), beside.running.stop('SIGKILL'), burst]);
  // Holds die with their process, so only the driver's refusal guards a choice that is still unwritten at the next start.
  const isDecided = (name) =>
    kube.condition(name) || kube.claims.items.get(`default/${name}`)?.metadata.annotations?.[SELECTED_NODE];
  await expect.poll(() => range(200).filter((index) => !isDecided(`db-${index}`))).toEqual([]);
  await restartBeside();

  const tally = () => {
    const counts = {};
    for (const { metadata, spec } of kube.named('db-')) {
      const message = kube.condition(metadata.name)?.message ?? 'not tried';
      const fate = spec.nodeName
        ? 'placed'
        : message.includes('10 InsufficientLVM')
          ? 'full'
          : message.replace(/"[^"]*"/g, '');
      counts[fate] = (counts[fate] ?? 0) + 1;
    }
    return counts;
  };
  await expect.poll(tally).toEqual({ placed: 150, full: 50 });
  expect(refusals).toEqual([]);
  const volumesIn = (group) => [...made.values()].filter((each) => each === group).length;
  expect(range(10).map((index) => [volumesIn(`n${index}/big`), volumesIn(`n${index}/small`)])).toEqual(
    Array(10).fill([10, 5]),
  );
  const metrics = await (await fetch(`http://127.0.0.1:${port}/metrics`)).text();
  expect(metrics).toContain(`local_volume_group_used{nodename="n0",vgname="big"} ${10 * GIB}\n`);
});

test('while its extender is down kube-scheduler places no pod unchecked, and goes on once that is back', async () => {
  await beside.running.stop('SIGKILL');
  await kube.create(
    claim('huge', 'lvm', '100Gi'),
    pod('huge', { schedulerName: 'default-scheduler', ...using('huge') }),
    pod('plain', { schedulerName: 'default-scheduler' }),
  );
  await expect.poll(() => kube.condition('huge')?.message).toContain('connection refused');
  await restartBeside();
  await expect.poll(() => kube.nodeOf('plain')).toBeDefined();
  await expect.poll(() => kube.condition('huge').message).toContain('10 InsufficientLVM');
  expect(kube.claims.items.get('default/huge').metadata.annotations?.[SELECTED_NODE]).toBeUndefined();
  const asDriver = await post('/apis/scheduling/default/persistentvolumeclaims/huge?nodeName=n0', {}, beside.port);
  expect(await asDriver.text()).toContain('--scheduler-only');
});

test('both forms of a request are answered in the form they came in', async () => {
  const Pod = asPod('inline', {
    volumes: [{ name: 'v', csi: { driver: OPEN_LOCAL, volumeAttributes: { vgName: 'vg' } } }],
  });
  await kube.create(inventory('roomy', { vg: 4 }));
  const reasons = {
    FailedNodes: {},
    FailedAndUnresolvableNodes: { bare: 'NoVolumeGroup: the node lacks the volume group' },
    Error: '',
  };
  await expect
    .poll(async () => (await post('/scheduler/predicates', { Pod, NodeNames: ['roomy', 'bare'], Nodes: null })).json())
    .toEqual({ NodeNames: ['roomy'], ...reasons });
  const nodes = { metadata: {}, items: [node('roomy'), node('bare')] };
  expect(await (await post('/scheduler/predicates', { pod: Pod, nodes, NodeNames: null })).json()).toEqual({
    Nodes: { metadata: {}, items: [node('roomy')] },
    ...reasons,
  });
  expect(await (await post('/scheduler/priorities', { Pod, Nodes: nodes })).json()).toEqual([
    { Host: 'roomy', Score: 7 },
    { Host: 'bare', Score: 0 },
  ]);
  const victims = { Pods: [{ metadata: { uid: 'u' } }], NumPDBViolations: 1 };
  expect(
    await (await post('/scheduler/preemption', { Pod, NodeNameToVictims: { roomy: victims, bare: victims } })).json(),
  ).toEqual({
    NodeNameToMetaVictims: { roomy: { Pods: [{ UID: 'u' }], NumPDBViolations: 1 } },
  });
  expect(await (await post('/scheduler/predicates', { NodeNames: [] })).json()).toEqual({
    Error: 'the request cannot be read: it has no Pod',
  });
  expect((await post('/cache?nodeName=bare')).status).toBe(400);
});

test('a disk promised to the driver survives a restart, and is freed when its claim loses its node', async () => {
  await kube.create(...['a', 'b', 'c'].map((name) => claim(name, 'device', '5Gi')));
  await select('b', 'disks');
  expect(JSON.parse((await askAsDriver('b', 'disks')).text)).toEqual({
    node: 'disks',
    vgName: '',
    disk: '',
    device: '/dev/a',
    volumeType: 'Device',
    persistentVolumeClaim: 'default/b',
  });
  // Listed first after the restart, this one would be given the smaller disk were it not promised.
  await select('a', 'disks');
  await restart();
  expect((await askAsDriver('b', 'disks')).text).toContain('"/dev/a"');
  expect((await askAsDriver('a', 'disks')).text).toContain('"/dev/b"');
  await select('c', 'disks');
  expect(await askAsDriver('c', 'disks')).toEqual({ status: 500, text: expect.stringContaining('Insufficient') });
  expect(await askAsDriver('c', '')).toEqual({ status: 500, text: 'the call names no nodeName' });

  for (const pool of ['/dev/a', '/dev/not-offered']) {
    const annotations = { 'berth/allocation': JSON.stringify({ node: 'disks', type: 'Device', pool, bytes: 5 * GIB }) };
    await kube.create({
      ...claim('', 'device', '5Gi'),
      metadata: { name: `forged-${pool.length}`, annotations: { ...annotations, [SELECTED_NODE]: 'disks' } },
    });
    expect((await askAsDriver(`forged-${pool.length}`, 'disks')).text).toContain('Insufficient');
    // Left there, it would compete for the disk that is freed next.
    await kube.admin.call('DELETE', `${CLAIMS}/forged-${pool.length}`);
  }

  await select('b', null);
  await expect.poll(async () => (await askAsDriver('c', 'disks')).text).toContain('"/dev/a"');
  await expect
    .poll(() => kube.claims.items.get('default/b').metadata.annotations?.['berth/allocation'])
    .toBeUndefined();
});

test('a standby passes pods without volumes, gives no other verdict, and takes over', async () => {
  const other = await freePort();
  const standby = startExtender('--port', String(other));
  await standby.waitFor(/has started/);
  const ask = async (spec) =>
    (await post('/scheduler/predicates', { Pod: asPod('p', spec), NodeNames: ['disks'] }, other)).json();
  expect(await ask({})).toMatchObject({ NodeNames: ['disks'] });
  expect(await ask(using('a'))).toMatchObject({
    NodeNames: [],
    Error: '',
    FailedAndUnresolvableNodes: { disks: expect.stringContaining('NotReady') },
  });
  expect((await post('/readyz', {}, other)).status).toBe(503);
  await extender.stop();
  await standby.waitFor(/is ready/);
  expect(await ask(using('a'))).toMatchObject({ NodeNames: ['disks'] });
});

test('the port can require a client certificate', async () => {
  const [certFile, keyFile] = [join(kube.folder, 'tls.crt'), join(kube.folder, 'tls.key')];
  const subject = ['-subj', '/CN=test', '-addext', 'subjectAltName=IP:127.0.0.1'];
  const curve = ['-newkey', 'ec', '-pkeyopt', 'ec_paramgen_curve:P-256'];
  execFileSync('openssl', ['req', '-x509', '-nodes', ...curve, ...subject, '-out', certFile, '-keyout', keyFile], {
    stdio: 'ignore',
  });
  const at = await freePort();
  await startExtender(
    '--port',
    String(at),
    '--tls-cert',
    certFile,
    '--tls-key',
    keyFile,
    '--tls-client-ca',
    certFile,
  ).waitFor(/has started/);
  const [cert, key] = [await readFile(certFile), await readFile(keyFile)];
  const statusWith = (options) =>
    new Promise((resolve, reject) => {
      get(`https://127.0.0.1:${at}/version`, { ca: cert, agent: false, ...options }, (response) =>
        resolve(response.resume().statusCode),
      ).on('error', reject);
    });
  expect([await statusWith({}), await statusWith({ cert, key })]).toEqual([401, 200]);
});

test('a token that the server no longer takes is replaced by the one now in its file', async () => {
  const tokenFile = join(kube.folder, 'token');
  await writeFile(tokenFile, 'expired');
  const client = createKubeClient(await readKubeconfig(await kube.kubeconfig({ tokenFile })));
  await expect(client.call('GET', CLAIMS)).rejects.toMatchObject({ code: 'Unauthenticated' });
  await writeFile(tokenFile, await kube.tokenFor('berth-storage-extender'));
  await expect(client.call('GET', `${CLAIMS}?limit=1`)).resolves.toMatchObject({ kind: 'PersistentVolumeClaimList' });
  await expect(client.call('GET', '/api/v1/secrets')).rejects.toMatchObject({ code: 'PermissionDenied' });
  client.close();
});
