import { join } from 'node:path';
import { refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { syncPath } from '../../../../libs/basics/files/durable-files.ts';
import { removeData } from '../../system/as-root.ts';
import { namesIn } from '../../system/paths.ts';
import type { CopyPlace } from '../copies/records.ts';
import { notFound, run } from '../tools/disk-tools.ts';
import { checkBlank, findDevice, zero } from './block.ts';
import type { VolumeDriver } from './driver.ts';
import { dataFolderIn, type FileSystems, makeDataFolder } from './file-system.ts';

interface Mounted {
  readonly source: string;
  readonly fstype: string;
  readonly options: string;
}

/** Fails as NotFound for a folder that has nothing mounted on it. */
export async function findMount(path: string): Promise<Mounted> {
  const listed = await run('findmnt', '--json', '--list', '--nofsroot', '--output', 'TARGET,SOURCE,FSTYPE,OPTIONS');
  const mounts: (Mounted & { target: string })[] = JSON.parse(listed).filesystems;
  return mounts.findLast(({ target }) => target === path) ?? notFound(`nothing is mounted on ${path}`);
}

export async function filesOn(mountPoint: string): Promise<string[]> {
  return (await namesIn(mountPoint)).filter((name) => name !== 'lost+found');
}

/** The folder is named after the volume, so another disk on the same mount point is never taken for this one. */
async function folderOf({ pool, id }: CopyPlace): Promise<string> {
  await findMount(pool);
  return join(pool, `berth-${id}`);
}

export const mountPointDriver: VolumeDriver = {
  async checkVacant({ pool, block }) {
    if (block) refuse('a mount point cannot be a block volume');
    await findMount(pool);
    const [first] = await filesOn(pool);
    if (first) refuse(`${pool} holds ${first}, and Berth erases nothing that it did not write`);
  },
  deviceOf: async () => undefined,
  async create(place) {
    await removeData(await folderOf(place));
    await makeDataFolder(await folderOf(place));
  },
  attach: async (place) => ({ path: await dataFolderIn(await folderOf(place)), sizeEnforced: true }),
  async wipe(place) {
    await removeData(await folderOf(place));
    await syncPath(place.pool);
  },
};

export function createDeviceDriver(fileSystems: FileSystems): VolumeDriver {
  /** The disk, unless it has a file system that is not this volume's. */
  async function findOwn(place: CopyPlace): Promise<string> {
    const device = await findDevice(place.pool);
    if (place.block) return device;
    const uuids = await run('wipefs', '--no-act', '--noheadings', '--output', 'UUID', device);
    const other = uuids.split(/\s+/).find((uuid) => uuid !== '' && uuid !== place.id);
    return other ? notFound(`${place.pool} holds another file system, ${other}`) : device;
  }

  return {
    remounting: fileSystems.remounting,
    deviceOf: findOwn,
    checkVacant: async ({ pool }) => checkBlank(pool, await findDevice(pool)),
    async create(place) {
      const device = await findOwn(place);
      if (!place.block) await fileSystems.format(place, device);
    },
    async attach(place) {
      const device = await findOwn(place);
      return { path: place.block ? device : await fileSystems.attach(place, device), sizeEnforced: true };
    },
    async wipe(place) {
      const device = await findOwn(place);
      await fileSystems.unmount(place);
      await zero(device);
    },
  };
}
