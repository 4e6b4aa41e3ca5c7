import { mkdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { runBerth, useCluster } from '../../support/cluster.ts';
import { ON_POD_NETWORK } from '../containers/isolation.ts';

const cluster = useCluster({ nodes: 2, env: ON_POD_NETWORK });

/** "/set" writes and anything else reads, in the database that its config names. */
const SERVER = `
require('http').createServer((request, response) => {
  if (!process.env.DATABASE_URL) return response.end('unlinked');
  const sql = request.url === '/set' ? "CREATE TABLE t AS SELECT 'kept'::text" : 'TABLE t';
  require('child_process').execFile('psql', [process.env.DATABASE_URL, '-Atc', sql], (_error, out, err) => response.end((out || err).trim()));
}).listen(process.env.PORT);`;

test("a link releases a tenant's app with a URL that still works after the add-on has moved", async () => {
  const { berth, apply, client, fetch, env, home } = cluster();
  await berth('apply', '-f', 'examples/plans.yaml');
  await apply(`
{ apiVersion: v1, kind: Namespace, metadata: { name: shop }, spec: { owner: acme } }
---
{ apiVersion: berth/v1, kind: App, metadata: { name: store, namespace: shop } }`);
  const token = (await berth('token', 'create', 'ann', '--tenant', 'acme')).stdout.trim();
  async function ann(...args: string[]) {
    const { code, stderr } = await runBerth({ ...env, BERTH_TOKEN: token, BERTH_NAMESPACE: 'shop' }, args);
    expect(code, stderr).toBe(0);
  }
  const code = join(home, 'code');
  await mkdir(code);
  await writeFile(join(code, 'server.js'), SERVER);
  await writeFile(join(code, 'Procfile'), 'web: node server.js\n');
  const ask = async (path?: string) => (await fetch('store-shop.localhost', path)).body;
  const nodeOfAddon = async () => (await client.get(kinds.Pod, 'db-0', 'shop'))?.spec.nodeName;
  const release = async () => (await client.get(kinds.App, 'store', 'shop')).status.currentRelease;

  await Promise.all([ann('app', 'deploy', code, '-a', 'store'), ann('addon', 'create', 'postgres', 'db')]);
  await expect.poll(ask).toBe('unlinked');
  const pods = await client.list(kinds.Pod, { namespace: 'shop' });
  expect(pods.filter(({ status }) => !status.onPodNetwork)).toEqual([]);
  await ann('addon', 'link', 'db', '-a', 'store');
  await expect.poll(release).toBe(2);
  await expect.poll(() => ask('/set')).toBe('SELECT 1');

  const before = await nodeOfAddon();
  const moved = await berth('volume', 'move', 'data-db-0', '-n', 'shop');
  expect(moved.code, moved.stderr).toBe(0);
  await expect.poll(ask, { interval: 200 }).toBe('kept');
  expect([(await nodeOfAddon()) === before, await release()]).toEqual([false, 2]);

  await ann('addon', 'unlink', 'db', '-a', 'store');
  await expect.poll(ask, { interval: 200 }).toBe('unlinked');
});
