import { createPrivateKey, createPublicKey, diffieHellman, generateKeyPairSync, hkdfSync } from 'node:crypto';
import { once } from 'node:events';
import type { Duplex } from 'node:stream';
import { connect, TLSSocket } from 'node:tls';
import { messageOf } from '../../../../../libs/basics/errors/berth-error.ts';
import { PeerError } from './link.ts';

// A pre-shared key goes with SHA-256.
const TLS = { minVersion: 'TLSv1.3', ciphers: 'TLS_AES_128_GCM_SHA256' } as const;
const KEY_BYTES = 32;

/** An agent's key pair. The public half is pinned in the store, and the private half never leaves the node. */
export interface TransferKeys {
  readonly publicKey: Uint8Array;
  /** A secret that only this agent and the holder of that key can work out, and that fits one subject only. */
  secretWith(publicKey: Uint8Array, subject: string): Buffer;
}

export function newPrivateKey(): string {
  return generateKeyPairSync('x25519').privateKey.export({ format: 'pem', type: 'pkcs8' }).toString();
}

export function createTransferKeys(pem = newPrivateKey()): TransferKeys {
  const privateKey = createPrivateKey(pem);
  return {
    publicKey: createPublicKey(privateKey).export({ format: 'der', type: 'spki' }),
    secretWith(peerKey, subject) {
      const peer = createPublicKey({ key: Buffer.from(peerKey), format: 'der', type: 'spki' });
      const shared = diffieHellman({ privateKey, publicKey: peer });
      return Buffer.from(hkdfSync('sha256', shared, 'berth transfer', subject, KEY_BYTES));
    },
  };
}

async function handshake(socket: TLSSocket, event: string): Promise<TLSSocket> {
  const closed = once(socket, 'close').then(() => Promise.reject(new Error('it hung up')));
  await Promise.race([once(socket, event), closed]).catch((error) => {
    socket.destroy();
    throw new PeerError('Unavailable', `the other node did not prove its key: ${messageOf(error).trim()}`);
  });
  return socket;
}

/** TLS with the secret as its pre-shared key, by which each end proves itself to the other. No certificate is used. */
export function secureAsDestination(socket: Duplex, psk: Buffer): Promise<TLSSocket> {
  const checkServerIdentity = (): Error => new Error('it showed a certificate instead');
  const pskCallback = () => ({ psk, identity: 'destination' });
  return handshake(connect({ ...TLS, socket, pskCallback, checkServerIdentity, ca: [] }), 'secureConnect');
}

export function secureAsSource(socket: Duplex, psk: Buffer): Promise<TLSSocket> {
  const options = { ...TLS, isServer: true, pskCallback: () => psk };
  return handshake(new TLSSocket(socket, options), 'secure');
}
