import { execFileSync } from 'node:child_process';
import { readFile, writeFile } from 'node:fs/promises';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { create } from '@bufbuild/protobuf';
import type { Browser, Page } from 'playwright-core';
import { afterAll, afterEach, beforeAll, expect, onTestFinished, test } from 'vitest';
import { AppService } from '../../../gen/berth/v1/app_service_pb.ts';
import { TokenService } from '../../../gen/berth/v1/token_service_pb.ts';
import { WorkloadService } from '../../../gen/berth/v1/workload_service_pb.ts';
import { drainNode } from '../../../libs/model/nodes/drain-client.ts';
import { type Kind, kinds } from '../../../libs/model/resources/kinds.ts';
import { createClient } from '../../../libs/transport/rpc/client.ts';
import { startCheckout } from '../../support/apps.ts';
import { launchBrowser, putInRacks } from '../../support/browser.ts';
import { type Cluster, runBerth, startCluster } from '../../support/cluster.ts';
import { applyAll, deploymentManifest, podManifest, readyPods, shell } from '../../support/pods.ts';
import { freePort } from '../../support/ports.ts';
import { QUICK_VOLUMES, setManifest, volumeOf } from '../../support/volumes.ts';
import { openTab, region, row, shown, useTab, visit } from './browser.fixture.ts';

const MARKUP = '<img src=x onerror=alert(1)><b>bold</b>';
const SIMULATED = { 'berth/simulated': 'true' };
const REAL = { constraints: [{ attribute: 'hostname', op: 'LIKE', value: 'node-*' }] };

let cluster: Cluster;
let browser: Browser;
let origin: string;
/** The administrator's tab. */
let page: Page;
let faults: string[];

const apply = (kind: Kind, key: string, spec?: object, metadata: object = {}) => {
  const [name, namespace] = key.split('/').reverse();
  return cluster.client.apply([create(kind.schema, { metadata: { name, namespace, ...metadata }, spec })]);
};

function deployWeb(replicas: number, image: string, spec: object = {}, metadata: object = {}) {
  const container = { name: 'main', image, resources: { requests: { cpu: '8', memory: '64Gi' } } };
  const wanted = deploymentManifest('web', replicas, [container], { nodeSelector: { rack: 'r1' } }).spec;
  return apply(kinds.Deployment, 'web', { ...wanted, ...spec }, metadata);
}

const setHidden = (tab: Page, value: boolean) =>
  tab.evaluate(`Object.defineProperty(document, 'hidden', { value: ${value}, configurable: true });
    document.dispatchEvent(new Event('visibilitychange'))`);

async function signedInAs(scope: object | 'viewer') {
  const tokens = createClient(TokenService, cluster.client.channel);
  const access = scope === 'viewer' ? { case: 'viewer', value: true } : { case: 'scope', value: scope };
  const { token, info } = await tokens.createToken({ subject: 'ann', access });
  const tab = await useTab(browser, origin);
  await tab.getByLabel('Token').fill(` ${token} `);
  await tab.keyboard.press('Enter');
  await tab.getByRole('heading', { name: scope === 'viewer' ? 'Fleet' : 'Workloads' }).waitFor();
  return { tab, token, revoke: () => tokens.revokeToken({ id: info?.id }) };
}

async function tabTo(tab: Page, name: string): Promise<void> {
  const focused = () => tab.evaluate('document.activeElement.ariaLabel ?? document.activeElement.innerText');
  for (let presses = 0; presses < 40 && (await focused()) !== name; presses++) await tab.keyboard.press('Tab');
  expect(await focused()).toBe(name);
}

