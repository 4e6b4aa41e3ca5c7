import { SessionService } from '../../../gen/berth/v1/session_service_pb.ts';
import { BerthError } from '../../../libs/basics/errors/berth-error.ts';
import { timestamp } from '../../../libs/model/resources/metadata.ts';
import { CREDENTIALS, remove } from '../../../libs/transport/store/operations.ts';
import type { Store } from '../../../libs/transport/store/store.ts';
import type { Api } from '../context.ts';
import type { Authenticator } from './authenticator.ts';
import {
  type Caller,
  type DerivedToken,
  deny,
  describeCredential,
  newCredentialKey,
  newToken,
  putCredential,
  removeCredential,
} from './credentials.ts';
import type { Needs } from './guard.ts';

const LIFETIME_MS = { link: 2 * 60_000, session: 12 * 3_600_000 };
const PER_TOKEN_MAX = 32;
const SWEPT_MAX = 64;

/** The derived tokens to remove: anyone's that have expired, and this parent's oldest if it has too many. */
async function keysToDrop(store: Store, role: DerivedToken['role'], tokenId: string): Promise<Set<string>> {
  const list = async (prefix: string) =>
    (await store.list({ collection: CREDENTIALS, prefix, limit: 1_000 })).entries
      .map(describeCredential)
      .sort((a, b) => b.expiryTimestamp.localeCompare(a.expiryTimestamp));
  const [all, own] = await Promise.all([list(`${role}/`), list(`${role}/${tokenId}/`)]);
  const expired = all.filter(({ expiryTimestamp }) => Date.parse(expiryTimestamp) <= Date.now());
  return new Set([...own.slice(PER_TOKEN_MAX - 1), ...expired].slice(0, SWEPT_MAX).map(({ id }) => id));
}

async function issue(store: Store, role: DerivedToken['role'], { tokenId, derived }: Caller) {
  if (derived?.role === 'session') deny('a session cannot prolong itself; sign in again');
  const token = newToken(newCredentialKey(`${role}/${tokenId}`));
  const expiryTimestamp = timestamp(Date.now() + LIFETIME_MS[role]);
  const [result] = await store.commit([
    [
      ...(derived ? [remove({ collection: CREDENTIALS, key: derived.key, ifRevision: derived.revision })] : []),
      ...Array.from(await keysToDrop(store, role, tokenId), removeCredential),
      putCredential(token, { role, subject: tokenId, creationTimestamp: timestamp(), expiryTimestamp }),
    ],
  ]);
  if (!result?.revision) throw new BerthError('Unauthenticated', 'the sign-in link has been used');
  return { token, expiryTimestamp };
}

/** Only this service takes the code of a sign-in link, which `authenticateLink` checks. */
export function serveSessions(
  { server, store, authenticate }: Api,
  authenticateLink: Authenticator,
  url: () => string,
): void {
  const needs: Needs<typeof SessionService> = {
    createSignInLink: 'anyUser',
    startSession: 'anyUser',
    endSession: 'anyUser',
  };
  const withLinks = server.authenticatedBy((token) =>
    (token.startsWith('link/') ? authenticateLink : authenticate)(token),
  );
  withLinks.add(SessionService, needs, {
    async createSignInLink(_request, { caller }) {
      if (caller.derived?.role === 'link') deny('a sign-in link can only start a session');
      return { url: `${url()}/#code=${(await issue(store, 'link', caller)).token}` };
    },
    startSession: (_request, { caller }) => issue(store, 'session', caller),
    async endSession(_request, { caller: { derived } }) {
      if (derived?.role !== 'session') throw new BerthError('FailedPrecondition', "this is not a session's token");
      await store.write([removeCredential(derived.key)]);
      return {};
    },
  });
}
