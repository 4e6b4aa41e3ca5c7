import { type RemainingPod, WorkloadService } from '../gen/berth/v1/workload_service_pb.ts';
import type { BerthClient } from '../libs/client/client.ts';
import { BerthError } from '../libs/errors/berth-error.ts';
import { printable } from '../libs/manifest/wording.ts';
import { keyOf } from '../libs/resources/metadata.ts';
import { createClient } from '../libs/rpc/client.ts';
import { drainNode } from '../libs/workloads/drain.ts';
import { withDeadline } from './follow.ts';
import { formatDuration } from './output/cells.ts';
import { formatTable } from './output/table.ts';
import { referenceTo } from './targets.ts';

export interface DrainOptions {
  readonly force?: boolean;
  readonly dryRun?: boolean;
  readonly timeout?: number;
}

function lineAbout(pod: RemainingPod): string {
  return printable(`pod ${keyOf(pod)}: ${pod.message}`);
}

function failure(summary: string, pods: readonly RemainingPod[]): string {
  return [summary, ...pods.map(lineAbout)].join('\n  ');
}

/** Drains one node, with each pod's progress on standard error. */
export async function drain(
  client: BerthClient,
  node: string,
  { force, dryRun, timeout = 0 }: DrainOptions,
): Promise<void> {
  const workloads = createClient(WorkloadService, client.channel);
  const reference = referenceTo('Node', node);
  const { remaining: planned } = await workloads.drain({ node, force, dryRun: true });
  if (dryRun) {
    const rows = planned.map(({ namespace, name, message }) => [namespace, name, message]);
    process.stdout.write(formatTable(['NAMESPACE', 'POD', 'FIRST STEP'], rows) || `${reference} has no pods to move\n`);
    return;
  }
  const stuck = planned.filter((pod) => pod.needsForce);
  if (stuck.length > 0)
    throw new BerthError('FailedPrecondition', failure(`${reference} needs --force; nothing was changed`, stuck));

  const shown = new Map<string, string>();
  function onProgress(remaining: readonly RemainingPod[]): void {
    for (const pod of remaining) {
      if (shown.get(keyOf(pod)) !== pod.message) console.error(lineAbout(pod));
      shown.set(keyOf(pod), pod.message);
    }
  }
  const left = await withDeadline(timeout, (signal) => drainNode(workloads, { node, force, signal, onProgress }));
  if (left.length > 0) {
    const why = left.every((pod) => pod.needsForce)
      ? 'needs --force'
      : `was not drained within ${formatDuration(timeout)}`;
    throw new BerthError('FailedPrecondition', failure(`${reference} ${why}, and stays cordoned`, left));
  }
  console.log(`${reference} drained`);
}
