import type { VolumeMove } from '../../../gen/berth/v1/volume_move_pb.ts';
import { describeBytes } from '../resources/quantity.ts';
import { maxPauseMsOf } from './moves.ts';

const BAR_WIDTH = 20;

function barOf(done: bigint, total: bigint): string {
  if (total === 0n) return '';
  const filled = Math.min(BAR_WIDTH, Number((done * BigInt(BAR_WIDTH)) / total));
  const amounts = `${describeBytes(Number(done))} of ${describeBytes(Number(total))}`;
  return ` [${'#'.repeat(filled).padEnd(BAR_WIDTH, '-')}] ${amounts}`;
}

export const describeSeconds = (ms: number): string => `${Number((ms / 1000).toFixed(ms < 10_000 ? 1 : 0))} s`;

/** A move's progress, in one line. */
export function describeMove({ spec, status }: VolumeMove): string {
  if (status === undefined) return 'choosing a node';
  const { phase, message, source, destination, failure, sentBytes, stoppedPods, pauseMilliseconds } = status;
  const bar = message ? '' : barOf(status.checkedBytes, status.totalBytes);
  const pause =
    stoppedPods > 0 && pauseMilliseconds > 0 ? `, paused for ${(pauseMilliseconds / 1000).toFixed(1)} s` : '';
  const [estimateMs, maxPauseMs] = [status.estimatedPauseMilliseconds, maxPauseMsOf(spec?.maxPauseSeconds)];
  const tooLong = estimateMs > maxPauseMs ? `, over --max-pause, ${describeSeconds(maxPauseMs)}` : '';
  const estimate =
    estimateMs > 0 && !message ? `; the last copy would take about ${describeSeconds(estimateMs)}${tooLong}` : '';
  const route = status.relayed ? ' through the API' : '';
  const doing = new Map([
    ['Pending', 'choosing a node'],
    ['Reserving', `reserving room on ${destination}`],
    ['Copying', `copying to ${destination}${route}${bar}${estimate}`],
    ['Stopping', `stopping on ${source}`],
    ['Verifying', `copying the last changes to ${destination}`],
    ['Starting', `starting on ${destination}`],
    ['Freeing', `freeing ${source}`],
    ['Succeeded', `moved to ${destination}: sent ${describeBytes(Number(sentBytes))}${route}${pause}`],
    ['Undoing', `giving it back to ${source}`],
    ['Cancelled', 'the move was cancelled'],
    ['Failed', `the move failed: ${failure}`],
  ]);
  return [doing.get(phase) ?? phase, message].filter(Boolean).join(': ');
}
