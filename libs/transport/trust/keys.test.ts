import { createPrivateKey, X509Certificate } from 'node:crypto';
import { stat } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { temporaryFolder, testKeys } from '../../../test/support/services.ts';
import { issueCertificate } from './authority.ts';
import { deriveKey, parseKeys, readOrCreateKeys } from './keys.ts';

test('processes that race to make the keys all get the same, in a file only its owner can read', async () => {
  const path = join(await temporaryFolder(), 'cluster.keys');
  const [first, ...others] = await Promise.all([1, 2, 3].map(() => readOrCreateKeys(path)));
  expect([...others, await readOrCreateKeys(path)]).toEqual([first, first, first]);
  expect((await stat(path)).mode & 0o777).toBe(0o600);
});

test('keys read the same after an editor has saved them', async () => {
  const text = `\uFEFF${JSON.stringify(await testKeys, null, 2).replaceAll('\n', '\r\n')}\r\n\r\n`;
  expect(parseKeys(text, 'file')).toEqual(await testKeys);
});

test.each(['', 'null', '{"version":1,"secret":"hush', '{"version":1,"secret":"hush"}'])(
  'damaged keys are refused without being quoted: %s',
  (text) => expect(() => parseKeys(text, 'file')).toThrow(/^file does not hold a cluster's keys; [a-z ]+ backup$/),
);

test('keys of a later format are refused', () => {
  expect(() => parseKeys('{"version":2}', 'file')).toThrow('newer Berth');
});

test('each purpose gets its own key', async () => {
  const keys = await testKeys;
  expect(deriveKey(keys, 'a')).toEqual(deriveKey(keys, 'a'));
  expect(deriveKey(keys, 'a')).not.toEqual(deriveKey(keys, 'b'));
});

test('an issued certificate is signed by the authority and good for its names alone', async () => {
  const { authority } = await testKeys;
  const order = { commonName: 'a, O=b', names: ['db.example', '10.0.0.1', 'fd00::1'], lifetimeMs: 60_000 };
  const issued = await issueCertificate(authority, order);
  const certificate = new X509Certificate(issued.certificate);
  expect(certificate.verify(new X509Certificate(authority.certificate).publicKey)).toBe(true);
  expect(certificate.checkPrivateKey(createPrivateKey(issued.key))).toBe(true);
  expect(certificate.subject).toBe('CN=a\\, O=b');
  expect(['db.example', 'other.example'].map((name) => certificate.checkHost(name))).toEqual(['db.example', undefined]);
  expect(['10.0.0.1', 'fd00::1', '10.0.0.2'].map((ip) => certificate.checkIP(ip))).toEqual([
    '10.0.0.1',
    'fd00::1',
    undefined,
  ]);
});
