import type { StoredBackup } from '../../../../gen/berth/v1/volume_service_pb.ts';

type Run = Pick<StoredBackup, 'id' | 'run'>;

/**
 * A Backup that failed between two claims of one pod leaves their newest backups at different instants, which a
 * database would not survive. Takes each claim's backups, oldest first, and says for each such claim what to do.
 */
export function mixedInstants(backupsByClaim: ReadonlyMap<string, readonly Run[]>): Map<string, string> {
  const endingAt = new Map<string | undefined, string[]>();
  for (const [claim, backups] of backupsByClaim) {
    const run = backups.at(-1)?.run;
    if (run) endingAt.set(run, [...(endingAt.get(run) ?? []), claim]);
  }
  const obstacles = new Map<string, string>();
  const advise = (other: string, snapshot: string | undefined): string =>
    `it was backed up with ${other}, and their newest backups differ in time; ` +
    `"berth volume replace --from-backup --snapshot ${snapshot}" takes the last that they share`;
  for (const [claim, backups] of backupsByClaim) {
    for (const { id, run } of backups.slice(0, -1)) {
      for (const behind of endingAt.get(run)?.filter((other) => other !== claim) ?? []) {
        obstacles.set(claim, advise(behind, id));
        obstacles.set(behind, advise(claim, backupsByClaim.get(behind)?.at(-1)?.id));
      }
    }
  }
  return obstacles;
}