/** A pushed app of the administrators', and two releases of a tenant's. */
async function releaseApps(): Promise<void> {
  const apps = createClient(AppService, cluster.client.channel);
  const cordon = (unschedulable: boolean) =>
    Promise.all([1, 2, 3, 4].map((n) => apply(kinds.Node, `sim-${n}`, { unschedulable }, { labels: SIMULATED })));
  // A simulated node would only pretend to build.
  await cordon(true);
  const checkout = await startCheckout(cluster);
  await checkout.berth('app', 'create', 'notes');
  expect(await checkout.push({ Procfile: 'worker: sleep 600', [MARKUP.replace('/', '')]: '' })).toMatchObject({
    code: 0,
  });
  await cordon(false);

  await apply(kinds.Plan, 'small', { default: true, resources: { limits: { cpu: '100m', memory: '64Mi' } } });
  await apply(kinds.Namespace, 'shop', { owner: 'acme' });
  await apply(kinds.App, 'shop/cart', {});
  for (const image of ['cart:1', 'cart:2']) {
    const { release } = await apps.deploy({ namespace: 'shop', app: 'cart', what: { case: 'image', value: image } });
    for await (const _ of apps.followRelease({ namespace: 'shop', app: 'cart', release }));
  }
}

beforeAll(async () => {
  const port = await freePort();
  origin = `http://127.0.0.1:${port}`;
  const env = {
    ...QUICK_VOLUMES,
    BERTH_API_HTTP_PORT: `${port}`,
    BERTH_SIMULATED_DISK: 'LVM:fast=1Ti,Device:ssd=500Gi',
  };
  [cluster, browser] = await Promise.all([startCluster({ nodes: 2, simulatedNodes: 4, env }), launchBrowser()]);
  const script = `head -c 4194304 /dev/urandom > data/rows; printf '\\033[31m%s\\n' '${MARKUP}'
    trap exit TERM; while :; do echo tick $((n=n+1)); sleep 0.2; done`;
  await Promise.all([cluster.apply(JSON.stringify(setManifest('db', shell(script), { spec: REAL }))), releaseApps()]);
  await putInRacks(cluster.client, 2);
  await readyPods(cluster, 'db', 1);
  ({ page, faults } = await openTab(browser, (await cluster.berth('dashboard', '--print')).stdout.trim()));
});
afterEach(() => expect(faults.splice(0)).toEqual([]));
afterAll(() => Promise.all([browser?.close(), cluster?.close()]));

test('`berth dashboard` gives the browser a link that works once, and leaves no secret in the address', async () => {
  const opener = join(cluster.home, 'opener');
  await writeFile(opener, '#!/bin/sh\nprintf %s "$*" > "$0.arguments"\n', { mode: 0o755 });
  const opening = runBerth({ ...cluster.env, BROWSER: opener }, ['dashboard']);
  const given = () => readFile(`${opener}.arguments`, 'utf8');
  await expect.poll(given).toMatch(/^http:\/\/127.0.0.1:\d+\/[-\w]+$/);
  const ask = `fetch(process.argv[1], { redirect: 'manual' }).then(({ status }) => console.log(status))`;
  const asNobody = { uid: 65_534, cwd: '/', env: {} };
  expect(execFileSync(process.execPath, ['-e', ask, await given()], asNobody).toString()).toBe('403\n');
  const link = (await fetch(await given(), { redirect: 'manual' })).headers.get('location');
  expect(await opening).toMatchObject({ code: 0, stdout: '' });
  expect(link).not.toContain((await readFile(join(cluster.home, 'admin.token'), 'utf8')).trim().split(':')[1]);

  const tab = await useTab(browser, link);
  await shown(tab.locator('.account')).toContain('admin Administrator');
  expect([tab.url(), await tab.context().cookies()]).toEqual([`${origin}/#/`, []]);

  const session = await tab.evaluate("localStorage.getItem('berth.session')");
  await tab.getByRole('button', { name: 'Sign out' }).click();
  await tab.getByLabel('Token').fill(`${session}`);
  await tab.keyboard.press('Enter');
  await shown(tab.getByRole('alert')).toContain('revoked');
  await tab.reload();
  await tab.goto(link);
  await shown(tab.getByRole('alert')).toContain('has been used');

  const { stdout } = await runBerth({ ...cluster.env, BROWSER: `${opener}.missing` }, ['dashboard']);
  expect(stdout).toContain(`${origin}/#code=`);
});

