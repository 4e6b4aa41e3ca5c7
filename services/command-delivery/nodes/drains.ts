import type { StepDrain } from '../../../gen/berth/v1/operation_pb.ts';
import { type RemainingPod, WorkloadService } from '../../../gen/berth/v1/workload_service_pb.ts';
import { createScope, sleep } from '../../../libs/basics/async/wait.ts';
import { hasCode, messageOf } from '../../../libs/basics/errors/berth-error.ts';
import { drainNode } from '../../../libs/model/nodes/drain-client.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { withNextGeneration } from '../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../libs/model/resources/object-operations.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';
import { type Channel, createClient } from '../../../libs/transport/rpc/client.ts';
import type { Store } from '../../../libs/transport/store/store.ts';
import { untilStored } from '../store/retry.ts';

const RETRY_MS = 200;

interface DrainWatch {
  readonly signal: AbortSignal;
  onProgress(message: string): void;
}

export interface NodeDrainer {
  /** Nodes that a step has drained. Another step waits for them, or the first step to end would uncordon too early. */
  readonly inUse: Set<string>;
  isCordoned(node: string): Promise<boolean>;
  /** Cordons the node and moves its pods off. Resolves to what blocked the drain, if anything did. */
  drain(node: string, options: StepDrain, watch: DrainWatch): Promise<string | undefined>;
  uncordon(node: string): Promise<void>;
}

function describeRemaining(remaining: readonly RemainingPod[]): string | undefined {
  const [first] = remaining;
  const others = remaining.length > 1 ? ` (and ${remaining.length - 1} more)` : '';
  return first && `pod ${first.namespace}/${first.name}${others}: ${first.message}`;
}

/** `controller` is a channel to the controller's leader, which alone decides when a pod may be stopped. */
export function createNodeDrainer(term: Term, store: Store, controller: Channel): NodeDrainer {
  const workloads = createClient(WorkloadService, controller);

  return {
    inUse: new Set(),
    isCordoned: (node) =>
      untilStored(term, async () => (await store.getObject(kinds.Node, node))?.spec?.unschedulable ?? false),
    async drain(node, { timeoutSeconds, force }, watch) {
      const scope = createScope(watch.signal);
      const timer = setTimeout(() => scope.abort(), timeoutSeconds * 1000);
      const onProgress = (remaining: readonly RemainingPod[]): void =>
        watch.onProgress(describeRemaining(remaining) ?? '');
      const request = { node, force, leaveVolumes: true, signal: scope.signal, onProgress };
      try {
        for (;;) {
          try {
            return describeRemaining(await drainNode(workloads, request));
          } catch (error) {
            const isTransient = hasCode(error, 'Unavailable', 'DeadlineExceeded', 'Aborted');
            if (!isTransient || scope.signal.aborted) return messageOf(error);
            await sleep(RETRY_MS, scope.signal);
          }
        }
      } finally {
        clearTimeout(timer);
        scope.abort();
      }
    },
    async uncordon(name) {
      await untilStored(term, async () => {
        const node = await store.getObject(kinds.Node, name);
        if (!node?.spec?.unschedulable) return true;
        const open = withNextGeneration({ ...node, spec: { ...node.spec, unschedulable: false } });
        const [result] = await store.commit([[putObject(open)]], term.fence);
        return result?.revision ? true : undefined;
      });
    },
  };
}
