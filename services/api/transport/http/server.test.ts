import { X509Certificate } from 'node:crypto';
import { once } from 'node:events';
import { connect } from 'node:tls';
import { expect, onTestFinished, test, vi } from 'vitest';
import { closing, testLog as log } from '../../../../test/support/services.ts';
import { testIdentity } from '../../../../test/support/tls.ts';
import { createHttpServer } from './server.ts';

test('the HTTP port shows a renewed certificate without a restart', async () => {
  vi.useFakeTimers({ toFake: ['Date', 'setInterval', 'clearInterval'], now: Date.now() - 11 * 86_400_000 });
  onTestFinished(() => void vi.useRealTimers());
  const identity = await testIdentity();
  const server = closing(createHttpServer({ log, identity }));
  await server.listen('127.0.0.1', 0);
  const first = identity.current();
  const renewed = new Promise((resolve) => identity.onRenewal(resolve));
  vi.setSystemTime(vi.getRealSystemTime());
  vi.advanceTimersByTime(60_000);
  expect(await renewed).not.toEqual(first);

  const socket = connect({ host: '127.0.0.1', port: Number(new URL(server.url()).port), ca: identity.ca });
  await once(socket, 'secureConnect');
  expect(socket.getPeerCertificate().raw).toEqual(new X509Certificate(identity.current().certificate).raw);
  socket.destroy();
});
