import { mkdir } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { syncPath } from '../../../../libs/basics/files/durable-files.ts';
import { readIfPresent, writePrivateFile } from '../../../../libs/basics/files/private-files.ts';
import { own } from '../../../../libs/model/resources/metadata.ts';
import { describeBytes } from '../../../../libs/model/resources/quantity.ts';
import { freeBytesAt } from '../drivers/allocate.ts';
import { checkBlank, deviceFactsOf, findDevice } from '../drivers/block.ts';
import { findGroup } from '../drivers/lvm.ts';
import { type DiskSettings, type ListedDirectory, parseDeviceName, parseGroupName } from '../settings.ts';
import { isPresent, notFound, run } from '../tools/disk-tools.ts';
import { parseSaved } from './records.ts';

const GIBIBYTE = 2 ** 30;
/** How much of a directory's free space is offered at first use. The rest is for logs and the disk's other users. */
const OFFERED_SHARE = 0.9;

interface PoolsFile {
  /** The size of each directory's folder, by path. It is measured once, or Berth's own data would be counted twice. */
  readonly folders: Record<string, number>;
  /** The volume groups made by `berth node disks --make-pool`. */
  readonly groups: string[];
}

/** What the operator has given to Berth on this node. Nothing else is looked at. */
export interface DiskPools {
  readonly directories: readonly string[];
  readonly mountPoints: readonly string[];
  readonly devices: readonly string[];
  groups(): string[];
  /** Fails as NotFound when its disk is absent. */
  openDirectory(name: string): Promise<{ path: string; bytes: number }>;
  /** Makes a volume group of blank disks, and says what it did, or with `preview` what it would do. */
  makeGroup(name: string, disks: readonly string[], options: { preview: boolean }): Promise<string>;
}

const isValid = (file: Partial<PoolsFile>): boolean => file.folders instanceof Object && Array.isArray(file.groups);

async function readPoolsFile(folder: string): Promise<PoolsFile> {
  const path = join(folder, 'pools.json');
  const saved = await readIfPresent(path);
  return saved === undefined ? { folders: {}, groups: [] } : parseSaved(saved, path, isValid);
}

/** Every folder that has been used for Directory volumes. */
export async function directoryFolders(folder: string): Promise<string[]> {
  return Object.keys((await readPoolsFile(folder)).folders);
}

export async function openPools(node: string, folder: string, settings: DiskSettings): Promise<DiskPools> {
  const known = await readPoolsFile(folder);
  const save = (): Promise<void> => writePrivateFile(join(folder, 'pools.json'), JSON.stringify(known));
  const listed: ListedDirectory[] = [{ name: 'default', path: '' }, ...settings.volumeDirectory];
  const directories = new Map(listed.map((each) => [each.name, each]));

  async function openDirectory(name: string): Promise<{ path: string; bytes: number }> {
    const given = directories.get(name) ?? notFound(`the directory ${name} is not listed with --volume-directory`);
    const path = given.path ? join(given.path, `berth-${node}`) : join(folder, 'default');
    let bytes = own(known.folders, path);
    if (bytes === undefined) {
      if (given.path && !(await isPresent(given.path))) notFound(`${given.path} does not exist`);
      await mkdir(path, { recursive: true, mode: 0o700 });
      await syncPath(dirname(path));
      const share = Math.floor((await freeBytesAt(path)) * OFFERED_SHARE);
      bytes = share > GIBIBYTE ? share - (share % GIBIBYTE) : share;
      known.folders[path] = bytes;
      await save();
    } else if (!(await isPresent(path))) {
      notFound(`${path} is gone; mount its disk, or create that folder if the disk was replaced`);
    }
    return { path, bytes: given.bytes ?? bytes };
  }

  async function makeGroup(name: string, disks: readonly string[], { preview }: { preview: boolean }): Promise<string> {
    if (await findGroup(parseGroupName(name))) refuse(`there is already a volume group ${name}`);
    const taken = await Promise.all(settings.volumeDevice.map((each) => findDevice(each).catch(() => '')));
    const devices: string[] = [];
    const lines: string[] = [];
    for (const disk of disks.map(parseDeviceName)) {
      const device = await findDevice(disk);
      if (taken.includes(device)) refuse(`${disk} is offered as a whole device`);
      if (devices.includes(device)) refuse(`${disk} is named twice`);
      await checkBlank(disk, device);
      const { total, mediaType, model } = await deviceFactsOf(device);
      devices.push(device);
      lines.push(`  ${disk}: ${[device, describeBytes(Number(total)), mediaType, model].filter(Boolean).join(', ')}`);
    }
    if (devices.length === 0) refuse('a volume group needs at least one disk');
    if (!preview) {
      await run('lvm', 'vgcreate', name, ...devices);
      known.groups.push(name);
      await save();
    }
    return [`${preview ? 'Would make' : 'Made'} the volume group ${name} on ${node} from:`, ...lines].join('\n');
  }

  return {
    directories: [...directories.keys()],
    mountPoints: settings.volumeMountPoint,
    devices: settings.volumeDevice,
    groups: () => [...new Set([...settings.volumeGroup, ...known.groups])],
    openDirectory,
    makeGroup,
  };
}
