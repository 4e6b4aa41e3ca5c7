import { create, type MessageInitShape } from '@bufbuild/protobuf';
import { type AttemptOutcome, AttemptOutcomeSchema } from '../../../gen/berth/internal/v1/commands_pb.ts';
import { NodeResultSchema } from '../../../gen/berth/v1/operation_pb.ts';
import type { FinalPhase } from '../../../libs/transport/commands/phases.ts';

/** How an attempt ended, without its output. */
export interface AttemptEnd {
  readonly phase: FinalPhase;
  readonly reason?: string;
  readonly message?: string;
}

export function outcomeOf(
  result: AttemptEnd & MessageInitShape<typeof NodeResultSchema>,
  logTail?: Uint8Array,
): AttemptOutcome {
  return create(AttemptOutcomeSchema, { result: create(NodeResultSchema, result), logTail });
}

/** Ends a try of the sequence. */
export class StepFailure extends Error {
  override readonly name = 'StepFailure';
  readonly reason: string;
  /** Trying again cannot help. */
  readonly final: boolean;

  constructor(reason: string, message: string, { final = false, cause }: { final?: boolean; cause?: unknown } = {}) {
    super(message, { cause });
    this.reason = reason;
    this.final = final;
  }
}