test('the map fills as pods are placed, and a node shows its pods, groups, disks and volumes', async () => {
  const tile = region(page, 'r1').locator('[data-cell=sim-1]');
  await shown(region(page, 'r1')).toContain('2 nodes');
  await deployWeb(2, 'web:1');
  await shown(tile).toBe('sim-1 25%');
  await page.getByRole('radio', { name: 'Memory' }).check();
  await shown(tile).toBe('sim-1 50%');

  await tile.click();
  await shown(region(page, 'Pods')).toMatch(/web-\S+ default Running 1\/1/);
  expect(await region(page, 'Pods').innerText()).not.toContain('db-0');
  await shown(region(page, 'Volume groups and directories')).toContain('fast LVM 1 TiB 0 B of 1 TiB');
  await shown(region(page, 'Disks')).toContain('Device 500 GiB');

  await visit(page, `fleet/${(await volumeOf(cluster, 'data-db-0')).node}`);
  await shown(region(page, 'Volumes')).toMatch(/default\/data-db-0 Bound Ready.* 32 MiB/);
  await shown(region(page, 'Disk reserved')).toContain('32 MiB of');
  await visit(page, 'volumes');
  await shown(row(page, 'data-db-0').first()).toMatch(/Bound 32 MiB .* None Never Never/);
  await shown(region(page, 'One copy and no backup')).toMatch(/data-db-0 default 32 MiB node-\d/);
  const target = { to: '/backups', secretName: 'keys' };
  await apply(kinds.BackupPolicy, 'nightly', {
    schedule: '0 3 * * *',
    suspend: true,
    selector: { matchLabels: { a: 'b' } },
    target,
  });
  await shown(region(page, 'Backup policies')).toMatch(/nightly default .* 0 3 \* \* \* \/backups \S+ Never Never/);
  await cluster.client.delete(kinds.BackupPolicy, 'nightly');
});

test('a rollout is followed, and its pending pod says why', async () => {
  await visit(page, 'workloads');
  await shown(row(page, 'StatefulSet')).toContain('db default StatefulSet Ready 1 of 1 available');
  await deployWeb(3, 'web:2', {}, { annotations: { 'kubernetes.io/change-cause': MARKUP } });
  await page.getByRole('link', { name: 'web', exact: true }).click();
  await shown(region(page, 'Revisions')).toContain(`web:2 ${MARKUP}`);
  // The two nodes of its rack have memory for four.
  await deployWeb(5, 'web:2');
  await shown(region(page, 'Rollout')).toMatch(/[34] of 5 available; pod web-.* too little memory/);

  await visit(page, 'fleet');
  await page.getByRole('link', { name: /without a node/ }).click();
  await row(page, 'Pending').getByRole('link').first().click();
  await shown(region(page, 'Why it has no node')).toMatch(/Smallest change: .* 2 with too little memory/);
  await cluster.client.delete(kinds.Deployment, 'web');
  await shown(page.getByRole('alert')).toContain('There is no Pod web-');
});

test('what is broken is not green, and says why', async () => {
  await cluster.apply(JSON.stringify(deploymentManifest('crash', 1, [shell('exit 3')], REAL)));
  await visit(page, 'workloads');
  await shown(row(page, 'crash')).toMatch(/Failed 0 of 1 available; pod crash-.*exit code 3/);
  await cluster.client.delete(kinds.Deployment, 'crash');

  await cluster.berth('volume', 'create', 'spare', '--size', '16Mi', '--node', 'node-1');
  await cluster.berth('volume', 'grow', 'spare', '500Ti');
  await visit(page, 'volumes');
  await shown(row(page, 'spare').first()).toMatch(
    /Bound it has not grown: node-1 is .* short .* 16 MiB 500 TiB requested/,
  );
  await cluster.berth('volume', 'create', 'unused', '--size', '16Mi', '--class', 'gold');
  await shown(row(page, 'unused')).toContain('Pending there is no StorageClass gold – 16 MiB requested');
  await cluster.berth('delete', 'pvc/spare', 'pvc/unused', `pv/${(await volumeOf(cluster, 'spare')).name}`);

  await apply(kinds.Node, 'unheard', {});
  await visit(page, 'fleet/unheard');
  await shown(region(page, 'Pods placed')).toBe('Pods placed – Unknown: no offer has been heard');
  await cluster.client.delete(kinds.Node, 'unheard');

  const twin = (code: number) => podManifest('twin', [shell(`exit ${code}`)], { ...REAL, restartPolicy: 'Never' });
  await applyAll(cluster, twin(7));
  await visit(page, 'pods/default/twin');
  await shown(region(page, 'Events')).toContain('exit code 7');
  await cluster.berth('delete', 'pod', 'twin');
  await applyAll(cluster, twin(8));
  await shown(region(page, 'Events')).toContain('exit code 8');
  expect(await region(page, 'Events').innerText()).not.toContain('exit code 7');
  await cluster.client.delete(kinds.Pod, 'twin');
});

