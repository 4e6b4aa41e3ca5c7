import { once } from 'node:events';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';
import { parseEndpoints } from '../../libs/basics/net/address.ts';
import { type Identity, openIdentity } from '../../libs/transport/trust/identity.ts';
import type { ClusterKeys } from '../../libs/transport/trust/keys.ts';
import { closing, testKeys, testLog } from './services.ts';

/** Turns TLS on for in-process services: `startTestServices({ identity: await testIdentity() })`. */
export async function testIdentity({
  keys,
  lifetimeMs = 30 * 86_400_000,
}: {
  keys?: ClusterKeys;
  lifetimeMs?: number;
} = {}): Promise<Identity> {
  return closing(await openIdentity(keys ?? (await testKeys), { names: ['127.0.0.1'], lifetimeMs, log: testLog }));
}

export interface Relay {
  /** With the scheme of the address it leads to. */
  readonly address: string;
  /** Every byte that has passed, a connection and a direction at a time. */
  captured(): Buffer;
  /** From now on, the open connections pass requests on and swallow the answers. */
  dropAnswers(): void;
  close(): void;
}

/** A forwarded port on loopback that records what passes through it. It is silent until `opened` resolves. */
export async function startRelay(address: string, opened?: Promise<void>): Promise<Relay> {
  const [{ host, port, secure } = { host: '', port: 0, secure: false }] = parseEndpoints(address);
  const streams = new Map<Socket, Buffer[]>();
  const fars: Socket[] = [];
  function forward(from: Socket, to: Socket): void {
    const chunks: Buffer[] = [];
    streams.set(from, chunks);
    from.on('data', (chunk) => chunks.push(chunk)).on('error', () => to.destroy());
    from.pipe(to);
  }
  const server = createServer(async (near) => {
    near.on('error', () => {});
    await opened;
    const far = connect(port, host);
    fars.push(far);
    forward(near, far);
    forward(far, near);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return {
    address: `${secure ? 'tls://' : ''}127.0.0.1:${(server.address() as AddressInfo).port}`,
    captured: () => Buffer.concat([...streams.values()].flat()),
    dropAnswers() {
      for (const far of fars) far.unpipe().resume();
    },
    close() {
      server.close();
      for (const socket of streams.keys()) socket.destroy();
    },
  };
}
