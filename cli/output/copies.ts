import type { VolumeCopies } from '../../gen/berth/v1/volume_service_pb.ts';
import { formatDuration } from '../../libs/basics/text/duration.ts';
import { isWhole } from '../../libs/model/health/protection.ts';
import { formatAgo } from '../../libs/model/resources/cells.ts';
import { describeBytes } from '../../libs/model/resources/quantity.ts';
import { indented, tableLines } from './outline.ts';

/** A volume's copies and its backups, for `describe` and `volume copies`. */
export function copiesLines(copies: VolumeCopies): string[] {
  const rows = copies.replicas.map((replica) => [
    replica.node,
    'Replica',
    replica.state,
    replica.ageSeconds === undefined ? (isWhole(replica) ? 'unknown' : '-') : formatDuration(1000 * replica.ageSeconds),
    replica.pendingBytes > 0n ? describeBytes(Number(replica.pendingBytes)) : '-',
    formatAgo(replica.lastScrubTime),
    replica.message,
  ]);
  const header = ['NODE', 'ROLE', 'STATE', 'AGE', 'TO SEND', 'SCRUBBED', 'MESSAGE'];
  return [
    `Copies (${1 + rows.length} of ${copies.wanted}):`,
    ...indented(tableLines(header, [[copies.node, 'Primary', '-', '-', '-', '-'], ...rows])),
    `Last backed up:          ${formatAgo(copies.lastBackupTime)}`,
    `Last proved restorable:  ${formatAgo(copies.lastRestoreTestTime)}`,
  ];
}