test('logs follow, and markup in them, in commands and in addresses stays text', async () => {
  const injected = page.locator('main img, main b');
  await visit(page, 'pods/default/db-0');
  await shown(page.getByRole('log')).toMatch(new RegExp(`^${MARKUP.replace(/[()]/g, '\\$&')} tick 1 `));
  const ticks = (await page.getByRole('log').innerText()).split('tick').length;
  await shown(page.getByRole('log')).toContain(`tick ${ticks + 1} `);
  await shown(region(page, 'Containers')).toContain(MARKUP);
  expect(await injected.count()).toBe(0);

  await visit(page, `pods/default/${encodeURIComponent(MARKUP)}`);
  await shown(page.getByRole('heading', { level: 1 })).toBe(MARKUP);
  await shown(page.getByRole('alert')).toContain(MARKUP);
  await expect(apply(kinds.Node, 'sim-1', {}, { labels: { rack: MARKUP } })).rejects.toThrow('labels');

  await visit(page, 'apps/default/notes');
  await shown(page.getByRole('log')).toContain('Procfile app detected');
  await shown(region(page, 'Releases')).toContain('<img src=x onerror=alert(1)>');
  expect(await injected.count()).toBe(0);
});

test('the policy would stop a script, markup or request that did get in', async () => {
  await expect(page.evaluate("document.body.insertAdjacentHTML('beforeend', '<i></i>')")).rejects.toThrow('Trusted');
  await expect(
    page.evaluate(`fetch('http://127.0.0.1:${cluster.httpPort()}/', { mode: 'no-cors' })`),
  ).rejects.toThrow();
  await expect.poll(() => faults.join()).toContain('connect-src');
  faults.length = 0;
});

test('an operation is a grid of nodes by steps, which fills as they run', async () => {
  await visit(page, 'operations');
  await shown(page.getByRole('main')).toContain('No operations yet');
  const gate = join(cluster.home, 'go');
  const waiting = `echo waiting; until [ -e ${gate} ]; do sleep 0.05; done`;
  const steps = [
    { name: 'fetch', commands: [{ script: waiting }] },
    { name: 'install', commands: [{ script: `echo '${MARKUP}' >&2; exit 3` }] },
  ];
  await apply(kinds.Operation, 'patch', { nodes: ['node-1', 'sim-1'], steps, backoffLimit: 0 });
  await page.getByRole('link', { name: 'patch' }).click();
  await shown(row(page, 'node-1')).toBe('node-1 Running ');
  await shown(page.getByRole('log')).toContain('waiting');
  await writeFile(gate, '');
  await shown(page.locator('tbody tr')).toMatch(/^node-1 Succeeded \S+ Failed \S+ sim-1 Succeeded \S+ Succeeded/);
  await shown(region(page, 'install on node-1')).toContain(`exit code 3 ${MARKUP}`);

  await tabTo(page, 'install on node-1: Failed');
  await page.keyboard.press('ArrowDown');
  await page.keyboard.press('ArrowLeft');
  await shown(region(page, 'fetch on sim-1')).toContain('Succeeded');
});

test('a drain shows the bytes that it moves', async () => {
  await visit(page, 'drains');
  await shown(page.getByRole('main')).toContain('No node is being drained');
  const { node } = await volumeOf(cluster, 'data-db-0');
  await drainNode(createClient(WorkloadService, cluster.client.channel), { node, signal: AbortSignal.timeout(60_000) });
  await shown(region(page, node)).toMatch(
    /1 of 1 move done · [48][\d.]* MiB sent.* default\/data-db-0 node-\d Succeeded/,
  );
});

