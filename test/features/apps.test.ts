import { cp, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { kinds } from '../../libs/resources/kinds.ts';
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
