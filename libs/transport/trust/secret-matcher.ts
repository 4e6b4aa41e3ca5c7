import { createHash, timingSafeEqual } from 'node:crypto';

const digestOf = (value: string | Uint8Array): Buffer => createHash('sha256').update(value).digest();

/** Compares digests, so that the time it takes gives away neither the secret nor its length. */
export function secretMatcher(secret: string | Uint8Array): (given: string) => boolean {
  const expected = digestOf(secret);
  return (given) => timingSafeEqual(digestOf(given), expected);
}
