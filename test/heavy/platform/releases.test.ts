import { randomBytes } from 'node:crypto';
import { readdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { type Checkout, serverSaying, startCheckout } from '../../support/apps.ts';
import { useCluster } from '../../support/cluster.ts';
import { underLoad } from '../../support/load.ts';
import { expectRun } from '../../support/outcomes.ts';

const PROCFILE = 'release: sh migrate.sh\nweb: node web.js\nworker: echo working; exec sleep 600\n';
const cluster = useCluster({
  env: { BERTH_MAX_PUSH_SIZE: '1Mi', BERTH_SLUG_SWEEP_PERIOD: '1s', BERTH_SLUGS_KEPT: '3' },
});
const page = async (host = 'shop-default.localhost') => JSON.parse((await cluster().fetch(host)).body);
const phases = async () =>
  Object.fromEntries(
    (await cluster().client.list(kinds.Release)).map(({ spec, status }) => [spec?.number, status?.phase]),
  );
let here: Checkout;

/** The release of each of a process's pods that runs. */
async function releasesRunning(process: string) {
  const pods = await cluster().client.list(kinds.Pod, { labelSelector: `berth/process=${process}` });
  const running = pods.filter(({ status }) => status?.containerStatuses[0]?.state?.running);
  return running.map(({ metadata }) => metadata?.labels['berth/release']).sort();
}

beforeAll(async () => {
  here = await startCheckout(cluster());
  await expectRun(here.berth('app', 'create', 'shop'), 0);
  await expectRun(
    here.push({ Procfile: PROCFILE, 'migrate.sh': 'echo migrated', 'web.js': serverSaying('one') }),
    0,
    'migrated',
  );
  await expectRun(here.berth('app', 'scale', 'web=2', 'worker=1'), 0);
});

async function releaseInEveryWay() {
  await expectRun(here.push({ 'web.js': serverSaying('two') }), 0, 'Deployed v2');
  expect((await page()).text).toBe('two');

  await expectRun(here.push({ 'package.json': '{' }), 1, 'package.json cannot be read', 'v2 keeps serving');
  const migration = {
    'package.json': null,
    'migrate.sh': 'echo no such table; exit 3',
    'web.js': serverSaying('unmigrated'),
  };
  await expectRun(here.push(migration), 1, 'no such table', 'the release step exited with code 3');

  const deaf = here.push({ 'migrate.sh': 'true', 'web.js': 'setInterval(() => {}, 1000)' });
  // The deadline is cut short only once the processes run, however long a busy machine takes to start them.
  await expect.poll(() => releasesRunning('web')).toEqual(['2', '2', '5', '5']);
  await expect.poll(() => releasesRunning('worker')).toEqual(['5']);
  await expectRun(here.berth('app', 'set', '--ready-timeout', '2s'), 0);
  await expectRun(deaf, 1, 'web did not get ready', 'does it listen on $PORT?', 'v5 failed; v2 keeps serving');
  await expectRun(here.berth('app', 'set', '--ready-timeout', '60s'), 0);
  await expectRun(
    here.push({ 'web.js': 'console.log("no database"); process.exit(7)' }),
    1,
    'no database',
    'exited with code 7',
  );
  // The worker of the bad releases was healthy, and goes back all the same.
  const worker = () => cluster().client.get(kinds.Deployment, 'shop-worker');
  await expect.poll(async () => (await worker())?.spec?.template?.metadata?.labels['berth/release']).toBe('2');

  const commits = [
    await here.commit({ 'web.js': serverSaying('left') }),
    await here.commit({ 'web.js': serverSaying('right') }),
  ];
  await Promise.all(
    commits.map((commit) => expectRun(here.git('push', '--force', 'berth', `${commit}:refs/heads/main`), 0)),
  );
  const newest = await cluster().client.get(kinds.Release, 'shop-v8');
  expect((await page()).env.BERTH_COMMIT).toBe(newest?.spec?.source?.commit);
  await expectRun(here.git('ls-remote', 'berth', 'main'), 0, `${newest?.spec?.source?.commit}`);

  await expectRun(here.berth('rollback', 'v2'), 0, 'Deployed v9');
  const before = await page();
  await expectRun(here.berth('app', 'restart'), 0);
  expect((await page()).pid).not.toBe(before.pid);
}

test('no request fails through good, bad and simultaneous pushes, a rollback and a restart', async () => {
  const ask = () =>
    page().then(
      ({ text }) => text,
      (error) => `failed: ${error}`,
    );
  const answers = await underLoad(ask, releaseInEveryWay);
  expect(answers.filter((text) => !['one', 'two', 'left', 'right'].includes(text))).toEqual([]);
  expect(answers.length).toBeGreaterThan(500);
  expect(await phases()).toMatchObject({
    2: 'Superseded',
    3: 'Failed',
    4: 'Failed',
    5: 'Failed',
    6: 'Failed',
    8: 'Superseded',
    9: 'Deployed',
  });
});

test("a release's output is kept, and an app's logs name their process", async () => {
  await expectRun(here.berth('releases', 'v4'), 1, 'Procfile app detected', 'no such table');
  await expectRun(here.berth('app', 'logs'), 0, /^web\.\w+ v9 \| listening as two$/m, /^worker\.\w+ v9 \| working$/m);
});

test("a one-off command has the app's files, gives its exit code, and leaves no pod", async () => {
  await expectRun(here.berth('app', 'run', 'cat migrate.sh; echo " $BERTH_RELEASE"; exit 4'), 4, 'echo migrated v9');
  await expect.poll(() => cluster().client.list(kinds.Pod, { labelSelector: 'berth/process=run' })).toEqual([]);
});

test('a domain leads to the app unless another namespace has claimed it', async () => {
  await cluster().apply('{apiVersion: berth/v1, kind: Domain, metadata: {name: taken.test}, spec: {owner: other}}');
  await expectRun(here.berth('app', 'domains', 'add', 'www.taken.test'), 1, 'which another namespace holds');
  await expectRun(here.berth('app', 'domains', 'add', 'Shop.test', '--claim'), 0);
  await expect.poll(async () => (await page('shop.test')).text).toBe('two');
});

test('an oversized push, another branch and a wrong token make no release', async () => {
  const before = await phases();
  await expectRun(here.git('push', 'berth', 'main:feature'), 0, 'Stored feature without building it');
  await expectRun(here.push({ big: randomBytes(3_000_000) }), 1, 'pack exceeds maximum allowed size');
  await expectRun(here.berth('app', 'deploy'), 1, 'the archive is larger than the limit of 1');
  await here.git('reset', '--hard', 'HEAD^');
  const url = (await here.git('remote', 'get-url', 'berth')).stdout.trim().replace('//', '//berth:wrong@');
  await expectRun(here.git('push', url, 'main'), 128, 'Authentication failed');
  expect(await phases()).toEqual(before);
});

test('a build can be cancelled, and one that is not deployed unasked can be on request', async () => {
  await writeFile(join(here.folder, 'package.json'), '{"scripts": {"build": "sleep 600"}}');
  const deploying = here.berth('app', 'deploy');
  await expect.poll(async () => (await phases())[10]).toBe('Building');
  await expectRun(here.berth('app', 'cancel'), 0);
  await expectRun(deploying, 1, 'cancelled by admin');

  await expectRun(here.berth('app', 'set', '--no-auto-deploy'), 0);
  await expectRun(here.push({ 'package.json': null, 'web.js': serverSaying('held') }), 0, 'auto-deploy is off');
  expect((await page()).text).toBe('two');
  await expectRun(here.berth('app', 'deploy', 'v11'), 0, /Deployed v1[12]/);
  expect((await page()).text).toBe('held');
});

test('old builds are pruned, and deleting the app removes all that is left', async () => {
  const kept = async (folder: string) =>
    (await readdir(join(cluster().home, 'api', folder), { recursive: true })).filter((path) =>
      /sha256|HEAD/.test(path),
    );
  await expectRun(here.berth('rollback', 'v1'), 1, 'the build of v1 has been pruned');
  await expect.poll(() => kept('slugs')).toHaveLength(3);
  await expectRun(here.berth('app', 'delete', 'shop'), 0);
  for (const kind of [kinds.Release, kinds.Secret, kinds.Job, kinds.Service, kinds.Ingress, kinds.Pod]) {
    await expect.poll(() => cluster().client.list(kind)).toEqual([]);
  }
  for (const folder of ['slugs', 'repositories']) await expect.poll(() => kept(folder)).toEqual([]);
});
