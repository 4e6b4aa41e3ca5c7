import { rename, rm } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { syncPath } from '../../../../libs/basics/files/durable-files.ts';
import { removeData } from '../../system/as-root.ts';
import type { DiskPools } from '../copies/pools.ts';
import type { CopyPlace } from '../copies/records.ts';
import { isPresent, notFound } from '../tools/disk-tools.ts';
import type { FileSystems } from './file-system.ts';
import { ImagePool } from './image-pool.ts';
import { detachLoops } from './mounts.ts';

/** ext4 has no journal in less, and so would not survive a power cut. */
export const IMAGE_MIN_BYTES = 8 * 1024 * 1024;
const PAGE_BYTES = 4096;

export const imageBytes = ({ bytes, block }: CopyPlace): number =>
  Math.ceil(Math.max(bytes, block ? 0 : IMAGE_MIN_BYTES) / PAGE_BYTES) * PAGE_BYTES;

/** The image's clone, or the draft of a move into the pool. */
export const scratchOf = (image: string): string => `${image}.scratch`;
/** A copy of the image that is being resized. */
export const growingOf = (image: string): string => `${image}.growing`;
/** A second name for the image, while it changes places with its clone. */
export const swappingOf = (image: string): string => `${image}.swapping`;
/** Fresh blocks for the image's most fragmented parts. */
export const defragmentingOf = (image: string): string => `${image}.defragmenting`;
/** Says that the image is a replica. */
export const markOf = (image: string): string => `${image}.replica`;
export const besides = (image: string): string[] =>
  [swappingOf, scratchOf, growingOf, defragmentingOf, markOf].map((nameOf) => nameOf(image));

export interface ImagePaths {
  readonly folder: string;
  readonly pool: ImagePool;
  readonly inPool: string;
  readonly outside: string;
  /** Whichever of those two exists. */
  readonly image?: string;
}

export interface ImageFileOptions {
  readonly fileSystems: FileSystems;
  readonly pools: DiskPools;
  /** The folder under which each directory's image pool is mounted. */
  readonly poolMounts: string;
}

/** Where a Directory volume's files are. */
export interface ImageFiles {
  pathsOf(place: CopyPlace): Promise<ImagePaths>;
  locate(place: CopyPlace): Promise<ImagePaths>;
  /** Lets go of an image, even in a pool that has failed. */
  detach(place: CopyPlace): Promise<void>;
  wipe(place: CopyPlace): Promise<void>;
  /** Detaches a copy, removes its clone, and gives its data to another id. It can be repeated after a crash. */
  rename(place: CopyPlace, id: string): Promise<void>;
}

export function createImageFiles(options: ImageFileOptions, makesImages: () => Promise<boolean>): ImageFiles {
  const { fileSystems, pools, poolMounts } = options;
  const imagePools = new Map<string, ImagePool>();

  async function pathsOf({ pool: name, id }: CopyPlace): Promise<ImagePaths> {
    const { path } = await pools.openDirectory(name);
    const pool = imagePools.get(path) ?? new ImagePool(path, join(poolMounts, name));
    imagePools.set(path, pool);
    return { pool, folder: join(path, id), outside: join(path, `${id}.img`), inPool: join(pool.folder, `${id}.img`) };
  }

  async function locate(place: CopyPlace): Promise<ImagePaths> {
    const paths = await pathsOf(place);
    const { pool, folder, inPool, outside } = paths;
    // An image that enters the pool is removed from outside before it is used, so while both exist they are equal.
    if (await isPresent(outside)) return { ...paths, image: outside };
    const isPooled = !(await isPresent(folder)) && (await pool.open()) && (await isPresent(inPool));
    return isPooled ? { ...paths, image: inPool } : paths;
  }

  async function detach(place: CopyPlace): Promise<void> {
    const { inPool, outside } = await pathsOf(place);
    await fileSystems.unmount(place);
    // A file system's image also has a loop device left if an agent died while mounting it.
    if (place.block || (await makesImages())) for (const image of [inPool, outside]) await detachLoops(image);
  }

  async function wipe(place: CopyPlace): Promise<void> {
    const { folder, pool, inPool, outside } = await pathsOf(place);
    await detach(place);
    await pool.remove(...besides(inPool), inPool);
    for (const file of [...besides(outside), outside]) await rm(file, { force: true });
    await removeData(folder);
    await syncPath(dirname(folder));
  }

  async function renameCopy(place: CopyPlace, id: string): Promise<void> {
    await detach(place);
    const [from, to] = [await locate(place), await locate({ ...place, id })];
    const form = from.image === undefined ? 'folder' : from.image === from.inPool ? 'inPool' : 'outside';
    const isTaken = to.image !== undefined || (await isPresent(to.folder));
    if (await isPresent(from[form])) {
      if (isTaken) refuse(`a copy named ${id} is already here`);
      await from.pool.remove(...besides(from.inPool));
      await from.pool.renaming(() => rename(from[form], to[form]));
    } else if (!isTaken) notFound(`its data is not in ${dirname(from.folder)}`);
    await syncPath(dirname(to.image ?? to[form]));
  }

  return { pathsOf, locate, detach, wipe, rename: renameCopy };
}
