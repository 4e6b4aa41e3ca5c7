import { constants, open, readFile, realpath } from 'node:fs/promises';
import { basename } from 'node:path';
import type { DeviceInfo } from '../../../../gen/berth/v1/volume_pb.ts';
import { errnoOf, refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { SECTOR_BYTES } from '../../system/paths.ts';
import { isPresent, notFound, run } from '../tools/disk-tools.ts';
import { loopsOf } from './mounts.ts';

const HEAD_BYTES = 1024 * 1024;

/** Whether a name means the same disk after a reboot: a link that udev makes from the disk, or a loop device's file. */
export function isStableName(name: string): boolean {
  return /^\/dev\/disk\/by-(id|partuuid)\/[^/]+$/.test(name) || (name.startsWith('/') && !name.startsWith('/dev/'));
}

export const STABLE_NAMES = 'a path in /dev/disk/by-id or /dev/disk/by-partuuid, or the file behind a loop device';

/** What the kernel calls the disk now. */
export async function findDevice(name: string): Promise<string> {
  if (!(await isPresent(name))) notFound(`the disk ${name} is not there`);
  if (name.startsWith('/dev/')) return realpath(name);
  return (await loopsOf(name))[0] ?? notFound(`no loop device shows ${name}`);
}

/** The size of a device or a file. */
export async function sizeOf(path: string): Promise<number> {
  const file = await open(path, 'r');
  const stats = await file.stat().finally(() => file.close());
  if (!stats.isBlockDevice()) return stats.size;
  return Number(await run('blockdev', '--getsize64', path));
}

export async function startsWithZeros(path: string): Promise<boolean> {
  const file = await open(path, 'r');
  const { buffer } = await file.read(Buffer.alloc(HEAD_BYTES), 0, HEAD_BYTES, 0).finally(() => file.close());
  return buffer.equals(Buffer.alloc(HEAD_BYTES));
}

/** The kernel refuses an exclusive open of a device that is mounted, or is part of an array or a volume group. */
export async function isBusy(device: string): Promise<boolean> {
  try {
    await (await open(device, constants.O_RDONLY | constants.O_EXCL)).close();
    return false;
  } catch (error) {
    if (errnoOf(error) === 'EBUSY') return true;
    throw error;
  }
}

/** Empty for a blank disk. Databases write to raw disks without any signature, so those count as data too. */
async function contentsOf(device: string): Promise<string> {
  const signatures = await run('wipefs', '--no-act', '--noheadings', '--output', 'TYPE', device);
  if (signatures !== '') return [...new Set(signatures.split(/\s+/))].join(', ');
  if (!(await startsWithZeros(device))) return 'data of an unknown kind';
  return (await isBusy(device)) ? 'something that is in use' : '';
}

export async function checkBlank(name: string, device: string): Promise<void> {
  const contents = await contentsOf(device);
  if (contents) refuse(`${name} holds ${contents}, and Berth erases nothing that it did not write`);
}

/** Overwrites all of a device, since a discard alone may leave it readable. */
export async function zero(device: string): Promise<void> {
  if (await isBusy(device)) refuse(`${device} is still in use`);
  await run('blkdiscard', '--force', '--zeroout', device);
}

type DeviceFacts = Pick<DeviceInfo, 'total' | 'mediaType' | 'readOnly' | 'serial' | 'model'>;

export async function deviceFactsOf(device: string): Promise<DeviceFacts> {
  const folder = `/sys/class/block/${basename(await realpath(device))}`;
  const read = async (name: string): Promise<string> => (await readFile(`${folder}/${name}`, 'utf8')).trim();
  // A partition has these from its disk, and many disks have no serial number or model.
  const ofDisk = (name: string): Promise<string> => read(name).catch(() => read(`../${name}`).catch(() => ''));
  return {
    total: BigInt(await read('size')) * BigInt(SECTOR_BYTES),
    mediaType: (await ofDisk('queue/rotational')) === '1' ? 'hdd' : 'ssd',
    readOnly: (await read('ro')) === '1',
    serial: await ofDisk('device/serial'),
    model: await ofDisk('device/model'),
  };
}
