import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { stringify } from 'yaml';
import { createCredentialCache } from './credentials.ts';
import { flatten, parseStoredKubeconfig, readKubeconfig } from './kubeconfig.ts';

const config = (user, cluster = {}) =>
  stringify({
    'current-context': 'a',
    contexts: [{ name: 'a', context: { cluster: 'a', user: 'a' } }],
    clusters: [{ name: 'a', cluster: { server: 'https://127.0.0.1:6443', ...cluster } }],
    users: [
      { name: 'other', user: { token: 'unrelated' } },
      { name: 'a', user },
    ],
  });
const stored = (text) => parseStoredKubeconfig(text, { allowExec: false });

test('what is stored is one context, with its files inside it', async () => {
  const folder = await mkdtemp(join(tmpdir(), 'berth-'));
  onTestFinished(() => rm(folder, { recursive: true }));
  const text = config({ tokenFile: 'token' }, { 'certificate-authority': 'ca.crt' });
  const files = { token: 'secret\n', 'ca.crt': 'PEM', config: `\uFEFF${text.replaceAll('\n', '\r\n')}` };
  for (const [name, content] of Object.entries(files)) await writeFile(join(folder, name), content);

  const flat = await flatten(await readKubeconfig(join(folder, 'config')));
  expect(flat).not.toContain('unrelated');
  expect(stored(flat)).toEqual({
    cluster: { server: 'https://127.0.0.1:6443', 'certificate-authority-data': btoa('PEM') },
    user: { token: 'secret' },
  });
  await expect(readKubeconfig(join(folder, 'config'), 'b')).rejects.toThrow('has no context named "b"');
});

test.each([
  ['names a file under tokenFile', config({ tokenFile: 'token' })],
  ['names a file under client-key', config({ 'client-key': 'key.pem' })],
  ['--kubeconfig-exec', config({ exec: { command: 'login' } })],
  ['uses auth-provider', config({ 'auth-provider': { name: 'oidc' } })],
  ['starts with https://', config({}, { server: 'http://cluster.invalid' })],
  ['has no current-context', 'kind: Config'],
  [/is not valid YAML$/, 'token: secret\n  : ['],
])('a stored kubeconfig is refused with "%s"', (message, text) => {
  expect(() => stored(text)).toThrow(message);
});

test('a login program is run again only when its token is turned down, and its output is never quoted', async () => {
  const plugin = (script) =>
    createCredentialCache({ exec: { apiVersion: 'v1', command: process.execPath, args: ['-p', script] } });
  const credentials = plugin('JSON.stringify({ status: { token: String(process.pid) } })');
  const first = await credentials.current();
  expect(await credentials.current()).toBe(first);
  credentials.reject(first);
  expect((await credentials.current()).token).not.toBe(first.token);
  await expect(plugin('"secret"').current()).rejects.toThrow(/printed no ExecCredential$/);
});
