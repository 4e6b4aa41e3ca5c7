import type { Credential } from '../../../gen/berth/internal/v1/stored_pb.ts';
import { BerthError } from '../../../libs/basics/errors/berth-error.ts';
import type { Store } from '../../../libs/transport/store/store.ts';
import { type Caller, deny, findCredential } from '../auth/credentials.ts';

const ANOTHER = '"berth token create --join" makes another';

export function unknownJoinToken(): BerthError {
  return new BerthError('Unauthenticated', `the join token has been revoked, or is long expired; ${ANOTHER}`);
}

/** Accepts a spent or expired token too: its holder may be repeating a call whose reply was lost. */
export async function holderOfJoinToken(store: Store, token: string): Promise<Caller> {
  if (!token.startsWith('join/')) {
    throw new BerthError('Unauthenticated', 'that token is not for a node; "berth token create --join" makes one');
  }
  const found = await findCredential(store, token);
  if (found?.credential.role !== 'join') throw unknownJoinToken();
  return { role: 'join', subject: found.credential.subject, tokenId: found.key };
}

export function checkUsable({ join, expiryTimestamp, lastJoined }: Credential): void {
  const { uses = 0, used = 0 } = join ?? {};
  if (used >= uses) {
    const how = uses === 1 ? `by ${lastJoined}` : `all ${uses} times`;
    deny(`the join token has already been used, ${how}; ${ANOTHER}`);
  }
  if (Date.parse(expiryTimestamp) <= Date.now()) {
    throw new BerthError('Unauthenticated', `the join token expired at ${expiryTimestamp}; ${ANOTHER}`);
  }
}
