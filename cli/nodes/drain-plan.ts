import type { PlannedMove } from '../../gen/berth/v1/volume_move_pb.ts';
import { formatDuration } from '../../libs/basics/text/duration.ts';
import { describeBytes, parseQuantity } from '../../libs/model/resources/quantity.ts';
import { describeSeconds } from '../../libs/model/volumes/move-progress.ts';
import { maxPauseMsOf } from '../../libs/model/volumes/moves.ts';
import { formatTable } from '../output/table.ts';

const sizeText = (bytes: bigint | undefined): string =>
  bytes === undefined ? 'unknown' : describeBytes(Number(bytes));
const secondsText = (seconds: number): string => formatDuration(Math.max(1, Math.ceil(seconds)) * 1000);

/** A volume's pause can be estimated only once a move has copied it. Until then, only the limit is known. */
function pauseOf({ claim, estimatedPauseMilliseconds: measuredMs }: PlannedMove, maxPauseMs: number): string {
  if (claim === '') return 'none';
  const limit = `--max-pause, ${describeSeconds(maxPauseMs)}`;
  if (measuredMs === 0) return `restart + at most ${limit}; not measured yet`;
  const measured = `restart + about ${describeSeconds(measuredMs)}, as its latest move measured`;
  return measuredMs > maxPauseMs ? `${measured}; that is over ${limit}` : measured;
}

/** The volumes' part of a drain's plan. */
export function formatMoves(
  moves: readonly PlannedMove[],
  { bandwidth, maxPauseSeconds }: { bandwidth?: string; maxPauseSeconds?: number },
): string {
  if (moves.length === 0) return '';
  const rows = moves.map((move) => [
    move.claim || move.volume,
    sizeText(move.usedBytes),
    move.destination || '<none>',
    move.blocker ? `blocked: ${move.blocker}` : pauseOf(move, maxPauseMsOf(maxPauseSeconds)),
  ]);
  const bytes = moves.reduce((sum, { usedBytes = 0n }) => sum + usedBytes, 0n);
  const time = bandwidth ? `, which takes at least ${secondsText(Number(bytes) / parseQuantity(bandwidth))}` : '';
  return `${formatTable(['VOLUME', 'DATA', 'TO', 'PAUSE'], rows)}\n${sizeText(bytes)} to copy${time}\n`;
}
