import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { BerthError } from '../../../libs/basics/errors/berth-error.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { newMetadata, ownerReferenceTo, timestamp } from '../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../libs/model/resources/object-operations.ts';
import { withCopies } from '../../../libs/model/volumes/copies.ts';
import { SNAPSHOT_GROUP_SIZE_ANNOTATION } from '../../../libs/model/volumes/replication.ts';
import { HOOKS, startBackups, TARGET } from './backups.fixture.ts';

const failedWith = (cause: string) => ({ phase: 'Failed', recorded: true, message: expect.stringContaining(cause) });
const marked = (object) => ({ ...object, metadata: { ...object.metadata, deletionTimestamp: timestamp() } });

test('a Backup runs its hooks around one group of snapshots, under any leader, and leaves only its record', async () => {
  const { addClaim, addPod, backUp, statusOf, node, failOver, all, record, get, store, events } = await startBackups();
  await Promise.all([addClaim('data'), addClaim('wal'), addPod('db', 'data', 'wal')]);
  node.hook = (stage) => ({ done: stage === 'before' });
  const backup = await backUp('b', ['data', 'wal'], { ...HOOKS, target: { ...TARGET, secretName: 'once' } });
  await expect.poll(async () => (await statusOf('b'))?.message).toBe('waiting: there is no Secret once');
  const metadata = newMetadata({ namespace: 'default', name: 'once', ownerReferences: [ownerReferenceTo(backup)] });
  await store.write([putObject(create(kinds.Secret.schema, { metadata }))]);

  await expect.poll(async () => (await statusOf('b')).message).toBe('afterSnapshot in pod db is running');
  const sizes = (await all(kinds.VolumeSnapshot)).map(
    (each) => each.metadata.annotations[SNAPSHOT_GROUP_SIZE_ANNOTATION],
  );
  expect(sizes).toEqual(['2', '2']);
  await failOver();
  node.hook = () => ({ done: true });
  await expect.poll(() => statusOf('b')).toMatchObject({ phase: 'Succeeded', recorded: true, hookedPods: [] });
  expect(node.log).toEqual([
    'before db/main',
    'snapshot data',
    'snapshot wal',
    'after db/main',
    'send data',
    'send wal',
  ]);
  const { dataTime, claims } = await statusOf('b');
  expect(await record('wal')).toMatchObject({
    policy: '',
    node: 'd1',
    lastBackupTime: dataTime,
    lastSnapshot: claims[1].snapshot,
  });
  expect([await get(kinds.Secret, 'once'), await get(kinds.Secret, 'keys')].map(Boolean)).toEqual([false, true]);
  await expect.poll(() => all(kinds.VolumeSnapshot)).toEqual([]);

  node.send = (claim) => {
    if (claim === 'wal') throw new BerthError('Unavailable', 'the bucket does not answer');
    return { done: true };
  };
  for (const name of ['c', 'd', 'e']) {
    await backUp(name, ['data', 'wal']);
    await expect.poll(() => statusOf(name)).toMatchObject(failedWith('the bucket does not answer'));
  }
  expect(await record('data')).toMatchObject({
    lastSnapshot: claims[0].snapshot,
    backupProblem: 'd1: the bucket does not answer',
  });
  await expect
    .poll(async () => (await all(kinds.Backup)).map(({ metadata }) => metadata.name))
    .toEqual(['c', 'd', 'e']);
  await expect
    .poll(async () => (await events('BackupFailed')).map(({ type }) => type))
    .toEqual(Array(3).fill('Warning'));
});

