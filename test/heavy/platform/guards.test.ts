import { readdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { type Checkout, serverSaying, startCheckout } from '../../support/apps.ts';
import { useCluster } from '../../support/cluster.ts';
import { expectRun } from '../../support/outcomes.ts';

const cluster = useCluster();
const page = async () => JSON.parse((await cluster().fetch('shop-a.localhost')).body);
let owner: Checkout;
let remote: string;

const tokenFor = async (tenant: string) =>
  (await cluster().berth('token', 'create', 'dev', '--tenant', tenant)).stdout.trim();

beforeAll(async () => {
  const { home, env, apply } = cluster();
  await apply(`
{ apiVersion: berth/v1, kind: Plan, metadata: { name: small }, spec: { default: true, images: [ok/*], hard: { pods: 1 }, roles: [exec-allow] } }
---
{ apiVersion: v1, kind: Namespace, metadata: { name: a }, spec: { owner: acme } }`);
  owner = await startCheckout({ home, env: { ...env, BERTH_NAMESPACE: 'a', BERTH_TOKEN: await tokenFor('acme') } });
  await expectRun(owner.berth('app', 'create', 'shop'), 0);
  remote = (await owner.git('remote', 'get-url', 'berth')).stdout.trim();
});

test("a tenant's push is built and run by the tenant's own user", async () => {
  const files = {
    'package.json': '{"scripts": {"build": "echo built by $(id -u)"}}',
    Procfile: 'web: ME=$(id -u) node web.js',
  };
  const { output } = await expectRun(owner.push({ ...files, 'web.js': serverSaying('one') }), 0);
  const { ME } = (await page()).env;
  expect(Number(ME)).toBeGreaterThan(1_000_000);
  expect(output).toContain(`built by ${ME}`);
});

test('another tenant can neither fetch nor push', async () => {
  const url = remote.replace('//', `//berth:${encodeURIComponent(await tokenFor('bolt'))}@`);
  for (const verb of ['fetch', 'push']) await expectRun(owner.git(verb, url, 'main'), 128, 'reaches no namespace "a"');
});

test("a plan's limits hold for what no manifest asks for", async () => {
  await expectRun(owner.berth('app', 'deploy', '--image', 'other/x'), 1, 'is not among the images');
  await expectRun(owner.berth('app', 'run', 'true'), 1, 'pods is limited to 1');
  await expectRun(owner.berth('app', 'domains', 'add', 'shop.test'), 1, 'no Domain gives shop.test');
  await expectRun(owner.berth('app', 'set', '--plan', 'smal'), 1, 'smal');
});

test("a pod's token opens only its own app's slugs, and a build's is gone with the build", async () => {
  const { client } = cluster();
  const token = Buffer.from((await client.get(kinds.Secret, 'shop-slugs', 'a'))?.data.BERTH_APP_TOKEN).toString();
  const slug = (await client.get(kinds.Release, 'shop-v1', 'a'))?.status?.build?.slug;
  await cluster().apply('{ apiVersion: berth/v1, kind: App, metadata: { name: other } }');
  const paths = [`/apps/a/shop/slugs/${slug}`, `/apps/default/other/slugs/${slug}`, '/apps/a/shop/releases/1/source'];
  const statusOf = async (path: string) =>
    (await fetch(new URL(path, remote.replace('https:', 'http:')), { headers: { authorization: `Bearer ${token}` } }))
      .status;
  expect(await Promise.all([...paths, '/a/shop/info/refs?service=git-upload-pack'].map(statusOf))).toEqual([
    200, 401, 401, 401,
  ]);
  expect(await client.get(kinds.Secret, 'sb-shop-v1', 'a')).toBeUndefined();
});

test('a slug that has been damaged is never run', async () => {
  const folder = join(cluster().home, 'api', 'slugs');
  for (const path of await readdir(folder, { recursive: true })) {
    if (path.includes('sha256')) await writeFile(join(folder, path), 'damaged');
  }
  await expectRun(owner.berth('config', 'set', 'A=1'), 1, 'could not fetch its files', 'does not match its digest');
  expect((await page()).env.BERTH_RELEASE).toBe('v1');
});
