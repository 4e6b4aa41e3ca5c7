import { randomUUID } from 'node:crypto';
import { create } from '@bufbuild/protobuf';
import { StepSecretService } from '../../../gen/berth/internal/v1/commands_pb.ts';
import { OperationService, type Origin, OriginSchema } from '../../../gen/berth/v1/operation_service_pb.ts';
import { requestCancel } from '../../../libs/model/operations/amend.ts';
import { DELIVERY_ROLE } from '../../../libs/transport/commands/protocol.ts';
import { stepCallTimeoutMs, watchResends } from '../../../libs/transport/commands/step-calls.ts';
import { createClient } from '../../../libs/transport/rpc/client.ts';
import { access } from '../auth/access.ts';
import { type Caller, nodeNameOf } from '../auth/credentials.ts';
import type { Needs } from '../auth/guard.ts';
import { redactOperationWatch } from '../auth/redaction.ts';
import type { Api } from '../context.ts';
import { storedFence } from './lease-service.ts';

/** The sender is whoever holds the token, whatever the request says. */
function fromCaller<Request extends { origin?: Origin }>(request: Request, { subject }: Caller): Request {
  return { ...request, origin: create(OriginSchema, { sender: subject, fence: storedFence(request.origin?.fence) }) };
}

/** The node is the one that holds the token, whatever the request says. */
function asCallingNode<Request extends { node: string }>(request: Request, caller: Caller): Request {
  return { ...request, node: nodeNameOf(caller) };
}

/** A call is repeated across a change of leader, and its id keeps the node from running it twice. */
function withId<Request extends { id: string }>(request: Request): Request {
  return { ...request, id: request.id || randomUUID() };
}

/** Forwards to the leader of command-delivery. Only cancellation is done here, since it must work without a leader. */
export function serveOperations({ server, store, channelTo }: Api): void {
  const delivery = createClient(OperationService, channelTo(DELIVERY_ROLE));
  const operationNeeds: Needs<typeof OperationService> = {
    submitOperation: access('create', 'operations/submit'),
    watchOperation: (operation) => access('watch', 'operations/results', operation),
    dryRunOperation: access('create', 'operations/submit'),
    cancelOperation: (operation) => access('create', 'operations/cancel', operation),
    retryOperation: (operation) => access('create', 'operations/retry', operation),
    runStep: access('create', 'nodes/exec'),
    runCommand: ({ node }) => access('create', 'nodes/exec', { name: node }),
    readStepLog: ({ operation }) => access('get', 'operations/log', { name: operation }),
  };
  server.add(OperationService, operationNeeds, {
    submitOperation: (request, { caller, signal }) => delivery.submitOperation(fromCaller(request, caller), { signal }),
    async *watchOperation(request, { caller, signal }) {
      for await (const each of delivery.watchOperation(request, { signal })) yield redactOperationWatch(caller, each);
    },
    dryRunOperation(request, { signal }) {
      const timeoutMs = stepCallTimeoutMs(request.operation?.spec?.steps ?? []);
      return delivery.dryRunOperation(request, { signal, timeoutMs });
    },
    cancelOperation: async ({ name, origin }, { caller }) => ({
      operation: await requestCancel(store, { name, sender: caller.subject, fence: storedFence(origin?.fence) }),
    }),
    retryOperation: (request, { caller, signal }) => delivery.retryOperation(fromCaller(request, caller), { signal }),
    async runStep(request, { caller, signal }) {
      const { onRepeat, markUnknown } = watchResends();
      const timeoutMs = stepCallTimeoutMs([request.step ?? {}]);
      const { results } = await delivery.runStep(withId(fromCaller(request, caller)), { signal, onRepeat, timeoutMs });
      return { results: request.dryRun ? results : results.map(markUnknown) };
    },
    async runCommand(request, { caller, signal }) {
      const { onRepeat, markUnknown } = watchResends();
      const timeoutMs = stepCallTimeoutMs([request]);
      const command = withId(fromCaller(request, caller));
      const { result } = await delivery.runCommand(command, { signal, onRepeat, timeoutMs });
      return { result: result && markUnknown(result) };
    },
    readStepLog: (request, { signal }) => delivery.readStepLog(request, { signal }),
  });
  const secrets = createClient(StepSecretService, channelTo(DELIVERY_ROLE));
  const stepSecretNeeds: Needs<typeof StepSecretService> = {
    getInput: access('get', 'steps/input'),
    sendReport: access('create', 'steps/report'),
  };
  server.add(StepSecretService, stepSecretNeeds, {
    getInput: (request, { caller, signal }) => secrets.getInput(asCallingNode(request, caller), { signal }),
    sendReport: (request, { caller, signal }) => secrets.sendReport(asCallingNode(request, caller), { signal }),
  });
}
