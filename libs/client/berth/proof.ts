import { randomBytes } from 'node:crypto';
import { ProofService } from '../../../gen/berth/internal/v1/proof_pb.ts';
import { BerthError, hasCode } from '../../basics/errors/berth-error.ts';
import { ConnectionError } from '../../basics/errors/connection-error.ts';
import { type AuthoritySource, createChannel } from '../../transport/rpc/channel.ts';
import { createClient } from '../../transport/rpc/client.ts';
import type { ClusterAccess } from './contexts.ts';

/** Returns the CA of a server on loopback, once the server has proved that it knows the token. The token is not sent. */
export async function proveAuthority({ address, token }: ClusterAccess): Promise<string> {
  const [{ peekAuthority }, { hashOf, proofOf, TOKEN }] = await Promise.all([
    import('../../transport/trust/pinning.ts'),
    import('../../transport/trust/token.ts'),
  ]);
  const ca = await peekAuthority(address).catch((cause) => {
    // Another program has the port. Berth may get it back, so the failure is one to retry.
    throw hasCode(cause, 'FailedPrecondition')
      ? new ConnectionError('Unavailable', cause.message, { cause, fault: 'tls' })
      : cause;
  });
  const [, tokenId, secret = ''] = TOKEN.exec(token) ?? [];
  const challenge = randomBytes(32);
  const channel = createChannel({ address, token: '', ca });
  const { proof } = await createClient(ProofService, channel)
    .prove({ tokenId, challenge })
    .catch((cause) => {
      if (!hasCode(cause, 'Unimplemented')) throw cause;
      const message = `${address} needs TLS; set BERTH_CA, or use "berth login"`;
      throw new ConnectionError('FailedPrecondition', message, { cause, fault: 'tls' });
    })
    .finally(channel.close);
  if (tokenId !== undefined && proofOf(hashOf(secret), ca, challenge).equals(proof)) return ca;
  throw new BerthError('Unauthenticated', `the token is wrong, or has been revoked, or ${address} is not its cluster`);
}

/** The CA to verify the server with: the configured one, or else the one that the server proves at first use. */
export function authorityFor(access: ClusterAccess): AuthoritySource {
  if (access.ca !== undefined) return access.ca;
  let proved: Promise<string> | undefined;
  return () => {
    proved ??= proveAuthority(access).catch((error) => {
      proved = undefined;
      throw error;
    });
    return proved;
  };
}
