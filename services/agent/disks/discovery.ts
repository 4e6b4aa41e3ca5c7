import { statfs } from 'node:fs/promises';
import { create } from '@bufbuild/protobuf';
import {
  DeviceInfoSchema,
  DirectoryInfoSchema,
  DiskInventorySchema,
  MountPointInfoSchema,
  type NodeDisks,
  NodeDisksSchema,
  OfferedDisksSchema,
  VolumeGroupInfoSchema,
} from '../../../gen/berth/v1/volume_pb.ts';
import { messageOf, refuse } from '../../../libs/basics/errors/berth-error.ts';
import { findRestic, NOT_INSTALLED } from '../../../libs/transport/restic/program.ts';
import { findProgram, IS_ROOT, SYSTEM_PATH } from '../system/shell.ts';
import type { DiskContext } from './context.ts';
import { checkBlank, deviceFactsOf, findDevice } from './drivers/block.ts';
import { disksOf, findGroup } from './drivers/lvm.ts';
import { filesOn, findMount } from './drivers/whole-disks.ts';
import { notFound } from './tools/disk-tools.ts';

async function lacksOf({ copies, rsyncProblem }: DiskContext): Promise<Record<string, string>> {
  const poolProblem = findProgram('mkfs.xfs', SYSTEM_PATH)
    ? copies.directories.poolProblem()
    : 'mkfs.xfs is not installed';
  const lacks = {
    root: IS_ROOT ? '' : 'the agent does not run as root',
    xfsprogs: copies.directories.enforcesSize() ? poolProblem : '',
    rsync: await rsyncProblem(),
    restic: findRestic() ? '' : NOT_INSTALLED,
  };
  return Object.fromEntries(Object.entries(lacks).filter(([, problem]) => problem !== ''));
}

/** Inspects each listed pool. One that is absent, or holds someone else's data, is withdrawn with the reason. */
export async function discover(context: DiskContext): Promise<NodeDisks> {
  const { pools, listedIn, directories } = context.copies;
  const found = create(DiskInventorySchema);
  const offered = create(OfferedDisksSchema);
  // Call it after inspecting the disk, since a volume may be made on the disk meanwhile.
  const isOurs = (name: string): boolean => listedIn(name).length > 0;

  async function inspect<Info extends { name: string; condition: string; message: string }>(
    info: Info,
    [all, usable]: [Info[], string[]],
    describe: (info: Info) => Promise<void>,
  ): Promise<void> {
    all.push(info);
    try {
      await describe(info);
      usable.push(info.name);
    } catch (error) {
      Object.assign(info, { condition: 'DiskFault', message: messageOf(error) });
    }
  }

  for (const name of pools.directories) {
    await inspect(create(DirectoryInfoSchema, { name }), [found.directories, offered.directories], async (info) => {
      const { path, bytes } = await pools.openDirectory(name);
      Object.assign(info, { path, allocatable: BigInt(bytes), sizeEnforced: directories.enforcesSize() });
    });
  }
  for (const name of pools.groups()) {
    await inspect(create(VolumeGroupInfoSchema, { name }), [found.volumeGroups, offered.volumeGroups], async (info) => {
      const group = (await findGroup(name)) ?? notFound('there is no such volume group');
      const ours = [...group.volumes.values()].reduce((sum, { bytes }) => sum + bytes, 0);
      info.total = BigInt(group.bytes);
      info.allocatable = BigInt(Math.min(group.bytes, group.freeBytes + ours));
      info.physicalVolumes = await disksOf(name);
      if (group.partial) notFound('one of its disks is missing');
    });
  }
  for (const name of pools.mountPoints) {
    await inspect(create(MountPointInfoSchema, { name }), [found.mountPoints, offered.mountPoints], async (info) => {
      const { source, fstype, options } = await findMount(name);
      const { blocks, bsize } = await statfs(name, { bigint: true });
      const readOnly = options.split(',').includes('ro');
      Object.assign(info, { total: blocks * bsize, device: source, fsType: fstype, readOnly });
      if (!source.startsWith('/dev/')) refuse(`it is ${fstype}, and not on a local disk`);
      const facts = await deviceFactsOf(source);
      found.deviceInfo.push(create(DeviceInfoSchema, { ...facts, name: source, path: source, contents: fstype }));
      const [first] = await filesOn(name);
      if (first && !isOurs(name)) refuse(`it holds ${first}, and Berth erases nothing that it did not write`);
    });
  }
  for (const name of pools.devices) {
    await inspect(create(DeviceInfoSchema, { name }), [found.deviceInfo, offered.devices], async (info) => {
      info.path = await findDevice(name);
      Object.assign(info, await deviceFactsOf(info.path));
      if (!isOurs(name)) await checkBlank('it', info.path).catch((error) => isOurs(name) || Promise.reject(error));
      if (isOurs(name)) info.contents = 'a volume';
    });
  }
  const lacks = await lacksOf(context);
  return create(NodeDisksSchema, {
    nodeStorageInfo: found,
    filteredStorageInfo: offered,
    transfer: context.peers.endpoint,
    lacks,
    hasRestic: !lacks.restic,
    replicates: directories.enforcesSize() && !lacks.xfsprogs,
  });
}
