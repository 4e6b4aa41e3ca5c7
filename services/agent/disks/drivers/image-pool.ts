import { mkdir, readdir, rename, rm, stat, statfs, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { createLimiter } from '../../../../libs/basics/async/limiter.ts';
import { BerthError, errnoOf } from '../../../../libs/basics/errors/berth-error.ts';
import { syncPath } from '../../../../libs/basics/files/durable-files.ts';
import { isPresent, run } from '../tools/disk-tools.ts';
import { allocate, createImageFile } from './allocate.ts';
import { detachLoops, isMounted, loopsOf, mountFile, unmount } from './mounts.ts';

const MEBIBYTE = 2 ** 20;
/** The least that mkfs.xfs makes. */
const MIN_BYTES = 300 * MEBIBYTE;
/** XFS's log, and the blocks that it keeps for itself. */
const LOG_BYTES = 64 * MEBIBYTE;
const OVERHEAD_BYTES = LOG_BYTES + 48 * MEBIBYTE;
/** For the trees that count references and map extents, with every block of every file on its own. */
const METADATA_SHARE = 0.04;
/**
 * By default XFS sets 32 blocks aside around each overwrite, even for blocks that are no longer shared, and does not
 * take them back from a busy file. An image that is reflinked again and again could then take twice its size.
 */
const NO_COW_PREALLOCATION = 'cowextsize=1';
const DRAFT = '.new';
const POOL_FILE = 'pool.xfs';
export const POOL_FILES = [POOL_FILE, POOL_FILE + DRAFT];

/** A file that is not counted, and is removed with the one whose name it extends. */
export const draftOf = (path: string): string => path + DRAFT;

function poolBytesFor(fileBytes: number): number {
  const bytes = fileBytes * (1 + METADATA_SHARE) + OVERHEAD_BYTES;
  return Math.max(MIN_BYTES, Math.ceil(bytes / MEBIBYTE) * MEBIBYTE);
}

/** An agent that died while mounting the file left a loop device, which would keep the file's space in use. */
async function removeFile(file: string): Promise<void> {
  await detachLoops(file);
  await rm(file, { force: true });
}

/**
 * An XFS file system in one allocated file, which gives the images in it reflinks on any disk. It is always large
 * enough for its files to share no blocks, so no write to an image can fail for lack of space. A disk that has reflinks
 * of its own gets a pool too, since any other user of that disk could take the blocks that an overwrite needs.
 */
export class ImagePool {
  readonly #file: string;
  /** Where its files are, while it exists. */
  readonly folder: string;
  readonly #serially = createLimiter(1);

  constructor(directory: string, mountPoint: string) {
    this.#file = join(directory, POOL_FILE);
    this.folder = mountPoint;
  }

  /** Mounts the pool, and says whether it exists. A failed pool throws DataLoss until it is free to be remounted. */
  open(): Promise<boolean> {
    return this.#serially(() => this.#open());
  }

  /** Reserves space for a file in `folder` to be this large, making the pool and the file if need be. */
  reserve(path: string, bytes: number): Promise<void> {
    return this.#serially(async () => {
      const exists = await this.#open();
      const sizes = new Map([[path, bytes]]);
      for (const name of exists ? await readdir(this.folder) : []) {
        const other = join(this.folder, name);
        if (!name.endsWith(DRAFT)) sizes.set(other, Math.max(sizes.get(other) ?? 0, (await stat(other)).size));
      }
      const needed = poolBytesFor([...sizes.values()].reduce((sum, each) => sum + each));
      await (exists ? this.#grow(needed) : this.#make(needed));
      await writeFile(path, '', { flag: 'a', mode: 0o600 });
      await run('truncate', '--size', `>${bytes}`, path);
    });
  }

  /** Runs work that links or renames its files. Halfway through that, `reserve` would count one twice or not at all. */
  renaming(work: () => Promise<void>): Promise<void> {
    return this.#serially(work);
  }

  /** Removes files, and the pool itself once it is empty. */
  remove(...paths: string[]): Promise<void> {
    return this.#serially(async () => {
      if (!(await this.#open())) return;
      for (const path of paths) for (const each of [path, path + DRAFT]) await rm(each, { force: true });
      await syncPath(this.folder);
      if ((await readdir(this.folder)).length > 0) return;
      await unmount(this.folder);
      await removeFile(this.#file);
    });
  }

  async #open(): Promise<boolean> {
    if (await isMounted(this.folder)) {
      const hasFailed = await stat(this.folder).then(
        () => false,
        (error) => errnoOf(error) === 'EIO' || Promise.reject(error),
      );
      if (!hasFailed) {
        // An agent died between mounting a new pool and renaming it. As a draft, it would be removed with its images.
        if (!(await isPresent(this.#file)) && (await isPresent(this.#file + DRAFT))) await this.#nameDraft();
        return true;
      }
      await run('umount', this.folder).catch((cause) => {
        throw new BerthError('DataLoss', 'its pool has shut down after an error of the disk', { cause });
      });
      await unmount(this.folder);
    }
    if (!(await isPresent(this.#file))) return false;
    await this.#mount(this.#file);
    return true;
  }

  async #mount(file: string): Promise<void> {
    await mkdir(this.folder, { recursive: true, mode: 0o700 });
    await mountFile(file, (loop) => run('mount', '-t', 'xfs', '-o', 'nodev,noatime,nouuid', loop, this.folder));
  }

  async #make(bytes: number): Promise<void> {
    const draft = this.#file + DRAFT;
    await removeFile(draft);
    try {
      await createImageFile(draft);
      await allocate(draft, bytes);
      // Growing adds allocation groups of the first ones' size, so those are as large as they can be.
      const geometry = ['-d', `agcount=${Math.max(2, Math.ceil(bytes / 2 ** 39))}`, '-l', `size=${LOG_BYTES}`];
      await run('mkfs.xfs', '-q', '-K', '-m', 'reflink=1,rmapbt=0', '-d', NO_COW_PREALLOCATION, ...geometry, draft);
      await allocate(draft, bytes);
      // A kernel without XFS shows here, before the pool counts as made.
      await this.#mount(draft);
      await this.#nameDraft();
    } catch (error) {
      await unmount(this.folder);
      await rm(draft, { force: true });
      throw error;
    }
  }

  async #nameDraft(): Promise<void> {
    await rename(this.#file + DRAFT, this.#file);
    await syncPath(dirname(this.#file));
  }

  async #grow(bytes: number): Promise<void> {
    const { blocks, bsize } = await statfs(this.folder);
    if (blocks * bsize + LOG_BYTES >= bytes) return;
    await allocate(this.#file, bytes);
    for (const loop of await loopsOf(this.#file)) await run('losetup', '--set-capacity', loop);
    await run('xfs_growfs', '-d', this.folder);
  }
}
