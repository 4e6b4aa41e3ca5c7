import { createPrivateKey, X509Certificate } from 'node:crypto';
import { existsSync } from 'node:fs';
import { readFile, stat, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { parseKeys } from '../../libs/transport/trust/keys.ts';
import { environmentFor, runBerth } from '../support/cluster.ts';
import { BERTH } from '../support/deployments.ts';
import { startProcess } from '../support/processes.ts';
import { temporaryFolder } from '../support/services.ts';

test('keys are made once, and a certificate from them is renewed until the command is stopped', async () => {
  const folder = await temporaryFolder();
  const env = environmentFor(join(folder, 'home'));
  const keys = join(folder, 'cluster.keys');
  await runBerth(env, ['provision', 'keys', keys]);
  const made = await readFile(keys, 'utf8');
  expect((await stat(keys)).mode & 0o777).toBe(0o600);
  expect(await runBerth(env, ['provision', 'keys', keys])).toMatchObject({
    stdout: expect.stringContaining('already'),
  });
  expect(await readFile(keys, 'utf8')).toBe(made);

  const flags = ['--keys', keys, '--tls-name', 'etcd.example', '--certificate-lifetime', '3s'];
  const provision = startProcess(process.execPath, [BERTH, 'provision', 'etcd', folder, ...flags], env);
  onTestFinished(async () => void (await provision.stop('SIGKILL')));
  await provision.waitFor(/are renewed/);
  const read = async () => new X509Certificate(await readFile(join(folder, 'tls.crt')));
  const first = await read();
  await expect.poll(async () => (await read()).validTo).not.toBe(first.validTo);
  const renewed = await read();
  expect(renewed.checkHost('etcd.example')).toBe('etcd.example');
  expect(renewed.checkPrivateKey(createPrivateKey(await readFile(join(folder, 'tls.key'))))).toBe(true);
  expect(renewed.verify(new X509Certificate(parseKeys(made, keys).authority.certificate).publicKey)).toBe(true);
  expect(await provision.stop()).toBe(0);
});

test('a file that is not keys is left alone, and missing keys are not made up', async () => {
  const folder = await temporaryFolder();
  const env = environmentFor(join(folder, 'home'));
  const notes = join(folder, 'notes');
  await writeFile(notes, 'mine');
  const refusal = (text: string) => ({ code: 1, stderr: expect.stringContaining(text) });
  expect(await runBerth(env, ['provision', 'keys', notes])).toMatchObject(refusal("does not hold a cluster's keys"));
  expect(await readFile(notes, 'utf8')).toBe('mine');
  const [missing, out] = [join(folder, 'missing'), join(folder, 'nats')];
  expect(await runBerth(env, ['provision', 'nats', out, '--keys', missing])).toMatchObject(refusal('there is no file'));
  expect([missing, out].filter(existsSync)).toEqual([]);
});
