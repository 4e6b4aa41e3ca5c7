import { chmod, mkdir, rmdir, stat } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { syncPath } from '../../../../libs/service/sync-path.ts';
import { namesIn } from '../../paths.ts';
import type { Place } from '../records.ts';
import { isPresent, missing, run } from '../tools.ts';

/** Pods get this folder and not the top, so a new volume is really empty, and a bare mount point never passes for it. */
const DATA = 'data';

const fsTypeOf = (place: Place): string => place.fsType || 'ext4';

export async function makeDataFolder(top: string): Promise<void> {
  await mkdir(join(top, DATA), { recursive: true, mode: 0o700 });
  // Open to whichever user the pod runs as. The folders above keep everyone else out.
  await chmod(join(top, DATA), 0o777);
  for (const folder of [join(top, DATA), top, dirname(top)]) await syncPath(folder);
}

export async function dataFolderIn(top: string): Promise<string> {
  const path = join(top, DATA);
  return (await isPresent(path)) ? path : missing(`its data is not at ${path}`);
}

async function isMounted(path: string): Promise<boolean> {
  return (await isPresent(path)) && (await stat(path)).dev !== (await stat(dirname(path))).dev;
}

/** The file systems that Berth makes on images and devices, each mounted under one folder by its id. */
export class FileSystems {
  readonly #folder: string;

  constructor(folder: string) {
    this.#folder = folder;
  }

  topOf({ id }: Pick<Place, 'id'>): string {
    return join(this.#folder, id);
  }

  isMounted(place: Place): Promise<boolean> {
    return isMounted(this.topOf(place));
  }

  /** Its UUID is the place's id, by which the disk is recognised later. */
  async format(place: Place, device: string): Promise<void> {
    await this.unmount(place);
    const type = fsTypeOf(place);
    const options = type === 'xfs' ? ['-f', '-m', `uuid=${place.id}`] : ['-F', '-m', '0', '-b', '4096', '-U', place.id];
    await run(`mkfs.${type}`, '-q', ...options, device);
    await this.#mount(place, device);
    await makeDataFolder(this.topOf(place));
  }

  async attach(place: Place, device: string): Promise<string> {
    if (!(await this.isMounted(place))) await this.#mount(place, device);
    return dataFolderIn(this.topOf(place));
  }

  async grow(place: Place, device: string): Promise<void> {
    await (fsTypeOf(place) === 'xfs' ? run('xfs_growfs', this.topOf(place)) : run('resize2fs', device));
  }

  async unmount(place: Pick<Place, 'id'>): Promise<void> {
    const top = this.topOf(place);
    if (await isMounted(top)) await run('umount', top);
    // Pods' mount namespaces hold copies of the mount, and removing its folder is what lets go of those.
    if (await isPresent(top)) await rmdir(top);
  }

  async unmountAll(): Promise<void> {
    for (const id of await namesIn(this.#folder)) await this.unmount({ id });
  }

  async #mount(place: Place, device: string): Promise<void> {
    const type = fsTypeOf(place);
    // A snapshot has its volume's UUID.
    const options = ['nodev', ...(type === 'xfs' ? ['nouuid'] : []), ...place.mountOptions];
    await mkdir(this.topOf(place), { recursive: true, mode: 0o700 });
    await run('mount', '-t', type, '-o', options.join(), device, this.topOf(place));
  }
}
