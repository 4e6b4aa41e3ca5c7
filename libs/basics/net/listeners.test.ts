import { createServer } from 'node:net';
import { expect, test } from 'vitest';
import { closing } from '../../../test/support/services.ts';
import { LOOPBACK, listen } from './listeners.ts';

// Only Linux has a second address on loopback.
test.skipIf(process.platform !== 'linux')(
  'a port that is taken at one address is refused, or picked again',
  async () => {
    const hosts = ['127.0.0.2', LOOPBACK];
    const taken = closing(await listen(createServer, [LOOPBACK], 0));
    await expect(listen(createServer, hosts, taken.port)).rejects.toThrow('another program is using that port');

    // As if the kernel had picked that port first.
    const unlucky = createServer();
    const listenAt = unlucky.listen.bind(unlucky);
    unlucky.listen = (_port, host, listening) => listenAt(taken.port, host, listening);
    const first = [unlucky];
    expect(closing(await listen(() => first.pop() ?? createServer(), hosts, 0)).port).not.toBe(taken.port);
  },
);
