import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test, vi } from 'vitest';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { PATIENTLY, runBeside, storedVolumeOf, userManifest, userOf } from '../../support/claims.ts';
import { type LoopDisk, MIB, run } from '../../support/loop-disk.ts';
import { applyAll } from '../../support/pods.ts';
import { idle, succeed } from '../../support/volumes.ts';
import { type Machine, startMachine } from './machine.ts';

const IMAGES = ['an image on ext4', 'an image on XFS'] as const;
const REPORTED_WITHIN_MS = 10_000;
const NOTE = 'trap exit TERM; [ -e data/note ] || put note 5000; sleep infinity & wait';
/** All of the volume's free room, but for what the file's own metadata may need. */
const FREE_BYTES = `$(( $(df --output=avail -B1 data/ | tail -1) - ${MIB / 2} ))`;
const filesOn = ({ path }: LoopDisk) => run('find', path, '-xdev', '-type', 'f').split('\n');

test.for(IMAGES)('a neighbour that fills the disk cannot take the room of %s', async (form) => {
  const { cluster, disks, ...machine } = await startMachine(form);
  await machine.startWriter(NOTE, { size: '64Mi' });
  disks.source.fill();
  await runBeside(cluster, 'db', `${machine.put}; put all ${FREE_BYTES}`);
  expect((await storedVolumeOf(cluster, 'db'))?.status?.data).toMatchObject({ state: 'Ready', message: '' });

  await machine.powerCycle();
  await machine.checkContents();
});

test.for(IMAGES)('with a snapshot, a full disk and a frozen agent, a pod overwrites all of %s', async (form) => {
  const { cluster, disks, folder, ledger, ...machine } = await startMachine(form);
  const [go, result, before] = ['go', 'result', 'before'].map((name) => join(folder, name));
  // Page by page and out of order, since scattered overwrites of shared blocks cost the most room.
  const overwrite = `const fs = require('fs'), file = fs.openSync('data/all', 'r+'), pages = fs.fstatSync(file).size >> 12;
    for (const first of [0, 1]) {
      for (let page = first; page < pages; page += 2) fs.writeSync(file, Buffer.alloc(4096, page), 0, 4096, page << 12);
      fs.fsyncSync(file);
    }`;
  writeFileSync(join(folder, 'overwrite.cjs'), overwrite);
  await machine.startWriter(
    `trap exit TERM; [ -e data/all ] && { sleep infinity & wait; }
     put all ${FREE_BYTES}
     until [ -e ${go} ]; do sleep 0.1; done
     { ${process.execPath} ${folder}/overwrite.cjs && sha256sum data/all > ${ledger} && echo written; } > ${result}.new 2>&1
     mv ${result}.new ${result}; sleep infinity & wait`,
    { size: '64Mi' },
  );
  await succeed(cluster, 'volume', 'snapshot', 'db', 'then');
  writeFileSync(before, await machine.acknowledged());

  process.kill(cluster.pidOf('up'), 'SIGSTOP');
  disks.source.fill();
  writeFileSync(go, '');
  await vi.waitUntil(() => existsSync(result), PATIENTLY);
  expect(readFileSync(result, 'utf8')).toBe('written\n');

  await machine.powerCycle();
  await machine.checkContents();
  await succeed(cluster, 'volume', 'restore', 'then', 'copy', '--node', 'node-2');
  await applyAll(cluster, userManifest('copy', idle));
  await machine.checkContents('copy', before);
});

test('berth down lets go of the loop devices that an agent left when it died while mounting', async () => {
  const { cluster, disks, ...machine } = await startMachine('an image on ext4');
  await machine.startWriter(NOTE);
  await succeed(cluster, 'down');
  const [pool] = filesOn(disks.source);
  writeFileSync(`${pool}.new`, Buffer.alloc(MIB));
  const files = filesOn(disks.source);
  for (const file of files) run('losetup', '--find', file);
  await succeed(cluster, 'down');
  expect(files.map((file) => run('losetup', '--associated', file))).toEqual(['', '']);
});

/** Each breaks the volume's file system, and resolves to what takes the cause away. */
const BREAKAGES = {
  async 'its journal is aborted'({ cluster }: Machine) {
    await runBeside(cluster, 'db', 'mount -o remount,abort /data || true');
    return () => {};
  },
  async 'the files under it refuse writes for a while'({ cluster, disks }: Machine) {
    const files = filesOn(disks.source);
    run('chattr', '+i', ...files);
    await runBeside(cluster, 'db', 'for n in 1 2 3; do touch data/lost-$n; sync data/lost-$n; done || true');
    return () => run('chattr', '-i', ...files);
  },
};

test.for(Object.entries(BREAKAGES))('a volume is reported, and then recovers, when %s', async ([, breakIt]) => {
  const machine = await startMachine('an image on ext4');
  const { cluster } = machine;
  await machine.startWriter(NOTE);
  const { name: volume } = (await storedVolumeOf(cluster, 'db'))?.metadata ?? {};
  await userOf(cluster, 'db');

  const takeCauseAway = await breakIt(machine);
  const warnings = async () =>
    (await cluster.client.list(kinds.Event))
      .filter(({ type, involvedObject }) => type === 'Warning' && ['db', volume].includes(involvedObject?.name))
      .map(({ message }) => message);
  await expect.poll(warnings, { timeout: REPORTED_WITHIN_MS }).toContainEqual(expect.stringMatching(/read-only/));
  takeCauseAway();

  await vi.waitFor(() => runBeside(cluster, 'db', `${machine.put}; put after 5000`), { ...PATIENTLY, interval: 1_000 });
  await expect.poll(async () => (await storedVolumeOf(cluster, 'db'))?.status?.data?.state).toBe('Ready');
  await machine.powerCycle();
  await machine.checkContents();
});
