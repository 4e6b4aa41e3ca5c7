import { spawnSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import {
  chmodSync,
  chownSync,
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, expect, onTestFinished, test, vi } from 'vitest';
import { parseLocation } from '../../../libs/transport/restic/location.ts';
import { findRestic } from '../../../libs/transport/restic/program.ts';
import { Repository } from '../../../libs/transport/restic/repository.ts';
import { confine } from '../../../services/agent/disks/backups/confinement.ts';
import { checkOneOwner, restoreOwners } from '../../../services/agent/disks/backups/owners.ts';
import { PATIENTLY } from '../../support/claims.ts';
import { run } from '../../support/loop-disk.ts';
import { notIsolated } from '../containers/isolation.ts';
import { makeCheapRepository } from './cheap-repository.ts';
import { stopOnceLocked } from './restic.ts';

const top = mkdtempSync(join(tmpdir(), 'berth-restic-'));
afterAll(() => rmSync(top, { recursive: true }));
const KEEP_ONE = { last: 1, hourly: 0, daily: 0, weekly: 0, monthly: 0, yearly: 0 };

function folderNamed(name: string): string {
  mkdirSync(join(top, name), { recursive: true });
  return join(top, name);
}

function open(to: string, { node = 'n1', passphrase = 'right', onWait = (_why: string) => {} } = {}): Repository {
  const credentials = {
    passphrase,
    accessKeyId: '',
    secretAccessKey: '',
    sessionToken: '',
    region: '',
    certificate: '',
  };
  const { signal } = new AbortController();
  return new Repository({
    target: parseLocation(to),
    path: 'shop/data',
    credentials,
    folder: folderNamed(node),
    signal,
    onWait,
  });
}

test.skipIf(notIsolated)('no fault of a target, a source or a process harms an earlier backup', async () => {
  const [to, source] = [folderNamed('target'), folderNamed('source')];
  const inRepository = (...path: string[]) => join(to, 'shop/data', ...path);
  await expect(open(`${to}/absent`).ensure()).rejects.toThrow('there is no folder');
  expect(readdirSync(to)).toEqual([]);
  run('mount', '-t', 'tmpfs', '-o', 'size=1m', 'tmpfs', to);
  onTestFinished(() => void run('umount', to));
  const repository = open(to);
  const backUp = (options = {}, into = repository) =>
    into.backup({ source, uniqueTag: randomBytes(4).toString('hex'), tags: ['all'], ...options });
  writeFileSync(join(source, 'kept'), 'first');
  writeFileSync(join(source, 'thé'), '');
  chownSync(join(source, 'thé'), 12, 34);
  chmodSync(join(source, 'thé'), 0o4750);
  makeCheapRepository(inRepository(), 'right');
  expect(await repository.ensure()).toBe(false);
  const { snapshot: first } = await backUp();
  await expect(open(to, { passphrase: 'mistaken' }).snapshots()).rejects.toThrow(/^wrong passphrase for \//);

  // Nobody can read this file, root included.
  writeFileSync(join(source, 'unreadable'), '');
  run('mount', '--bind', `/proc/${process.pid}/mem`, join(source, 'unreadable'));
  await expect(backUp().finally(() => run('umount', join(source, 'unreadable')))).rejects.toThrow(
    'cannot read /unreadable',
  );
  async function* cutShort() {
    yield Buffer.from('half');
    throw new Error('the disk failed');
  }
  await expect(backUp({ source: { name: 'image', open: cutShort } })).rejects.toThrow('the disk failed');
  writeFileSync(join(source, 'large'), randomBytes(2 ** 21));
  await expect(backUp()).rejects.toThrow('is full');
  rmSync(join(source, 'large'));
  expect(readdirSync(inRepository('snapshots'))).toEqual([expect.stringMatching(`^${first}`)]);
  expect(readdirSync(inRepository('locks'))).toEqual([]);

  // With no room even for a lock, and confined: a link in the destination leads nowhere.
  expect(() => writeFileSync(join(to, 'filler'), Buffer.alloc(2 ** 21))).toThrow('ENOSPC');
  const [restored, scratch, outside] = [folderNamed('restored'), folderNamed('scratch'), join(top, 'outside')];
  const wrapper = confine({
    root: folderNamed('root'),
    readable: [findRestic(), inRepository()],
    writable: [restored, scratch, inRepository('locks')],
  });
  await repository.restore(first, restored, { wrapper, scratch });
  expect(readFileSync(join(restored, 'kept'), 'utf8')).toBe('first');
  rmSync(join(to, 'filler'));
  // As restic leaves it when it is not root.
  chownSync(join(restored, 'thé'), 0, 0);
  await restoreOwners(repository.files(first), { folder: restored });
  expect(statSync(join(restored, 'thé'))).toMatchObject({ uid: 12, gid: 34, mode: 0o104750 });
  await expect(checkOneOwner(repository.files(first))).rejects.toThrow('belong to users 0 and 12');
  symlinkSync(top, join(restored, 'link'));
  const escapes = `echo >${restored}/inside; echo >${restored}/link/outside || touch ${inRepository('config')} || ls /proc/1`;
  expect(spawnSync(wrapper[0], [...wrapper.slice(1), 'sh', '-c', escapes]).status).not.toBe(0);
  expect([existsSync(join(restored, 'inside')), existsSync(outside)]).toEqual([true, false]);

  // A live lock holds up another node, and is left alone. Once its process is killed, it holds up nobody.
  const pruning = repository.prune().catch((error) => error.message);
  const pid = await stopOnceLocked(inRepository());
  let waitingFor = '';
  const waiting = backUp({}, open(to, { node: 'n2', onWait: (why) => (waitingFor = why) }));
  await vi.waitUntil(() => waitingFor.includes('has locked'), PATIENTLY);
  expect(readdirSync(inRepository('locks'))).toHaveLength(1);
  process.kill(pid, 'SIGKILL');
  expect(await pruning).toContain('killed by SIGKILL');
  const { snapshot: second } = await waiting;
  expect(await repository.forget('other', KEEP_ONE, 'all')).toBe(0);

  const [newest] = readdirSync(inRepository('snapshots')).filter((id) => id.startsWith(second));
  writeFileSync(inRepository('snapshots', newest), randomBytes(statSync(inRepository('snapshots', newest)).size));
  const { snapshots, damage } = await repository.snapshots(folderNamed('no-cache'));
  expect([snapshots.length, damage?.code]).toEqual([1, 'DataLoss']);
  renameSync(inRepository('config'), join(to, 'config'));
  await expect(repository.ensure()).rejects.toThrow('is damaged');
  expect([existsSync(inRepository('config')), readdirSync(inRepository('keys')).length]).toEqual([false, 1]);
});
