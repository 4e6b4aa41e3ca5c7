import { existsSync } from 'node:fs';
import { readdir, readFile, rm, stat, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { Etcd3 } from 'etcd3';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { BackupService } from '../../gen/berth/v1/backup_service_pb.ts';
import { TokenService } from '../../gen/berth/v1/token_service_pb.ts';
import { connect } from '../../libs/client/berth/client.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { createClient } from '../../libs/transport/rpc/client.ts';
import { serverSaying, startCheckout } from '../support/apps.ts';
import { type Cluster, fetchThrough, runBerth, startCluster } from '../support/cluster.ts';
import { deployEmbedded, environmentFor } from '../support/deployments.ts';
import { applyAll, deploymentManifest, podManifest, readyPods, shell } from '../support/pods.ts';
import { lacks, type Server, startServer } from '../support/servers.ts';
import { closing, temporaryFolder } from '../support/services.ts';
import { QUICK_VOLUMES, refusalOf, setManifest, succeed, volumeOf } from '../support/volumes.ts';

const SECRET = 'correct-horse-battery';

/** Berth started again in a home, in another shape. */
async function upAgain(from: Cluster, nodes: number, settings: Record<string, string> = {}): Promise<Cluster> {
  const env = { ...from.env, ...settings };
  const deployment = await deployEmbedded({ nodes, simulatedNodes: 0, env });
  const client = await connect({ home: env.BERTH_HOME });
  const close = async () => {
    client.close();
    await deployment.close();
  };
  return { ...from, ...deployment, env, client, close, berth: (...args) => runBerth(env, args) };
}

// One story: a backup on LMDB, a life after it, the loss of the store, and a restore to etcd.
describe.skipIf(await lacks('etcd'))('a cluster whose store is lost', () => {
  let first: Cluster;
  let cluster: Cluster;
  let etcd: Server;
  let [file, starts, runs] = ['', '', ''];
  let startsBefore: string[];

  /** Each start adds a line with the pod's name and its process id. */
  const noting = (more: object = {}) =>
    shell(`echo $HOSTNAME $$$$ >> ${starts}; trap exit TERM; while :; do sleep 1 & wait; done`, more);
  const linesOf = async (path: string) => (await readFile(path, 'utf8').catch(() => '')).split('\n').filter(Boolean);
  const isAlive = (line: string) => existsSync(`/proc/${line.split(' ')[1]}`);
  const report = () => createClient(BackupService, cluster.client.channel).describeRestore({});

  beforeAll(async () => {
    const env = { ...QUICK_VOLUMES, BERTH_NODE_CPU: '4', BERTH_SLUG_SWEEP_PERIOD: '200ms', BERTH_VOLUME_IMAGES: 'off' };
    [first, etcd] = await Promise.all([startCluster({ env }), startServer('etcd')]);
    cluster = first;
    [file = '', starts = '', runs = ''] = ['monday.backup', 'starts', 'runs'].map((name) => join(first.home, name));
  });
  afterAll(async () => {
    if (cluster !== first) await cluster.close();
    await Promise.all([first.close(), etcd.close()]);
  });

  test('a backup is made while it runs, by an administrator only, and shows no secret in the store', async () => {
    const checkout = await startCheckout(cluster);
    await checkout.berth('app', 'create', 'shop');
    await checkout.berth('config', 'set', '-a', 'shop', `TOKEN=${SECRET}`);
    const pushed = await checkout.push({ Procfile: 'web: node server.js', 'server.js': serverSaying('hello') });
    expect(pushed.code, pushed.output).toBe(0);
    const step = (name: string, script: string) => ({ name, commands: [{ script }] });
    const steps = [step('wait', `until [ -e ${runs} ]; do sleep 0.1; done`), step('count', `echo ran >> ${runs}`)];
    await applyAll(
      cluster,
      deploymentManifest('web', 1, [noting()]),
      podManifest('gone', [noting()], {}, { app: 'gone' }),
      {
        apiVersion: 'berth/v1',
        kind: 'Operation',
        metadata: { name: 'once' },
        spec: { nodes: ['node-1'], input: SECRET, steps },
      },
    );
    await Promise.all([readyPods(cluster, 'web', 1), readyPods(cluster, 'gone', 1)]);

    const { stdout, stderr } = await cluster.berth('backup', file);
    expect(stdout, stderr).toMatch(/Wrote the backup of .* \d+ records and \d files? of apps/);
    expect(stderr).not.toContain('lacks the slugs');
    expect((await stat(file)).mode & 0o777).toBe(0o600);
    expect(await refusalOf(cluster, 'backup', file)).toContain('exists; --overwrite');
    expect((await readFile(join(cluster.home, 'storage', 'data.mdb'))).includes(SECRET)).toBe(false);

    const access = { case: 'scope', value: { tenant: 'acme' } } as const;
    const { token } = await createClient(TokenService, cluster.client.channel).createToken({ subject: 'ann', access });
    const refused = await runBerth({ ...cluster.env, BERTH_TOKEN: token }, ['backup', `${file}.2`]);
    expect(refused.stderr).toContain("needs an administrator's token");
    expect((await readdir(cluster.home)).filter((name) => name.startsWith('monday'))).toEqual(['monday.backup']);
  });

  test('life goes on: an operation ends, a node joins, pods and a volume come and one goes', async () => {
    await writeFile(runs, '');
    await expect.poll(async () => (await cluster.client.get(kinds.Operation, 'once'))?.status?.phase).toBe('Succeeded');
    await cluster.client.delete(kinds.Pod, 'gone');
    await cluster.kill('SIGTERM');
    cluster = await upAgain(first, 2);
    const large = noting({ resources: { requests: { cpu: '3' } } });
    const spec = { nodeSelector: { 'kubernetes.io/hostname': 'node-2' } };
    const doomed = { apiVersion: 'storage.k8s.io/v1', kind: 'StorageClass', metadata: { name: 'doomed' } };
    await applyAll(
      cluster,
      { ...doomed, provisioner: 'berth/local', reclaimPolicy: 'Delete', parameters: { volumeType: 'Directory' } },
      deploymentManifest('web', 2, [noting()]),
      setManifest('db', large, { spec, claim: { storageClassName: 'doomed' } }),
    );
    await Promise.all([readyPods(cluster, 'web', 2), readyPods(cluster, 'db', 1)]);
    await writeFile(join((await volumeOf(cluster, 'data-db-0')).path, 'rows'), 'newer than the backup');
    await expect.poll(() => cluster.client.get(kinds.Pod, 'gone')).toBeUndefined();
    await expect.poll(() => linesOf(starts)).toHaveLength(4);
    startsBefore = await linesOf(starts);
    expect(await refusalOf(cluster, 'restore', file)).toContain('Berth is running in');
    await cluster.kill('SIGTERM');
  });

  test('a damaged file, and a store that holds data, are refused before anything is written', async () => {
    await writeFile(`${file}.cut`, (await readFile(file)).subarray(0, -1));
    expect(await refusalOf(cluster, 'restore', `${file}.cut`, '--store', etcd.url)).toContain('damaged: it ends early');
    expect(
      await closing(new Etcd3({ hosts: etcd.url.replace('etcd:', 'http:') }))
        .getAll()
        .count(),
    ).toBe(0);
    expect(await refusalOf(cluster, 'restore', file)).toContain('holds data; --replace');
  });

  test('restored to etcd it is paused, and what is newer is reported, running and charged', async () => {
    for (const lost of ['storage', 'api', 'cluster.keys']) await rm(join(cluster.home, lost), { recursive: true });
    await succeed(cluster, 'restore', file, '--store', etcd.url);
    await cluster.close();
    cluster = await upAgain(first, 2, { BERTH_STORE: etcd.url });
    await expect.poll(async () => (await report()).awaited).toEqual([]);

    const status = await succeed(cluster, 'restore', '--status');
    expect(status).toContain('are paused');
    expect(status).toMatch(/Pod +default\/db-0 +node-2 +keeps running/);
    expect(status).toMatch(/Pod +default\/web-\S+ +node-\d +may be stopped: Deployment web goes back to 1 of its 2/);
    expect(status).toMatch(/Pod +default\/gone +<none> +is on no node, and will be started/);
    expect(status).toMatch(/PersistentVolume +pvc-\S+ +node-2 +is kept with its data, for default\/data-db-0/);
    expect(status).toMatch(/Operation +once +<none> .* cancelled for good/);

    await Promise.all([readyPods(cluster, 'web', 2), readyPods(cluster, 'db', 1)]);
    const rival = shell('sleep 600', { resources: { requests: { cpu: '2' } } });
    await applyAll(cluster, podManifest('rival', [rival], { nodeSelector: { 'kubernetes.io/hostname': 'node-2' } }));
    expect((await cluster.berth('why', 'rival')).stdout).toMatch(/cpu/);
    expect(await refusalOf(cluster, 'run', '--', 'true')).toContain('paused after a restore');
    expect(await linesOf(starts)).toEqual(startsBefore);
    expect(startsBefore.filter((line) => !isAlive(line))).toEqual([expect.stringMatching(/^gone /)]);

    const stored = Object.values(
      await closing(new Etcd3({ hosts: etcd.url.replace('etcd:', 'http:') }))
        .getAll()
        .strings('latin1'),
    );
    expect([stored.join().includes('db-0'), stored.join().includes(SECRET)]).toEqual([true, false]);
  });

  test('the release does what it says, and the operation does not run again', async () => {
    expect(await succeed(cluster, 'restore', '--release')).toMatch(/ON RELEASE[\s\S]*db-0/);
    await Promise.all([readyPods(cluster, 'web', 1), readyPods(cluster, 'gone', 1)]);
    await expect
      .poll(() =>
        startsBefore
          .filter(isAlive)
          .map((line) => line.split(/[- ]/)[0])
          .sort(),
      )
      .toEqual(['db', 'web']);
    expect((await cluster.client.get(kinds.Pod, 'rival'))?.spec?.nodeName).toBe('');
    expect(await refusalOf(cluster, 'operation', 'retry', 'once')).toContain('may have run after the backup');
    expect(await linesOf(runs)).toEqual(['ran']);

    const { path, name } = await volumeOf(cluster, 'data-db-0');
    await cluster.client.delete(kinds.Pod, 'db-0');
    await cluster.client.delete(kinds.PersistentVolumeClaim, 'data-db-0');
    await expect
      .poll(async () => (await cluster.client.get(kinds.PersistentVolume, name))?.status?.phase)
      .toBe('Released');
    expect(await readFile(join(path, 'rows'), 'utf8')).toBe('newer than the backup');
    await expect
      .poll(() => cluster.client.get(kinds.Pod, 'rival'))
      .toMatchObject({ spec: { nodeName: 'node-2' }, status: { phase: 'Running' } });
  });

  test('the same backup restored again is a later epoch still, which the agents follow', async () => {
    await cluster.kill('SIGTERM');
    await succeed(first, 'restore', file);
    await cluster.close();
    cluster = await upAgain(first, 2);
    await expect.poll(async () => (await report()).findings.map(({ name }) => name)).toContain('rival');
    await cluster.client.delete(kinds.Pod, 'rival');
    await expect.poll(() => cluster.client.get(kinds.Pod, 'rival')).toBeUndefined();
  });

  test('on a new machine the app runs again from the backup alone', async () => {
    const home = await temporaryFolder();
    const env = environmentFor(home, QUICK_VOLUMES);
    expect((await runBerth(env, ['restore', file])).code).toBe(0);
    closing({ close: () => runBerth(env, ['down']) });
    const fresh = closing(await upAgain({ ...first, env }, 1));
    const backups = createClient(BackupService, fresh.client.channel);
    await expect.poll(() => backups.releaseRestore({}).catch(String)).toBeTypeOf('object');
    const [host = ''] = (await fresh.client.get(kinds.App, 'shop'))?.status?.hosts ?? [];
    await expect
      .poll(async () => (await fetchThrough(fresh.httpPort(), host).catch(() => undefined))?.body)
      .toContain(SECRET);
  });
});
