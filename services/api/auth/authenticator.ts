import { timingSafeEqual } from 'node:crypto';
import { BerthError } from '../../../libs/basics/errors/berth-error.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import type { Store } from '../../../libs/transport/store/store.ts';
import { hashOf, TOKEN } from '../../../libs/transport/trust/token.ts';
import { type Caller, type DerivedToken, readCredential } from './credentials.ts';
import { unmask } from './nonce.ts';

/** Says who holds a token, or throws. What the holder may do is for `authorize` to say. */
export type Authenticator = (token: string) => Promise<Caller>;

export const wrongToken = (): BerthError =>
  new BerthError('Unauthenticated', 'the token is wrong, or has been revoked');

/**
 * Takes the tokens of people and nodes, and one kind of derived token. It asks the store on every call, so that a
 * revoked token stops working at once on every replica.
 */
export function createAuthenticator(
  store: Store,
  nonce: () => string,
  derivedRole: DerivedToken['role'],
): Authenticator {
  /** The dashboard sends a secret masked: see nonce.ts. */
  function isRight(secretHash: Uint8Array, secret: string): boolean {
    const matches = (candidate: string): boolean => timingSafeEqual(secretHash, hashOf(candidate));
    return matches(secret) || matches(unmask(secret, secretHash, nonce()));
  }

  /** `secret` is left out for the parent of a derived token, whose own secret has been checked instead. */
  async function holderOf(key: string, secret?: string): Promise<Caller | undefined> {
    const stored = await readCredential(store, key);
    if (stored === undefined) return undefined;
    const { role, subject, subjectUid, secretHash, scope, expiryTimestamp } = stored.credential;
    if (secret !== undefined && !isRight(secretHash, secret)) return undefined;
    if (expiryTimestamp !== '' && Date.parse(expiryTimestamp) <= Date.now()) {
      throw new BerthError('Unauthenticated', `the token expired at ${expiryTimestamp}`);
    }
    if (role === derivedRole && secret !== undefined) {
      const parent = await holderOf(subject);
      return parent && { ...parent, derived: { role, key, revision: stored.revision } };
    }
    if (role === 'admin' || role === 'viewer') return { role, subject, tokenId: key };
    if (role === 'tenant' && scope) return { role, subject, tokenId: key, scope };
    // Any other role is refused, which includes one that a later release has stored.
    const node = role === 'node' ? await store.getObject(kinds.Node, subject) : undefined;
    return node?.metadata?.uid === subjectUid ? { role: 'node', subject, tokenId: key } : undefined;
  }

  return async (token) => {
    if (token === '') throw new BerthError('Unauthenticated', 'send a token as "authorization: Bearer TOKEN"');
    const [, key, secret] = TOKEN.exec(token) ?? [];
    const caller = key && secret && (await holderOf(key, secret));
    if (caller) return caller;
    throw wrongToken();
  };
}
