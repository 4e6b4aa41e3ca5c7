import { once } from 'node:events';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';
import { expect, onTestFinished, test, vi } from 'vitest';
import type { TransferEndpoint } from '../../../../../gen/berth/v1/volume_pb.ts';
import { createScope } from '../../../../../libs/basics/async/wait.ts';
import { silentLogger } from '../../../../../libs/basics/process/logger.ts';
import { createChannel } from '../../../../../libs/transport/rpc/channel.ts';
import { temporaryFolder } from '../../../../../test/support/services.ts';
import { PeerLink } from './link.ts';
import { openPeers } from './peers.ts';
import { createSilences } from './silence.ts';

/** An agent with no control plane, which answers each link with the caller's name. */
async function agent(node: string, folder?: string) {
  const api = createChannel({ address: '127.0.0.1:0', token: '' });
  api.close();
  const scope = createScope();
  onTestFinished(() => scope.abort());
  const known = new Map<string, TransferEndpoint>();
  const place = { node, folder: folder ?? (await temporaryFolder()), address: '127.0.0.1', port: 0 };
  const given = { api, log: silentLogger, signal: scope.signal, wanted: () => ({ volumes: new Map(), peers: known }) };
  const peers = await openPeers({ ...place, ...given, holds: () => false, serve: async () => {} });
  peers.handle('echo', (link, caller) => link.send({ case: 'hello', value: { node: caller } }));
  async function call(other: string, purpose = 'echo'): Promise<string> {
    const { link } = await peers.connect(other, purpose, scope.signal);
    return (await link.receive('hello')).value.node;
  }
  return { ...place, known, call, endpoint: peers.endpoint, stop: () => scope.abort() };
}

test('peers reach each other with no control plane, also after a restart, and nobody else does', async () => {
  const [a, b, impostor] = await Promise.all([agent('a'), agent('b'), agent('a')]);
  for (const { known } of [a, impostor]) known.set('b', b.endpoint);
  await expect(a.call('b')).rejects.toThrow();
  b.known.set('a', a.endpoint);
  expect([await a.call('b'), await b.call('a')]).toEqual(['a', 'b']);
  await expect(a.call('b', 'other')).rejects.toThrow();
  await expect(a.call('c')).rejects.toThrow('key is not known');
  await expect(impostor.call('b')).rejects.toThrow('did not prove its key');

  b.stop();
  const restarted = await agent('b', b.folder);
  restarted.known.set('a', a.endpoint);
  expect(await a.call('b')).toBe('a');
  // Its port is now taken.
  const { endpoint } = await agent('b', b.folder);
  expect(endpoint.publicKey).toEqual(b.endpoint.publicKey);
  expect([0, b.endpoint.port]).not.toContain(endpoint.port);
});

function useFakeTime(): void {
  vi.useFakeTimers({ toFake: ['setInterval', 'clearInterval', 'performance'] });
  onTestFinished(() => void vi.useRealTimers());
}

test('an idle link lasts while the other end pings, and ends five seconds after that falls silent', async () => {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const near = connect((server.address() as AddressInfo).port, '127.0.0.1');
  const [far] = (await once(server, 'connection')) as [Socket];
  onTestFinished(() => void [server.close(), near.destroy(), far.destroy()]);
  useFakeTime();
  const link = new PeerLink(near);
  const heard = vi.fn();
  link.keepAlive(heard);
  const received = link.receive('end');
  // The far end returns each ping.
  far.on('error', () => {}).pipe(far);
  for (let second = 0; second < 8; second++) {
    vi.advanceTimersByTime(1_000);
    await once(near, 'readable');
  }
  expect([near.destroyed, heard.mock.calls.length]).toEqual([false, 7]);
  far.unpipe(far);
  vi.advanceTimersByTime(6_000);
  await expect(received).rejects.toThrow('fell silent');
});

test('silence leaves out the time in which this process was frozen', () => {
  useFakeTime();
  const silences = createSilences(() => true);
  silences.heardFrom('a');
  vi.advanceTimersByTime(3_000);
  expect(silences.silentMs('a')).toBe(3_000);
  const thawed = vi.spyOn(performance, 'now').mockReturnValue(performance.now() + 60_000);
  expect(silences.silentMs('a')).toBe(3_500);
  silences.heardFrom('a');
  expect(silences.silentMs('a')).toBe(0);
  thawed.mockRestore();
});
