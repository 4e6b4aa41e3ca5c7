import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import type { Access } from './access.ts';
import { bucketFiles } from './bucket-files.ts';
import { createDiagnosis } from './diagnosis.ts';
import { isDead } from './locks.ts';
import { chooseSnapshot } from './snapshots.ts';

const keys = { accessKeyId: 'key-id', secretAccessKey: 'key-secret', sessionToken: '', region: '', certificate: '' };
const access: Access = {
  target: { kind: 'folder', path: '/backups' },
  path: 'shop/data',
  credentials: { passphrase: 'open sesame', ...keys },
};

test('a lock is dead only when it is old, or was left by a process that this machine started', () => {
  const nowMs = 10_000_000;
  const noted = new Map([
    [1, false],
    [2, true],
  ]);
  const machine = { nowMs, bootMs: nowMs - 600_000, hostname: 'here', noted };
  const dead = (hostname: string, pid: number, minutes: number) =>
    isDead({ hostname, pid, exclusive: true, time: new Date(nowMs - minutes * 60_000).toISOString() }, machine);
  expect({
    ended: dead('here', 1, 0),
    running: dead('here', 2, 5),
    idReusedAfterBoot: dead('here', 2, 15),
    ofMachineWithSameName: dead('here', 3, 15),
    elsewhere: dead('there', 1, 29),
    notRenewed: dead('there', 1, 31),
  }).toEqual({
    ended: true,
    running: false,
    idReusedAfterBoot: true,
    ofMachineWithSameName: false,
    elsewhere: false,
    notRenewed: true,
  });
});

test('retries are bounded, and what is reported holds no credentials', () => {
  function stopsAfter(why: string): [number, string] {
    let message = '';
    const { read } = createDiagnosis(access, (error) => {
      message ||= error.message;
    });
    let lines = 0;
    for (; !message; lines++) read(`Save(<data/0a>) returned error, retrying after 1.5s: ${why}\n`);
    return [lines, message];
  }
  expect(stopsAfter('We encountered an internal error')).toEqual([5, expect.stringMatching(/^cannot reach/)]);
  expect(stopsAfter('write: no space left on device')).toEqual([1, expect.stringContaining('is full')]);
  expect(stopsAfter('Access Denied: key-id key-secret open sesame\x1b')[1]).toMatch(
    /refused: .*\*\*\* \*\*\* \*\*\*\\/,
  );
});

test("a fault of this machine is not taken for the repository's", () => {
  function faultAfter(line: string) {
    const { read, conclude } = createDiagnosis(access, () => {});
    read(`${line}\n`);
    return conclude(null).fault;
  }
  expect(faultAfter('umount: /proc: no such file or directory')).toBe('local');
  expect(faultAfter('Fatal: write /tmp/restic-temp-pack-1: no space left on device')).toBe('local');
  expect(faultAfter('Fatal: open /backups/shop/data/index/0a: no such file or directory')).toBe('damaged');
});

test('an unreadable snapshot never lets an older one pass for the newest', () => {
  const snapshots = ['aa11', 'aa22'].map((id, timeMs) => ({ id, timeMs, tags: [] }));
  const damage = new Error('damaged');
  expect(chooseSnapshot({ snapshots }, '', 'R').id).toBe('aa22');
  expect(chooseSnapshot({ snapshots, damage }, 'aa1', 'R').id).toBe('aa11');
  expect(() => chooseSnapshot({ snapshots, damage }, '', 'R')).toThrow(damage);
  expect(() => chooseSnapshot({ snapshots }, 'aa', 'R')).toThrow('2 backups');
});

test('a bucket is asked nothing without keys or at a private address, and only a listing counts as empty', async () => {
  let requests = 0;
  const server = createServer((_request, response) => response.end(`<html>${++requests}</html>`));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());
  const endpoint = `http://localhost:${(server.address() as AddressInfo).port}`;
  const target = { kind: 'bucket', endpoint, bucket: 'b', prefix: '' } as const;
  const keyless = { ...access, target, credentials: { ...access.credentials, secretAccessKey: '' } };
  expect(() => bucketFiles(keyless, target)).toThrow('needs AWS_ACCESS_KEY_ID');
  await expect(bucketFiles({ ...access, target, publicOnly: true }, target).list('config')).rejects.toThrow(
    'not at a public',
  );
  expect(requests).toBe(0);
  await expect(bucketFiles({ ...access, target }, target).list('config')).rejects.toThrow('no S3 server');
});
