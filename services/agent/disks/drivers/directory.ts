import { existsSync } from 'node:fs';
import { mkdir, rename, rm, stat, truncate } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { hasCode, messageOf, refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { syncPath } from '../../../../libs/basics/files/durable-files.ts';
import { succeeds } from '../../system/catching.ts';
import { IS_ROOT, SH } from '../../system/shell.ts';
import type { CopyPlace } from '../copies/records.ts';
import { isPresent, notFound, run, syncFileSystem } from '../tools/disk-tools.ts';
import { copyWhenIdle } from '../transfer/local.ts';
import { allocate, createImageFile, freeBytesAt, unallocatedBytes } from './allocate.ts';
import { type Clones, createClones } from './clones.ts';
import type { AttachedCopy, VolumeDriver } from './driver.ts';
import { canGrowMounted, dataFolderIn, type FileSystems, makeDataFolder } from './file-system.ts';
import {
  besides,
  createImageFiles,
  growingOf,
  IMAGE_MIN_BYTES,
  type ImageFileOptions,
  type ImageFiles,
  imageBytes,
  scratchOf,
} from './image-files.ts';
import { attachLoop, loopsOf } from './mounts.ts';
import { reflinkOver } from './reflinks.ts';
import { createReplicaMarks, type ReplicaMarks } from './replica-marks.ts';

/** A sparse image is allocated only if that takes no more than this share of its disk's free space. */
const SPARSE_IMAGE_SHARE = 0.9;
/** A sparse image that cannot be allocated is repaired once its disk has this much free. */
const SPARSE_FREE_MIN_BYTES = 32 * 1024 * 1024;
const GROWS_WHEN_IDLE =
  'it grows when its pod next starts: the agent lacks CAP_SYS_RESOURCE, which ext4 needs to grow in use';

interface DirectoryOptions extends ImageFileOptions {
  /** Where an image is made once, to learn whether the agent may mount one. Missing when images are turned off. */
  readonly trialFolder: string | undefined;
}

export interface DirectoryDriver extends VolumeDriver, Pick<ImageFiles, 'rename'> {
  readonly clones: Clones;
  readonly replicaMarks: ReplicaMarks;
  /** Whether new volumes are images, as far as is known without trying. A volume that exists keeps its form. */
  enforcesSize(): boolean;
  /** The same, found by trying. */
  makesImages(): Promise<boolean>;
  /** Why the last image could not be put in a pool, unless that was for lack of space. */
  poolProblem(): string;
  /** For an image in a pool, in place of `snapshot`: reserves the file that a reflink is to fill. */
  reserveSnapshot(place: CopyPlace, copy: CopyPlace): Promise<{ image: string; to: string } | undefined>;
  /** Reserves a file in the pool for an image that is outside it. `enter` makes that file the volume. */
  prepareEntry(place: CopyPlace): Promise<{ draft: string; enter(): Promise<void> }>;
}

/** Without reflinks, writes wait for the whole copy. One shell freezes and thaws, in case the agent dies in between. */
const FROZEN_COPY = `trap '' HUP INT TERM PIPE; fsfreeze --freeze "$1" || exit
  cp "$2" "$3"; copied=$?; fsfreeze --unfreeze "$1"; exit $copied`;

/** A volume is an image file, which enforces its size, if the agent may mount one. Otherwise it is a plain folder. */
export function createDirectoryDriver(options: DirectoryOptions): DirectoryDriver {
  const { fileSystems, trialFolder } = options;
  const files = createImageFiles(options, makesImages);
  const { pathsOf, locate, detach, wipe } = files;
  let poolProblem = '';
  // A guess that costs nothing, until the first volume is made.
  let enforcesSize = trialFolder !== undefined && IS_ROOT && existsSync('/dev/loop-control');
  let trial: Promise<boolean> | undefined;

  async function makesImages(): Promise<boolean> {
    if (!enforcesSize || trialFolder === undefined) return false;
    trial ??= canMountImages(fileSystems, trialFolder);
    enforcesSize = await trial.catch((error) => {
      trial = undefined;
      throw error;
    });
    return enforcesSize;
  }

  async function attach(place: CopyPlace): Promise<AttachedCopy> {
    const { folder, image, inPool } = await locate(place);
    if (await isPresent(folder)) return { path: await dataFolderIn(folder), sizeEnforced: false };
    if (!image) notFound(`its data is not in ${dirname(folder)}`);
    const pooled = image === inPool;
    if (!place.block) return { path: await fileSystems.attach(place, image), sizeEnforced: true, pooled };
    if (!(await makesImages())) return { path: image, sizeEnforced: false };
    return { path: await attachLoop(image), sizeEnforced: true, pooled };
  }

  /** Makes an image of zeros. It goes outside the pool if no pool can be made, or the disk fits only the image. */
  async function newImage(place: CopyPlace, { pooled }: { pooled: boolean }): Promise<string> {
    const { pool, inPool, outside } = await pathsOf(place);
    if (pooled) {
      try {
        await pool.reserve(inPool, imageBytes(place));
        poolProblem = '';
        return inPool;
      } catch (error) {
        poolProblem = hasCode(error, 'ResourceExhausted') ? '' : messageOf(error);
        await pool.remove(inPool);
      }
    }
    await createImageFile(outside);
    await truncate(outside, imageBytes(place));
    return outside;
  }

  async function create(place: CopyPlace, asImage: boolean): Promise<void> {
    await wipe(place);
    if (!asImage && !place.block) return makeDataFolder((await pathsOf(place)).folder);
    const image = await newImage(place, { pooled: asImage });
    await allocate(image, imageBytes(place));
    if (!place.block) {
      await fileSystems.makeOn(place, image);
      // mkfs deallocates the whole file, to save itself from writing zeros.
      await allocate(image, imageBytes(place));
      await fileSystems.addDataFolder(place, image);
    }
    await syncPath(dirname(image));
  }

  /** An unmounted resize has no journal, so it is done on a copy, which then takes the image's place. */
  async function growUnmounted(place: CopyPlace, image: string): Promise<void> {
    const draft = growingOf(image);
    await fileSystems.release(place, image);
    try {
      // In the pool the draft is a reflink. The resize rewrites fewer blocks than the image has just been given.
      await run('cp', '--reflink=auto', image, draft);
      await run('resize2fs', '-f', draft);
      await syncPath(draft);
      await rename(draft, image);
      await syncPath(dirname(image));
    } finally {
      await rm(draft, { force: true });
    }
  }

  async function snapshotOutside(place: CopyPlace, image: string, to: string): Promise<void> {
    const top = fileSystems.topOf(place);
    await syncFileSystem(top);
    try {
      // Outside the pool, a lasting reflink would make the volume's next writes depend on free space. So the reflink is
      // copied in full and then removed.
      const isInstant = await succeeds(run('cp', '--reflink=always', image, scratchOf(to)));
      await (isInstant
        ? run('cp', '--reflink=never', scratchOf(to), to)
        : run(SH, '-c', FROZEN_COPY, 'sh', top, image, to));
    } finally {
      await rm(scratchOf(to), { force: true });
    }
  }

  /** Only an image outside the pool can lack blocks. */
  async function keepAllocated(place: CopyPlace): Promise<void> {
    const { image, outside } = await locate(place);
    if (image !== outside) return;
    const { size } = await stat(image);
    if ((await unallocatedBytes(image, size)) > 0) await allocate(image, size, { share: SPARSE_IMAGE_SHARE });
  }

  async function canRemount(place: CopyPlace): Promise<boolean> {
    // An image in a pool that has failed cannot be located until it is detached.
    const located = await locate(place).catch(() => undefined);
    if (located === undefined) return true;
    const { image } = located;
    // A plain folder is on a file system that is not Berth's to mount.
    if (!image) return false;
    await keepAllocated(place).catch(async (error) => {
      // While the disk under a sparse image is full, its pod is better off reading than restarted.
      if (hasCode(error, 'ResourceExhausted') && (await freeBytesAt(dirname(image))) < SPARSE_FREE_MIN_BYTES)
        throw error;
    });
    return true;
  }

  return {
    enforcesSize: () => enforcesSize,
    makesImages,
    clones: createClones(files, makesImages),
    replicaMarks: createReplicaMarks(files),
    rename: files.rename,
    poolProblem: () => poolProblem,
    attach,
    keepAllocated,
    remounting: { canHelp: canRemount, detach },
    wipe,
    create: async (place) => create(place, await makesImages()),
    deviceOf: async (place) => (await locate(place)).image,
    async checkVacant(place) {
      const { folder, image = folder } = await locate(place);
      if (await isPresent(image)) refuse(`${image} already exists`);
    },
    async grow(place, { idle }) {
      const { image, inPool, pool } = await locate(place);
      if (!image) return;
      if (image === inPool) await pool.reserve(image, imageBytes(place));
      await allocate(image, imageBytes(place));
      for (const loop of !place.block || (await makesImages()) ? await loopsOf(image) : []) {
        await run('losetup', '--set-capacity', loop);
        if (place.block) continue;
        if (await canGrowMounted(place)) await fileSystems.grow(place, loop);
        else if (idle) await growUnmounted(place, image);
        else refuse(GROWS_WHEN_IDLE);
      }
    },
    async snapshot(place, copy, signal) {
      const source = await attach(place);
      const { image } = await locate(place);
      if (!image || place.block) {
        await create(copy, false);
        const { folder, image: to = await dataFolderIn(folder) } = await locate(copy);
        return copyWhenIdle(source.path, to, place.block, signal);
      }
      await wipe(copy);
      const { outside } = await pathsOf(copy);
      await snapshotOutside(place, image, outside);
      for (const path of [outside, dirname(outside)]) await syncPath(path);
    },
    async reserveSnapshot(place, copy) {
      const { image, inPool, pool } = await locate(place);
      if (image !== inPool) return undefined;
      await wipe(copy);
      const { inPool: to } = await pathsOf(copy);
      await pool.reserve(to, (await stat(image)).size);
      await syncPath(pool.folder);
      // The volume's writes then wait only for what has changed since its last capture.
      if (await isPresent(scratchOf(image))) await reflinkOver([{ image: scratchOf(image), to }]);
      return { image, to };
    },
    async untrack(place) {
      const { pool, image, inPool, outside } = await locate(place);
      if (!image || !(await pool.open())) return;
      // An image that is still outside has not entered the pool, whatever a killed agent left there.
      for (const left of [...besides(inPool), ...(image === outside ? [inPool] : [])])
        if (await isPresent(left)) await pool.remove(left);
    },
    async prepareEntry(place) {
      const { image, pool, inPool, outside } = await locate(place);
      if (image !== outside) refuse('only an image outside the pool can enter it');
      const draft = scratchOf(inPool);
      await pool.remove(draft, inPool);
      await pool.reserve(draft, (await stat(image)).size);
      async function enter(): Promise<void> {
        await detach(place);
        await rename(draft, inPool);
        await syncPath(pool.folder);
        await rm(outside);
        await syncPath(dirname(outside));
      }
      return { draft, enter };
    },
  };
}

/** Whether this agent can make and mount an image, found by trying. */
async function canMountImages(fileSystems: FileSystems, folder: string): Promise<boolean> {
  const id = '00000000-0000-4000-8000-000000000000';
  const place: CopyPlace = { id, type: 'Directory', pool: '', bytes: 0, block: false, fsType: '', mountOptions: [] };
  const image = join(folder, `${id}.img`);
  await mkdir(folder, { recursive: true, mode: 0o700 });
  try {
    await rm(image, { force: true });
    await createImageFile(image);
    // A full disk throws here, so that it is not mistaken for a lack of the right to mount.
    await allocate(image, IMAGE_MIN_BYTES);
    return await succeeds(fileSystems.format(place, image));
  } finally {
    await fileSystems.unmount(place);
    await rm(image, { force: true });
  }
}
