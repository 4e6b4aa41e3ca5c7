import type { GetBackupWorkResponse } from '../../../../gen/berth/internal/v1/backup_access_pb.ts';
import { messageOf } from '../../../../libs/basics/errors/berth-error.ts';
import { formatTag } from '../../../../libs/model/volumes/backups.ts';
import { openJournal } from './journal.ts';
import type { OpenRepository, Repositories } from './repositories.ts';

/** A prune reads every tree and shuts out restores, so it is not worth doing after each backup. */
const PRUNE_PERIOD_MS = 20 * 3_600_000;

async function pruneIfDue({ repository, folder }: OpenRepository, forgotten: number): Promise<void> {
  const journal = await openJournal(folder);
  if (forgotten > 0) await journal.save({ hasGarbage: true });
  const { hasGarbage, prunedAtMs } = journal.current();
  if (!hasGarbage || Math.abs(Date.now() - prunedAtMs) < PRUNE_PERIOD_MS) return;
  await repository.prune();
  await journal.save({ hasGarbage: false, prunedAtMs: Date.now() });
}

/**
 * Removes the policy's old backups of each of a Backup's volumes, and resolves to warnings. Those of a claim's earlier
 * volumes stay: the claim may have been made again empty, and they may be all that is left of its data.
 */
export async function applyRetention(
  repositories: Repositories,
  { repository: access, policy, retention, retained }: GetBackupWorkResponse,
  { backup, signal }: { backup: string; signal: AbortSignal },
): Promise<string[]> {
  if (!access || !retention) return [];
  const warnings: string[] = [];
  for (const { claim, path, volume } of retained) {
    await repositories
      .use({ ...access, path }, { kind: 'backup', signal }, async (open) => {
        // To restic, tags that are joined by commas must all be there.
        const tags = [formatTag('policy', policy), formatTag('volume', volume)].join();
        await pruneIfDue(open, await open.repository.forget(tags, retention, formatTag('backup', backup)));
      })
      .catch((error) => warnings.push(`old backups of ${claim} were not removed: ${messageOf(error)}`));
  }
  return warnings;
}
