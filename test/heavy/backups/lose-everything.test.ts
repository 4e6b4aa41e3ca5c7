import { execFile } from 'node:child_process';
import { mkdir, mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { VolumeService } from '../../../gen/berth/v1/volume_service_pb.ts';
import { type BerthClient, connect } from '../../../libs/client/berth/client.ts';
import { backupPolicyHealth } from '../../../libs/model/health/backup-health.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { createClient } from '../../../libs/transport/rpc/client.ts';
import { serverSaying } from '../../support/apps.ts';
import { runBerth } from '../../support/cluster.ts';
import { environmentFor } from '../../support/deployments.ts';
import { shell } from '../../support/pods.ts';
import { S3_KEYS, type S3Server, serveOverTls, startS3 } from '../../support/s3.ts';
import { setManifest } from '../../support/volumes.ts';
import { createNetwork, type Machine, type Network, notIsolated, succeed } from '../fleet/machines.ts';

const PASSPHRASE = 'for the control plane';
const SETTINGS = { BERTH_VOLUME_RETRY: '300ms', BERTH_NODE_CPU: '4' };

const secret = (name: string, stringData: object) => ({
  apiVersion: 'v1',
  kind: 'Secret',
  metadata: { namespace: 'ops', name },
  stringData,
});

describe.skipIf(notIsolated)('every machine is lost', () => {
  let network: Network;
  let s3: S3Server;
  let https: Awaited<ReturnType<typeof serveOverTls>>;
  let client: BerthClient;
  let server: Machine;
  let originals: string[];
  let [folder, to, passphraseFile] = ['', '', ''];

  const berth = (...args: string[]) => succeed(server.berth(args));
  const apply = (...objects: object[]) =>
    succeed(server.berth(['apply', '-f', '-'], { input: objects.map((each) => JSON.stringify(each)).join('\n---\n') }));
  /** Each start of a pod adds a line with its name and what it found in its volume. */
  const starts = async () =>
    (await readFile(join(folder, 'starts'), 'utf8').catch(() => '')).split('\n').filter(Boolean);
  const replicasOfDb = async () =>
    (await createClient(VolumeService, client.channel).listCopies({})).volumes
      .find(({ claim }) => claim === 'default/data-db-0')
      ?.replicas.map(({ state }) => state);
  const policy = () => client.get(kinds.BackupPolicy, 'nightly', 'ops');
  const backupsInBucket = async () =>
    (await (await s3.client.fetch(`${s3.url}?list-type=2`)).text()).match(/[^>]*\/snapshots\/\w+/g);
  const answerOfApp = async () => JSON.parse(await server.fetch('shop.example'));

  async function addMachine(name: string): Promise<Machine> {
    const machine = await network.add(name);
    machine.configure(SETTINGS);
    return machine;
  }

  async function joinAgent(name: string): Promise<Machine> {
    const agent = await addMachine(name);
    await agent.start('agent', '--join', (await berth('token', 'create', '--join')).trim());
    return agent;
  }

  beforeAll(async () => {
    [network, folder] = await Promise.all([createNetwork(19), mkdtemp(join(tmpdir(), 'berth-operator-'))]);
    s3 = await startS3('backups', '10.78.19.1');
    https = await serveOverTls(s3, folder);
    [to, passphraseFile] = [`s3:${https.url}/prod`, join(folder, 'passphrase')];
    await writeFile(passphraseFile, `${PASSPHRASE}\n`);
  });
  afterAll(async () => {
    client?.close();
    https?.close();
    await Promise.all([network?.close(), s3?.close()]);
    await rm(folder, { recursive: true, force: true });
  });

  test('a policy backs up the control plane and a replicated volume, and then nothing else is left', async () => {
    server = await addMachine('s1');
    await server.serve();
    const agent = await joinAgent('n1');
    client = await connect({ home: server.home });
    const code = join(folder, 'shop');
    await mkdir(code);
    await writeFile(join(code, 'Procfile'), 'web: node server.js');
    await writeFile(join(code, 'server.js'), serverSaying('hello'));
    const noting = shell(`echo "$HOSTNAME:$(cat data/rows)" >> ${folder}/starts; trap exit TERM; sleep 600 & wait`);
    await apply(
      { apiVersion: 'v1', kind: 'Namespace', metadata: { name: 'ops' } },
      secret('bucket', { passphrase: 'for the volumes', ...S3_KEYS, 'ca.crt': await readFile(https.caFile, 'utf8') }),
      secret('control-plane', { passphrase: PASSPHRASE }),
      {
        apiVersion: 'storage.k8s.io/v1',
        kind: 'StorageClass',
        metadata: { name: 'twice' },
        provisioner: 'berth/local',
        parameters: { copies: '2', copyInterval: '1s' },
      },
      setManifest('db', noting, { claim: { storageClassName: 'twice' } }),
      setManifest('cache', noting, { spec: { nodeSelector: { 'kubernetes.io/hostname': 'n1' } } }),
      { apiVersion: 'berth/v1', kind: 'App', metadata: { name: 'shop' }, spec: { domains: ['shop.example'] } },
    );
    await berth('app', 'deploy', code, '-a', 'shop');
    await expect.poll(async () => (await starts()).sort()).toEqual(['cache-0:', 'db-0:']);
    await expect.poll(replicasOfDb).toEqual(['Current']);

    const target = { to, secretName: 'bucket' };
    const ours = { apiVersion: 'berth/v1', metadata: { namespace: 'ops', name: 'nightly' } };
    const picks = { selector: { matchLabels: { app: 'db' } }, namespaceSelector: {} };
    const spec = { ...picks, schedule: '0 0 29 2 *', target, controlPlane: { secretName: 'control-plane' } };
    await apply({ ...ours, kind: 'BackupPolicy', spec });
    await expect.poll(async () => (await policy())?.status?.lastBackupTime).toBeTruthy();

    // The control plane's backup knows nothing of this one.
    await berth('exec', 'db-0', '--', 'sh', '-c', 'echo newest > data/rows; sync data/rows');
    await apply({ ...ours, kind: 'Backup', spec: { claimNamespace: 'default', claims: ['data-db-0'], target } });
    await expect.poll(async () => (await client.get(kinds.Backup, 'nightly', 'ops'))?.status?.phase).toBe('Succeeded');
    expect(await berth('volume', 'list')).toMatch(/data-db-0 .* (s1|n1) \(\d+s old\) +\d+s ago +never/);

    client.close();
    for (const machine of [server, agent]) {
      await machine.running().stop('SIGKILL');
      await succeed(machine.berth(['down']));
      await rm(machine.home, { recursive: true });
    }
    await rm(join(folder, 'starts'));
    originals = await backupsInBucket();
  });

  test('restic alone fetches a file that Berth takes, and the bucket restores only with its keys, its CA and the passphrase', async () => {
    const file = join(folder, 'berth.backup');
    const env = { PATH: process.env.PATH, ...S3_KEYS };
    const flags = ['--no-cache', '--cacert', https.caFile, '-r', `${to}/_control-plane`, '-p', passphraseFile];
    const dump = [...flags, 'dump', 'latest', '/berth.backup'];
    await writeFile(file, (await promisify(execFile)('restic', dump, { env, encoding: 'buffer' })).stdout);
    const restore = (from: string, variables = {}, ...more: string[]) =>
      runBerth(environmentFor(join(folder, 'home'), variables), ['restore', from, ...more]);
    const noKeys = { AWS_ACCESS_KEY_ID: '', AWS_SECRET_ACCESS_KEY: '' };
    expect((await restore(to, { ...noKeys, BERTH_PASSPHRASE: PASSPHRASE })).stderr).toContain("give the bucket's keys");
    expect((await restore(to, { ...S3_KEYS, BERTH_PASSPHRASE: PASSPHRASE })).stderr).toMatch(
      /cannot reach.*certificate/,
    );
    const trusting = { ...S3_KEYS, AWS_CA_BUNDLE: https.caFile };
    expect((await restore(to, { ...trusting, BERTH_PASSPHRASE: 'for the volumes' })).stderr).toContain(
      'wrong passphrase',
    );
    const restored = await succeed(restore(file));
    expect(restored).toMatch(/^Restored the backup of .* [1-9]\d* files? of apps/);
    expect(await succeed(restore(to, trusting, '--passphrase-file', passphraseFile, '--replace'))).toBe(restored);
  });

  test('new machines at new addresses come back from the bucket and the passphrase', async () => {
    server = await addMachine('s2');
    server.configure(S3_KEYS);
    await server.serve('--etcd', '--restore', to, '--passphrase-file', passphraseFile, '--bucket-ca', https.caFile);
    client = await connect({ home: server.home });
    expect((await server.berth(['restore', '--volumes'])).stderr).toMatch(
      /known yet of what runs on n1, s1.*--nodes-are-gone/,
    );
    expect(await berth('restore', '--nodes-are-gone')).toMatch(/^node\/n1 deleted.*\nnode\/s1 deleted.*$/);
    await joinAgent('n1');

    const uidOfDb = async () => (await client.get(kinds.PersistentVolumeClaim, 'data-db-0'))?.metadata?.uid;
    const before = await uidOfDb();
    const noBackup = /data-cache-0 +missing on n1 +not restored: no BackupPolicy picks it/;
    const onNewMachine = async () =>
      (await client.list(kinds.PersistentVolume))
        .filter(({ spec, status }) => spec?.allocation?.node === 'n1' && status?.phase === 'Bound')
        .map(({ status }) => status?.data?.state);
    await expect.poll(async () => new Set(await onNewMachine())).toEqual(new Set(['Missing']));
    await expect.poll(replicasOfDb).not.toEqual(['Current']);
    const preview = await berth('restore', '--volumes');
    expect(preview).toMatch(noBackup);
    expect(preview).toMatch(/data-db-0 +(lost with s1|missing on n1) +gets [0-9a-f]{8} of /);
    expect(await uidOfDb()).toBe(before);

    const restored = await server.berth(['restore', '--volumes', '--yes']);
    expect([restored.code, restored.stderr]).toEqual([1, expect.stringContaining('1 claim not restored')]);
    const after = await uidOfDb();
    expect(after).not.toBe(before);
    expect((await server.berth(['restore', '--volumes', '--yes'])).stdout).not.toContain('data-db-0');
    expect([await uidOfDb(), await starts()]).toEqual([after, []]);

    const { fromBackup } = (await client.get(kinds.PersistentVolumeClaim, 'data-db-0')).spec;
    expect([fromBackup.policy, fromBackup.target]).toEqual(['ops/nightly', undefined]);

    const released = await server.berth(['restore', '--release']);
    expect([released.code, released.stderr]).toEqual([0, expect.stringContaining(`NO BACKUPS ARE MADE to ${to}`)]);
    await expect.poll(starts, { timeout: 120_000 }).toEqual(['db-0:newest']);
    await expect.poll(answerOfApp).toMatchObject({ text: 'hello' });
    await expect.poll(replicasOfDb).toEqual(['Current']);
    expect(await client.list(kinds.Secret, { namespace: 'default' })).not.toContainEqual(
      expect.objectContaining({ data: expect.objectContaining({ passphrase: expect.anything() }) }),
    );
    const resources = { requests: { storage: '32Mi' } };
    const asFirstWritten = { accessModes: ['ReadWriteOnce'], resources };
    await apply({
      apiVersion: 'v1',
      kind: 'PersistentVolumeClaim',
      metadata: { name: 'data-db-0', labels: { app: 'db' } },
      spec: asFirstWritten,
    });
    expect(await starts(), 'the claim without a backup was not given an empty volume').toEqual(['db-0:newest']);
  });

  test('the new cluster writes nothing to the bucket until it is said to replace the old one', async () => {
    const recordOfDb = async () => {
      const { spec } = await client.get(kinds.PersistentVolumeClaim, 'data-db-0');
      return (await client.get(kinds.PersistentVolume, spec.volumeName)).status.backups[0];
    };
    await expect.poll(async () => (await recordOfDb())?.backupProblem).toContain('--resume-backups');
    expect((await server.berth(['doctor'])).stdout).toMatch(/BackupPolicy ops\/nightly has failed: its target is held/);
    expect((await server.berth(['volume', 'backup', 'data-db-0'])).stderr).toContain('its target is held');
    await expect.poll(async () => (await client.list(kinds.Backup)).every(({ status }) => status?.recorded)).toBe(true);
    expect(await backupsInBucket()).toEqual(originals);

    await berth('restore', '--resume-backups');
    await expect.poll(backupsInBucket, { interval: 500 }).toHaveLength(originals.length + 2);
    await expect.poll(async () => backupPolicyHealth(await policy()).word).toBe('Scheduled');
  });
});
