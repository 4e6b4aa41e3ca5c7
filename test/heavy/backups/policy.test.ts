import { execFile } from 'node:child_process';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { expect, onTestFailed, test } from 'vitest';
import { connect } from '../../../libs/client/berth/client.ts';
import { parseObjects } from '../../../libs/decisions/manifest/read.ts';
import { backupPolicyHealth } from '../../../libs/model/health/backup-health.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { PATIENTLY } from '../../support/claims.ts';
import { useCluster } from '../../support/cluster.ts';
import { closing, temporaryFolder } from '../../support/services.ts';
import { makeCheapRepository } from './cheap-repository.ts';

const PASSPHRASE = 'correct horse battery staple';
const cluster = useCluster({ env: { BERTH_VOLUME_RETRY: '200ms', BERTH_BACKUP_GIVE_UP_AFTER: '30s' } });

const sh = (script: string) => ({ command: ['sh', '-ec', script] });
const manifest = (kind: keyof typeof kinds, name: string, rest: object) => {
  const { apiVersion, namespaced } = kinds[kind];
  const metadata = { name, namespace: namespaced ? 'shop' : undefined };
  return parseObjects(JSON.stringify({ apiVersion, kind, metadata, ...rest }))[0];
};

test("a tenant's policy backs up two claims between its hooks, keeps what it says, and tests it within the quota", async () => {
  const { client: admin, berth, home } = cluster();
  onTestFailed(async () => console.log((await berth('get', 'pvc,pods,backups,events', '-A')).stdout));
  const to = await temporaryFolder();
  const resources = { limits: { cpu: '500m', memory: '64Mi' } };
  const plan = (storage: string) =>
    manifest('Plan', 'small', {
      spec: { default: true, resources, roles: ['exec-allow'], backupTargets: [to], hard: { storage } },
    });
  await admin.apply([plan('128Mi'), manifest('Namespace', 'shop', { spec: { owner: 'acme' } })]);
  const token = (await berth('token', 'create', 'ann', '--tenant', 'acme')).stdout.trim();
  const tenant = closing(await connect({ home, token }));

  const claims = ['data', 'wal'];
  for (const claim of claims) makeCheapRepository(join(to, 'shop', claim), PASSPHRASE);
  const volumeMounts = claims.map((name) => ({ name, mountPath: `/${name}` }));
  await tenant.apply([
    manifest('Secret', 'keys', { stringData: { passphrase: PASSPHRASE } }),
    ...claims.map((name) =>
      manifest('PersistentVolumeClaim', name, { spec: { resources: { requests: { storage: '32Mi' } } } }),
    ),
    manifest('Pod', 'db', {
      spec: {
        terminationGracePeriodSeconds: 0,
        volumes: claims.map((name) => ({ name, persistentVolumeClaim: { claimName: name } })),
        containers: [{ name: 'main', ...sh('exec sleep 600'), volumeMounts }],
      },
    }),
  ]);
  await expect.poll(async () => (await tenant.get(kinds.Pod, 'db', 'shop')).status.phase, PATIENTLY).toBe('Running');

  const policy = () => tenant.get(kinds.BackupPolicy, 'nightly', 'shop');
  const why = async () => backupPolicyHealth(await policy()).why;
  /** A change to a hook, or to the check, makes a run due at once. */
  function applyPolicy(before: string, check?: string) {
    const hooks = { beforeSnapshot: sh(before), afterSnapshot: sh('echo resumed >> /data/log') };
    const restoreTest = check && { schedule: '@yearly', check: sh(check) };
    const settings = { target: { to, secretName: 'keys' }, retention: { last: 1 }, restoreTest, ...hooks };
    return tenant.apply([
      manifest('BackupPolicy', 'nightly', { spec: { selector: {}, schedule: '@yearly', ...settings } }),
    ]);
  }
  async function advances(field: 'lastBackupTime' | 'lastRestoreTestTime', since = '') {
    await expect.poll(async () => (await policy()).status?.[field] > since || why(), PATIENTLY).toBe(true);
    return (await policy()).status[field];
  }

  const first = await applyPolicy('echo one | tee -a /data/log > /wal/last').then(() => advances('lastBackupTime'));
  const second = 'echo two | tee -a /data/log > /wal/last';
  await applyPolicy(second).then(() => advances('lastBackupTime', first));
  const env = { PATH: process.env.PATH, RESTIC_PASSWORD: PASSPHRASE, RESTIC_REPOSITORY: join(to, 'shop', 'data') };
  const kept = JSON.parse((await promisify(execFile)('restic', ['snapshots', '--json', '--no-cache'], { env })).stdout);

  await applyPolicy(
    second,
    'test "$(cat /data/data/log /data/wal/last | xargs) $BERTH_CLAIMS" = "one resumed two two data wal"',
  );
  await advances('lastRestoreTestTime');
  const { spec } = await tenant.get(kinds.PersistentVolumeClaim, 'data', 'shop');
  const [record] = (await admin.get(kinds.PersistentVolume, spec.volumeName)).status.backups;
  expect(kept.map(({ short_id }) => short_id)).toEqual([record.lastTestedSnapshot.slice(0, 8)]);
  expect((await berth('get', 'backuppolicies', '-n', 'shop')).stdout).toMatch(
    /nightly +@yearly +2 +\d\w+ +\d\w+ +Scheduled/,
  );

  await applyPolicy(second, 'echo page 3 is torn; exit 7');
  await expect.poll(why, PATIENTLY).toContain('the check exited with code 7: page 3 is torn');
  await admin.apply([plan('96Mi')]);
  await applyPolicy(second, 'true');
  await expect.poll(why, PATIENTLY).toContain('its scratch claim exceeds the quota of namespace shop');
  await applyPolicy('echo the table is locked >&2; exit 3');
  await expect.poll(why, PATIENTLY).toContain('beforeSnapshot in pod db exited with code 3: the table is locked');

  const left = () =>
    Promise.all(
      [kinds.PersistentVolume, kinds.VolumeSnapshot, kinds.Pod].map(async (kind) => (await admin.list(kind)).length),
    );
  await expect.poll(left, PATIENTLY).toEqual([2, 0, 1]);
}, 300_000);