test('the keyboard alone reaches the sections, the filter, the nodes and the theme', async () => {
  const press = async (...keys: string[]) => {
    for (const key of keys) await page.keyboard.press(key);
  };
  await press('g', 'f');
  await region(page, 'r2').waitFor();
  await press('/');
  await page.keyboard.type('rack=r2');
  await shown(page.locator('.rack h3')).toBe('r2');
  await press('Tab', 'ArrowRight');
  await shown(page.getByRole('tooltip')).toContain('sim-4 Ready');
  await press('Enter');
  await shown(page.getByRole('heading', { level: 1 })).toBe('sim-4');

  const background = () => page.evaluate('getComputedStyle(document.body).backgroundColor');
  const light = await background();
  await page.emulateMedia({ colorScheme: 'dark' });
  expect(await background()).not.toBe(light);
  await press('Shift+Tab', 'Shift+Tab', 'ArrowRight');
  await expect.poll(background).toBe(light);
});

test('a viewer sees only its tenant and changes nothing, and is signed out when its token is revoked', async () => {
  const { tab, token, revoke } = await signedInAs({ tenant: 'acme', roles: ['view'] });
  expect(await tab.evaluate('JSON.stringify([localStorage, sessionStorage])')).not.toContain(token.split(':')[1]);
  await shown(tab.getByRole('navigation')).not.toMatch(/Fleet|Operations|Drains/);
  await shown(tab.locator('tbody tr')).toMatch(/^cart-web shop Deployment Ready 1 of 1 available \S+$/);
  for (const path of ['fleet', 'operations', 'drains', 'pods/default/db-0']) {
    await visit(tab, path);
    await shown(tab.getByRole('main')).toMatch(new RegExp(`${path.split('/').at(-1)}.*Your role does not allow`, 'i'));
  }
  await visit(tab, 'apps/shop/cart');
  await shown(row(tab, 'Superseded')).toMatch(/Log\s*$/);
  await revoke();
  await shown(tab.getByRole('alert')).toContain('Your session has ended');
});

test("the cluster's viewer sees every page, and is offered no change", async () => {
  await apply(kinds.Operation, 'secretive', {
    nodes: ['node-1'],
    steps: [{ name: 'say', commands: [{ exec: ['echo', 'hunter2'] }] }],
  });
  const { tab } = await signedInAs('viewer');
  await shown(tab.locator('.account')).toMatch(/ann\s+Viewer/);
  for (const [path, text] of Object.entries({
    'fleet/node-1': 'node-1',
    workloads: 'cart-web',
    pods: 'cart-web',
    apps: 'cart',
    volumes: 'Volumes',
    drains: 'Drains',
    operations: 'secretive',
    'operations/secretive': '(hidden)',
    'apps/shop/cart': 'Superseded',
  })) {
    await visit(tab, path);
    await shown(tab.getByRole('main')).toContain(text);
    expect(await tab.getByRole('main').innerHTML()).not.toMatch(/Your role does not allow|This page failed|hunter2/);
  }
  await shown(row(tab, 'Superseded')).toMatch(/Log\s*$/);
});

test('a tenant rolls its app back, by keyboard', async () => {
  const { tab } = await signedInAs({ tenant: 'acme' });
  await visit(tab, 'apps');
  await shown(tab.locator('tbody tr')).toMatch(/^cart shop Serving v2 v2 Deployed/);
  await tabTo(tab, 'cart');
  await tab.keyboard.press('Enter');
  await row(tab, 'Superseded').waitFor();
  await tabTo(tab, 'Roll back to v1');
  await tab.keyboard.press('Enter');
  await shown(tab.getByRole('dialog')).toContain('Databases and volumes are not rolled back');
  await tabTo(tab, 'Roll back');
  await tab.keyboard.press('Enter');
  await shown(region(tab, 'Releases')).toContain('v3 Deployed Roll back to v1 cart:1 ann');
  await shown(region(tab, 'Build log of v3')).toContain('Deployed v3');
});

