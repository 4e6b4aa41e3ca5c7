import type { PlannedMove } from '../../gen/berth/v1/volume_move_pb.ts';
import { describeBytes, parseQuantity } from '../../libs/resources/quantity.ts';
import { formatDuration } from '../output/cells.ts';
import { formatTable } from '../output/table.ts';

/** About what one core of an agent manages. The plan does not measure it. */
const READ_BYTES_PER_SECOND = 50 * 1024 * 1024;

const sizeText = (bytes: bigint | undefined): string =>
  bytes === undefined ? 'unknown' : describeBytes(Number(bytes));
const secondsText = (seconds: number): string => formatDuration(Math.max(1, Math.ceil(seconds)) * 1000);

function pauseOf({ activeBytes, block, claim }: PlannedMove): string {
  if (claim === '') return 'none';
  if (activeBytes === undefined) return 'unknown';
  const reads = block ? 'all of a block volume' : `${sizeText(activeBytes)} of active files`;
  return `restart + about ${secondsText(Number(activeBytes) / READ_BYTES_PER_SECOND)} (rereads ${reads})`;
}

/** The volumes' part of a drain's plan. */
export function formatMoves(moves: readonly PlannedMove[], bandwidth: string | undefined): string {
  if (moves.length === 0) return '';
  const rows = moves.map((move) => [
    move.claim || move.volume,
    sizeText(move.usedBytes),
    move.destination || '<none>',
    move.blocker ? `blocked: ${move.blocker}` : pauseOf(move),
  ]);
  const bytes = moves.reduce((sum, { usedBytes = 0n }) => sum + usedBytes, 0n);
  const time = bandwidth ? `, which takes at least ${secondsText(Number(bytes) / parseQuantity(bandwidth))}` : '';
  return `${formatTable(['VOLUME', 'DATA', 'TO', 'PAUSE'], rows)}\n${sizeText(bytes)} to copy${time}\n`;
}
