import { execFileSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { mkdtempSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { getPriority, tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { create } from '@bufbuild/protobuf';
import { connect as connectNats } from 'nats';
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { VolumeService } from '../../../gen/berth/v1/volume_service_pb.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { isBackupOver } from '../../../libs/model/volumes/backup-runs.ts';
import { resticFeatures } from '../../../libs/transport/restic/program.ts';
import { createClient } from '../../../libs/transport/rpc/client.ts';
import { claimManifest, PATIENTLY } from '../../support/claims.ts';
import { runBerth } from '../../support/cluster.ts';
import { applyAll } from '../../support/pods.ts';
import { S3_KEYS, startS3 } from '../../support/s3.ts';
import { succeed, volumeOf } from '../../support/volumes.ts';
import { notIsolated } from '../containers/isolation.ts';
import { useFleet } from '../disks/fleet.ts';
import { DESCRIBE, ENTRY_KINDS, treeScript } from '../disks/random-tree.ts';
import { makeCheapRepository } from './cheap-repository.ts';
import { ofEachProcess, resticAlone, stopOnceLocked } from './restic.ts';

// The bus must be NATS, for a test to listen to it.
vi.hoisted(() => {
  process.env.TEST_CLUSTER = 'separate';
  process.env.RESTIC_KEY_HINT = 'of the machine';
});

const SEED = Number(process.env.TEST_SEED ?? 1);
const PASSPHRASE = 'correct horse battery';

describe.skipIf(notIsolated)(`backups (seed ${SEED})`, () => {
  const top = mkdtempSync(join(tmpdir(), 'berth-backups-'));
  const [to, key] = [join(top, 'target'), join(top, 'key')];
  afterAll(() => rmSync(top, { recursive: true }));
  const { cluster, restart, output } = useFleet();
  const onBus: Buffer[] = [];

  beforeAll(async () => {
    for (const claim of ['tree', 'kept']) makeCheapRepository(join(to, 'default', claim), PASSPHRASE);
    writeFileSync(key, `\ufeff${PASSPHRASE}\r\n`);
    const nats = await connectNats({ servers: cluster().natsUrl });
    nats.subscribe('>', { callback: (_error, { data }) => void onBus.push(Buffer.from(data)) });
    await Promise.all([restart('n1'), restart('n2', '--volume-images', 'off')]);
    await putSecret('keys', { passphrase: `${PASSPHRASE}\n`, ...S3_KEYS });
    return () => nats.close();
  });

  const putSecret = (name: string, stringData: Record<string, string>) =>
    cluster().client.apply([create(kinds.Secret.schema, { metadata: { name }, stringData })]);
  const bash = (script: string, cwd: string) => execFileSync('bash', ['-ec', script], { cwd, encoding: 'utf8' });
  const secretNames = async () => (await cluster().client.list(kinds.Secret)).map(({ metadata }) => metadata.name);

  /** restic keeps neither the times nor the extended attributes of the top folder. */
  const treeAt = (data: string) =>
    bash(DESCRIBE, dirname(data))
      .split('\n')
      .filter((line) => !/^\.(\/raw-link)?: /.test(line));

  async function putClaim(name: string, node: string, spec: object = {}, storage = '32Mi') {
    const { metadata, spec: wanted } = claimManifest(name, node, storage, spec);
    await cluster().client.apply([create(kinds.PersistentVolumeClaim.schema, { metadata, spec: wanted })]);
  }

  const failureOf = (claim: string) =>
    vi.waitUntil(async () => {
      const { state, message } = (await volumeFor(claim))?.status?.data ?? {};
      return state === 'Failed' && message;
    }, PATIENTLY);

  const volumeFor = async (claim: string) =>
    (await cluster().client.list(kinds.PersistentVolume)).find(({ spec }) => spec.claimRef?.name === claim);

  async function backUp(claim: string, spec: object = {}) {
    const { client } = cluster();
    const name = `run-${randomBytes(3).toString('hex')}`;
    const target = { to, secretName: 'keys' };
    await client.create(
      create(kinds.Backup.schema, { metadata: { name }, spec: { claims: [claim], target, ...spec } }),
    );
    return vi.waitUntil(async () => {
      const backup = await client.get(kinds.Backup, name);
      return isBackupOver(backup) && backup.status;
    }, PATIENTLY);
  }

  test('a random tree comes back, by Berth and by restic alone, past a killed agent', async () => {
    await putClaim('tree', 'n1');
    const { path } = await volumeOf(cluster(), 'tree');
    const repository = join(to, 'default/tree');
    bash(
      treeScript(
        SEED,
        'backup',
        ENTRY_KINDS.filter((kind) => kind !== 'socket'),
        ['file', 'empty'],
      ),
      dirname(path),
    );
    // restic 0.14 keeps neither a link's extended attributes, nor a target that is not UTF-8.
    bash(
      `find . -type l -lname '*[! -~]*' -delete; find . -type l -exec setfattr -h -x trusted.note {} + 2>&- || true
      ln -s $'caf\\xe9' raw-link; chown 12:34 .; chmod 2750 .`,
      path,
    );
    const tree = treeAt(path);

    const byHand = cluster().berth('volume', 'backup', 'tree', '--to', to, '--passphrase-file', key);
    const pid = await stopOnceLocked(repository);
    expect([...ofEachProcess('cmdline').values()].join()).not.toContain(PASSPHRASE);
    expect(ofEachProcess('environ').get(pid)).not.toContain('of the machine');
    expect(getPriority(pid)).toBeGreaterThan(getPriority());
    await restart('n1');
    const { stdout, stderr } = await byHand;
    expect(stdout, stderr).toMatch(/^tree backed up as [0-9a-f]{8} /);
    expect(stderr.includes('"/raw-link" is not UTF-8')).toBe(!(await resticFeatures()).keepsRawLinks);
    expect(ofEachProcess('environ').get(pid) ?? '').toBe('');
    expect([readdirSync(join(repository, 'snapshots')).length, readdirSync(join(repository, 'locks'))]).toEqual([
      1,
      [],
    ]);
    resticAlone(repository, key, 'restore', 'latest', '--target', join(top, 'data'));
    const butHoles = (lines: string[]) => lines.filter((line) => !/has holes$|^\d+ \.\//.test(line));
    expect(butHoles(treeAt(join(top, 'data')))).toEqual(butHoles(tree));

    await succeed(
      cluster(),
      'volume',
      'restore',
      'tree',
      'copy',
      '--from-backup',
      to,
      '--passphrase-file',
      key,
      '--node',
      'n1',
    );
    const copy = await volumeOf(cluster(), 'copy');
    expect(treeAt(copy.path)).toEqual(tree);
    expect(statSync(copy.path)).toMatchObject({ uid: 12, gid: 34, mode: 0o42750 });
    await expect.poll(secretNames).toEqual(['keys']);

    const fromBackup = { target: { to, secretName: 'keys' }, namespace: 'default', claim: 'tree' };
    await Promise.all([putClaim('live', 'n2', { fromBackup }), putClaim('small', 'n1', { fromBackup }, '16Mi')]);
    expect(await failureOf('live')).toContain('is a device node');
    expect(
      bash('find . -type b,c', cluster().home)
        .split('\n')
        .filter((line) => line.includes('n2')),
    ).toEqual([]);
    expect(await failureOf('small')).toContain('needs a claim of 32Mi');
    for (const name of ['live', 'small'])
      await cluster().client.delete(kinds.PersistentVolumeClaim, name, { deleteData: true });
  });

  test("a later backup reads only what changed, and retention removes only its policy's of its volume", async () => {
    await putClaim('kept', 'n1');
    const { path } = await volumeOf(cluster(), 'kept');
    const repository = join(to, 'default/kept');
    const bytes = 12 * 2 ** 20;
    writeFileSync(join(path, 'still'), Buffer.alloc(bytes, 'x'));
    const writtenAtMs = Date.now();
    // A file that changes as its snapshot is taken is read again, and objects' times are in whole seconds.
    await vi.waitUntil(() => Date.now() - writtenAtMs > 1_000, PATIENTLY);
    const [agent] = [...ofEachProcess('cmdline')].find(([, text]) => text.includes('--node-name\0n1'));
    // A process's count includes its children that have ended.
    const bytesRead = () => Number(/rchar: (\d+)/.exec(readFileSync(`/proc/${agent}/io`, 'utf8'))[1]);
    const atFirst = bytesRead();
    const byHand = await backUp('kept');
    const afterOne = bytesRead();
    const ofPolicy = { policy: 'nightly', retention: { last: 1 } };
    await backUp('kept', ofPolicy);
    const last = await backUp('kept', ofPolicy);
    expect(last).toMatchObject({ phase: 'Succeeded', warning: '' });
    expect(afterOne - atFirst).toBeGreaterThan(bytes);
    expect(bytesRead() - afterOne).toBeLessThan(bytes);

    await cluster().client.delete(kinds.PersistentVolumeClaim, 'kept', { deleteData: true });
    await expect.poll(() => volumeFor('kept'), PATIENTLY).toBeUndefined();
    await expect.poll(() => cluster().client.get(kinds.PersistentVolumeClaim, 'kept'), PATIENTLY).toBeUndefined();
    await putClaim('kept', 'n1');
    await volumeOf(cluster(), 'kept');
    const ofEmpty = await backUp('kept', ofPolicy);
    expect(ofEmpty.warning).toContain('backups of an earlier volume');
    const { stderr } = await cluster().berth('volume', 'backups', 'kept', '--from', to, '--secret', 'keys');
    expect(stderr).toContain(`--snapshot ${last.claims[0].snapshot.slice(0, 8)}`);
    const ids = [byHand, last, ofEmpty].map(({ claims }) => claims[0].snapshot.slice(0, 8));
    expect(
      readdirSync(join(repository, 'snapshots'))
        .map((id) => id.slice(0, 8))
        .sort(),
    ).toEqual([...ids].sort());
  });

  test('a bucket holds a block volume and an empty folder, and a mended Secret ends a failure', async () => {
    const s3 = await startS3();
    onTestFinished(s3.close);
    const target = { to: s3.url, secretName: 'keys' };
    await Promise.all([putClaim('raw', 'n1', { volumeMode: 'Block' }, '4Mi'), putClaim('empty', 'n2')]);
    const bytes = randomBytes(4 * 2 ** 20);
    writeFileSync((await volumeOf(cluster(), 'raw')).path, bytes);
    await volumeOf(cluster(), 'empty');
    const env = { ...cluster().env, ...S3_KEYS };
    const [raw, empty] = await Promise.all([
      runBerth(env, ['volume', 'backup', 'raw', '--to', s3.url, '--passphrase-file', key]),
      backUp('empty', { target }),
    ]);
    expect([raw.code, empty.phase], raw.stderr + empty.message).toEqual([0, 'Succeeded']);

    const { listBackups } = createClient(VolumeService, cluster().client.channel);
    const list = (url: string, keys = S3_KEYS) => {
      const entries = Object.entries({ passphrase: PASSPHRASE, ...keys }).map(([name, text]) => [
        name,
        Buffer.from(text),
      ]);
      return listBackups({
        source: { target: { to: url }, namespace: 'default', claim: 'raw' },
        secretData: Object.fromEntries(entries),
      });
    };
    expect((await list(s3.url)).backups).toMatchObject([{ volumeBytes: BigInt(bytes.length), volumeMode: 'Block' }]);
    await expect(list(`${s3.url}-absent`)).rejects.toThrow('no such bucket');
    await expect(list(s3.url, { ...S3_KEYS, AWS_SECRET_ACCESS_KEY: 'mistaken' })).rejects.toThrow('were refused');

    await putSecret('mended', { passphrase: 'mistaken', ...S3_KEYS });
    const from = (claim: string, secretName = 'keys') => ({
      target: { ...target, secretName },
      namespace: 'default',
      claim,
    });
    await putClaim('raw-copy', 'n1', { volumeMode: 'Block', fromBackup: from('raw', 'mended') }, '4Mi');
    await putClaim('not-raw', 'n1', { fromBackup: from('raw') });
    await putClaim('empty-copy', 'n1', { fromBackup: from('empty') });
    expect(await failureOf('raw-copy')).toContain('wrong passphrase');
    await putSecret('mended', { passphrase: PASSPHRASE, ...S3_KEYS });
    expect(await failureOf('not-raw')).toContain('needs the volumeMode Block');
    expect(readFileSync((await volumeOf(cluster(), 'raw-copy')).path).equals(bytes)).toBe(true);
    expect(readdirSync((await volumeOf(cluster(), 'empty-copy')).path)).toEqual([]);
    await cluster().client.delete(kinds.PersistentVolumeClaim, 'not-raw', { deleteData: true });

    // A tenant does the same in a bucket that its plan lists, and its restore is confined even in a plain folder.
    const plan = {
      apiVersion: 'berth/v1',
      kind: 'Plan',
      metadata: { name: 'small' },
      spec: { default: true, backupTargets: [s3.url] },
    };
    const namespace = { apiVersion: 'v1', kind: 'Namespace', metadata: { name: 'shop' }, spec: { owner: 'acme' } };
    const now = {
      apiVersion: 'storage.k8s.io/v1',
      kind: 'StorageClass',
      metadata: { name: 'now' },
      provisioner: 'berth/local',
      volumeBindingMode: 'Immediate',
      parameters: { volumeType: 'Directory' },
    };
    await cluster().client.patch(kinds.Node, 'n1', { spec: { unschedulable: true } });
    await applyAll(cluster(), plan, namespace, now);
    const BERTH_TOKEN = (await succeed(cluster(), 'token', 'create', 'dev', '--tenant', 'acme')).trim();
    const asTenant = (...args: string[]) =>
      runBerth({ ...env, BERTH_TOKEN }, ['volume', ...args, '-n', 'shop', '--passphrase-file', key]);
    const pathIn = (name: string) =>
      vi.waitUntil(async () => {
        const data = (await volumeFor(name))?.status?.data;
        expect(data?.state, data?.message).not.toBe('Failed');
        return data?.path;
      }, PATIENTLY);
    const spec = { storageClassName: 'now', resources: { requests: { storage: '8Mi' } } };
    await cluster().client.create(
      create(kinds.PersistentVolumeClaim.schema, { metadata: { namespace: 'shop', name: 'orders' }, spec }),
    );
    writeFileSync(join(await pathIn('orders'), 'order'), 'one');
    expect(await asTenant('backup', 'orders', '--to', s3.url)).toMatchObject({ code: 0 });
    expect((await asTenant('backups', 'default/raw', '--from', s3.url)).stderr).toContain('must be shop');
    expect(await asTenant('restore', 'orders', 'again', '--from-backup', s3.url, '--class', 'now')).toMatchObject({
      code: 0,
    });
    expect(readFileSync(join(await pathIn('again'), 'order'), 'utf8')).toBe('one');
    await expect.poll(async () => (await secretNames()).sort()).toEqual(['keys', 'mended']);

    const said = [
      Buffer.concat(onBus).toString('latin1'),
      output(),
      JSON.stringify(await cluster().client.list(kinds.Event), (_key, value) =>
        typeof value === 'bigint' ? 0 : value,
      ),
    ];
    expect(said.map((text) => /volume\.backup|volume not ready|BackedUp/i.test(text))).toEqual([true, true, true]);
    for (const secret of [PASSPHRASE, ...Object.values(S3_KEYS)])
      expect(said.map((text) => text.includes(secret))).toEqual([false, false, false]);
  });
});
