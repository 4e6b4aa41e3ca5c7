import { join } from 'node:path';
import type { Allocation, PersistentVolume, VolumeSnapshot } from '../../../../gen/berth/v1/volume_pb.ts';
import { createKeyedLimiter } from '../../../../libs/basics/async/limiter.ts';
import { refuse } from '../../../../libs/basics/errors/berth-error.ts';
import type { Logger } from '../../../../libs/basics/process/logger.ts';
import { metaOf } from '../../../../libs/model/resources/metadata.ts';
import { isShared, isVolumeType, type VolumeType } from '../../../../libs/model/volumes/classes.ts';
import { namesIn } from '../../system/paths.ts';
import { type Captures, createCaptures } from '../capture/captures.ts';
import { createDirectoryDriver, type DirectoryDriver } from '../drivers/directory.ts';
import type { AttachedCopy, VolumeDriver } from '../drivers/driver.ts';
import { FileSystems } from '../drivers/file-system.ts';
import { POOL_FILES } from '../drivers/image-pool.ts';
import { createLvmDriver } from '../drivers/lvm.ts';
import { detachLoops, unmount } from '../drivers/mounts.ts';
import { createDeviceDriver, mountPointDriver } from '../drivers/whole-disks.ts';
import { endWatchdog } from '../lease/watchdog.ts';
import type { DiskSettings } from '../settings.ts';
import { notFound } from '../tools/disk-tools.ts';
import { type DiskPools, directoryFolders, openPools } from './pools.ts';
import { type CopyPlace, type CopyRecord, type CopyRecords, openRecords } from './records.ts';

const disksFolder = (nodeFolder: string): string => join(nodeFolder, 'disks');
const poolMounts = (nodeFolder: string): string => join(nodeFolder, 'disks', 'pools');
const fileSystemsOf = (nodeFolder: string): FileSystems => new FileSystems(join(nodeFolder, 'disks', 'mounts'));

/** The data on this node, and the only ways to make or destroy any. */
export interface Copies {
  readonly records: CopyRecords;
  readonly pools: DiskPools;
  readonly fileSystems: FileSystems;
  readonly directories: DirectoryDriver;
  readonly captures: Captures;
  /** The copies in a pool that the cluster accounts for. */
  listedIn(pool: string): CopyRecord[];
  driverOf(place: CopyPlace): VolumeDriver;
  /** Runs work on one copy at a time. Call the methods below with this lock held. */
  withLock<Result>(id: string, work: () => Promise<Result>): Promise<Result>;
  /** Records that a vacant place is being made, unless an earlier try has. The caller may then format it. */
  begin(place: CopyPlace, generation: number, move?: string): Promise<CopyRecord>;
  attach(place: CopyPlace): Promise<AttachedCopy>;
  wipe(record: CopyRecord): Promise<CopyRecord>;
}

interface CopiesOptions {
  readonly node: string;
  readonly nodeFolder: string;
  readonly settings: DiskSettings;
  readonly log: Logger;
  /** Whether the cluster no longer lists a copy. Its data is then kept, like anyone else's. */
  isForgotten(id: string): boolean;
}

function placeAt(id: string, allocation: Allocation | undefined, volumeMode = '', fsType = ''): CopyPlace {
  const { type, pool = '', bytes } = allocation ?? {};
  if (!isVolumeType(type)) refuse(`this agent knows no volumes of the type ${type}`);
  return { id, type, pool, bytes: Number(bytes), block: volumeMode === 'Block', fsType, mountOptions: [] };
}

export function placeOfVolume(volume: PersistentVolume, allocation = volume.spec?.allocation): CopyPlace {
  const { volumeMode, fsType, mountOptions = [] } = volume.spec ?? {};
  return { ...placeAt(metaOf(volume).uid, allocation, volumeMode, fsType), mountOptions };
}

export function placeOfSnapshot(snapshot: VolumeSnapshot): CopyPlace {
  const { allocation, volumeMode, fsType } = snapshot.status ?? {};
  return placeAt(metaOf(snapshot).uid, allocation, volumeMode, fsType);
}

export async function openCopies({ node, nodeFolder, settings, log, isForgotten }: CopiesOptions): Promise<Copies> {
  const folder = disksFolder(nodeFolder);
  const fileSystems = fileSystemsOf(nodeFolder);
  const [records, pools] = await Promise.all([openRecords(join(folder, 'records')), openPools(node, folder, settings)]);
  const directories = createDirectoryDriver({
    fileSystems,
    pools,
    poolMounts: poolMounts(nodeFolder),
    trialFolder: settings.volumeImages === 'auto' ? folder : undefined,
  });
  const drivers: Record<VolumeType, VolumeDriver> = {
    Directory: directories,
    LVM: createLvmDriver(fileSystems),
    MountPoint: mountPointDriver,
    Device: createDeviceDriver(fileSystems),
  };

  /** Whatever the servers say, the agent touches only what its own operator listed. */
  function driverOf({ type, pool }: CopyPlace): VolumeDriver {
    const listed = {
      Directory: pools.directories,
      LVM: pools.groups(),
      MountPoint: pools.mountPoints,
      Device: pools.devices,
    };
    return listed[type].includes(pool) ? drivers[type] : notFound(`${pool} is not among the disks given to this agent`);
  }

  const listedIn = (pool: string): CopyRecord[] =>
    records.all().filter((each) => each.pool === pool && !isForgotten(each.id));

  function checkUnshared({ id, type, pool }: CopyPlace): void {
    const other = listedIn(pool).find((each) => each.id !== id && each.stage !== 'wiped');
    if (other && !isShared(type)) refuse(`${pool} holds another volume, ${other.id}`);
  }

  return {
    records,
    pools,
    fileSystems,
    directories,
    captures: createCaptures(directories, log),
    listedIn,
    driverOf,
    withLock: createKeyedLimiter(1).run,
    async begin(place, generation, move) {
      const record = records.get(place.id);
      if (record?.stage === 'making') return record;
      if (record && record.stage !== 'wiped') refuse(`a copy that is ${record.stage} is already here`);
      checkUnshared(place);
      await driverOf(place).checkVacant(place);
      return records.save({ ...place, stage: 'making', generation, users: [], move });
    },
    attach: async (place) => driverOf(place).attach(place),
    async wipe(record) {
      if (record.stage === 'wiped') return record;
      checkUnshared(record);
      await records.save({ ...record, stage: 'wiping' });
      await driverOf(record).wipe(record);
      return records.save({ ...record, stage: 'wiped' });
    },
  };
}

/** Once a node's pods have stopped, leaves none of its volumes mounted. The next agent mounts them again. */
export async function releaseCopies(nodeFolder: string): Promise<void> {
  const folder = disksFolder(nodeFolder);
  await endWatchdog(nodeFolder);
  await fileSystemsOf(nodeFolder).unmountAll();
  const images = (await openRecords(join(folder, 'records'))).all().map(({ id }) => `${id}.img`);
  const pools = (await namesIn(poolMounts(nodeFolder))).map((name) => join(poolMounts(nodeFolder), name));
  // Besides block volumes, any file that an agent was about to mount when it died has a loop device left.
  for (const directory of [...(await directoryFolders(folder)), ...pools])
    for (const name of [...images, ...POOL_FILES]) await detachLoops(join(directory, name));
  for (const pool of pools) await unmount(pool);
}
