import { execFileSync } from 'node:child_process';
import { mkdtemp, rm, symlink, truncate, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { createTerminationLog, readTerminationMessage } from './termination-message.ts';

async function setUp() {
  const folder = await mkdtemp(join(tmpdir(), 'berth-message-'));
  onTestFinished(() => rm(folder, { recursive: true }));
  const run = { pod: { folder }, container: 'main', attempt: 0 };
  const runtime = { logs: () => [Buffer.from('x'.repeat(5000)), Buffer.from('last\n')] };
  const read = ({ code = 1, containers = 1, policy = '' } = {}) =>
    readTerminationMessage(run, { spec: { terminationMessagePolicy: policy }, exit: { code }, containers, runtime });
  return { folder, run, read, path: await createTerminationLog(run) };
}

test('a message is the end of the file, within the limits, and the log stands in only when asked to', async () => {
  const { path, read } = await setUp();
  const policy = 'FallbackToLogsOnError';
  expect([await read(), await read({ policy, code: 0 })]).toEqual(['', '']);
  expect(await read({ policy })).toBe(`${'x'.repeat(2043)}last`);
  await writeFile(path, `${'é'.repeat(5000)}\x1bend`);
  expect(await read({ policy })).toBe(`${'é'.repeat(2046)}end`);
  expect(await read({ containers: 12 })).toBe(`${'é'.repeat(510)}end`);
});

test('a huge file, a link or a pipe gives no message, and the next run has a file again', async () => {
  const { folder, run, path, read } = await setUp();
  await truncate(path, 2 ** 33);
  expect(await read()).toBe('');
  await writeFile(join(folder, 'secret'), 'secret');
  await rm(path).then(() => symlink(join(folder, 'secret'), path));
  expect(await read()).toBe('');
  await rm(path).then(() => execFileSync('mkfifo', [path]));
  expect(await read()).toBe('');
  await writeFile(await createTerminationLog(run), 'again');
  expect(await read()).toBe('again');
});
