// The Copying and Verifying phases. A pass copies what changed since the previous one. Passes repeat while the pods
// run, until one more would be short enough. Then the pods stop, and a final pass makes the copy exact.

import type { PassReport } from '../../../../gen/berth/internal/v1/disk_steps_pb.ts';
import type { PersistentVolume } from '../../../../gen/berth/v1/volume_pb.ts';
import { BerthError } from '../../../../libs/basics/errors/berth-error.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { metaOf } from '../../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../../libs/model/resources/object-operations.ts';
import { parseQuantity } from '../../../../libs/model/resources/quantity.ts';
import { DISK_STEPS } from '../../../../libs/model/volumes/disk-steps.ts';
import { fenceOf } from '../../../../libs/model/volumes/failover.ts';
import { describeSeconds } from '../../../../libs/model/volumes/move-progress.ts';
import { maxPauseMsOf } from '../../../../libs/model/volumes/moves.ts';
import { blockerOf, groupOf } from './move-group.ts';
import {
  enter,
  failedOver,
  isWithinNode,
  type MoveState,
  orderFor,
  type PhaseResult,
  podsOnSource,
  volumesOf,
} from './move-state.ts';
import { estimatePause } from './pause-estimate.ts';
import { switched } from './switch.ts';

const ADVICE = 'raise --max-pause or --bandwidth, or move it when its pod writes less';

/** The bytes of a volume sent since the last report. An agent that has restarted counts from zero again. */
function newlySent({ memory }: MoveState, uid: string, { sentBytes }: PassReport): number {
  const before = memory.sentBytes.get(uid) ?? (memory.isInherited ? sentBytes : 0);
  memory.sentBytes.set(uid, sentBytes);
  return sentBytes >= before ? sentBytes - before : sentBytes;
}

/** Advances the present pass over the move's volumes. `tookMs` is set once the pass is complete. */
async function advancePass(state: MoveState, final: boolean): Promise<PhaseResult & { tookMs?: number }> {
  const { move, status, memory, context } = state;
  const pass = { pass: status.passes, final, bytesPerSecond: parseQuantity(move.spec?.bandwidth || '0') };
  let { sentBytes } = status;
  let unfinished: PassReport[] = [];
  for (const volume of status.volumes.filter(({ uid }) => !memory.finished.has(uid))) {
    const order = orderFor(state, volume);
    const report = await context.runStep(status.destination, DISK_STEPS.copy, { ...pass, order });
    sentBytes += BigInt(newlySent(state, volume.uid, report));
    if (!report.done) {
      unfinished = [report];
      break;
    }
    memory.finished.set(volume.uid, report);
  }
  const reports = [...memory.finished.values(), ...unfinished];
  const sum = (field: 'totalBytes' | 'checkedBytes' | 'tookMs'): number =>
    reports.reduce((all, each) => all + each[field], 0);
  const relayed = status.relayed || reports.some((each) => each.relayed);
  const [totalBytes, checkedBytes] = [BigInt(sum('totalBytes')), BigInt(sum('checkedBytes'))];
  const progress = { relayed, totalBytes, checkedBytes, sentBytes };
  if (unfinished.length > 0) return { status: progress };
  memory.finished.clear();
  return { status: { ...progress, passes: status.passes + 1 }, tookMs: sum('tookMs') };
}

/** Checks the group again before its pods are stopped, since pods may have come and gone during a long copy. */
function lateBlocker(state: MoveState): string | undefined {
  const { move, status, context } = state;
  const [first] = volumesOf(state);
  const group = first && groupOf(first, context.view);
  const isMoving = ({ metadata }: PersistentVolume): boolean => status.volumes.some(({ uid }) => uid === metadata?.uid);
  const leftOut = isWithinNode(state) ? undefined : group?.volumes.find((each) => !isMoving(each));
  if (leftOut) return `a pod now also needs ${metaOf(leftOut).name}`;
  return group && blockerOf({ ...group, volumes: [] }, move.spec?.force ?? false)?.blocker;
}

export async function copy(state: MoveState): Promise<PhaseResult> {
  const { move, memory } = state;
  const { tookMs, ...result } = await advancePass(state, false);
  if (tookMs === undefined) return result;
  memory.passesMs.push(tookMs);
  const maxPauseMs = maxPauseMsOf(move.spec?.maxPauseSeconds);
  const { next, estimateMs } = estimatePause(memory.passesMs, maxPauseMs);
  const status = { ...result.status, estimatedPauseMilliseconds: Math.min(estimateMs, 2 ** 31 - 1) };
  const stoppedPods = podsOnSource(state).length;
  if (stoppedPods > 0 && next === 'copy again') return { status };
  const tooLong = `its last copy would take about ${describeSeconds(estimateMs)}, and passes are not getting quicker`;
  const failure =
    stoppedPods > 0 && next === 'give up'
      ? `${tooLong}; --max-pause is ${describeSeconds(maxPauseMs)}, so its pod was not stopped; ${ADVICE}`
      : lateBlocker(state);
  if (failure) return enter('Undoing', { ...status, failure });
  // A disruption budget may refuse the eviction for any number of passes, which must not count towards giving up.
  memory.passesMs = memory.passesMs.slice(-2);
  memory.stoppedAtMs = performance.now();
  return { status: { ...status, phase: 'Stopping', stoppedPods }, evicts: () => podsOnSource(state) };
}

/** The reason to give up, if the stopped pods have waited longer than --max-pause for the final pass. */
function overrun({ move, status, memory }: MoveState): string | undefined {
  memory.verifyingSinceMs ??= performance.now();
  const maxPauseMs = maxPauseMsOf(move.spec?.maxPauseSeconds);
  if (status.stoppedPods === 0 || performance.now() - memory.verifyingSinceMs <= maxPauseMs) return undefined;
  const cause = status.message ? `: ${status.message}` : `; ${ADVICE}`;
  return `its last copy did not end within --max-pause, ${describeSeconds(maxPauseMs)}${cause}`;
}

export async function verify(state: MoveState): Promise<PhaseResult> {
  const failure = overrun(state);
  if (failure) return enter('Undoing', { failure });
  const { tookMs, ...result } = await advancePass(state, true);
  if (tookMs === undefined) return result;
  const { status, memory, context } = state;
  await context.informer(kinds.PersistentVolume).catchUp();
  const volumes = volumesOf(state);
  if (volumes.length < status.volumes.length) throw new BerthError('Aborted', 'a volume has gone');
  // The switch is written at the revisions read here, so no failover can come between this check and it.
  if (volumes.some(fenceOf) || failedOver(state, 0)) throw new BerthError('Aborted', 'a failover has begun');
  const pauseMilliseconds = memory.stoppedAtMs ? Math.ceil(performance.now() - memory.stoppedAtMs) : 0;
  const final = { ...result.status, pauseMilliseconds };
  if (isWithinNode(state)) return enter('Freeing', final);
  return {
    ...enter('Starting', final),
    writes: volumes.map((volume) => putObject(switched(volume, status.destination))),
  };
}
