import { createPrivateKey, X509Certificate } from 'node:crypto';
import { readFile, stat } from 'node:fs/promises';
import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { closing, testLog as log, temporaryFolder, testKeys } from '../../../test/support/services.ts';
import { keepCertificate, keepCertificateFiles } from './renewal.ts';

const DAY_MS = 86_400_000;
const { authority } = await testKeys;
const order = { commonName: 'nats', names: ['127.0.0.1'], lifetimeMs: 30 * DAY_MS };

beforeEach(() => void vi.useFakeTimers({ toFake: ['Date', 'setInterval', 'clearInterval'] }));
afterEach(() => void vi.useRealTimers());

/** Steps the clock that this process sees, and lets a minute pass. */
function step(days: number): void {
  vi.setSystemTime(Date.now() + days * DAY_MS);
  vi.advanceTimersByTime(60_000);
}

const daysLeft = (pem: string): number =>
  Math.round((Date.parse(new X509Certificate(pem).validTo) - Date.now()) / DAY_MS);

test.each([
  [9, 21],
  [10, 30],
  [400, 30],
  [-5, 30],
])('a minute after the clock has moved by %i days, the certificate has %i left', async (days, left) => {
  const kept = await keepCertificate({ authority, order, log });
  step(days);
  await kept.close();
  expect(daysLeft(kept.current().certificate)).toBe(left);
});

test('files are renewed around one private key, and a reload that fails is tried again', async () => {
  const reload = vi.fn().mockRejectedValueOnce(new Error('not running'));
  const files = closing(await keepCertificateFiles({ authority, order, log, folder: await temporaryFolder(), reload }));
  const key = createPrivateKey(await readFile(files.keyFile));
  expect(reload).not.toHaveBeenCalled();
  step(10);
  await vi.waitUntil(() => {
    step(0);
    return reload.mock.calls.length === 2;
  }, 10_000);
  const certificate = await readFile(files.certificateFile, 'utf8');
  expect([daysLeft(certificate), new X509Certificate(certificate).checkPrivateKey(key)]).toEqual([30, true]);
  expect((await stat(files.keyFile)).mode & 0o777).toBe(0o600);
  expect(await readFile(files.authorityFile, 'utf8')).toBe(authority.certificate);
});
