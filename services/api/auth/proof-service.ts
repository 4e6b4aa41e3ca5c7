import { ProofService } from '../../../gen/berth/internal/v1/proof_pb.ts';
import { CredentialSchema } from '../../../gen/berth/internal/v1/stored_pb.ts';
import { fromBinary } from '../../../libs/basics/codec/codec.ts';
import { BerthError } from '../../../libs/basics/errors/berth-error.ts';
import type { RpcServer } from '../../../libs/transport/rpc/server.ts';
import { CREDENTIALS } from '../../../libs/transport/store/operations.ts';
import { proofOf, TOKEN } from '../../../libs/transport/trust/token.ts';
import { failureOf } from '../audit/audit-log.ts';
import type { Api } from '../context.ts';

/** `server` is the one beneath the guard, since the caller has yet to send its token. */
export function serveProof({ store, audit }: Api, server: RpcServer, ca: string): void {
  server.add(ProofService, () => undefined, {
    async prove({ tokenId, challenge }, { peer }) {
      const [entry] = TOKEN.test(`${tokenId}:secret`)
        ? await store.get([{ collection: CREDENTIALS, key: tokenId }])
        : [];
      if (entry) return { proof: proofOf(fromBinary(CredentialSchema, entry.value).secretHash, ca, challenge) };
      const refusal = new BerthError('Unauthenticated', 'the token is wrong, or has been revoked');
      audit.record({
        atMs: Date.now(),
        actor: undefined,
        source: peer,
        action: 'ProofService.Prove',
        ...failureOf(refusal),
      });
      throw refusal;
    },
  });
}
