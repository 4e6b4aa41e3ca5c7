import { rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { startCheckout } from '../support/apps.ts';
import { runBerth, useCluster } from '../support/cluster.ts';
import { deployEmbedded } from '../support/deployments.ts';
import { applyAll, shell } from '../support/pods.ts';
import { idle, QUICK_VOLUMES, setManifest, succeed } from '../support/volumes.ts';

const cluster = useCluster({
  nodes: 2,
  env: { ...QUICK_VOLUMES, BERTH_VOLUME_IMAGES: 'off', BERTH_NODE_UNKNOWN_AFTER: '4s' },
});
const berth = (...args: string[]) => succeed(cluster(), ...args);
const shown = (...args: string[]) => expect.poll(async () => (await runBerth(cluster().env, args)).stdout);

test('an app whose only pod crashes has failed, in every view, until the pod runs again', async () => {
  const broken = join(cluster().home, 'broken');
  const server = `
    const check = () => require('fs').existsSync(${JSON.stringify(broken)}) && process.exit(3);
    check();
    setInterval(check, 50);
    require('http').createServer((_, response) => response.end()).listen(process.env.PORT);`;
  const checkout = await startCheckout(cluster());
  await checkout.berth('app', 'create', 'shop');
  expect(await checkout.push({ Procfile: 'web: node s.cjs', 's.cjs': server })).toMatchObject({ code: 0 });
  await shown('get', 'apps').toMatch(/shop +Serving +v1/);

  await writeFile(broken, '');
  const cause = 'web: 0 of 1 available; pod shop-web-.*exit code 3';
  await shown('get', 'apps').toMatch(new RegExp(`shop +Failed +v1 .*failed: ${cause}`));
  await shown('app', 'info', '-a', 'shop').toMatch(new RegExp(`Status: +Failed: ${cause}`));
  await shown('doctor').toMatch(new RegExp(`FAILURE +workloads +App default/shop has failed: ${cause}`));
  await rm(broken);
  await berth('app', 'restart', '-a', 'shop');
  await shown('get', 'apps').toMatch(/shop +Serving +v1/);
  await berth('app', 'delete', 'shop');
});

test('a claim says what it waits for', async () => {
  await berth('volume', 'create', 'unused', '--size', '1Mi');
  await berth('volume', 'create', 'classless', '--size', '1Mi', '--class', 'gold');
  await applyAll(cluster(), setManifest('huge', idle, { claim: { resources: { requests: { storage: '900Ti' } } } }));
  await shown('describe', 'pvc', 'unused').toMatch(/Health: +healthy\nWhy: +its volume is made when a pod first uses/);
  await shown('describe', 'pvc', 'classless').toMatch(/Why: +there is no StorageClass gold/);
  await shown('describe', 'pvc', 'data-huge-0').toMatch(/Why: +its pod huge-0 has no node: .*too little free storage/);
  await cluster().client.delete(kinds.StatefulSet, 'huge');
  await shown('describe', 'pvc', 'data-huge-0').toMatch(/Why: +its volume is made when/);
  await berth('delete', 'pvc', 'unused', 'classless', 'data-huge-0');
});

test("a pod is not shown with a deleted namesake's events", async () => {
  const pod = (container: object) => ({
    apiVersion: 'v1',
    kind: 'Pod',
    metadata: { name: 'twin' },
    spec: { restartPolicy: 'Never', terminationGracePeriodSeconds: 0, containers: [container] },
  });
  await applyAll(cluster(), pod(shell('exit 7')));
  await shown('events', '--for', 'pod/twin').toContain('exit code 7');
  await berth('delete', 'pod', 'twin');
  expect(await berth('events', '--for', 'pod/twin')).toContain('exit code 7');
  await applyAll(cluster(), pod(shell('exit 8')));
  await shown('events', '--for', 'pod/twin').toContain('exit code 8');
  expect(await berth('events', '--for', 'pod/twin')).not.toContain('exit code 7');
});

test('data is unknown while its node is away, ready when it is back, and lost once it is deleted', async () => {
  await berth('volume', 'create', 'far', '--size', '8Mi', '--node', 'node-2');
  await berth('volume', 'snapshot', 'far', 'nightly');
  await cluster().kill('SIGTERM');
  const states = (pattern: RegExp) => shown('get', 'pvc,pv,vs').toMatch(pattern);
  const ready = /far +Bound .*Bound +Ready.*nightly +true/s;

  async function withoutSecondNode(work: () => Promise<void>): Promise<void> {
    const smaller = await deployEmbedded({ nodes: 1, simulatedNodes: 0, env: cluster().env });
    await work().finally(() => smaller.kill('SIGTERM'));
    await cluster().restart();
  }

  await withoutSecondNode(async () => {
    await states(/far +Unknown .*its node node-2 is silent.*Bound +Unknown.*nightly +<unknown>/s);
    expect((await cluster().berth('doctor')).stdout).toMatch(
      /warning +volumes +PersistentVolumeClaim default\/far is unk/,
    );
  });
  await states(ready);
  await cluster().kill('SIGTERM');

  await withoutSecondNode(async () => {
    await berth('delete', 'node', 'node-2');
    await states(/far +Lost .*Bound +Lost.*nightly +false .*Lost/s);
    const { code, stdout } = await cluster().berth('doctor');
    expect(stdout).toMatch(/default\/far is lost: .*\n.*volume replace far.*\n.*default\/nightly is lost/);
    expect(code).toBe(1);
  });
  await states(ready);
});
