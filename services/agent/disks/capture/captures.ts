import { rm, stat, writeFile } from 'node:fs/promises';
import { dirname } from 'node:path';
import { refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { syncPath } from '../../../../libs/basics/files/durable-files.ts';
import type { Logger } from '../../../../libs/basics/process/logger.ts';
import type { CopyPlace, CopyRecord } from '../copies/records.ts';
import type { ClonedImage } from '../drivers/clones.ts';
import type { DirectoryDriver } from '../drivers/directory.ts';
import { draftOf } from '../drivers/image-pool.ts';
import { isPresent } from '../tools/disk-tools.ts';
import { changedSpans, dataSpansOf, type ExtentList, extentsOf } from '../transfer/blocks/extents.ts';
import { type ByteSpan, merged } from '../transfer/blocks/spans.ts';
import { chooseWindows, defragment } from './defragment.ts';
import { type Reflink, reflinkAtOneInstant } from './reflink.ts';
import { type WriteMark, writeMarkOf } from './write-marks.ts';

/** Mount options under which an overwrite may leave no sign for a long time. */
const HIDES_WRITES = /^(lazytime|commit=)/;

type CapturedCopy = CopyPlace & Pick<CopyRecord, 'move'>;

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
  capture(copies: readonly CapturedCopy[]): Promise<Capture[]>;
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
  extents: ExtentList | undefined;
}

/** Names what a clone holds. It survives restarts, and changes whenever the clone is written to or replaced. */
export async function stampOf(clone: string): Promise<string> {
  const { ino, ctimeNs } = await stat(clone, { bigint: true });
  return `${ino}-${ctimeNs}`;
}

/** One volume's part in a capture that is under way. */
interface Taking extends Reflink {
  readonly copy: CapturedCopy;
  readonly files: ClonedImage;
  readonly since: string;
  extents: ExtentList;
  changed: ByteSpan[] | undefined;
}

/** Lists the clone's extents after a reflink. Lists two reflinks apart cannot be compared, since blocks are reused. */
async function noteChanges(taking: Taking): Promise<void> {
  const extents = await extentsOf(taking.to);
  taking.changed &&= merged([...taking.changed, ...changedSpans(taking.extents, extents)]);
  taking.extents = extents;
}

export function createCaptures(directories: DirectoryDriver, log: Logger): Captures {
  const captured = new Map<string, LastCapture>();

  async function prepare(copy: CapturedCopy): Promise<Taking> {
    const files = await directories.clones.open(copy);
    const { image, clone } = files;
    const { path } = await directories.attach(copy);
    const since = await stampOf(clone);
    if ((await stat(clone)).size < (await stat(image)).size) await directories.clones.grow(copy);
    const last = captured.get(copy.id);
    const extents = (last?.stamp === since && last.extents) || (await extentsOf(clone));
    const changed = (await isPresent(draftOf(clone))) ? undefined : [];
    return { copy, files, image, to: clone, path, block: copy.block, since, extents, changed };
  }

  async function finish({ copy, files, path, since, extents, changed }: Taking, mark: WriteMark): Promise<Capture> {
    const { clone } = files;
    const { size: bytes } = await stat(clone);
    // A sealed volume's pod is waiting for this capture, and no other will follow.
    const windows = copy.move ? [] : chooseWindows(extents, changed ?? [], bytes);
    if (windows.length > 0)
      await defragment(files, windows).catch((err) => log.warn({ err, volume: copy.id }, 'image not defragmented'));
    await rm(draftOf(clone));
    await syncPath(dirname(clone));
    const stamp = await stampOf(clone);
    const kept = windows.length > 0 ? undefined : extents;
    captured.set(copy.id, { clone, stamp, path, bytes: copy.bytes, mark, extents: kept });
    return { clone, bytes, changed, since, stamp };
  }

  return {
    async capture(copies) {
      const takings: Taking[] = [];
      try {
        for (const copy of copies) takings.push(await prepare(copy));
        // This file marks a clone that may be part old and part new. XFS logs it before any change to the clone.
        for (const { to } of takings) await writeFile(draftOf(to), '');
        const marks = await reflinkAtOneInstant(takings, async () => {
          for (const taking of takings) await noteChanges(taking);
        });
        const results: Capture[] = [];
        for (const [index, taking] of takings.entries()) results.push(await finish(taking, marks[index]));
        return results;
      } catch (error) {
        // The caller learns of no change, so the next capture must not build on this one.
        for (const { copy, to } of takings) {
          captured.delete(copy.id);
          await writeFile(draftOf(to), '').catch(() => {});
        }
        throw error;
      }
    },
    async isUnchanged({ id, block, bytes, mountOptions }) {
      const last = captured.get(id);
      if (!last?.mark || last.bytes !== bytes || mountOptions.some((each) => HIDES_WRITES.test(each))) return false;
      if (last.mark !== (await writeMarkOf({ path: last.path, block }))) return false;
      last.extents = undefined;
      return last.stamp === (await stampOf(last.clone).catch(() => undefined));
    },
    async dataSpans(place) {
      const { clone } = await directories.clones.open(place);
      if (await isPresent(draftOf(clone))) refuse('its last capture was cut short');
      return dataSpansOf(await extentsOf(clone));
    },
    forget: (id) => void captured.delete(id),
  };
}
