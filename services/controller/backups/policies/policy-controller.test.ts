import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { RestoreSchema } from '../../../../gen/berth/internal/v1/stored_pb.ts';
import { BackupStatusSchema } from '../../../../gen/berth/v1/backup_policy_pb.ts';
import { toBinary } from '../../../../libs/basics/codec/codec.ts';
import { refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { volumeOf } from '../../../../libs/decisions/placement/disks/disks.fixture.ts';
import { backupPolicyHealth } from '../../../../libs/model/health/backup-health.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { timestamp } from '../../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../../libs/model/resources/object-operations.ts';
import { isEphemeral, SELECTED_NODE_ANNOTATION } from '../../../../libs/model/volumes/claims.ts';
import { put } from '../../../../libs/transport/store/operations.ts';
import { LAST_RESTORE, TARGET_HELD } from '../../../../libs/transport/store/restores.ts';
import { objectOf } from '../../controller.fixture.ts';
import { startBackups, TARGET } from '../backups.fixture.ts';

const HOUR_MS = 3_600_000;

async function startPolicies(options?: object) {
  const started = await startBackups(options);
  const policy = () => started.get(kinds.BackupPolicy, 'p');
  const base = { selector: { matchLabels: { backup: 'yes' } }, schedule: '@every 1h', target: TARGET };
  return {
    ...started,
    policy,
    health: async () => Object.values(backupPolicyHealth(await policy())).join(' '),
    sent: () => started.node.log.filter((line) => line.startsWith('send')).sort(),
    applyPolicy: (spec: object = {}) =>
      started.apply(objectOf(kinds.BackupPolicy, 'p', { spec: { ...base, ...spec } })),
    /** Has scheduled times come, by making the policy older. */
    age: (hours: number) =>
      started.edit(kinds.BackupPolicy, 'p', ({ metadata, status }) => {
        metadata.creationTimestamp = timestamp(Date.now() - hours * HOUR_MS);
        Object.assign(status, { lastScheduleTime: '', lastRestoreTestScheduleTime: '' });
      }),
  };
}

test('a policy backs up each group once when it is picked, and once for the runs that it missed', async () => {
  const rig = await startPolicies();
  const { addClaim, addPod, applyPolicy, all, sent, age, failOver, policy, record, edit, health } = rig;
  await Promise.all([
    ...['data', 'wal'].map((name) => addClaim(name)),
    addClaim('other', (_, { metadata }) => Object.assign(metadata, { labels: {} })),
    addClaim('temporary', (_, { metadata }) =>
      metadata.ownerReferences.push({ kind: 'Pod', name: 'db', controller: true }),
    ),
    addPod('db', 'data', 'wal', 'other'),
  ]);
  await applyPolicy({ controlPlane: { secretName: 'cluster' } });
  await expect.poll(async () => (await record('wal'))?.lastSnapshot).toBeTruthy();
  const backups = await all(kinds.Backup);
  expect(backups.map(({ spec }) => spec.claims.join()).sort()).toEqual(['', 'data,wal']);
  await expect.poll(async () => (await policy()).status).toMatchObject({ claims: 2, lastBackupTime: '' });

  const done = { phase: 'Succeeded', dataTime: timestamp(Date.now() - HOUR_MS), claims: [{ snapshot: 'abcd1234' }] };
  const { name } = backups.find(({ spec }) => spec.controlPlane).metadata;
  await edit(kinds.Backup, name, (backup) => ({ ...backup, status: create(BackupStatusSchema, done) }));
  const recorded = { lastBackupTime: done.dataTime, controlPlane: { lastSnapshot: 'abcd1234' } };
  await expect.poll(async () => (await policy()).status).toMatchObject(recorded);

  await applyPolicy({ suspend: true });
  await age(5.5);
  await expect.poll(async () => (await policy()).status.lastScheduleTime).not.toBe('');
  await expect.poll(health).toBe('healthy Suspended ');
  expect(sent()).toEqual(['send data', 'send wal']);
  await Promise.all([applyPolicy(), failOver()]);
  await expect.poll(() => sent().length).toBe(4);
  await failOver();
  await addClaim('new');
  await expect.poll(async () => (await record('new'))?.lastSnapshot).toBeTruthy();
  expect(sent()).toEqual(['send data', 'send data', 'send new', 'send wal', 'send wal']);
});

test('after a restore, a policy says at once that its target is held, and backs up as soon as it is not', async () => {
  const { addClaim, applyPolicy, store, failOver, record, health, sent, node } = await startPolicies();
  const restored = (...heldTargets: string[]) =>
    store.write([
      put(LAST_RESTORE, toBinary(RestoreSchema, { epochStart: 1n, releaseTime: timestamp(), heldTargets })),
    ]);
  await addClaim('data');
  await applyPolicy();
  await expect.poll(async () => (await record('data'))?.lastSnapshot).toBeTruthy();

  await restored(TARGET.to);
  await failOver();
  await expect.poll(health).toBe(`failed Held ${TARGET_HELD}`);
  await expect.poll(() => record('data')).toMatchObject({ backupProblem: TARGET_HELD, backupRun: { tries: 0 } });

  node.send = () => ({ done: false });
  await restored('/another');
  await expect.poll(sent).toEqual(['send data', 'send data']);
  await expect.poll(health).toBe('healthy Scheduled ');
});

test('a failure is tried a few times, becomes overdue, and is forgotten with the claim; a lost volume is left alone', async () => {
  const rig = await startPolicies({ giveUpAfter: '100ms' });
  const { addClaim, applyPolicy, node, sent, record, health, edit, events, remove, volume } = rig;
  await addClaim('lost', ({ status }) => Object.assign(status.data, { state: 'Missing', message: 'no disk' }));
  await addClaim('data');
  node.send = () => refuse('the target is full');
  await applyPolicy();
  await expect
    .poll(() => record('data'))
    .toMatchObject({ backupRun: { tries: 4 }, backupProblem: 'd1: the target is full' });
  await expect
    .poll(health)
    .toBe('failed Failed claim default/data: backup failed: d1: the target is full (and 1 more)');
  expect((await record('lost')).backupProblem).toBe('its volume is Missing: no disk');

  const dueTime = timestamp(Date.now() - HOUR_MS);
  await edit(
    kinds.PersistentVolume,
    'pvc-uid-data',
    ({ status }) => void Object.assign(status.backups[0].backupRun, { dueTime }),
  );
  await expect.poll(health).toContain(`backup overdue since ${dueTime}: d1: the target is full`);
  await expect.poll(async () => (await events('BackupOverdue'))[0]?.type).toBe('Warning');
  await expect.poll(sent).toEqual(Array(4).fill('send data'));

  await edit(kinds.PersistentVolumeClaim, 'data', ({ metadata }) => void Object.assign(metadata, { labels: {} }));
  await expect.poll(async () => (await volume('data')).status.backups).toEqual([]);
  node.send = () => ({ done: true });
  await edit(
    kinds.PersistentVolume,
    'pvc-uid-lost',
    ({ status }) => void Object.assign(status.data, { state: 'Ready' }),
  );
  await expect.poll(health).toBe('healthy Scheduled ');
  const { uid } = (await rig.backUp('extra', ['lost'], { policy: 'p' })).metadata;
  await expect.poll(() => record('lost')).toMatchObject({ policy: 'default/p', lastSnapshot: uid.slice(0, 8) });
  await remove(kinds.BackupPolicy, 'p');
  await expect.poll(async () => (await record('lost')).backupRun).toBeUndefined();
  expect((await record('lost')).lastSnapshot).not.toBe('');
});

test("a restore test checks a group's newest backups together, under any leader, and leaves nothing", async () => {
  const rig = await startPolicies();
  const { addClaim, addPod, applyPolicy, policy, record, all, pods, store, setPodStatus, failOver, health } = rig;
  await Promise.all([addClaim('data'), addClaim('wal'), addPod('db', 'data', 'wal')]);
  const scratch = async () =>
    (await all(kinds.PersistentVolumeClaim)).filter((each) => isEphemeral(each) && !each.metadata.deletionTimestamp);
  const apply = (command: string, more = {}) =>
    applyPolicy({ selector: {}, restoreTest: { schedule: '@yearly', check: { command: [command] }, ...more } });
  async function begun(): Promise<string> {
    await expect.poll(async () => (await policy()).status?.restoreTests.length).toBe(1);
    return (await policy()).status.restoreTests[0].name;
  }

  await apply('good');
  const name = await begun();
  const { lastSnapshot: snapshot } = await record('wal');
  const claims = await scratch();
  expect(claims[1].spec.fromBackup).toMatchObject({ target: TARGET, namespace: 'default', claim: 'wal', snapshot });
  expect(claims[1].metadata.annotations[SELECTED_NODE_ANNOTATION]).toBe('d1');
  await failOver();
  const { volumeMounts } = pods.pods.get(`default/${name}`).spec.containers[0];
  expect(volumeMounts.map(({ mountPath }) => mountPath)).toEqual(['/data/data', '/data/wal']);
  for (const claim of claims) {
    await store.write([putObject(volumeOf(claim, 'd1', 'p', { provisioned: true, data: { state: 'Ready' } }))]);
    await rig.edit(kinds.PersistentVolumeClaim, claim.metadata.name, (stored) => ({
      ...stored,
      status: { phase: 'Bound' },
    }));
  }
  await setPodStatus(name, { phase: 'Succeeded' });
  await expect.poll(async () => (await policy()).status.lastRestoreTestTime).not.toBe('');
  expect(await record('wal')).toMatchObject({ lastTestedSnapshot: snapshot, restoreTestProblem: '' });

  await apply('bad');
  const terminated = { exitCode: 7, reason: 'Error', message: 'page 3 is torn\n' };
  await setPodStatus(await begun(), { phase: 'Failed', containerStatuses: [{ name: 'check', state: { terminated } }] });
  const failure = `restore test failed: backup ${snapshot}: the check exited with code 7: page 3 is torn (and 1 more)`;
  await expect.poll(health).toBe(`degraded Degraded claim default/data: ${failure}`);

  await apply('slow', { timeoutSeconds: 1 });
  await expect.poll(async () => (await record('data')).restoreTestProblem).toContain('did not end within 1s');
  expect([await scratch(), (await policy()).status.restoreTests, rig.sent()]).toEqual([
    [],
    [],
    ['send data', 'send wal'],
  ]);
  await expect.poll(() => [...pods.pods.keys()]).toEqual(['default/db']);
});
