import type { PlannedMove } from '../../gen/berth/v1/volume_move_pb.ts';
import { type RemainingPod, WorkloadService } from '../../gen/berth/v1/workload_service_pb.ts';
import { refuse } from '../../libs/basics/errors/berth-error.ts';
import { formatDuration } from '../../libs/basics/text/duration.ts';
import { printable } from '../../libs/basics/text/wording.ts';
import type { BerthClient } from '../../libs/client/berth/client.ts';
import { DRAIN_CALL_TIMEOUT_MS, drainNode } from '../../libs/model/nodes/drain-client.ts';
import { referenceTo } from '../../libs/model/resources/cells.ts';
import { keyOf } from '../../libs/model/resources/metadata.ts';
import { describeBytes, parseQuantity } from '../../libs/model/resources/quantity.ts';
import { describeSeconds } from '../../libs/model/volumes/move-progress.ts';
import { maxPauseMsOf } from '../../libs/model/volumes/moves.ts';
import { createClient } from '../../libs/transport/rpc/client.ts';
import { withDeadline } from '../objects/follow.ts';
import { createProgressPrinter } from '../output/progress.ts';
import { formatTable } from '../output/table.ts';

export interface DrainFlags {
  readonly force?: boolean;
  readonly dryRun?: boolean;
  readonly plan?: boolean;
  readonly bandwidth?: string;
  /** In seconds. */
  readonly maxPause?: number;
  readonly leaveVolumes?: boolean;
  readonly timeout?: number;
}

const subjectOf = (pod: RemainingPod): string => (pod.name ? `pod ${keyOf(pod)}` : `volume ${pod.volumes.join(', ')}`);

function lineAbout(pod: RemainingPod): string {
  return printable(`${subjectOf(pod)}: ${pod.message}`);
}

function destinationOf({ destination, blocker }: RemainingPod): string {
  return destination ? `runs on ${destination}` : blocker || '<none>';
}

function describeFailure(summary: string, pods: readonly RemainingPod[]): string {
  return [summary, ...pods.map(lineAbout)].join('\n  ');
}

const sizeText = (bytes: bigint | undefined): string =>
  bytes === undefined ? 'unknown' : describeBytes(Number(bytes));
const secondsText = (seconds: number): string => formatDuration(Math.max(1, Math.ceil(seconds)) * 1000);

/** A volume's pause can be estimated only once a move has copied it. Until then, only the limit is known. */
function pauseOf({ claim, replica, estimatedPauseMilliseconds: measuredMs }: PlannedMove, maxPauseMs: number): string {
  if (claim === '' || replica) return 'none';
  const limit = `--max-pause, ${describeSeconds(maxPauseMs)}`;
  if (measuredMs === 0) return `restart + at most ${limit}; not measured yet`;
  const measured = `restart + about ${describeSeconds(measuredMs)}, as its latest move measured`;
  return measuredMs > maxPauseMs ? `${measured}; that is over ${limit}` : measured;
}

function dataOf({ replica, usesReplica, usedBytes }: PlannedMove): string {
  if (replica) return 'a new replica';
  return usesReplica ? 'only changes: a replica is there' : sizeText(usedBytes);
}

/** The volumes' part of a drain's plan. */
function formatMoves(
  moves: readonly PlannedMove[],
  { bandwidth, maxPauseSeconds }: { bandwidth?: string; maxPauseSeconds?: number },
): string {
  if (moves.length === 0) return '';
  const rows = moves.map((move) => [
    move.claim || move.volume,
    dataOf(move),
    move.destination || '<none>',
    move.blocker ? `blocked: ${move.blocker}` : pauseOf(move, maxPauseMsOf(maxPauseSeconds)),
  ]);
  const bytes = moves.reduce((sum, { usedBytes = 0n, usesReplica }) => sum + (usesReplica ? 0n : usedBytes), 0n);
  const time = bandwidth ? `, which takes at least ${secondsText(Number(bytes) / parseQuantity(bandwidth))}` : '';
  const replicas = moves.some(({ replica }) => replica) ? '; new replicas are built while pods run' : '';
  return `${formatTable(['VOLUME', 'DATA', 'TO', 'PAUSE'], rows)}\n${sizeText(bytes)} to copy${time}${replicas}\n`;
}

/** Drains one node, with each pod's progress on standard error. */
export async function drain(
  client: BerthClient,
  node: string,
  { force, dryRun, plan, bandwidth, maxPause: maxPauseSeconds, leaveVolumes, timeout = 0 }: DrainFlags,
): Promise<void> {
  const workloads = createClient(WorkloadService, client.channel);
  const reference = referenceTo('Node', node);
  const request = { node, force, bandwidth, maxPauseSeconds, leaveVolumes, dryRun: true, plan: plan || dryRun };
  const { remaining: planned, moves, warnings } = await workloads.drain(request, { timeoutMs: DRAIN_CALL_TIMEOUT_MS });
  for (const warning of warnings) console.error(printable(`warning: ${warning}`));
  if (request.plan) {
    const rows = planned
      .filter(({ name }) => name)
      .map((pod) => [pod.namespace, pod.name, pod.message, destinationOf(pod)]);
    const parts = [formatTable(['NAMESPACE', 'POD', 'FIRST STEP', 'THEN'], rows), formatMoves(moves, request)];
    process.stdout.write(parts.filter(Boolean).join('\n') || `${reference} has no pods to move\n`);
    return;
  }
  const stuck = planned.filter((pod) => pod.needsForce);
  if (stuck.length > 0) refuse(describeFailure(`${reference} needs --force; nothing was changed`, stuck));

  const progress = createProgressPrinter();
  function onProgress(remaining: readonly RemainingPod[]): void {
    for (const pod of remaining) progress.show(subjectOf(pod), pod.message);
  }
  const left = await withDeadline(timeout, (signal) =>
    drainNode(workloads, { node, force, bandwidth, maxPauseSeconds, leaveVolumes, signal, onProgress }),
  ).finally(progress.end);
  if (left.length > 0) {
    const why = left.every((pod) => pod.needsForce)
      ? 'needs --force'
      : `was not drained${left.some((pod) => pod.givenUp) ? '' : ` within ${formatDuration(timeout)}`}`;
    refuse(describeFailure(`${reference} ${why}, and stays cordoned`, left));
  }
  console.log(`${reference} drained`);
}
