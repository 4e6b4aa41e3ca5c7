// The ways in which an attempt can end.
import type { AttemptOutcome } from '../../../gen/berth/internal/v1/commands_pb.ts';
import type { NodeResult } from '../../../gen/berth/v1/operation_pb.ts';
import { type FinalPhase, hasEnded } from '../../../libs/transport/commands/phases.ts';

const TEXT_MAX_LENGTH = 512;

export type AttemptEnding = Partial<NodeResult> & { readonly phase: FinalPhase };

/** A request to stop a step, given as the ending of its unstarted attempts and of its running ones. */
export interface StopRequest {
  readonly unstarted: AttemptEnding;
  /** Undefined if running attempts are left to finish. */
  readonly killed?: AttemptEnding;
}

export const EXPIRED: AttemptEnding = {
  phase: 'Expired',
  reason: 'Offline',
  message: 'not run: the node did not answer before the step expired',
};

export const SILENT: AttemptEnding = {
  phase: 'OutcomeUnknown',
  reason: 'Silent',
  message: 'the node was told to start, and has stopped answering',
};

export const JOURNAL_LOST: AttemptEnding = {
  phase: 'OutcomeUnknown',
  reason: 'JournalLost',
  message: 'the node was told to start, and has since lost its journal',
};

export const OUT_OF_TIME: StopRequest = {
  unstarted: { phase: 'Expired', reason: 'Deadline', message: 'not run: the operation timed out' },
  killed: { phase: 'Failed', reason: 'TimedOut', message: 'killed: the operation timed out' },
};

export function cancellation(why: string): StopRequest {
  return {
    unstarted: { phase: 'Cancelled', reason: 'NotStarted', message: `not run: ${why}` },
    killed: { phase: 'Cancelled', reason: 'Killed', message: `killed: ${why}` },
  };
}

export function halt(why: string): StopRequest {
  return { unstarted: { phase: 'Cancelled', reason: 'Halted', message: `not run: ${why}` } };
}

export interface ResultLimits {
  readonly outputLimit: number;
  readonly tailLimit: number;
}

/** Takes the fields that an agent may set, truncated. Bytes are copied, so that the bus message can be freed. */
export function endingOf({ result }: AttemptOutcome, { outputLimit, tailLimit }: ResultLimits): AttemptEnding {
  if (result === undefined || !hasEnded(result)) {
    return { phase: 'OutcomeUnknown', reason: 'BadReport', message: "the node's report cannot be read" };
  }
  return {
    phase: result.phase as FinalPhase,
    reason: result.reason.slice(0, TEXT_MAX_LENGTH),
    message: result.message.slice(0, TEXT_MAX_LENGTH),
    exitCode: result.exitCode,
    output: Buffer.from(result.output.subarray(0, outputLimit)),
    outputSize: result.outputSize,
    outputDigest: result.outputDigest.slice(0, TEXT_MAX_LENGTH),
    errorOutput: Buffer.from(result.errorOutput.subarray(0, tailLimit)),
  };
}
