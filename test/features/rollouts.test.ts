import { expect, test } from 'vitest';
import { messageOf } from '../../libs/basics/errors/berth-error.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { useCluster } from '../support/cluster.ts';
import { underLoad } from '../support/load.ts';

const cluster = useCluster({ nodes: 2 });
const HOST = 'web.default.localhost';

/** Answers slowly enough that requests are always in flight, and finishes those on SIGTERM. */
const SERVER = `const server = require('node:http').createServer((request, response) => {
  response.statusCode = process.env.VERSION === 'broken' ? 500 : 200;
  setTimeout(() => response.end(process.env.VERSION), 30);
}).listen(process.env.PORT);
process.on('SIGTERM', () => server.close())`;

function web(version: string, spec: object = {}): string {
  const container = {
    name: 'web',
    command: [process.execPath, '-e', SERVER],
    env: [{ name: 'VERSION', value: version }],
    ports: [{ name: 'http', containerPort: 8080 }],
    // Patient, so that a busy machine does not make a sound pod unready.
    readinessProbe: { httpGet: { path: '/', port: 'http' }, periodSeconds: 1, timeoutSeconds: 30 },
  };
  const labels = { app: 'web' };
  const template = { metadata: { labels }, spec: { containers: [container] } };
  const metadata = { name: 'web', annotations: { 'kubernetes.io/change-cause': `ship ${version}` } };
  const items = [
    {
      apiVersion: 'apps/v1',
      kind: 'Deployment',
      metadata,
      spec: { replicas: 2, selector: { matchLabels: labels }, template, ...spec },
    },
    {
      apiVersion: 'v1',
      kind: 'Service',
      metadata: { name: 'web' },
      spec: { selector: labels, ports: [{ port: 80, targetPort: 'http' }] },
    },
  ];
  return JSON.stringify({ apiVersion: 'v1', kind: 'List', items });
}

const pods = () => cluster().client.list(kinds.Pod, { labelSelector: 'app=web' });
const versions = async () => (await pods()).map((pod) => pod.spec.containers[0].env[0].value).sort();

/** Each distinct answer to 100 requests a second, from before `work` until the pods it stopped have exited. */
async function answersDuring(work: () => Promise<unknown>): Promise<string[]> {
  const ask = () =>
    cluster()
      .fetch(HOST)
      .then(({ status, body }) => `${status} ${body}`, messageOf);
  const answers = await underLoad(ask, async () => {
    await work();
    await expect.poll(async () => (await pods()).length).toBe(2);
  });
  return [...new Set(answers)].sort();
}

async function serving(version: string): Promise<void> {
  await cluster().apply(web(version), '--wait');
  await expect.poll(versions).toEqual([version, version]);
  await expect.poll(() => cluster().fetch(HOST)).toEqual({ status: 200, body: version });
}

test('a rolling update loses no request', async () => {
  await serving('v1');
  expect(await answersDuring(() => cluster().apply(web('v2'), '--wait'))).toEqual(['200 v1', '200 v2']);
  expect(await versions()).toEqual(['v2', 'v2']);
  const { stdout } = await cluster().berth('rollout', 'history', 'deploy/web');
  expect(stdout).toMatch(/^1 +\w{10} +0 .* ship v1\n2 +\w{10} +2 .* ship v2$/m);
});

test('an update that fails is reverted, fails the apply, and loses no request', async () => {
  await serving('v2');
  const answers = await answersDuring(async () => {
    const failing = cluster().apply(web('broken', { progressDeadlineSeconds: 2 }), '--wait');
    await expect(failing).rejects.toThrow(
      /failed: no progress for 2s: pod web-\S+ is not ready.*; reverted to revision \d/,
    );
  });
  expect(answers).toEqual(['200 v2']);
  expect((await cluster().berth('rollout', 'undo', 'deploy/web')).stdout).toBe(
    'deployment/web is already rolled back\n',
  );
  expect((await cluster().apply(web('v2', { progressDeadlineSeconds: 2 }), '--wait')).stdout).toContain(
    'deployment/web unchanged',
  );
});

test('a drain loses no request', async () => {
  await serving('v2');
  const { nodeName } = (await pods())[0].spec;
  const answers = await answersDuring(async () => {
    expect(await cluster().berth('node', 'drain', nodeName)).toMatchObject({
      code: 0,
      stdout: `node/${nodeName} drained\n`,
    });
  });
  expect(answers).toEqual(['200 v2']);
  expect((await pods()).map(({ spec }) => spec.nodeName)).not.toContain(nodeName);
  expect((await cluster().berth('node', 'uncordon', nodeName)).stdout).toBe(`node/${nodeName} uncordoned\n`);
});

test('a canary stops after one pod, and cancelling it goes back', async () => {
  await serving('v2');
  const { stderr } = await cluster().apply(web('v3', { strategy: { pauseAfterEachRound: true } }), '--wait');
  expect(stderr).toContain('paused with 1 of 2 updated');
  await expect.poll(versions).toEqual(['v2', 'v3']);
  expect(await cluster().berth('rollout', 'cancel', 'deploy/web', '--wait')).toMatchObject({ code: 0 });
  await expect.poll(versions).toEqual(['v2', 'v2']);
});
