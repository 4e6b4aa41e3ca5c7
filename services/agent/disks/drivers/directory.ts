import { existsSync } from 'node:fs';
import { mkdir, open, rename, rm, stat, truncate } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { sleep } from '../../../../libs/async/wait.ts';
import { messageOf, refuse } from '../../../../libs/errors/berth-error.ts';
import { syncPath } from '../../../../libs/service/sync-path.ts';
import { shellQuote } from '../../../../libs/text/shell-quote.ts';
import { removeFolder } from '../../paths.ts';
import { SH } from '../../process/shell.ts';
import type { Place } from '../records.ts';
import { isPresent, missing, run } from '../tools.ts';
import { Receiver } from '../transfer/receiver.ts';
import { openSource } from '../transfer/source.ts';
import { detachLoops, loopsOf } from './block.ts';
import type { Attached, Driver } from './driver.ts';
import { dataFolderIn, type FileSystems, makeDataFolder } from './file-system.ts';

/** ext4 has no journal in less, and so would not survive a power cut. */
const IMAGE_MIN_BYTES = 8 * 1024 * 1024;
const PAGE_BYTES = 4096;
const STILLNESS_TRIES = 10;
const RELEASE_TRIES = 20;

interface DirectoryOptions {
  readonly fileSystems: FileSystems;
  /** Fails as NotFound when the pool is not there. */
  folderOf(pool: string): Promise<string>;
  /** Whether new volumes are image files. One that exists keeps its form. */
  images(): Promise<boolean>;
}

const imageBytes = ({ bytes, block }: Place): number =>
  Math.ceil(Math.max(bytes, block ? 0 : IMAGE_MIN_BYTES) / PAGE_BYTES) * PAGE_BYTES;

/** Nothing can freeze a plain folder. But if a whole pass finds nothing to do, the copy is of one moment. */
async function copyWhenStill(from: Attached, to: string, block: boolean, signal: AbortSignal): Promise<void> {
  const receiver = new Receiver(to, block);
  for (let pass = 0; pass < STILLNESS_TRIES; pass++) {
    const { changes } = await receiver.pull(openSource(from.path, block), { signal });
    if (pass > 0 && changes === 0) return;
    await sleep(50, signal);
  }
  refuse('the volume keeps changing and cannot be frozen; stop its pod, or use a volume whose size is enforced');
}

/** A folder in the pool; or where the agent may mount, a sparse image file, which holds the volume to its size. */
export function createDirectoryDriver({ fileSystems, folderOf, images }: DirectoryOptions): Driver {
  async function locate({ pool, id }: Place): Promise<{ folder: string; image: string }> {
    const folder = join(await folderOf(pool), id);
    return { folder, image: `${folder}.img` };
  }

  async function attach(place: Place): Promise<Attached> {
    const { folder, image } = await locate(place);
    if (await isPresent(folder)) return { path: await dataFolderIn(folder), sizeEnforced: false };
    if (!(await isPresent(image))) missing(`its data is not in ${dirname(folder)}`);
    if (!place.block) return { path: await fileSystems.attach(place, image), sizeEnforced: true };
    if (!(await images())) return { path: image, sizeEnforced: false };
    return { path: await run('losetup', '--find', '--show', '--nooverlap', image), sizeEnforced: true };
  }

  async function wipe(place: Place): Promise<void> {
    const { folder, image } = await locate(place);
    await fileSystems.unmount(place);
    if (place.block) await detachLoops(image);
    for (const file of [`${image}.growing`, image]) await rm(file, { force: true });
    await removeFolder(folder);
    await syncPath(dirname(folder));
  }

  async function create(place: Place, asImage: boolean): Promise<void> {
    const { folder, image } = await locate(place);
    await wipe(place);
    if (!asImage && !place.block) return makeDataFolder(folder);
    const file = await open(image, 'wx', 0o600);
    await file.truncate(imageBytes(place)).finally(() => file.close());
    if (!place.block) await fileSystems.format(place, image);
    for (const path of [image, dirname(image)]) await syncPath(path);
  }

  /** An unmounted resize has no journal, so it is done on a copy, which then takes the image's place. */
  async function growUnmounted(place: Place, image: string): Promise<void> {
    const draft = `${image}.growing`;
    await fileSystems.unmount(place);
    for (let tries = 0; (await loopsOf(image)).length > 0; tries++) {
      await (tries < RELEASE_TRIES ? sleep(100) : refuse(`${image} is still mounted somewhere`));
    }
    await run('cp', '--reflink=auto', image, draft);
    await run('resize2fs', '-f', draft);
    await syncPath(draft);
    await rename(draft, image);
    await syncPath(dirname(image));
  }

  return {
    attach,
    wipe,
    create: async (place) => create(place, await images()),
    async checkVacant(place) {
      for (const path of Object.values(await locate(place)))
        if (await isPresent(path)) refuse(`${path} already exists`);
    },
    async grow(place, { idle }) {
      const { image } = await locate(place);
      if (!(await isPresent(image))) return;
      if ((await stat(image)).size < imageBytes(place)) await truncate(image, imageBytes(place));
      await syncPath(image);
      for (const loop of (await images()) ? await loopsOf(image) : []) {
        await run('losetup', '--set-capacity', loop);
        if (place.block) continue;
        await fileSystems.grow(place, loop).catch((error) => {
          if (!messageOf(error).includes('Permission denied')) throw error;
          if (idle) return growUnmounted(place, image);
          refuse(
            'it grows when its pod next starts: the agent lacks CAP_SYS_RESOURCE, which ext4 needs to grow in use',
          );
        });
      }
    },
    async snapshot(place, copy, signal) {
      const source = await attach(place);
      if (place.block || !source.sizeEnforced) {
        await create(copy, false);
        return copyWhenStill(source, (await attach(copy)).path, place.block, signal);
      }
      await wipe(copy);
      const [from, to] = [(await locate(place)).image, (await locate(copy)).image];
      const top = shellQuote(fileSystems.topOf(place));
      // One shell both freezes and thaws, so the volume is thawed even if the agent dies in between.
      const script = `trap '' HUP INT TERM PIPE; fsfreeze --freeze ${top} || exit
        cp --reflink=auto ${shellQuote(from)} ${shellQuote(to)}; copied=$?; fsfreeze --unfreeze ${top}; exit $copied`;
      await run(SH, '-c', script);
      for (const path of [to, dirname(to)]) await syncPath(path);
    },
  };
}

/** A guess that costs nothing, for until the first volume is made. */
export const mayMountImages = (): boolean => process.getuid?.() === 0 && existsSync('/dev/loop-control');

/** Whether this agent can make and mount an image, found by trying. */
export async function canMountImages(fileSystems: FileSystems, folder: string): Promise<boolean> {
  const id = '00000000-0000-4000-8000-000000000000';
  const place: Place = { id, type: 'Directory', pool: '', bytes: 0, block: false, fsType: '', mountOptions: [] };
  const driver = createDirectoryDriver({ fileSystems, folderOf: async () => folder, images: async () => true });
  await mkdir(folder, { recursive: true, mode: 0o700 });
  const made = await driver.create(place).then(
    () => true,
    () => false,
  );
  await driver.wipe(place);
  return made;
}
