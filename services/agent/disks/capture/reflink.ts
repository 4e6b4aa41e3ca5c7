import { dirname } from 'node:path';
import { refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { syncPath } from '../../../../libs/basics/files/durable-files.ts';
import { reflinkOver } from '../drivers/reflinks.ts';
import { syncFileSystem } from '../tools/disk-tools.ts';
import { type WriteMark, writeMarkOf } from './write-marks.ts';

/** How often several block volumes are tried for a moment in which they are not written to. */
const QUIET_TRIES = 5;
const KEEP_CHANGING =
  'two or more block volumes keep changing, and cannot be frozen as file systems can, so they have no instant in common';

/** An attached image in a pool, and the reserved file that is to become equal to it. */
export interface Reflink {
  readonly image: string;
  readonly to: string;
  /** Its data folder, or for a block volume its loop device. */
  readonly path: string;
  readonly block: boolean;
}

const marksOf = (volumes: readonly Reflink[]): Promise<WriteMark[]> => Promise.all(volumes.map(writeMarkOf));

/**
 * Reflinks images as they are at one instant, with all that was written to them before the call, synced or not.
 * Returns each one's mark from before the sync, since a write during the sync may have been left in the page cache.
 * It may take several tries, and `afterTry` is called after each.
 */
export async function reflinkAtOneInstant(
  volumes: readonly Reflink[],
  afterTry?: () => Promise<void>,
): Promise<WriteMark[]> {
  const marks = await marksOf(volumes);
  // This also leaves a freeze little to flush.
  await Promise.all(volumes.map(({ path, block }) => (block ? syncPath(path) : syncFileSystem(path))));
  for (let tries = 1; ; tries++) {
    const isOneInstant = await tryReflinks(volumes, tries === 1 ? marks : []);
    await afterTry?.();
    if (isOneInstant) break;
    if (tries === QUIET_TRIES) refuse(KEEP_CHANGING);
  }
  for (const { to } of volumes) await syncPath(to);
  return marks;
}

/**
 * The instant is that of one image's reflink. Every other image must stand still meanwhile: it is frozen, or is seen
 * afterwards not to have been written to. A thaw is itself a write, so an idle file system is not frozen, or it would
 * never look idle again.
 */
async function tryReflinks(volumes: readonly Reflink[], earlier: readonly WriteMark[]): Promise<boolean> {
  if (volumes.length === 1) return reflinkOver(volumes).then(() => true);
  const before = await marksOf(volumes);
  const isIdle = volumes.every(({ block }, index) => block || (before[index] && before[index] === earlier[index]));
  const frozen = isIdle ? [] : volumes.filter(({ block }) => !block);
  // A group may hold two snapshots of one volume, and a second freeze fails.
  await reflinkOver(volumes, [...new Set(frozen.map(({ path }) => dirname(path)))]);
  const after = await marksOf(volumes);
  const written = volumes.filter(
    (volume, index) => !frozen.includes(volume) && (!before[index] || before[index] !== after[index]),
  );
  return written.length <= 1;
}
