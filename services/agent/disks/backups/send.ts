import { createReadStream } from 'node:fs';
import { Readable } from 'node:stream';
import type { GetBackupWorkResponse } from '../../../../gen/berth/internal/v1/backup_access_pb.ts';
import { refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { BLOCK_FILE, EMPTY_FILE, formatTag, formatTags, readTag } from '../../../../libs/model/volumes/backups.ts';
import type { BackupOptions, BackupResult, Repository } from '../../../../libs/transport/restic/repository.ts';
import type { Snapshot } from '../../../../libs/transport/restic/snapshots.ts';
import { IS_ROOT } from '../../system/shell.ts';
import { type DiskContext, readyCopy } from '../context.ts';
import { type OpenJournal, openJournal } from './journal.ts';
import type { OpenRepository } from './repositories.ts';
import { type Survey, survey } from './survey.ts';

const PIECE_BYTES = 2 ** 20;

/** What the backup step reports. */
export interface Progress {
  totalBytes: number;
  doneBytes: number;
  snapshot: string;
  addedBytes: number;
  readonly warnings: string[];
}

interface Sending extends OpenRepository {
  /** The Backup's uid. */
  readonly backup: string;
  readonly work: GetBackupWorkResponse;
  readonly progress: Progress;
  readonly signal: AbortSignal;
}

function sourceOf({ path, tags }: Survey, signal: AbortSignal): BackupOptions['source'] {
  if (tags.empty) return { name: EMPTY_FILE, open: () => Readable.from([Buffer.from('The volume was empty.\n')]) };
  if (tags.mode !== 'Block') return path;
  return { name: BLOCK_FILE, open: () => createReadStream(path, { highWaterMark: PIECE_BYTES, signal }) };
}

/** The snapshot's lock is held throughout: restic would take files that were being wiped for ones that had been deleted. */
function sendSnapshot(context: DiskContext, sending: Sending, parent: Snapshot | undefined): Promise<BackupResult> {
  const { repository, backup, work, progress, signal } = sending;
  return context.copies.withLock(work.volumeSnapshot, async () => {
    const snapshot = context.wanted().snapshots.get(work.volumeSnapshot) ?? refuse('its snapshot was deleted');
    const found = await survey(context, { snapshot, record: readyCopy(context, work.volumeSnapshot) }, signal);
    progress.totalBytes = found.totalBytes;
    if (found.warning) progress.warnings.push(found.warning);
    return repository
      .backup({
        source: sourceOf(found, signal),
        uniqueTag: formatTag('backup', backup),
        tags: formatTags({ ...found.tags, policy: work.policy, volume: work.volume }),
        parent: parent?.id,
        time: work.dataTime ? new Date(work.dataTime) : undefined,
        onProgress(doneBytes) {
          progress.doneBytes = Math.min(doneBytes, found.totalBytes);
        },
      })
      .catch((error) => {
        if (IS_ROOT || !/^cannot read .*permission denied/.test(error.message)) throw error;
        return refuse(`${error.message}; only an agent that is root can back up another user's private files`);
      });
  });
}

/** Removes what a run of this node may have saved just before it was killed, and resolves to the other snapshots. */
async function dropUnconfirmed(repository: Repository, journal: OpenJournal, progress: Progress): Promise<Snapshot[]> {
  const unconfirmed = journal.current().runs.flatMap(({ backup, result }) => (result ? [] : backup));
  const { snapshots, damage } = await repository.snapshots();
  if (damage) progress.warnings.push(damage.message);
  const doubtful = snapshots.filter(({ tags }) => unconfirmed.includes(readTag(tags, 'backup')));
  for (const { id } of doubtful) await repository.remove(id);
  return snapshots.filter((snapshot) => !doubtful.includes(snapshot));
}

/** Makes one backup, unless an earlier agent has made it. */
export async function sendBackup(context: DiskContext, sending: Sending): Promise<void> {
  const { repository, folder, backup, work, progress } = sending;
  const journal = await openJournal(folder);
  const { runs } = journal.current();
  const isNew = await repository.ensure();
  if (isNew && runs.some(({ result }) => result)) {
    progress.warnings.push(`the earlier backups in ${repository.name} are gone; is its disk mounted?`);
  }
  let result = isNew ? undefined : runs.find((run) => run.backup === backup)?.result;
  if (!result) await journal.saveRun({ backup });
  const snapshots = isNew ? [] : await dropUnconfirmed(repository, journal, progress);
  if (!result) {
    // What a failed run sent is in no snapshot.
    if (runs.length > 0 && !runs.at(-1)?.result) await journal.save({ hasGarbage: true });
    const parent = snapshots.findLast(({ tags }) => readTag(tags, 'volume') === work.volume);
    if (!parent && snapshots.length > 0 && !context.wanted().volumes.get(work.volume)?.spec?.fromBackup) {
      progress.warnings.push(
        'it has backups of an earlier volume, which this one was not restored from; they are kept',
      );
    }
    result = { ...(await sendSnapshot(context, sending, parent)), totalBytes: progress.totalBytes };
    await journal.saveRun({ backup, result });
  }
  Object.assign(progress, result, { doneBytes: result.totalBytes });
}
