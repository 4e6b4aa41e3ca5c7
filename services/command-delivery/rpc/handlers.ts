import { create } from '@bufbuild/protobuf';
import { AttemptIdSchema, type StepSecretService } from '../../../gen/berth/internal/v1/commands_pb.ts';
import { StepSchema } from '../../../gen/berth/v1/operation_pb.ts';
import type { OperationService } from '../../../gen/berth/v1/operation_service_pb.ts';
import { requestCancel } from '../../../libs/model/operations/amend.ts';
import type { Handlers } from '../../../libs/transport/rpc/server.ts';
import type { DeliveryContext } from '../context.ts';
import type { OperationRunner } from '../operations/runner.ts';
import { readStepLog } from './step-log.ts';
import { retryOperation, submitOperation } from './stored-calls.ts';
import type { UnstoredCalls } from './unstored-calls.ts';
import { watchOperation } from './watch.ts';

export interface LeaderContext extends DeliveryContext {
  readonly runner: OperationRunner;
  readonly unstored: UnstoredCalls;
}

/** `leader` throws on a standby. */
export function handlersFor(leader: () => LeaderContext): Handlers<typeof OperationService, void> {
  return {
    submitOperation: async (request) => ({ operation: await submitOperation(leader(), request) }),
    watchOperation: (request, { signal }) => watchOperation(leader(), leader().runner, request, signal),
    dryRunOperation: async ({ operation }, { signal }) => leader().unstored.dryRun(operation, signal),
    async cancelOperation({ name, origin }) {
      const sender = origin?.sender || 'a service';
      return { operation: await requestCancel(leader().store, { name, sender, fence: origin?.fence }) };
    },
    retryOperation: async (request) => ({ operation: await retryOperation(leader(), request) }),
    runStep: async (request, { signal }) => ({ results: await leader().unstored.runStep(request, signal) }),
    async runCommand({ id, node, command, timeoutSeconds, origin }, { signal }) {
      const step = create(StepSchema, { nodes: [node], commands: [{ exec: command }], timeoutSeconds });
      const [result] = await leader().unstored.runStep({ id, step, origin }, signal);
      return { result };
    },
    readStepLog: (request) => readStepLog(leader(), request),
  };
}

export function secretHandlersFor(leader: () => LeaderContext): Handlers<typeof StepSecretService, void> {
  return {
    getInput: ({ node, attempt = create(AttemptIdSchema) }) => ({ input: leader().agents.inputFor(node, attempt) }),
    sendReport({ node, report }) {
      if (report) leader().agents.receive(node, report);
      return {};
    },
  };
}
