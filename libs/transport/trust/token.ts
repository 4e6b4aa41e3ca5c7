import { createHash, createHmac } from 'node:crypto';
import { fingerprintOf } from './pinning.ts';

/** A token is an id, which is not secret, then a colon and the secret. */
export const TOKEN = /^([\w./-]{1,300}):([\w-]{1,100})$/;

/** What the store keeps of a token's secret. */
export const hashOf = (secret: string): Buffer => createHash('sha256').update(secret).digest();

/** Only the cluster that issued a token, and the token's holder, can compute this proof. */
export function proofOf(secretHash: Uint8Array, ca: string, challenge: Uint8Array): Buffer {
  return createHmac('sha256', secretHash).update(fingerprintOf(ca)).update(challenge).digest();
}