test('the after-hook runs however the Backup ends, even if its node is silent for longer than the Backup waits', async () => {
  const { addClaim, addPod, backUp, statusOf, node, edit, all, failOver } = await startBackups({
    giveUpAfter: '300ms',
  });
  await Promise.all([addClaim('data'), addPod('db', 'data')]);
  const resumed = () => expect.poll(() => node.log.splice(0).join()).toContain('after db/main');

  node.hook = (stage) => ({ done: true, failure: stage === 'before' ? 'exited with code 3: locked' : '' });
  await backUp('hook', ['data'], HOOKS);
  await expect
    .poll(() => statusOf('hook'))
    .toMatchObject(failedWith('beforeSnapshot in pod db exited with code 3: locked'));
  await resumed();

  node.hook = () => ({ done: true });
  node.snapshotError = 'd1 is 1 GiB short';
  await backUp('room', ['data'], HOOKS);
  await expect.poll(() => statusOf('room')).toMatchObject(failedWith('no snapshot of claim data: d1 is 1 GiB short'));
  await resumed();

  node.hook = (stage) => ({ done: stage === 'after' });
  await backUp('silent', ['data'], HOOKS);
  await expect.poll(() => node.log).toEqual(['before db/main']);
  node.isSilent = true;
  await expect
    .poll(() => statusOf('silent'))
    .toMatchObject({ ...failedWith('d1: it is offline'), hookedPods: [{ name: 'db' }] });
  await edit(kinds.Backup, 'silent', marked);
  await backUp('next', ['data'], HOOKS);
  await failOver();
  await expect
    .poll(async () => (await statusOf('next'))?.message)
    .toBe('waiting for another backup of claim default/data');
  node.isSilent = false;
  await expect.poll(() => node.log).toEqual(['before db/main', 'after db/main', 'before db/main']);
  await expect.poll(() => statusOf('silent')).toBeUndefined();

  await edit(kinds.Backup, 'next', marked);
  await expect.poll(() => statusOf('next')).toBeUndefined();
  await resumed();
  await expect.poll(() => all(kinds.VolumeSnapshot)).toEqual([]);
});

test('a Backup that cannot be made says why', async () => {
  const { addClaim, addPod, backUp, statusOf, node, edit } = await startBackups({ giveUpAfter: '200ms' });
  const causes = {
    device: 'a Device volume cannot have snapshots',
    missing: 'its volume is Missing: no disk',
    filling: 'its volume is still being made or restored',
    moving: 'its volume is being moved',
    emptied: 'it took the place of the lost volume pvc-uid-old',
    nothing: 'there is no claim nothing',
  };
  await Promise.all([
    addClaim('device', ({ spec }) => Object.assign(spec.allocation, { type: 'Device' })),
    addClaim('missing', ({ status }) => Object.assign(status.data, { state: 'Missing', message: 'no disk' })),
    addClaim('filling', ({ status }) => Object.assign(status, { provisioned: false, data: undefined })),
    addClaim('moving', (volume) =>
      Object.assign(volume, withCopies(volume, [{ role: 'Incoming', allocation: { node: 'd2' } }])),
    ),
    addClaim('old', ({ spec, status }) => {
      spec.claimRef.name = 'emptied';
      status.phase = 'Released';
      status.data.state = 'Missing';
    }),
    addClaim('emptied'),
    addClaim('data'),
    addPod('db', 'data'),
  ]);
  for (const [name, cause] of Object.entries(causes)) {
    await backUp(name, [name]);
    await expect.poll(() => statusOf(name)).toMatchObject(failedWith(cause));
  }
  await backUp('typo', ['data'], { beforeSnapshot: { command: ['pause'], container: 'mian' } });
  await expect.poll(() => statusOf('typo')).toMatchObject(failedWith('the container mian, which pod db lacks'));
  await edit(kinds.NodeLocalStorage, 'd1', ({ status }) => void Object.assign(status, { hasRestic: false }));
  await backUp('old', ['data']);
  await expect.poll(() => statusOf('old')).toMatchObject(failedWith('the agent on d1 is too old'));
  expect(node.log).toEqual([]);
});

test('a node sends two at a time, and a Backup that is removed or whose snapshot is swapped stops and leaks nothing', async () => {
  const { addClaim, backUp, statusOf, node, all, remove, edit } = await startBackups();
  node.send = () => ({ done: false });
  for (const name of ['a', 'b', 'c']) {
    await addClaim(name);
    await backUp(name, [name]);
    const expected = name === 'c' ? { message: 'waiting for another backup of node d1' } : { phase: 'Sending' };
    await expect.poll(() => statusOf(name)).toMatchObject(expected);
  }
  await remove(kinds.Backup, 'a');
  await expect.poll(async () => (await statusOf('c')).phase).toBe('Sending');
  const { name } = (await statusOf('b')).claims[0].volumeSnapshot;
  await edit(kinds.VolumeSnapshot, name, ({ metadata }) => void Object.assign(metadata, { uid: 'another' }));
  await expect.poll(() => statusOf('b')).toMatchObject(failedWith('the snapshot of claim b was deleted'));
  await edit(kinds.Backup, 'c', marked);
  await expect.poll(() => statusOf('c')).toBeUndefined();
  expect(node.log.filter((line) => line.startsWith('cancel'))).toEqual(['cancel b', 'cancel c']);
  await expect.poll(() => all(kinds.VolumeSnapshot)).toEqual([]);
});
