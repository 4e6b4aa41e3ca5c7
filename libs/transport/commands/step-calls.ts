import type { NodeResult } from '../../../gen/berth/v1/operation_pb.ts';
import { DEFAULT_STEP_TIMEOUT_SECONDS, TIMEOUT_MAX_SECONDS } from './protocol.ts';

/** Allows for killing a command, giving up on a silent node, and a change of leader. */
const MARGIN_SECONDS = 60;

/** The deadline of a call that waits for steps: each node may answer at the last moment and use all its time. */
export function stepCallTimeoutMs(steps: readonly { timeoutSeconds?: number; expirySeconds?: number }[]): number {
  let seconds = MARGIN_SECONDS;
  for (const step of steps) {
    const timeout = step.timeoutSeconds || DEFAULT_STEP_TIMEOUT_SECONDS;
    seconds += Math.max(0, timeout + (step.expirySeconds || timeout));
  }
  return Math.min(seconds, 2 * TIMEOUT_MAX_SECONDS + MARGIN_SECONDS) * 1000;
}

/**
 * Tracks whether the call for an unstored step was resent. Nothing records what a former leader started, so after a
 * resend a silent node may have run the step. `markUnknown` then turns Expired into OutcomeUnknown.
 */
export function watchResends(): { onRepeat(): void; markUnknown(result: NodeResult): NodeResult } {
  let resent = false;
  const message = 'the leader changed during the call, and the node did not answer the new one';
  return {
    onRepeat() {
      resent = true;
    },
    markUnknown: (result) =>
      resent && result.phase === 'Expired' ? { ...result, phase: 'OutcomeUnknown', reason: 'Silent', message } : result,
  };
}
