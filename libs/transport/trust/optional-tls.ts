import type { Socket } from 'node:net';
import { createServer } from 'node:tls';
import type { Logger } from '../../basics/process/logger.ts';
import { type Identity, openIdentity, serverOptionsOf } from './identity.ts';
import type { ClusterKeys } from './keys.ts';

/** The first byte of every TLS connection, and of no HTTP request. */
const TLS_HANDSHAKE = 0x16;
const FIRST_BYTE_TIMEOUT_MS = 60_000;
const LIFETIME_MS = 30 * 86_400_000;

/** Lets a plain port on loopback accept TLS too, so that a client can tell Berth from another user's program. */
export interface OptionalTls {
  /** Calls `serve` with the connection, decrypted if need be. `protocol` is for ALPN. */
  accept(socket: Socket, protocol: 'h2' | 'http/1.1', serve: (socket: Socket) => void): void;
  close(): Promise<void>;
}

interface OptionalTlsOptions {
  readonly keys: ClusterKeys;
  readonly host: string;
  readonly log: Logger;
  /** The process's own. Without one, a certificate is issued at the first handshake, which keeps start-up fast. */
  readonly identity?: Identity;
}

export function createOptionalTls({ keys, host, log, identity }: OptionalTlsOptions): OptionalTls {
  const names = [host, 'localhost', '127.0.0.1', '::1'];
  let issued: Promise<Identity> | undefined;

  async function ownIdentity(): Promise<Identity> {
    if (identity) return identity;
    issued ??= openIdentity(keys, { names, lifetimeMs: LIFETIME_MS, log });
    return issued;
  }

  return {
    accept(socket, protocol, serve) {
      const drop = (): unknown => socket.destroy();
      socket.on('error', drop).on('end', drop).setTimeout(FIRST_BYTE_TIMEOUT_MS, drop);
      socket.once('data', (first) => {
        socket.off('end', drop).setTimeout(0, drop).pause().unshift(first);
        if (first[0] !== TLS_HANDSHAKE) return serve(socket);
        ownIdentity()
          .then((own) => createServer({ ...serverOptionsOf(own), ALPNProtocols: [protocol] }, serve))
          .then((server) => socket.destroyed || server.emit('connection', socket))
          .catch((err) => {
            log.error({ err }, 'cannot serve TLS on loopback');
            drop();
          });
      });
    },
    close: async () => (await issued)?.close(),
  };
}
