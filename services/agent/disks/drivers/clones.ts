import { link, rename, rm, stat } from 'node:fs/promises';
import { BerthError, refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { syncPath } from '../../../../libs/basics/files/durable-files.ts';
import { ignoring } from '../../system/catching.ts';
import type { CopyPlace } from '../copies/records.ts';
import { isPresent, notFound } from '../tools/disk-tools.ts';
import { BlockReader, withReader } from '../transfer/blocks/block-reader.ts';
import { BlockWriter } from '../transfer/blocks/block-writer.ts';
import { type ByteSpan, piecesOf } from '../transfer/blocks/spans.ts';
import { PIECE_MAX_BYTES } from '../transfer/network/link.ts';
import { type ImageFiles, imageBytes, scratchOf, swappingOf } from './image-files.ts';
import { draftOf, type ImagePool } from './image-pool.ts';
import { reflinkOver } from './reflinks.ts';

export interface ClonedImage {
  readonly image: string;
  readonly clone: string;
  readonly pool: ImagePool;
}

/**
 * Images in a pool that have a clone beside them, with room reserved for the two to share nothing. Every method can
 * be repeated after a crash. Only `open` and `grow` may be used on a copy that is attached.
 */
export interface Clones {
  /** Fails unless the image is in a pool. If it has no clone, one of zeros is reserved. */
  open(place: CopyPlace): Promise<ClonedImage>;
  /** Makes an image and a clone of zeros, over whatever an earlier try left. */
  createEmpty(place: CopyPlace): Promise<ClonedImage>;
  /** Adds zeros to both files, up to `place.bytes` or the image's size. */
  grow(place: CopyPlace): Promise<void>;
  /**
   * Makes the clone equal to the image, on disk. Give `differing` if the two differ nowhere else: the cost then
   * depends on those spans alone, and not on how fragmented the files are.
   */
  resetClone(place: CopyPlace, differing?: readonly ByteSpan[]): Promise<void>;
  /** The inode numbers of the two files, which follow them through an exchange. */
  inodesOf(place: CopyPlace): Promise<{ image: string; clone: string }>;
  /**
   * Exchanges the two files, on disk, unless the one with this inode is the image already. Record the clone's inode
   * with what it holds before calling this. After a crash, call it again, or see from `inodesOf` whether it happened.
   */
  switchTo(place: CopyPlace, inode: string): Promise<void>;
}

const inodeOf = async (file: string): Promise<string> => `${(await stat(file, { bigint: true })).ino}`;

/** Node cannot exchange two names in one call. The image's name is never free, and the other file may be set aside. */
async function finishExchange(image: string): Promise<void> {
  const aside = swappingOf(image);
  if (!(await isPresent(aside))) return;
  await ((await isPresent(scratchOf(image))) ? rm(aside) : rename(aside, scratchOf(image)));
}

function copySpans({ image, clone }: ClonedImage, spans: readonly ByteSpan[]): Promise<void> {
  return withReader(BlockReader.open(image), (reader) =>
    BlockWriter.use(clone, async (writer) => {
      for await (const batch of reader.readBatches([...piecesOf(spans, PIECE_MAX_BYTES)])) await writer.write(batch);
    }),
  );
}

export function createClones({ locate, pathsOf, wipe }: ImageFiles, makesImages: () => Promise<boolean>): Clones {
  async function openClone(place: CopyPlace): Promise<ClonedImage> {
    const { image, inPool, folder, pool } = await locate(place);
    if (!image && !(await isPresent(folder))) notFound('its data is not here');
    if (image !== inPool) refuse('it is not an image in a pool, so it cannot be cloned');
    await pool.renaming(() => finishExchange(image));
    const clone = scratchOf(image);
    const reserved = await stat(clone).catch(ignoring('ENOENT'));
    if (!reserved?.size) await pool.reserve(clone, (await stat(image)).size);
    return { image, clone, pool };
  }

  async function reserveBoth(place: CopyPlace): Promise<ClonedImage> {
    const { pool, inPool: image } = await pathsOf(place);
    const clone = scratchOf(image);
    const bytes = Math.max(imageBytes(place), (await stat(image).catch(ignoring('ENOENT')))?.size ?? 0);
    for (const file of [image, clone]) await pool.reserve(file, bytes);
    for (const path of [image, clone, pool.folder]) await syncPath(path);
    return { image, clone, pool };
  }

  return {
    open: openClone,
    async createEmpty(place) {
      if (!(await makesImages())) throw new BerthError('Unimplemented', 'this node cannot mount images');
      await wipe(place);
      return reserveBoth(place).catch(async (error) => {
        await wipe(place);
        throw error;
      });
    },
    async grow(place) {
      await openClone(place);
      await reserveBoth(place);
    },
    async resetClone(place, differing) {
      const files = await openClone(place);
      const { image, clone } = files;
      if ((await stat(clone)).size < (await stat(image)).size) await reserveBoth(place);
      if (differing && !(await isPresent(draftOf(clone)))) return copySpans(files, differing);
      await reflinkOver([{ image, to: clone }]);
      await rm(draftOf(clone), { force: true });
      await syncPath(clone);
    },
    async inodesOf(place) {
      const { image, clone } = await openClone(place);
      return { image: await inodeOf(image), clone: await inodeOf(clone) };
    },
    async switchTo(place, inode) {
      const { image, clone, pool } = await openClone(place);
      if ((await inodeOf(image)) !== inode) {
        if ((await inodeOf(clone)) !== inode) throw new BerthError('DataLoss', 'the clone to switch to is gone');
        await pool.renaming(async () => {
          await link(image, swappingOf(image));
          await rename(clone, image);
          await finishExchange(image);
        });
      }
      await syncPath(pool.folder);
    },
  };
}
