import { randomUUID } from 'node:crypto';
import { create, type MessageInitShape } from '@bufbuild/protobuf';
import type { FenceSchema } from '../../../gen/berth/v1/lease_service_pb.ts';
import {
  type NodeResult,
  NodeResultSchema,
  type Operation,
  OperationSchema,
  type StepSchema,
} from '../../../gen/berth/v1/operation_pb.ts';
import { OperationService, type ReadStepLogResponse } from '../../../gen/berth/v1/operation_service_pb.ts';
import { refuse } from '../../basics/errors/berth-error.ts';
import { type Channel, type Client, createClient } from '../rpc/client.ts';
import { type FollowOptions, followOperation, type OperationState } from './follow.ts';
import { stepCallTimeoutMs, watchResends } from './step-calls.ts';

/** How to reach command-delivery: a channel to the API or, for Berth's own services, to the leader itself. */
export interface CommandRoute {
  readonly channel: Channel;
  /** Recorded as the sender. The API records the token's holder instead. */
  readonly sender?: string;
}

export interface OperationOptions extends Pick<FollowOptions, 'onProgress'> {
  /** Nothing is run or stored. Each result's output says what would have been done. */
  readonly dryRun?: boolean;
}

/** A failure on a node is returned as a result. These methods throw only when a request is refused or the term ends. */
export interface CommandDelivery {
  /**
   * Stores the operation and waits for it to end. An existing operation with the same name and spec is joined, not run
   * again. So a controller that derives the name from its own object can repeat this call in every term.
   */
  deliverOperation(
    operation: MessageInitShape<typeof OperationSchema>,
    options?: OperationOptions,
  ): Promise<OperationState>;
  /** One result for each node. Nothing is stored, and the step is cancelled if the term ends. */
  deliverStep(
    step: MessageInitShape<typeof StepSchema>,
    options?: { input?: Uint8Array; dryRun?: boolean },
  ): Promise<NodeResult[]>;
  /** The same for one program on one node. Look at `phase`, `exitCode`, `output` and `errorOutput`. */
  deliverCommand(node: string, command: readonly string[], options?: { timeoutSeconds?: number }): Promise<NodeResult>;
  readLog(request: {
    operation: string;
    step: string;
    node: string;
    offset?: bigint;
    length?: number;
  }): Promise<ReadStepLogResponse>;
  /** Returns once the request is stored. `deliverOperation` then ends as Cancelled. */
  cancelOperation(name: string): Promise<Operation | undefined>;
}

export function createCommandDelivery(
  route: CommandRoute | undefined,
  { fence, signal }: { fence?: MessageInitShape<typeof FenceSchema>; signal?: AbortSignal } = {},
): CommandDelivery {
  const origin = { sender: route?.sender, fence };

  function client(): Client<typeof OperationService> {
    if (route) return createClient(OperationService, route.channel);
    refuse('to deliver commands, create the manager with the "commands" option');
  }

  return {
    async deliverOperation(init, { dryRun, onProgress } = {}) {
      const draft = create(OperationSchema, init);
      if (dryRun) {
        const options = { signal, timeoutMs: stepCallTimeoutMs(draft.spec?.steps ?? []) };
        const { operation = draft, results } = await client().dryRunOperation({ operation: draft }, options);
        return { operation, results };
      }
      const { operation = draft } = await client().submitOperation({ operation: draft, origin }, { signal });
      return followOperation(client(), operation.metadata ?? { name: '', uid: '' }, { signal, onProgress });
    },
    async deliverStep(step, options) {
      const request = { ...options, id: randomUUID(), step, origin };
      const { onRepeat, markUnknown } = watchResends();
      const { results } = await client().runStep(request, { signal, onRepeat, timeoutMs: stepCallTimeoutMs([step]) });
      return options?.dryRun ? results : results.map(markUnknown);
    },
    async deliverCommand(node, command, options = {}) {
      const request = { ...options, id: randomUUID(), node, command: [...command], origin };
      const { onRepeat, markUnknown } = watchResends();
      const timeoutMs = stepCallTimeoutMs([options]);
      const { result } = await client().runCommand(request, { signal, onRepeat, timeoutMs });
      return markUnknown(result ?? create(NodeResultSchema));
    },
    readLog: async (request) => client().readStepLog(request, { signal }),
    cancelOperation: async (name) => (await client().cancelOperation({ name, origin }, { signal })).operation,
  };
}
