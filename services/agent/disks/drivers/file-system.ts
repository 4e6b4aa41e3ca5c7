import { chmod, constants, mkdir, open, readFile, stat } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { BerthError, errnoOf, refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { syncPath } from '../../../../libs/basics/files/durable-files.ts';
import { namesIn } from '../../system/paths.ts';
import { SH } from '../../system/shell.ts';
import type { CopyPlace } from '../copies/records.ts';
import { isPresent, notFound, run } from '../tools/disk-tools.ts';
import { isBusy } from './block.ts';
import type { AttachedCopy, Remounting } from './driver.ts';
import { isMounted, loopsOf, mountFile, retryBriefly, unmount } from './mounts.ts';

/** Pods get this subfolder, so a new volume has no lost+found, and a bare mount point is never mistaken for it. */
const DATA = 'data';

export const WENT_READ_ONLY = 'its file system has gone read-only after an error of its disk';

const O_TMPFILE = 0o20000000 | constants.O_DIRECTORY;
const CAP_SYS_RESOURCE = 24n;
/** Up to this size there is an inode for every block, so that small files run out of space before inodes. */
const DENSE_INODES_MAX_BYTES = 64 * 2 ** 30;

const fsTypeOf = (place: CopyPlace): string => place.fsType || 'ext4';

export async function makeDataFolder(top: string): Promise<void> {
  await mkdir(join(top, DATA), { recursive: true, mode: 0o700 });
  // Open to whichever user the pod runs as. The folders above keep everyone else out.
  await chmod(join(top, DATA), 0o777);
  for (const folder of [join(top, DATA), top, dirname(top)]) await syncPath(folder);
}

export async function dataFolderIn(top: string): Promise<string> {
  const path = join(top, DATA);
  return (await isPresent(path)) ? path : notFound(`its data is not at ${path}`);
}

/**
 * Fails as DataLoss if the file system under a data folder has stopped taking writes. Kernels differ in whether the
 * mount's flags show that, but all of them refuse to open a file for writing.
 */
export async function checkWritable({ path, sizeEnforced }: AttachedCopy): Promise<void> {
  // Opening a file that exists writes nothing, and lets an idle disk rest. A plain folder's disk is never idle.
  const [file, flag] = sizeEnforced ? [join(dirname(path), 'probe'), constants.O_CREAT] : [dirname(path), O_TMPFILE];
  try {
    await (await open(file, constants.O_WRONLY | flag, 0o600)).close();
  } catch (cause) {
    if (errnoOf(cause) !== 'EROFS' && errnoOf(cause) !== 'EIO') return;
    throw new BerthError('DataLoss', WENT_READ_ONLY, { cause });
  }
}

export async function canGrowMounted(place: CopyPlace): Promise<boolean> {
  const [, capabilities = '0'] = /^CapEff:\s*(\w+)/m.exec(await readFile('/proc/self/status', 'utf8')) ?? [];
  return fsTypeOf(place) === 'xfs' || ((BigInt(`0x${capabilities}`) >> CAP_SYS_RESOURCE) & 1n) === 1n;
}

/** The file systems that Berth makes on images and devices, each mounted under one folder by its id. */
export class FileSystems {
  readonly #folder: string;

  constructor(folder: string) {
    this.#folder = folder;
  }

  topOf({ id }: Pick<CopyPlace, 'id'>): string {
    return join(this.#folder, id);
  }

  isMounted(place: CopyPlace): Promise<boolean> {
    return isMounted(this.topOf(place));
  }

  async format(place: CopyPlace, device: string): Promise<void> {
    await this.makeOn(place, device);
    await this.addDataFolder(place, device);
  }

  /** The first half of `format`. The UUID is the place's id, by which the disk is recognised later. */
  async makeOn(place: CopyPlace, device: string): Promise<void> {
    await this.unmount(place);
    const type = fsTypeOf(place);
    const inodes = place.bytes <= DENSE_INODES_MAX_BYTES ? ['-i', '4096'] : [];
    const options =
      type === 'xfs' ? ['-f', '-m', `uuid=${place.id}`] : ['-F', '-m', '0', '-b', '4096', ...inodes, '-U', place.id];
    await run(`mkfs.${type}`, '-q', ...options, device);
  }

  async addDataFolder(place: CopyPlace, device: string): Promise<void> {
    await this.#mount(place, device);
    await makeDataFolder(this.topOf(place));
  }

  async attach(place: CopyPlace, device: string): Promise<string> {
    if (!(await this.isMounted(place))) await this.#mount(place, device);
    return dataFolderIn(this.topOf(place));
  }

  async grow(place: CopyPlace, device: string): Promise<void> {
    await (fsTypeOf(place) === 'xfs' ? run('xfs_growfs', this.topOf(place)) : run('resize2fs', device));
  }

  /** A read-only file system is clean on its device and does not change. Remounting is quicker than unmounting. */
  async remount(place: CopyPlace, mode: 'ro' | 'rw'): Promise<void> {
    if (place.mountOptions.includes('ro') || !(await this.isMounted(place))) return;
    await retryBriefly(() => run('mount', '-o', `remount,${mode}`, this.topOf(place)));
  }

  unmount(place: Pick<CopyPlace, 'id'>): Promise<void> {
    return unmount(this.topOf(place));
  }

  /** Unmounts it, and waits until no other mount namespace has it either. */
  async release(place: CopyPlace, device: string): Promise<void> {
    await this.unmount(place);
    const isImage = (await stat(device)).isFile();
    await retryBriefly(async () => {
      if (isImage ? (await loopsOf(device)).length > 0 : await isBusy(device)) refuse('it is still mounted somewhere');
    });
  }

  /** Makes the repairs that are safe without a person. XFS needs none: it replays its log when it is mounted. */
  async repair(place: CopyPlace, device: string): Promise<void> {
    await this.release(place, device);
    // An exit code below 4 means that e2fsck found nothing, or fixed everything.
    if (fsTypeOf(place) !== 'xfs')
      await run(SH, '-c', 'e2fsck -p -E nodiscard "$1" >&2; [ $? -lt 4 ]', 'e2fsck', device);
  }

  /** For a driver whose volumes are block devices. */
  readonly remounting: Remounting = {
    canHelp: async (record) => record.block || Boolean(record.isUnchecked) || this.isMounted(record),
    detach: (place) => this.unmount(place),
  };

  async unmountAll(): Promise<void> {
    for (const id of await namesIn(this.#folder)) await this.unmount({ id });
  }

  async #mount(place: CopyPlace, device: string): Promise<void> {
    const [type, top] = [fsTypeOf(place), this.topOf(place)];
    // XFS needs "nouuid", since a snapshot has the same UUID as its volume.
    const options = ['nodev', type === 'xfs' ? 'nouuid' : 'errors=remount-ro', ...place.mountOptions];
    const mount = (from: string): Promise<string> => run('mount', '-t', type, '-o', options.join(), from, top);
    await mkdir(top, { recursive: true, mode: 0o700 });
    await ((await stat(device)).isFile() ? mountFile(device, mount) : mount(device));
  }
}
