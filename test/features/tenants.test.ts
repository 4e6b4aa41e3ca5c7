import { expect, test } from 'vitest';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { runBerth, useCluster } from '../support/cluster.ts';

const cluster = useCluster({ env: { BERTH_WITHOUT_HOST_FEATURE: 'mounts' } });

const plan = (memory: string) => `
apiVersion: berth/v1
kind: Plan
metadata: { name: small }
spec: { default: true, resources: { limits: { memory: ${memory} } }, hard: { pods: 2 } }`;

const SHOP = `
apiVersion: v1
kind: Namespace
metadata: { name: shop }
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: web }
spec:
  selector: { matchLabels: { app: web } }
  template:
    metadata: { labels: { app: web } }
    spec: { containers: [{ name: main, command: [sleep, "600"] }] }`;

test("a tenant's pod waits, with the reason, for a node that can isolate it, and follows its plan", async () => {
  const { berth, apply, client, env } = cluster();
  await apply(plan('64Mi'));
  const token = (await berth('token', 'create', 'ann', '--tenant', 'acme', '--expires', '30d')).stdout.trim();
  const ann = (args: string[], input?: string) =>
    runBerth({ ...env, BERTH_TOKEN: token, BERTH_NAMESPACE: 'shop' }, args, input);
  expect(await ann(['apply', '-f', '-'], SHOP)).toMatchObject({ code: 0 });

  const pods = () => client.list(kinds.Pod, { namespace: 'shop' });
  await expect.poll(async () => (await pods())[0]?.status?.conditions[0]?.message).toContain('isolate');
  const [why, scale] = await Promise.all([
    ann(['why', (await pods())[0].metadata.name]),
    ann(['scale', 'deployment/web', '--replicas', '3']),
  ]);
  expect(why.stdout).toContain("unable to isolate a tenant's host process");
  expect(scale).toMatchObject({ code: 1, stderr: expect.stringContaining('pods is limited to 2, with 1 in use') });

  await apply(plan('96Mi'));
  const sizes = async () => (await pods()).map(({ spec }) => spec.containers[0].resources.limits.memory);
  await expect.poll(sizes).toContain('96Mi');
  await expect
    .poll(async () => (await client.get(kinds.Namespace, 'shop')).status)
    .toMatchObject({ plan: 'small', hard: { pods: '2' }, used: { pods: '1', memory: '96Mi' } });

  expect((await berth('token', 'revoke', token)).stdout).not.toContain(token);
  expect(await ann(['get', 'pods'])).toMatchObject({ code: 1, stderr: expect.stringContaining('revoked') });
});
