import { expect, onTestFinished, test, vi } from 'vitest';
import { lacks, startServer } from '../../../test/support/servers.ts';
import { closing, testLog } from '../../../test/support/services.ts';
import { startRelay } from '../../../test/support/tls.ts';
import { connectNatsBus } from './nats-bus.ts';

test.skipIf(await lacks('nats'))('a NATS server that has gone silent is left within four seconds', async () => {
  const server = closing(await startServer('nats'));
  const relay = closing(await startRelay(server.url.replace('nats://', '')));
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] });
  const bus = closing(await connectNatsBus({ url: `nats://${relay.address}`, log: testLog }));
  onTestFinished(() => void vi.useRealTimers());
  relay.dropAnswers();

  await vi.advanceTimersByTimeAsync(3_000);
  expect(bus.isConnected()).toBe(true);
  await vi.advanceTimersByTimeAsync(1_000);
  vi.useRealTimers();
  await expect.poll(() => bus.isConnected(), { interval: 1 }).toBe(false);
});
