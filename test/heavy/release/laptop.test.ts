import { chmod, mkdir, mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import type { BerthClient } from '../../../libs/client/berth/client.ts';
import { type Checkout, serverSaying, startCheckout } from '../../support/apps.ts';
import { fetchThrough, runBerth } from '../../support/cluster.ts';
import { BERTH, environmentFor } from '../../support/deployments.ts';
import { expectRun } from '../../support/outcomes.ts';
import { podManifest, shell } from '../../support/pods.ts';
import { type Started, startProcess } from '../../support/processes.ts';
import { type Podman, startPodman } from '../containers/podman.ts';
import { succeed } from '../fleet/machines.ts';
import { eventually, release, runningPods, storedObjects } from './release.ts';

const { connect, kinds } = release.package;
const EVERYTHING = join(import.meta.dirname, 'everything.yaml');
const REDIS = '/usr/bin/redis-check-rdb';

// One story: each test goes on from where the last left the cluster. Its client is always the release's.
describe('"berth up" on loopback and LMDB, upgraded under its pods', () => {
  let folder: string;
  let env: NodeJS.ProcessEnv;
  let podman: Podman;
  let server: Started;
  let client: BerthClient;
  let checkout: Checkout;
  let tenantToken: string;
  let objects: Awaited<ReturnType<typeof storedObjects>>;
  let pods: Awaited<ReturnType<typeof runningPods>>;

  const old = (...args: string[]) => succeed(runBerth(env, args, '', release.berth));
  const berth = (...args: string[]) => succeed(runBerth(env, args));
  const page = async (host: string) => (await fetchThrough(7401, host)).body;
  const appSays = (text: string) =>
    eventually(async () =>
      expect(JSON.parse(await page('hello.example.com'))).toMatchObject({ text, env: { A: 'b' } }),
    );

  async function up(program: string): Promise<void> {
    server = startProcess(process.execPath, [program, 'up', '--nodes', '2'], env);
    await server.waitFor(/Berth is ready/);
    client?.close();
    client = await connect({ home: env.BERTH_HOME });
  }

  beforeAll(async () => {
    folder = await mkdtemp(join(tmpdir(), 'berth-release-'));
    await chmod(folder, 0o755);
    podman = await startPodman();
    const programs = { 'redis-server': REDIS, 'redis-check-rdb': REDIS, 'redis-cli': '/usr/bin/redis-cli' };
    await podman.makeImage('localhost/redis:7', programs);
    const statics = join(folder, 'static');
    await mkdir(statics);
    await writeFile(join(statics, 'pod.json'), JSON.stringify(podManifest('static', [shell('exec sleep 3600')])));
    env = environmentFor(join(folder, 'home'), {
      BERTH_CONTAINER_ENGINE: podman.socket,
      BERTH_STATIC_PODS: statics,
      BERTH_STOP_DELAY: '0',
      BERTH_PASSPHRASE: 'open sesame',
    });
  });
  afterAll(async () => {
    client?.close();
    await server?.stop('SIGKILL');
    if (process.env.TEST_LOG) process.stderr.write(server.output());
    await runBerth(env, ['down']);
    await podman?.close();
    await rm(folder, { recursive: true, force: true });
  });

  test('the release stores one of every kind', async () => {
    await up(release.berth);
    await old('apply', '-f', EVERYTHING);
    tenantToken = await old('token', 'create', 'ann', '--tenant', 'acme');
    const input = await old('token', 'create', 'bob', '--admin');
    await succeed(runBerth(env, ['login', '127.0.0.1', '--name', 'bob'], input, release.berth));
    await old('context', 'use', 'local');
    await old('run', '--name', 'greet', '--', 'echo', 'greetings');
    checkout = await startCheckout({ home: folder, env }, release.berth);
    await expectRun(checkout.berth('app', 'create', 'hello'), 0);
    await expectRun(checkout.berth('config', 'set', 'A=b'), 0);
    await expectRun(checkout.berth('app', 'domains', 'add', 'hello.example.com', '--claim'), 0);
    await expectRun(checkout.push({ Procfile: 'web: node a.cjs', 'a.cjs': serverSaying('released') }), 0);
    await old('volume', 'create', 'spare', '--size', '32Mi', '--node', 'node-1');
    await old('volume', 'move', 'spare');
    await old('volume', 'snapshot', 'spare', 'kept');
    await eventually(async () => expect(Object.keys(await runningPods(client))).toHaveLength(10));
    await old('exec', 'boxed-0', '--', 'sh', '-c', 'echo written under the release > /data/note');

    pods = await runningPods(client);
    objects = await storedObjects(client);
    const stored = new Set(Object.keys(objects).map((key) => key.split(' ')[0]));
    expect(Object.keys(kinds).filter((kind) => !stored.has(kind))).toEqual(['Event']);
    await old('backup', join(folder, 'released.backup'));
  });

  test('the new build opens every object as it was, and adopts every pod', async () => {
    await server.stop('SIGTERM');
    await up(BERTH);
    expect(await storedObjects(client)).toMatchObject(objects);
    expect(await runningPods(client)).toEqual(pods);
    await eventually(async () => expect(await page('web.example.com')).toBe('hunter2'));
    await appSays('released');
  });

  test("it reads the release's logs, command results, audit log, tokens and contexts", async () => {
    expect(await berth('logs', 'boxed-0')).toBe('contained');
    expect(await berth('logs', '-l', 'app=web')).toContain('listening');
    expect(await berth('logs', 'job/once')).toContain('finished');
    expect(await berth('operation', 'logs', 'greet')).toContain('greetings');
    expect(await berth('audit')).toContain('greet');
    expect(await berth('--context', 'bob', 'token', 'whoami')).toContain('bob');
    const asTenant = { ...env, BERTH_TOKEN: tenantToken };
    expect(await succeed(runBerth(asTenant, ['get', 'pods', '-n', 'shop']))).toContain('confined');
  });

  test('the manifest that the release applied changes nothing when it is applied again', async () => {
    const outcomes = (await berth('apply', '-f', EVERYTHING)).split('\n');
    expect(outcomes.filter((line) => !line.endsWith(' unchanged'))).toEqual([]);
  });

  test("the release's CLI and client work against it", async () => {
    expect(await old('get', 'pods', '-A')).toContain('confined');
    expect(await old('describe', 'pvc', 'data-boxed-0')).toContain('Bound');
    expect(await old('volume', 'list')).toContain('spare');
    expect(await old('exec', 'boxed-0', '--', 'cat', '/data/starts', '/settings/colour')).toBe('started\nblue');
    expect(await old('run', '--', 'echo', 'again')).toContain('again');
    expect(await old('node', 'drain', 'node-2', '--plan')).toContain('default/spare');
    const example = ['--input-type=module', '--eval', 'await import(process.argv[1])'];
    const controller = startProcess(process.execPath, [...example, `${release.folder}/examples/controller.mjs`], env);
    try {
      await eventually(async () => {
        expect(await client.get(kinds.ConfigMap, 'census', 'shop')).toMatchObject({ data: { pods: '1' } });
      });
    } finally {
      await controller.stop('SIGKILL');
    }
  });

  test('after all that, no pod has restarted and no object has changed', async () => {
    expect(await runningPods(client)).toEqual(pods);
    expect(await storedObjects(client)).toMatchObject(objects);
    expect(server.output()).not.toMatch(/"level":(50|60|"error"|"fatal")/);
  });

  test("the release's git remote takes a push, and its slug a rollback", async () => {
    await expectRun(checkout.push({ 'a.cjs': serverSaying('upgraded') }), 0);
    await appSays('upgraded');
    await berth('rollback', '-a', 'hello');
    await appSays('released');
  });

  test("after a full stop, the release's pods start again on their data", async () => {
    await berth('down');
    await server.exited;
    await up(BERTH);
    await eventually(async () => {
      expect(await berth('exec', 'boxed-0', '--', 'cat', '/data/note')).toBe('written under the release');
      expect(await page('web.example.com')).toBe('hunter2');
    });
    await appSays('released');
  });

  test("the release's encrypted backup restores into an empty home folder, slugs and all", async () => {
    await berth('down');
    await server.exited;
    env = { ...env, BERTH_HOME: join(folder, 'restored') };
    await berth('restore', join(folder, 'released.backup'));
    await up(BERTH);
    const withoutPods = Object.entries(objects).filter(([key]) => !key.startsWith('Pod '));
    expect(await storedObjects(client)).toMatchObject(Object.fromEntries(withoutPods));
    await eventually(() => berth('restore', '--release'));
    await appSays('released');
  });
});
