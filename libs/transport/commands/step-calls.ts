import type { NodeResult } from '../../../gen/berth/v1/operation_pb.ts';

/**
 * Watches the call for an unstored step. Nothing records what a former leader started, so once the call has been sent
 * again, a node that does not answer cannot be said not to have run it.
 */
export function watchResends(): { onRepeat(): void; judge(result: NodeResult): NodeResult } {
  let resent = false;
  const message = 'the leader changed during the call, and the node did not answer the new one';
  return {
    onRepeat() {
      resent = true;
    },
    judge: (result) =>
      resent && result.phase === 'Expired' ? { ...result, phase: 'OutcomeUnknown', reason: 'Silent', message } : result,
  };
}
