import { mkdir, writeFile } from 'node:fs/promises';
import { type AddressInfo, createServer } from 'node:net';
import { join } from 'node:path';
import { create } from '@bufbuild/protobuf';
import { expect, onTestFinished, test } from 'vitest';
import { birthOf, lockHolder } from '../../libs/basics/process/process-lock.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { environmentFor, runBerth, startCluster } from '../support/cluster.ts';
import { lacks, startServer } from '../support/servers.ts';
import { closing, temporaryFolder } from '../support/services.ts';
import { readyPids } from '../support/shop.ts';

const SLEEPER =
  '{ apiVersion: v1, kind: Pod, metadata: { name: sleeper }, spec: { containers: [{ name: main, command: [sleep, "600"] }] } }';
const noServers = await lacks('nats', 'etcd');

async function emptyHome() {
  const home = await temporaryFolder();
  const berth = (...args: string[]) => runBerth(environmentFor(home), args);
  onTestFinished(async () => void (await berth('down')));
  return {
    home,
    berth,
    apply: (manifest: string) => runBerth(environmentFor(home), ['apply', '-f', '-', '--wait'], manifest),
  };
}

test('SIGTERM leaves pods running, Ctrl-C stops them, and the next start runs them again', async () => {
  const cluster = closing(await startCluster());
  await cluster.apply(SLEEPER, '--wait');
  const { sleeper: first = 0 } = await readyPids(cluster);
  const second = await cluster.berth('up', '--port', '0');
  expect(second).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/^error: Berth is already running in .* \(process \d+\)\n$/),
  });

  await cluster.kill('SIGTERM');
  expect(birthOf(first)).toBeDefined();
  await cluster.restart();
  await cluster.kill('SIGINT');
  expect(birthOf(first)).toBeUndefined();
  await cluster.restart();
  await expect.poll(async () => birthOf((await readyPids(cluster)).sleeper ?? first)).toBeDefined();

  const { sleeper: last = 0 } = await readyPids(cluster);
  await cluster.kill('SIGKILL');
  expect((await cluster.berth('get', 'pods')).stderr).toContain('is "berth up" running?');
  await cluster.berth('down');
  expect(birthOf(last)).toBeUndefined();
});

test('a second Ctrl-C ends it without waiting for pods, while writes are under way', async () => {
  const cluster = closing(await startCluster());
  const stubborn = SLEEPER.replace('[sleep, "600"]', `[sh, -c, "trap '' TERM; echo up; exec sleep 600"]`);
  await cluster.apply(stubborn.replace('spec: {', 'spec: { terminationGracePeriodSeconds: 600,'), '--wait');
  await expect.poll(async () => (await cluster.berth('logs', 'sleeper')).stdout).toBe('up\n');
  const { sleeper = 0 } = await readyPids(cluster);
  const write = (name: string, n: number) =>
    cluster.client.apply([create(kinds.ConfigMap.schema, { metadata: { name }, data: { n: `${n}` } })]);
  const writers = ['a', 'b', 'c', 'd'].map(async (name) => {
    for (let n = 0; ; n++) await write(name, n);
  });
  const ended = Promise.allSettled(writers);

  // One that closely follows the first is taken for npm's echo of it.
  const impatience = setInterval(() => cluster.kill('SIGINT'), 300);
  await cluster.kill('SIGINT').finally(() => clearInterval(impatience));
  await ended;
  expect(birthOf(sleeper)).toBeDefined();
  process.kill(sleeper, 'SIGKILL');
});

test('static pods are mirrored, and the overlay reaches every pod', async () => {
  const folder = await temporaryFolder();
  await writeFile(join(folder, 'sleeper.yaml'), SLEEPER);
  const cluster = closing(await startCluster({ env: { BERTH_STATIC_PODS: folder, BERTH_ENV_OVERLAY: 'SITE=east' } }));
  await cluster.apply(SLEEPER.replace('[sleep, "600"]', '[sh, -c, "echo site $SITE; exec sleep 600"]'), '--wait');
  await expect.poll(async () => Object.keys(await readyPids(cluster))).toEqual(['sleeper', 'sleeper-node-1']);
  await expect.poll(async () => (await cluster.berth('logs', 'sleeper')).stdout).toBe('site east\n');
  await expect(cluster.client.delete(kinds.Pod, 'sleeper-node-1')).rejects.toThrow('remove its file on node-1');
});

test.skipIf(noServers)(
  '--detach returns once ready, on outside NATS and etcd too, and down stops it even when suspended',
  async () => {
    const [nats, etcd] = (await Promise.all([startServer('nats'), startServer('etcd')])).map(closing);
    const { home, berth, apply } = await emptyHome();
    const up = await berth(
      'up',
      '--detach',
      '--port',
      '0',
      '--simulated-nodes',
      '2',
      '--nats',
      `${nats?.url}`,
      '--store',
      `${etcd?.url}`,
    );
    expect(up).toMatchObject({ code: 0, stdout: expect.stringMatching(/^Berth is ready/) });
    expect((await berth('get', 'nodes', '-o', 'name')).stdout).toBe('node/node-1\nnode/sim-1\nnode/sim-2\n');
    expect((await apply(SLEEPER)).code).toBe(0);
    process.kill((await lockHolder(home, 'up')) as number, 'SIGSTOP');
    expect((await berth('down')).code).toBe(0);
    expect(await lockHolder(home, 'up')).toBeUndefined();
    const withoutItsStore = await berth('up', '--port', '0');
    expect(withoutItsStore).toMatchObject({
      code: 1,
      stderr: expect.stringMatching(/^error: .* belongs to another cluster/),
    });
  },
);

test('a busy port gets a plain message, in the background too', async () => {
  const squatter = closing(createServer());
  await new Promise<void>((resolve) => squatter.listen(0, '127.0.0.1', resolve));
  const { port } = squatter.address() as AddressInfo;
  const { berth } = await emptyHome();
  const plain = { code: 1, stderr: `error: cannot listen on 127.0.0.1:${port}: another program is using that port\n` };
  expect(await berth('up', '--detach', '--port', `${port}`)).toMatchObject(plain);
});

test.each([
  [['up', '--nodes', 'many'], 2, '--nodes: expected a whole number'],
  [['up', '--advertise', '0.0.0.0'], 2, 'expected a host name or an IP address'],
  [['up', '--port', '0', '--store', 'redis://127.0.0.1:1'], 1, 'a store address looks like etcd://'],
  [['serve', 'controller'], 2, 'needs --nats'],
  [['get', 'pods'], 1, 'start one with "berth up"'],
])('berth %j is refused with the cause', async (args, code, message) => {
  const home = join(await temporaryFolder(), 'home');
  await mkdir(home);
  expect(await runBerth(environmentFor(home), args)).toMatchObject({ code, stderr: expect.stringContaining(message) });
});
