import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { readSecret } from '../../../libs/basics/files/private-files.ts';
import { homeFiles } from '../../../libs/basics/process/home.ts';
import type { BerthClient } from '../../../libs/client/berth/client.ts';
import { BERTH } from '../../support/deployments.ts';
import { shell } from '../../support/pods.ts';
import { idle, setManifest } from '../../support/volumes.ts';
import { createNetwork, type Machine, type Network, succeed } from '../fleet/machines.ts';
import { apply, dataOf, eventually, release, runningPods, storedObjects } from './release.ts';

const { connect } = release.package;
/** Each agent is named after how it keeps Directory volumes. */
const AGENT_FLAGS = { images: [], folders: ['--volume-images', 'off'] };
const AGENTS = ['images', 'folders'] as const;
const on = (node: string) => ({ nodeSelector: { 'kubernetes.io/hostname': node } });

// One story: each test goes on from where the last left the fleet. Its client is always the release's.
describe('a fleet on TLS, NATS and etcd, upgraded one machine at a time', () => {
  let network: Network;
  let [server, images, folders, latecomer, desk]: Machine[] = [];
  let client: BerthClient;
  let joinToken: string;
  let objects: Awaited<ReturnType<typeof storedObjects>>;
  let pods: Awaited<ReturnType<typeof runningPods>>;

  const berth = (...args: string[]) => succeed(desk.berth(args));
  const inPod = (pod: string, script: string) => berth('exec', pod, '--', 'sh', '-c', script);
  const machineOf = (name: (typeof AGENTS)[number]) => ({ images, folders })[name];

  const noteIn = async (claim: string) =>
    (await readFile(join((await dataOf(client, claim)).path, 'note'), 'utf8')).trim();

  async function upgrade(name: (typeof AGENTS)[number]): Promise<void> {
    await machineOf(name).running().stop();
    machineOf(name).use(BERTH);
    await machineOf(name).start('agent', ...AGENT_FLAGS[name]);
  }

  beforeAll(async () => {
    network = await createNetwork(3);
    const machines = await Promise.all(['server', 'images', 'folders', 'latecomer', 'desk'].map(network.add));
    for (const machine of machines) machine.use(release.berth);
    [server, images, folders, latecomer, desk] = machines;
  });
  afterAll(async () => {
    client?.close();
    await network?.close();
  });

  test('the release runs pods on images and on plain folders, and takes snapshots of them', async () => {
    await server.serve('--etcd', '--nodes', '0');
    client = await connect({ home: server.home });
    const input = await readSecret(homeFiles.adminToken(server.home));
    await succeed(desk.berth(['login', server.api, '--ca', homeFiles.authority(server.home)], { input }));
    joinToken = await berth('token', 'create', '--join', '--uses', '3');
    await Promise.all(AGENTS.map((name) => machineOf(name).start('agent', '--join', joinToken, ...AGENT_FLAGS[name])));
    await berth('node', 'cordon', 'folders');
    await apply(desk, setManifest('images', idle));
    await berth('node', 'uncordon', 'folders');
    await berth('node', 'cordon', 'images');
    await apply(desk, setManifest('folders', idle));
    await berth('node', 'uncordon', 'images');
    for (const name of AGENTS) {
      await inPod(`${name}-0`, `echo before the snapshot of ${name} > data/note`);
      await berth('volume', 'snapshot', `data-${name}-0`, name);
      await inPod(`${name}-0`, `echo kept in ${name} > data/note`);
      expect(await dataOf(client, `data-${name}-0`)).toMatchObject({ node: name, sizeEnforced: name === 'images' });
    }
    await berth('app', 'create', 'hello');
    await berth('app', 'deploy', '-a', 'hello', join(release.folder, 'examples', 'hello'));
    pods = await runningPods(client);
    expect(Object.keys(pods)).toHaveLength(3);
    objects = await storedObjects(client);
  });

  test('a new server takes over the store, and the old agents', async () => {
    await server.running().stop();
    server.use(BERTH);
    await server.serve('--nodes', '0');
    expect(await eventually(() => storedObjects(client))).toMatchObject(objects);
    expect((await eventually(() => berth('run', '--', 'hostname'))).split('\n')).toEqual(
      expect.arrayContaining([...AGENTS]),
    );
    for (const name of AGENTS)
      expect(await eventually(() => inPod(`${name}-0`, 'cat data/note'))).toBe(`kept in ${name}`);
    expect(await runningPods(client)).toEqual(pods);
  });

  test('an old agent gets new pods, Secrets, volumes, snapshots, builds and routes from it', async () => {
    const env = [{ name: 'WORD', valueFrom: { secretKeyRef: { name: 'word', key: 'word' } } }];
    const writer = shell('echo $WORD > data/note; echo $WORD; exec sleep 3600', { env });
    const secret = { apiVersion: 'v1', kind: 'Secret', metadata: { name: 'word' }, stringData: { word: 'mixed' } };
    await apply(
      desk,
      secret,
      setManifest('mixed', writer, { spec: { ...on('images'), terminationGracePeriodSeconds: 0 } }),
    );
    await eventually(async () => expect(await berth('logs', 'mixed-0')).toBe('mixed'));
    await berth('volume', 'grow', 'data-folders-0', '48Mi');
    await berth('volume', 'snapshot', 'data-mixed-0', 'mixed');
    await berth('volume', 'restore', 'mixed', 'from-mixed', '--node', 'images');
    expect(await noteIn('from-mixed')).toBe('mixed');

    await berth('app', 'deploy', '-a', 'hello', join(release.folder, 'examples', 'hello'));
    for (const machine of [images, folders])
      await eventually(async () => expect(await machine.fetch('hello-default.localhost')).toBe('Hello from v2\n'));
    await eventually(async () => expect(Object.keys(await runningPods(client))).toHaveLength(4));
    const { 'default/images-0': first, 'default/folders-0': second } = pods;
    pods = await runningPods(client);
    expect(pods).toMatchObject({ 'default/images-0': first, 'default/folders-0': second });
  });

  test("the new CLI uses the release's context, and a new machine its join token", async () => {
    desk.use(BERTH);
    latecomer.use(BERTH);
    await latecomer.start('agent', '--join', joinToken);
    await eventually(async () => expect(await berth('get', 'nodes')).toMatch(/latecomer +Ready/));
  });

  test('a move with an old agent at either end is refused, and its pod runs on', async () => {
    await berth('node', 'cordon', ...AGENTS);
    await apply(desk, setManifest('late', idle));
    await berth('node', 'uncordon', ...AGENTS);
    pods = await runningPods(client);
    for (const [claim, to, old] of [
      ['data-images-0', 'latecomer', 'images'],
      ['data-late-0', 'folders', 'folders'],
      ['data-folders-0', 'images', 'folders'],
    ]) {
      const stderr = expect.stringContaining(`${old} has an agent that is too old to move volumes`);
      expect(await desk.berth(['volume', 'move', claim, '--to', to])).toMatchObject({ code: 1, stderr });
    }
    expect(await berth('node', 'drain', 'images', '--plan')).toMatch(/images-0 .* too old to move volumes/);
    expect(await runningPods(client)).toEqual(pods);
  });

  test('old agents still restore from each other, and export and import', async () => {
    await berth('volume', 'restore', 'images', 'between-old', '--node', 'folders');
    expect(await noteIn('between-old')).toBe('before the snapshot of images');
    const archive = join(desk.home, 'old.tar');
    await berth('volume', 'export', 'folders', '--snapshot', '-f', archive);
    for (const node of ['images', 'latecomer']) {
      await berth('volume', 'create', `imported-on-${node}`, '--size', '32Mi', '--node', node);
      await berth('volume', 'import', `imported-on-${node}`, '-f', archive);
      expect(await noteIn(`imported-on-${node}`)).toBe('before the snapshot of folders');
    }
  });

  test('a restore from an old agent to a new one says why it waits', async () => {
    await desk.berth(['volume', 'restore', 'images', 'waiting', '--node', 'latecomer', '--timeout', '1s']);
    await eventually(async () => expect(await berth('describe', 'pvc', 'waiting')).toContain('images is too old'));
  });

  test("new agents adopt the release's pods, volumes and credentials", async () => {
    await Promise.all(AGENTS.map(upgrade));
    for (const name of AGENTS) {
      expect(await eventually(() => inPod(`${name}-0`, 'cat data/note'))).toBe(`kept in ${name}`);
      await inPod(`${name}-0`, `echo upgraded in ${name} > data/note`);
      expect(await noteIn(`data-${name}-0`)).toBe(`upgraded in ${name}`);
    }
    await eventually(async () => expect(await images.fetch('hello-default.localhost')).toBe('Hello from v2\n'));
    expect(await runningPods(client)).toEqual(pods);
    expect(await noteIn('waiting')).toBe('before the snapshot of images');
  });

  test("the release's image takes a snapshot, and enters a pool by a move on its own node", async () => {
    const isPooled = async () =>
      JSON.parse(await berth('get', 'pv', (await dataOf(client, 'from-mixed')).name, '-o', 'json')).status.data
        .pooled ?? false;
    await berth('volume', 'snapshot', 'from-mixed', 'upgraded');
    await berth('volume', 'restore', 'upgraded', 'from-upgraded', '--node', 'folders');
    expect(await noteIn('from-upgraded')).toBe('mixed');
    expect(await isPooled()).toBe(false);
    await berth('volume', 'move', 'from-mixed', '--to', 'images');
    await eventually(async () => expect(await isPooled()).toBe(true));
    expect(await noteIn('from-mixed')).toBe('mixed');
  });

  test.each(AGENTS)("the release's snapshot on %s restores there, and on another node", async (name) => {
    for (const node of [name, 'latecomer']) {
      await berth('volume', 'restore', name, `${name}-on-${node}`, '--node', node);
      expect(await noteIn(`${name}-on-${node}`)).toBe(`before the snapshot of ${name}`);
    }
  });

  test.each(AGENTS)("the release's volume on %s moves with its pod", async (name) => {
    await berth('volume', 'move', `data-${name}-0`, '--to', 'latecomer');
    expect(await dataOf(client, `data-${name}-0`)).toMatchObject({ node: 'latecomer' });
    expect(await inPod(`${name}-0`, 'cat data/note')).toBe(`upgraded in ${name}`);
  });
});
