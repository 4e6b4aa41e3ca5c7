import { cp, mkdir, readdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { create } from '@bufbuild/protobuf';
import { beforeAll, expect, test } from 'vitest';
import { send } from '../../libs/basics/net/http-transfer.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { selfSigned } from '../../services/router/router.fixture.ts';
import { type Checkout, serverSaying, startCheckout } from '../support/apps.ts';
import { useCluster } from '../support/cluster.ts';
import { expectRun } from '../support/outcomes.ts';
import { projectRoot } from '../support/programs.ts';

const cluster = useCluster({ env: { BERTH_STOP_DELAY: '100ms' } });
const page = async () => (await cluster().fetch('hello-default.localhost')).body;
let here: Checkout;

beforeAll(async () => {
  here = await startCheckout(cluster());
});

test('the example goes from git push to a URL that answers', async () => {
  await cp(join(projectRoot, 'examples', 'hello'), here.folder, { recursive: true });
  await expectRun(here.berth('app', 'create', 'hello'), 0, 'git push berth main');
  const url = `http://hello-default.localhost:${cluster().httpPort()}/`;
  await expectRun(here.push({}), 0, 'Node.js app detected', `Deployed v1: ${url}`);
  expect(await page()).toBe('Hello from v1\n');
});

test('an app with a certificate is listed at an HTTPS address that answers', async () => {
  const info = async () => (await here.berth('app', 'info')).stdout;
  expect(await info()).not.toContain('https:');
  const data = await selfSigned('hello-default.localhost');
  await cluster().client.apply([create(kinds.Secret.schema, { metadata: { name: 'hello-tls' }, data })]);
  async function securePage(): Promise<string> {
    const url = new URL(/https:\S+/.exec(await info())?.[0] ?? '');
    return text(
      await send(url, {
        hostname: '127.0.0.1',
        servername: url.hostname,
        headers: { host: url.host },
        ca: data['tls.crt'],
      }),
    );
  }
  await expect.poll(securePage).toBe('Hello from v1\n');
});

test('a broken Procfile refuses the push with its line, and the release keeps serving', async () => {
  const refused = '[remote rejected] main -> main (Procfile:2: expected "type: command", got "worker")';
  await expectRun(here.push({ Procfile: 'web: node a.cjs\nworker' }), 1, refused, 'v1 keeps serving');
  expect(await page()).toBe('Hello from v1\n');
});

test('config reaches the process byte for byte, and no log or event', async () => {
  const KEY = ` hunter2 $(HOME) $$ $PORT \`x\` '"\\n é\r\n\n`;
  await expectRun(here.push({ Procfile: 'web: node a.cjs', 'a.cjs': serverSaying('three') }), 0);
  await writeFile(join(here.folder, '.env'), 'FROM_FILE="a\nb"\r\n');
  await expectRun(here.berth('config', 'set', `KEY=${KEY}`, '--env-file', '.env'), 0, 'Deployed v4');
  const { env } = JSON.parse(await page());
  expect(env).toMatchObject({ KEY, FROM_FILE: 'a\nb', BERTH_RELEASE: 'v4' });
  expect(env).not.toHaveProperty('BERTH_APP_TOKEN');
  const objects = await Promise.all([kinds.Event, kinds.Release, kinds.Pod].map((kind) => cluster().client.list(kind)));
  expect(
    JSON.stringify(objects, (_key, value) => (typeof value === 'bigint' ? 0 : value)) + cluster().output(),
  ).not.toContain('hunter2');
});

test('a rollback restores the build and the config as a new release, and builds nothing', async () => {
  await expectRun(here.berth('rollback', 'v1'), 0, 'as v5', 'Databases and volumes are not rolled back');
  expect(await page()).toBe('Hello from v5\n');
  expect((await cluster().client.get(kinds.Secret, 'hello-config'))?.data).toEqual({});
  expect(await cluster().client.get(kinds.Job, 'sb-hello-v5')).toBeUndefined();
  await expectRun(
    here.berth('releases'),
    0,
    /^NAME.*\nhello-v5 +Deployed +admin +[0-9a-f]{8} +sha256:\w+ +Roll back to v1/,
    /hello-v4 +Superseded +admin .* Set FROM_FILE, KEY/,
    /hello-v2 +Failed/,
  );
});

test('forced pushes from fresh shallow clones deploy and return, and the history stays whole where it can', async () => {
  const repositories = join(cluster().home, 'api', 'repositories');
  const served = join(repositories, (await readdir(repositories))[0] ?? '');
  const depthOnServer = async () => (await here.git('--git-dir', served, 'rev-list', '--count', 'main')).stdout.trim();
  for (const [commits, depth] of [
    [1, '4'],
    [2, '1'],
  ] as const) {
    for (let count = 0; count < commits; count++) await here.commit({ 'a.cjs': serverSaying(`shallow ${commits}`) });
    const clone = await startCheckout(cluster());
    await clone.git('pull', '--depth=1', `file://${here.folder}`, 'main');
    await clone.berth('app', 'remote', '-a', 'hello');
    await expectRun(clone.git('push', '--force', 'berth', 'main'), 0, 'Deployed');
    expect(JSON.parse(await page()).text).toBe(`shallow ${commits}`);
    expect(await depthOnServer()).toBe(depth);
  }
});

test('code that only points to some of its files is refused, unless they are marked as not needed', async () => {
  const pointer = `version https://git-lfs.github.com/spec/v1\noid sha256:${'a'.repeat(64)}\nsize 9\n`;
  const commit = await here.commit({ 'logo.png': pointer });
  await expectRun(here.berth('app', 'deploy'), 1, 'only Git LFS\'s pointers for "logo.png"');
  await mkdir(join(here.folder, 'theme'));
  await here.git('update-index', '--add', '--cacheinfo', `160000,${commit},theme`);
  await expectRun(here.berth('app', 'deploy'), 1, 'the submodule theme is not checked out');
  await expectRun(here.push({}), 1, 'does not hold the submodule "theme", or the Git LFS file "logo.png"');
  const marked = { '.gitattributes': 'theme export-ignore\n*.png export-ignore\n' };
  await expectRun(here.push(marked), 0, 'leaving out "logo.png", "theme"', 'Deployed');
});

test('a refused claim takes back the host that it added, and keeps one that was there before', async () => {
  await cluster().apply('{apiVersion: berth/v1, kind: App, metadata: {name: claimant}}');
  await cluster().apply(
    "{apiVersion: berth/v1, kind: Domain, metadata: {name: lent.test}, spec: {owner: other, delegates: ['*']}}",
  );
  const add = (...flags: string[]) => here.berth('app', 'domains', 'add', 'lent.test', '-a', 'claimant', ...flags);
  const domains = async () => (await cluster().client.get(kinds.App, 'claimant', 'default'))?.spec?.domains;

  await expectRun(add('--claim'), 1, 'another namespace holds the Domain lent.test');
  expect(await domains()).toEqual([]);
  await expectRun(add(), 0);
  await expectRun(add('--claim'), 1, 'another namespace holds the Domain lent.test');
  expect(await domains()).toEqual(['lent.test']);
});
