import { create, type DescMessage, type MessageInitShape, type MessageShape, toJsonString } from '@bufbuild/protobuf';
import { type StepAnswer, StepAnswerSchema } from '../../../../gen/berth/internal/v1/disk_steps_pb.ts';
import { sleep } from '../../../../libs/basics/async/wait.ts';
import { fromBinary } from '../../../../libs/basics/codec/codec.ts';
import { BerthError } from '../../../../libs/basics/errors/berth-error.ts';
import { codeOfFailure } from '../../../../libs/basics/errors/failure.ts';
import type { DiskStep } from '../../../../libs/model/volumes/disk-steps.ts';
import type { Term } from '../../../../libs/transport/manager/term.ts';

const STEP_LIMITS = { timeoutSeconds: 20, expirySeconds: 3 };
/** A step fails as Aborted until the node has received the state that it assumes, so that failure is retried. */
const ABORTED_RETRY = { tries: 20, periodMs: 50 };

/** A failure that the agent itself reported. Any other means that the step may not have reached it. */
export class StepFailure extends BerthError {}

/** Runs a disk step on a node, and resolves to its report. A failure is thrown with the code that the agent gave it. */
export type RunDiskStep = <Order extends DescMessage, Report extends DescMessage>(
  node: string,
  step: DiskStep<Order, Report>,
  order: MessageInitShape<Order>,
) => Promise<MessageShape<Report>>;

function outcomeIn(output: Uint8Array): StepAnswer['outcome'] {
  try {
    return fromBinary(StepAnswerSchema, output).outcome;
  } catch {
    return { case: undefined };
  }
}

export function createDiskStepRunner({ commands, signal }: Term): RunDiskStep {
  return async (node, { handler: name, order: orderSchema, report }, order) => {
    const handler = { name, data: { order: toJsonString(orderSchema, create(orderSchema, order)) } };
    const step = { name: 'volume', nodes: [node], commands: [{ handler }], ...STEP_LIMITS };
    for (let tries = 1; ; tries++) {
      const [result] = await commands.deliverStep(step);
      if (result?.phase !== 'Succeeded')
        throw new BerthError('Unavailable', `${node}: ${result?.message || 'no answer'}`);
      const outcome = outcomeIn(result.output);
      if (outcome.case === 'report') return fromBinary(report, outcome.value);
      if (outcome.case === undefined)
        throw new BerthError('Unimplemented', `the agent on ${node} is too old; upgrade it`);
      const code = codeOfFailure(outcome.value);
      if (code !== 'Aborted' || tries === ABORTED_RETRY.tries)
        throw new StepFailure(code, `${node}: ${outcome.value.message}`);
      await sleep(ABORTED_RETRY.periodMs, signal);
    }
  };
}
