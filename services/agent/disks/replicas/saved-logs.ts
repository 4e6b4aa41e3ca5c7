import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { readIfPresent, writePrivateFile } from '../../../../libs/basics/files/private-files.ts';
import type { ChangeLog } from './change-log.ts';

/** A log says nothing of a clone whose stamp is another. So one that is lost or stale costs only a comparison. */
export interface StampedLog {
  readonly log: ChangeLog;
  readonly stamp: string;
  /** The move that had sealed the volume when the clone was captured. */
  readonly sealedBy?: string;
}

/** The change logs of this node's primary copies, by their uids. */
export interface SavedLogs {
  read(id: string): Promise<StampedLog | undefined>;
  save(id: string, saved: StampedLog): Promise<void>;
  remove(id: string): Promise<void>;
}

export function savedLogsIn(folder: string): SavedLogs {
  const fileOf = (id: string): string => join(folder, `${id}.json`);
  return {
    async read(id) {
      try {
        return JSON.parse(`${await readIfPresent(fileOf(id))}`);
      } catch {
        // It is absent or damaged.
        return undefined;
      }
    },
    save: (id, saved) => writePrivateFile(fileOf(id), JSON.stringify(saved)),
    remove: (id) => rm(fileOf(id), { force: true }),
  };
}