test('a tab holds one connection for its watches and none while hidden, and recovers from an outage', async () => {
  const open = new Set<unknown>();
  page.on('request', (request) => request.url().endsWith('/calls') && open.add(request));
  page.on('requestfailed', (request) => open.delete(request));
  await visit(page, 'workloads');
  await row(page, 'StatefulSet').waitFor();
  await expect.poll(() => open.size).toBe(1);
  await setHidden(page, true);
  await expect.poll(() => open.size).toBe(0);
  await cluster.client.delete(kinds.StatefulSet, 'db');
  await setHidden(page, false);
  await row(page, 'StatefulSet').waitFor({ state: 'detached' });

  await cluster.kill('SIGTERM');
  await shown(page.getByRole('alert')).toContain('Out of date');
  await shown(row(page, 'cart-web')).toContain('Ready');
  await cluster.restart();
  await deployWeb(0, 'web:3');
  await page.getByRole('link', { name: 'web', exact: true }).waitFor();
  await shown(page.getByRole('status')).toBe('Live');
});

test('a tab whose revision has expired lists again, and drops what was deleted meanwhile', async () => {
  const idle = (name: string) =>
    apply(kinds.Deployment, name, deploymentManifest(name, 0, [{ name: 'main', image: 'idle:1' }]).spec);
  await idle('expiry-before');
  const { tab } = await signedInAs('viewer');
  await visit(tab, 'workloads');
  await tab.getByRole('searchbox', { name: 'Filter', exact: true }).fill('expiry-');
  await shown(tab.locator('tbody a')).toBe('expiry-before');

  await setHidden(tab, true);
  // A restart of storage expires every revision.
  await cluster.kill('SIGTERM');
  await cluster.restart();
  await cluster.client.delete(kinds.Deployment, 'expiry-before');
  await idle('expiry-after');
  const namedRevision: boolean[] = [];
  tab.on('request', (request) => {
    if (!request.url().endsWith('/calls')) return;
    const watch = request.postDataJSON().find((call) => call.request.kind === 'Deployment');
    namedRevision.push('revision' in watch.request);
  });
  await setHidden(tab, false);
  await shown(tab.locator('tbody a')).toBe('expiry-after');
  // Another watch's expiry may open the connection once more, and this one then goes on from its new list.
  expect([namedRevision[0], namedRevision.includes(false)]).toEqual([true, true]);
  await shown(tab.getByRole('status')).toBe('Live');
});

test('an open tab gives a program that has taken the port nothing that Berth accepts', async () => {
  const port = Number(new URL(origin).port);
  const session = String(await page.evaluate("localStorage.getItem('berth.session')"));
  const nonceAt = async (url: string) => (await (await fetch(`${url}/nonce`)).json()).nonce;
  let nonce = await nonceAt(origin);
  await cluster.kill('SIGTERM');
  const bearers: string[] = [];
  let asked = 0;
  const squatter = createServer(({ url, headers }, response) => {
    if (headers.authorization) bearers.push(headers.authorization);
    if (url === '/nonce') asked++;
    response.writeHead(url === '/nonce' ? 200 : 503, { connection: 'close' }).end(JSON.stringify({ nonce }));
  }).listen(port, '127.0.0.1');
  onTestFinished(() => void squatter.close());
  await expect.poll(() => bearers).not.toEqual([]);
  expect(bearers.join()).not.toContain(session.split(':')[1]);

  // As if relayed from a Berth that had moved to another port.
  nonce = nonce.replace(`:${port} `, `:${port + 1} `);
  const askedAgain = async () => {
    const before = asked;
    await expect.poll(() => asked).toBeGreaterThan(before);
  };
  await askedAgain();
  const heard = bearers.length;
  await askedAgain();
  await askedAgain();
  expect(bearers).toHaveLength(heard);

  await new Promise((resolve) => squatter.close(resolve).closeAllConnections());
  await cluster.restart();
  const statusWith = async (authorization: string) => {
    const call = { method: 'POST', body: '{}', headers: { authorization } };
    return (await fetch(`${origin}/berth.v1.TokenService/GetIdentity`, call)).status;
  };
  expect([await statusWith(bearers[0]), await statusWith(`Bearer ${session}`)]).toEqual([401, 200]);
  await shown(page.getByRole('status')).toBe('Live');
});
