import { rm, writeFile } from 'node:fs/promises';
import { syncPath } from '../../../../libs/basics/files/durable-files.ts';
import { readIfPresent } from '../../../../libs/basics/files/private-files.ts';
import type { CopyPlace, CopyRecord } from '../copies/records.ts';
import { type ImageFiles, markOf } from './image-files.ts';

export type ReplicaMark = Pick<CopyRecord, 'replica' | 'generation'>;

/**
 * A file beside a replica's image, which tells it from a primary or diverged copy if the agent's records are lost.
 * It is written after the replica's record, and removed before the image is first mounted.
 */
export interface ReplicaMarks {
  read(place: CopyPlace): Promise<ReplicaMark | undefined>;
  write(record: CopyRecord): Promise<void>;
  remove(place: CopyPlace): Promise<void>;
}

export function createReplicaMarks({ locate, pathsOf }: ImageFiles): ReplicaMarks {
  async function read(place: CopyPlace): Promise<ReplicaMark | undefined> {
    const { image, inPool } = await locate(place);
    const text = image === inPool ? await readIfPresent(markOf(inPool)) : undefined;
    // One whose write was cut short proves nothing.
    const [, generation, replica] = /^(\d+) (.+)\n$/.exec(`${text ?? ''}`) ?? [];
    return replica === undefined ? undefined : { replica, generation: Number(generation) };
  }

  return {
    read,
    async write(record) {
      const [old, { replica, generation }] = [await read(record), record];
      if (old?.generation === generation && old.replica === replica) return;
      const { pool, inPool } = await pathsOf(record);
      await writeFile(markOf(inPool), `${generation} ${replica}\n`, { mode: 0o600 });
      for (const path of [markOf(inPool), pool.folder]) await syncPath(path);
    },
    async remove(place) {
      const { pool, inPool } = await locate(place);
      await pool.renaming(() => rm(markOf(inPool), { force: true }));
      await syncPath(pool.folder);
    },
  };
}
