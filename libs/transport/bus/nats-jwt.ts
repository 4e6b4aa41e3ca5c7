import { createHash, createPrivateKey, createPublicKey, type KeyObject, sign } from 'node:crypto';
import { Codec } from 'nkeys.js/lib/codec.js';
import { Prefix } from 'nkeys.js/lib/nkeys.js';

/** What precedes an Ed25519 seed in PKCS #8. */
const SEED_HEADER = Buffer.from('302e020100300506032b657004220420', 'hex');

export interface NatsKey {
  readonly id: string;
  readonly seed: string;
  readonly privateKey: KeyObject;
}

/** The same key for the same 32 bytes. */
export function natsKeyFrom(role: 'Operator' | 'Account' | 'User', bytes: Buffer): NatsKey {
  const privateKey = createPrivateKey({ key: Buffer.concat([SEED_HEADER, bytes]), format: 'der', type: 'pkcs8' });
  const publicBytes = Buffer.from(createPublicKey(privateKey).export({ format: 'jwk' }).x ?? '', 'base64url');
  return {
    id: Buffer.from(Codec.encode(Prefix[role], publicBytes)).toString(),
    seed: Buffer.from(Codec.encodeSeed(Prefix[role], bytes)).toString(),
    privateKey,
  };
}

/** Proves a user's seed to a server. NATS's library would sign in JavaScript, which takes more time and memory. */
export function signNonce(seed: string, nonce: string | undefined): { nkey: string; sig: string } {
  const { id, privateKey } = natsKeyFrom('User', Buffer.from(Codec.decodeSeed(Buffer.from(seed)).buf));
  return { nkey: id, sig: nonce ? sign(null, Buffer.from(nonce), privateKey).toString('base64') : '' };
}

export interface Claims {
  readonly sub: string;
  readonly name: string;
  /** In seconds. */
  readonly exp?: number;
  readonly nats: { readonly type: 'operator' | 'account' | 'user'; readonly [field: string]: unknown };
}

const encodePart = (value: object): string => Buffer.from(JSON.stringify(value)).toString('base64url');

/**
 * Signs a JWT so that equal claims give equal text. NATS's own library stamps the time instead. This way every replica
 * renders the same config, and a server can see that a resent account has not changed.
 */
export function signClaims(claims: Claims, issuer: NatsKey): string {
  const body = { ...claims, iss: issuer.id, iat: 1, nats: { ...claims.nats, version: 2 } };
  const jti = createHash('sha256').update(JSON.stringify(body)).digest('hex');
  const signed = `${encodePart({ typ: 'JWT', alg: 'ed25519-nkey' })}.${encodePart({ ...body, jti })}`;
  return `${signed}.${sign(null, Buffer.from(signed), issuer.privateKey).toString('base64url')}`;
}
