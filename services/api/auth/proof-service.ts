import { ProofService } from '../../../gen/berth/internal/v1/proof_pb.ts';
import type { RpcServer } from '../../../libs/transport/rpc/server.ts';
import { proofOf, TOKEN } from '../../../libs/transport/trust/token.ts';
import { failureSummary } from '../audit/audit-log.ts';
import type { Api } from '../context.ts';
import { wrongToken } from './authenticator.ts';
import { readCredential } from './credentials.ts';

/**
 * Proves to a client that this server holds its token's hash. The client sends its token only afterwards, so this is
 * the one service that is added to the unguarded `server`.
 */
export function serveProof({ store, audit }: Api, server: RpcServer, ca: string): void {
  server.add(ProofService, () => undefined, {
    async prove({ tokenId, challenge }, { peer }) {
      const stored = TOKEN.test(`${tokenId}:secret`) ? await readCredential(store, tokenId) : undefined;
      if (stored) return { proof: proofOf(stored.credential.secretHash, ca, challenge) };
      const refusal = wrongToken();
      const action = 'ProofService.Prove';
      audit.record({ atMs: Date.now(), actor: undefined, source: peer, action, ...failureSummary(refusal) });
      throw refusal;
    },
  });
}
