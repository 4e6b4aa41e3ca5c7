import { readFile, stat, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { silentLogger } from '../../libs/basics/process/logger.ts';
import { birthOf } from '../../libs/basics/process/process-lock.ts';
import { closing, temporaryFolder } from '../../test/support/services.ts';
import { findProgram } from './programs.ts';
import { supervise } from './supervisor.ts';

async function superviseScript(script: string, logMaxBytes?: number) {
  const logFile = join(await temporaryFolder(), 'log');
  const lines: string[] = [];
  const supervised = supervise({
    name: 'script',
    program: '/bin/sh',
    args: () => ['-c', script],
    readyLine: /^up/,
    onLine: (line) => lines.push(line),
    logFile,
    logMaxBytes,
    log: silentLogger,
  });
  const pids = (): number[] => lines.filter((line) => line.startsWith('up')).map((line) => Number(line.slice(3)));
  return { ...closing(supervised), logFile, lines, pids };
}

test('a program that is killed is started again, and is gone after close', async () => {
  const { ready, pids, close } = await superviseScript('echo up $$; exec sleep 600');
  await ready;
  process.kill(pids()[0] as number, 'SIGKILL');
  await expect.poll(pids).toHaveLength(2);
  await close();
  expect(pids().map((pid) => birthOf(pid))).toEqual([undefined, undefined]);
});

test('a program that never starts is reported in its own words, and not tried again', async () => {
  const { ready, lines, logFile } = await superviseScript('echo no such option >&2; exit 3');
  await expect(ready).rejects.toThrow(`script did not start (exit code 3: no such option); see ${logFile}`);
  expect(lines).toEqual(['no such option']);
});

test('its log keeps the newest lines, in two files of a bounded size', async () => {
  const { ready, logFile } = await superviseScript('seq 2000; echo up; exec sleep 600', 1_000);
  await ready;
  expect(await readFile(logFile, 'utf8')).toMatch(/up\n$/);
  for (const file of [logFile, `${logFile}.1`]) expect((await stat(file)).size).toBeLessThan(1_010);
});

test('a program that is missing, or cannot be run, is reported with its package', async () => {
  const folder = await temporaryFolder();
  await writeFile(join(folder, 'etcd'), '');
  expect(() => findProgram('etcd', [folder])).toThrow('etcd is not installed; run "apt install etcd-server"');
});
