import { rm, stat, writeFile } from 'node:fs/promises';
import { dirname } from 'node:path';
import { refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { syncPath } from '../../../../libs/basics/files/durable-files.ts';
import type { CopyPlace } from '../copies/records.ts';
import type { DirectoryDriver } from '../drivers/directory.ts';
import { draftOf } from '../drivers/image-pool.ts';
import { isPresent } from '../tools/disk-tools.ts';
import { changedSpans, type Extent, extentsOf } from '../transfer/blocks/extents.ts';
import type { ByteSpan } from '../transfer/blocks/spans.ts';
import { reflinkAtOneInstant } from './reflink.ts';
import { type WriteMark, writeMarkOf } from './write-marks.ts';

/** A volume's clone, just after it was made equal to the image. It is on disk. */
export interface Capture {
  readonly clone: string;
  readonly bytes: number;
  /**
   * Where the clone differs from what it held before the call, which for a new clone is zeros. Undefined if the
   * capture before this one was cut short.
   */
  readonly changed: ByteSpan[] | undefined;
  /** The clone's stamp before the call, and now. */
  readonly since: string;
  readonly stamp: string;
}

/**
 * Keeps the clones of primary copies. Call it with the volumes' locks held. A capture changes the clone IN PLACE, so
 * what is read from a clone while a later capture runs, or after one has failed, belongs to no one instant.
 */
export interface Captures {
  /** True if nothing has been written to the volume since its last capture. It starts no process. */
  isUnchanged(place: CopyPlace): Promise<boolean>;
  /** Makes each volume's clone equal to its image, all at one instant. The results are in the same order. */
  capture(places: readonly CopyPlace[]): Promise<Capture[]>;
  /** Where the clone holds data. The rest of it reads as zeros. */
  dataSpans(place: CopyPlace): Promise<ByteSpan[]>;
  /** Frees what is remembered of a volume. Its clone stays. */
  forget(id: string): void;
}

interface LastCapture {
  readonly clone: string;
  readonly stamp: string;
  readonly path: string;
  readonly bytes: number;
  readonly mark: WriteMark;
  /** The clone's, kept while the volume is busy so that a capture lists them once. */
  extents: readonly Extent[] | undefined;
}

/** Names what a clone holds. It survives restarts, and changes whenever the clone is written to or replaced. */
export async function stampOf(clone: string): Promise<string> {
  const { ino, ctimeNs } = await stat(clone, { bigint: true });
  return `${ino}-${ctimeNs}`;
}

export function createCaptures(directories: DirectoryDriver): Captures {
  const captured = new Map<string, LastCapture>();

  async function prepare(place: CopyPlace) {
    const { image, clone } = await directories.clones.open(place);
    const { path } = await directories.attach(place);
    const since = await stampOf(clone);
    if ((await stat(clone)).size < (await stat(image)).size) await directories.clones.grow(place);
    const last = captured.get(place.id);
    captured.delete(place.id);
    const known = last?.stamp === since ? last.extents : undefined;
    const before = (await isPresent(draftOf(clone))) ? undefined : (known ?? (await extentsOf(clone)));
    return { place, image, to: clone, path, block: place.block, since, before };
  }

  async function capture(places: readonly CopyPlace[]): Promise<Capture[]> {
    const volumes = [];
    for (const place of places) volumes.push(await prepare(place));
    // This file marks a clone that may be part old and part new. XFS logs it before any change to the clone.
    for (const { to } of volumes) await writeFile(draftOf(to), '');
    const marks = await reflinkAtOneInstant(volumes);
    const results: Capture[] = [];
    for (const [index, { place, to: clone, path, since, before }] of volumes.entries()) {
      const extents = await extentsOf(clone);
      const [stamp, { size }] = await Promise.all([stampOf(clone), stat(clone)]);
      results.push({ clone, bytes: size, changed: before && changedSpans(before, extents), since, stamp });
      captured.set(place.id, { clone, stamp, path, bytes: place.bytes, mark: marks[index], extents });
    }
    for (const { to } of volumes) await rm(draftOf(to));
    for (const folder of new Set(volumes.map(({ to }) => dirname(to)))) await syncPath(folder);
    return results;
  }

  return {
    capture: (places) =>
      capture(places).catch((error) => {
        for (const { id } of places) captured.delete(id);
        throw error;
      }),
    async isUnchanged({ id, block, bytes, mountOptions }) {
      const last = captured.get(id);
      // With lazytime, an overwrite leaves no sign until it is flushed.
      if (!last?.mark || last.bytes !== bytes || mountOptions.includes('lazytime')) return false;
      if (last.mark !== (await writeMarkOf({ path: last.path, block }))) return false;
      last.extents = undefined;
      return last.stamp === (await stampOf(last.clone).catch(() => undefined));
    },
    async dataSpans(place) {
      const { clone } = await directories.clones.open(place);
      if (await isPresent(draftOf(clone))) refuse('its last capture was cut short');
      return changedSpans([], await extentsOf(clone));
    },
    forget: (id) => void captured.delete(id),
  };
}
