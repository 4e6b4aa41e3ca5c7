import assert from 'node:assert';
import { readFile, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { BerthError } from '../../../../libs/basics/errors/berth-error.ts';
import { writePrivateFile } from '../../../../libs/basics/files/private-files.ts';
import type { VolumeType } from '../../../../libs/model/volumes/classes.ts';
import { namesIn } from '../../system/paths.ts';

/** Where one copy of a volume, or one snapshot, is kept on this node. */
export interface CopyPlace {
  /** The uid of the PersistentVolume or VolumeSnapshot. */
  readonly id: string;
  readonly type: VolumeType;
  readonly pool: string;
  readonly bytes: number;
  readonly block: boolean;
  readonly fsType: string;
  readonly mountOptions: readonly string[];
}

/**
 * What this node knows of a copy. Each stage is on disk before the work that it permits begins:
 * - making: the place was found empty and no pod has had it, so it may be formatted, again if need be;
 * - incoming, verified: a move is filling it, or has put on disk all that the sealed source holds;
 * - replica: it follows a primary copy elsewhere, and is never mounted;
 * - ready: it holds data, and is never formatted;
 * - wiping, wiped: its destruction was ordered.
 */
export interface CopyRecord extends CopyPlace {
  readonly stage: 'making' | 'incoming' | 'verified' | 'replica' | 'ready' | 'wiping' | 'wiped';
  /** For a replica, the latest that it has been told to follow. */
  readonly generation: number;
  /** The id of the replica that it is. */
  readonly replica?: string;
  /** The uids of the pods that were given it. Some may have ended since. */
  readonly users: readonly string[];
  /** The uid of the move that is filling this copy, or has sealed it. No pod is given a copy that has one. */
  readonly move?: string;
  /** The last move that released the copy. That move's late steps are refused. */
  readonly closedMove?: string;
  /** Its file system has failed, and has not passed a check since. It is given to no pod, although it might mount. */
  readonly isUnchecked?: boolean;
  /** How a move is filling it, and since when. */
  readonly filling?: { readonly method: 'blocks' | 'files'; readonly sinceMs: number };
}

export interface CopyRecords {
  get(id: string): CopyRecord | undefined;
  all(): CopyRecord[];
  /** Resolves once it would survive a power cut. */
  save(record: CopyRecord): Promise<CopyRecord>;
  forget(id: string): Promise<void>;
}

/** A damaged file is refused, since going on without it could format a disk that holds data. */
export function parseSaved<Saved>(bytes: Buffer, path: string, isValid: (saved: Partial<Saved>) => boolean): Saved {
  let cause: unknown;
  try {
    const saved = JSON.parse(bytes.toString().trim());
    if (isValid(saved)) return saved;
  } catch (error) {
    cause = error;
  }
  throw new BerthError('DataLoss', `${path} is damaged; put back a copy, or mend it by hand`, { cause });
}

function isValid({ id, stage, users }: Partial<CopyRecord>): boolean {
  return typeof id === 'string' && typeof stage === 'string' && Array.isArray(users);
}

export async function openRecords(folder: string): Promise<CopyRecords> {
  const records = new Map<string, CopyRecord>();
  for (const name of (await namesIn(folder)).filter((each) => each.endsWith('.json'))) {
    const path = join(folder, name);
    const record = parseSaved<CopyRecord>(await readFile(path), path, isValid);
    records.set(record.id, record);
  }

  function fileOf(id: string): string {
    assert(/^[\w-]+$/.test(id), `${id} is no uid`);
    return join(folder, `${id}.json`);
  }

  return {
    get: (id) => records.get(id),
    all: () => [...records.values()],
    async save(record) {
      await writePrivateFile(fileOf(record.id), JSON.stringify(record));
      records.set(record.id, record);
      return record;
    },
    async forget(id) {
      await rm(fileOf(id), { force: true });
      records.delete(id);
    },
  };
}
