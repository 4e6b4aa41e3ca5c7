import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { connect, createServer, type Server } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { sleep } from '../../../libs/basics/async/wait.ts';
import { type Cluster, startCluster } from '../../support/cluster.ts';
import { type Started, startProcess } from '../../support/processes.ts';
import { unpackProgram } from '../../support/programs.ts';
import { berth, manifests, pod, statusOf } from './cluster.fixture.ts';
import { type Engine, startEngine } from './engine.ts';
import { notIsolated, run } from './isolation.ts';

/** The suite has a network to itself, so fixed ports are free. */
const REGISTRY = '127.0.0.1:5000';
const BEHIND_PORT = 5001;
const PASSWORD = 'open:sesame';

const pullSecret = (name: string, password: string) => ({
  apiVersion: 'v1',
  kind: 'Secret',
  metadata: { name },
  type: 'kubernetes.io/dockerconfigjson',
  stringData: { '.dockerconfigjson': JSON.stringify({ auths: { [REGISTRY]: { auth: btoa(`me:${password}`) } } }) },
});

describe.skipIf(notIsolated)('with a private registry', () => {
  let folder: string;
  let engine: Engine;
  let registry: Started;
  let link: Server;
  let cluster: Cluster;
  let slow = false;

  async function* throttle(source: AsyncIterable<Buffer>) {
    for await (const chunk of source) {
      if (slow) await sleep(chunk.length / 200);
      yield chunk;
    }
  }

  /** Leaves the image only in the registry. It prints `version`. */
  async function publish(name: string, version: string) {
    await engine.makeImage('localhost/draft', {}, [`CMD ["echo", "${version}"]`]);
    await engine.push('localhost/draft', `${REGISTRY}/${name}`, `me:${PASSWORD}`);
    await engine.cli('rmi', 'localhost/draft');
  }

  const waitingOf = async (name: string) => (await statusOf(cluster, name)).containerStatuses[0]?.state.waiting;

  async function outputOf(name: string) {
    await expect.poll(async () => (await statusOf(cluster, name)).phase).toBe('Succeeded');
    return (await berth(cluster, 'logs', name)).trim();
  }

  const once = (name: string, image: string, imagePullPolicy: string, secrets = ['right']) =>
    pod(
      name,
      { image: `${REGISTRY}/${image}`, imagePullPolicy },
      { restartPolicy: 'Never', imagePullSecrets: secrets.map((each) => ({ name: each })) },
    );

  beforeAll(async () => {
    folder = await mkdtemp(join(tmpdir(), 'registry-'));
    const hash = await run(['perl', '-e', 'print crypt($ARGV[0], q($2b$04$) . "." x 22)', PASSWORD]);
    await writeFile(join(folder, 'users'), `me:${hash}\n`);
    const configuration = {
      version: '0.1',
      storage: { filesystem: { rootdirectory: folder } },
      http: { addr: `127.0.0.1:${BEHIND_PORT}` },
      auth: { htpasswd: { realm: 'test', path: join(folder, 'users') } },
    };
    await writeFile(join(folder, 'registry.yml'), JSON.stringify(configuration));
    registry = startProcess(unpackProgram('docker-registry', 'usr/bin/docker-registry'), [
      'serve',
      join(folder, 'registry.yml'),
    ]);
    link = createServer((client) => {
      const server = connect(BEHIND_PORT, '127.0.0.1');
      client.pipe(server);
      pipeline(server, throttle, client).catch(() => server.destroy());
    }).listen(5000, '127.0.0.1');
    [engine] = await Promise.all([startEngine(), registry.waitFor(/listening on/)]);
    cluster = await startCluster({
      env: { BERTH_CONTAINER_ENGINE: engine.socket, BERTH_RESTART_BACKOFF: '300ms', BERTH_RESTART_BACKOFF_MAX: '2s' },
    });
    await cluster.apply(manifests(pullSecret('right', PASSWORD), pullSecret('wrong', 'guess')));
  });

  afterAll(async () => {
    await cluster?.close();
    link?.close();
    await Promise.all([engine?.close(), registry?.stop('SIGKILL')]);
    await rm(folder, { recursive: true, force: true });
  });

  test('a refused pull backs off and says why, then shows its progress once the secret exists', async () => {
    await publish('private:1', 'let in');
    await cluster.apply(manifests(once('private', 'private:1', 'IfNotPresent', ['wrong', 'late'])));
    await expect
      .poll(() => waitingOf('private'))
      .toMatchObject({
        reason: 'ImagePullBackOff',
        message: expect.stringMatching(/authentication required.*pull secret late does not exist/),
      });
    slow = true;
    await cluster.apply(manifests(pullSecret('late', PASSWORD)));
    await expect
      .poll(() => waitingOf('private'))
      .toMatchObject({
        reason: 'Pulling',
        message: expect.stringMatching(/private:1: [\d.]+ of [\d.]+ MiB$/),
      });
    slow = false;
    expect(await outputOf('private')).toBe('let in');
    expect(cluster.output()).not.toContain(PASSWORD);
  });

  test('imagePullPolicy decides whether the registry is asked', async () => {
    await publish('app:1', 'first');
    await cluster.apply(manifests(once('never', 'app:1', 'Never')));
    await expect.poll(() => waitingOf('never')).toMatchObject({ reason: 'ErrImageNeverPull' });
    await cluster.apply(manifests(once('absent', 'app:1', 'IfNotPresent')));
    expect([await outputOf('absent'), await outputOf('never')]).toEqual(['first', 'first']);
    await publish('app:1', 'second');
    await cluster.apply(manifests(once('present', 'app:1', 'IfNotPresent')));
    expect(await outputOf('present')).toBe('first');
    await cluster.apply(manifests(once('always', 'app:1', 'Always')));
    expect(await outputOf('always')).toBe('second');
  });
});
