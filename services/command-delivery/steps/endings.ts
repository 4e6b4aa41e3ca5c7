import type { AttemptOutcome } from '../../../gen/berth/internal/v1/commands_pb.ts';
import type { NodeResult } from '../../../gen/berth/v1/operation_pb.ts';
import { type FinalPhase, hasEnded } from '../../../libs/transport/commands/phases.ts';

const TEXT_MAX_LENGTH = 512;

export type Verdict = Partial<NodeResult> & { readonly phase: FinalPhase };

/** Why a step is being stopped, as what becomes of its nodes. */
export interface Stop {
  readonly unstarted: Verdict;
  /** Missing when what is running is left to finish. */
  readonly killed?: Verdict;
}

export const EXPIRED: Verdict = {
  phase: 'Expired',
  reason: 'Offline',
  message: 'not run: the node did not answer before the step expired',
};

export const SILENT: Verdict = {
  phase: 'OutcomeUnknown',
  reason: 'Silent',
  message: 'the node was told to start, and has stopped answering',
};

export const JOURNAL_LOST: Verdict = {
  phase: 'OutcomeUnknown',
  reason: 'JournalLost',
  message: 'the node was told to start, and has since lost its journal',
};

export const OUT_OF_TIME: Stop = {
  unstarted: { phase: 'Expired', reason: 'Deadline', message: 'not run: the operation timed out' },
  killed: { phase: 'Failed', reason: 'TimedOut', message: 'killed: the operation timed out' },
};

export function cancellation(why: string): Stop {
  return {
    unstarted: { phase: 'Cancelled', reason: 'NotStarted', message: `not run: ${why}` },
    killed: { phase: 'Cancelled', reason: 'Killed', message: `killed: ${why}` },
  };
}

export function halt(why: string): Stop {
  return { unstarted: { phase: 'Cancelled', reason: 'Halted', message: `not run: ${why}` } };
}

export interface ResultLimits {
  readonly outputLimit: number;
  readonly tailLimit: number;
}

/** Only what a node may say about itself, cut to size, and copied so that it does not keep its message in memory. */
export function verdictOf({ result }: AttemptOutcome, { outputLimit, tailLimit }: ResultLimits): Verdict {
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
