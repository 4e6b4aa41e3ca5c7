import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import type { Cluster } from '../../support/cluster.ts';
import { manifests, pod } from './cluster.fixture.ts';
import { type Engine, PRODUCT, startEngine } from './engine.ts';
import { notIsolated } from './isolation.ts';
import { MEMBER, startClusterAs } from './operators.ts';

const IMAGE = 'localhost/redis:7';

// Under root, pod-network.test.ts covers a tenant.
describe.skipIf(notIsolated || PRODUCT !== 'docker')(`a tenant in containers, with Berth run by ${MEMBER}`, () => {
  let engine: Engine;
  let cluster: Cluster;
  beforeAll(async () => {
    engine = await startEngine();
    // One program is the server and the checker, and acts by its name.
    const server = '/usr/bin/redis-check-rdb';
    await engine.makeImage(IMAGE, {
      'redis-server': server,
      'redis-check-rdb': server,
      'redis-cli': '/usr/bin/redis-cli',
    });
    cluster = await startClusterAs(MEMBER, engine);
  });
  afterAll(async () => {
    await cluster?.close();
    await engine?.close();
  });

  test("runs unprivileged, and reaches its add-on by the link's URL", async () => {
    const { apply, berth } = cluster;
    await apply(
      `
{ apiVersion: berth/v1, kind: Plan, metadata: { name: usual }, spec: { default: true } }
---
{ apiVersion: v1, kind: Namespace, metadata: { name: shop }, spec: { owner: acme } }
---
{ apiVersion: berth/v1, kind: App, metadata: { name: store, namespace: shop } }`,
    );
    const created = await berth('addon', 'create', 'redis', '-n', 'shop', '--image', IMAGE, '-a', 'store');
    expect(created.code, created.stderr).toBe(0);
    const client = { image: IMAGE, command: ['sleep', '600'], envFrom: [{ secretRef: { name: 'store-config' } }] };
    await apply(manifests(pod('client', client)), '-n', 'shop', '--wait');
    const script = 'id -u; grep -E "^(CapBnd|NoNewPrivs)" /proc/self/status; redis-cli -u "$REDIS_URL" set k v';
    await expect
      .poll(async () => (await berth('exec', '-n', 'shop', 'client', '--', 'sh', '-c', script)).stdout)
      .toBe('2000\nCapBnd:\t0000000000000000\nNoNewPrivs:\t1\nOK\n');
  });
});
