import type { Node } from '../../../gen/berth/v1/cluster_pb.ts';
import type { Taint } from '../../../gen/berth/v1/scheduling_pb.ts';
import { formatTaint, toleratedSeconds } from '../../../libs/decisions/placement/constraints/taints.ts';
import { deletePod } from '../../../libs/model/pods/pod-operations.ts';
import { isFinal, isMirror, isTerminating } from '../../../libs/model/pods/pod-record.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { createTaskQueue } from '../../../libs/transport/manager/task-queue.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';
import type { ControllerContext } from '../context.ts';

const WORKERS = 64;

function evictingTaints(node: Node | undefined): Taint[] {
  return node?.spec?.taints.filter(({ effect }) => effect === 'NoExecute') ?? [];
}

/** Stops pods on a node with a NoExecute taint once their tolerations run out. As in Kubernetes, no budget applies. */
export function startTaintEviction(term: Term, context: ControllerContext): void {
  const { pods } = context;
  const nodes = context.informer(kinds.Node);
  /** For each tainted node, when this leader first saw each pod there under each taint. */
  const exposures = new Map<string, Map<string, number>>();

  const queue = createTaskQueue({
    workers: WORKERS,
    log: term.log,
    async handle(name) {
      const node = nodes.items.get(name);
      const taints = evictingTaints(node);
      if (node === undefined || taints.length === 0) return void exposures.delete(name);
      const nowMs = performance.now();
      const before = exposures.get(name);
      const seen = new Map<string, number>();
      exposures.set(name, seen);
      const due = [...pods.onNode(name).values()].filter((pod) => {
        if (isFinal(pod.status) || isTerminating(pod) || isMirror(pod)) return false;
        const leftMs = taints.map((taint) => {
          const exposure = `${pod.metadata.uid} ${formatTaint(taint)}`;
          const sinceMs = before?.get(exposure) ?? nowMs;
          seen.set(exposure, sinceMs);
          return sinceMs + toleratedSeconds(pod.spec.tolerations, taint) * 1000 - nowMs;
        });
        const soonestMs = Math.min(...leftMs);
        if (soonestMs > 0 && soonestMs !== Infinity) queue.addAfter(name, soonestMs);
        return soonestMs <= 0;
      });
      // A conflict needs no retry here, since the change that caused it queues the node again.
      if (due.length === 0 || !(await context.commit(due.map((pod) => deletePod(pod))))) return;
      const message = `stopping pods that do not tolerate ${taints.map(formatTaint).join(', ')}`;
      context.record(node, { type: 'Normal', reason: 'TaintEviction', message });
    },
  });

  function consider(name: string): void {
    if (exposures.has(name) || evictingTaints(nodes.items.get(name)).length > 0) queue.add(name);
  }

  for (const name of nodes.items.keys()) consider(name);
  nodes.onChange(consider, term.signal);
  pods.onChange((_key, next, previous) => consider((next ?? previous)?.node ?? ''), term.signal);
  term.addRunnable('taint eviction', queue);
}
