import type { Allocation, NodeLocalStorage, PersistentVolume } from '../../../../gen/berth/v1/volume_pb.ts';
import { capacityBytes } from '../../../model/volumes/claims.ts';
import { FS_TYPES, isVolumeType, PROVISIONERS, type VolumeType } from '../../../model/volumes/classes.ts';

const EXTENT_BYTES = 4 * 1024 * 1024;

/** A volume group, a directory, a mount point or a device that takes volumes. */
export interface DiskPool {
  readonly type: VolumeType;
  readonly name: string;
  readonly bytes: number;
  /** "ssd" or "hdd" for a whole disk. */
  readonly media: string;
}

export interface DiskInventory {
  /** In order of name. */
  readonly pools: readonly DiskPool[];
  readonly spdk: boolean;
  /** The node's agent can be either end of a move. */
  readonly transfers?: boolean;
  /** Its Directory volumes go in a pool, so it can send and hold replicas. */
  readonly replicates?: boolean;
  readonly hasRestic?: boolean;
  /** By name, what is wrong with each program or right that its agent lacks. */
  readonly lacks?: Readonly<Record<string, string>>;
}

/** Space that is taken in one pool. */
export interface DiskAllocation {
  readonly node: string;
  readonly type: string;
  readonly pool: string;
  readonly bytes: number;
}

export const NO_DISKS: DiskInventory = { pools: [], spdk: false };

/** The bytes that a volume of this size takes from a shared pool. */
export function chargeFor(type: string, bytes: number): number {
  return type === 'LVM' ? Math.ceil(bytes / EXTENT_BYTES) * EXTENT_BYTES : bytes;
}

function usable<Info extends { name: string; condition: string; readOnly?: boolean }>(
  details: readonly Info[] = [],
  offered: readonly string[] = [],
): Info[] {
  const byName = new Map(details.map((each) => [each.name, each]));
  return [...new Set(offered)]
    .sort()
    .flatMap((name) => byName.get(name) ?? [])
    .filter(({ readOnly, condition }) => !readOnly && condition !== 'DiskFault');
}

function pool(type: VolumeType, name: string, bytes: bigint, media = ''): DiskPool {
  return { type, name, bytes: Number(bytes), media };
}

export function inventoryOf({ spec, status }: NodeLocalStorage): DiskInventory {
  const { nodeStorageInfo: all, filteredStorageInfo: offered } = status ?? {};

  const media = new Map(all?.deviceInfo.map(({ name, mediaType }) => [name, mediaType]));
  return {
    spdk: Boolean(spec?.spdkConfig?.deviceType),
    transfers: status?.transfer !== undefined,
    replicates: status?.replicates,
    hasRestic: status?.hasRestic,
    lacks: status?.lacks,
    pools: [
      ...usable(all?.volumeGroups, offered?.volumeGroups).map((each) => pool('LVM', each.name, each.allocatable)),
      ...usable(all?.directories, offered?.directories).map((each) => pool('Directory', each.name, each.allocatable)),
      ...usable(all?.mountPoints, offered?.mountPoints)
        .filter(({ fsType }) => FS_TYPES.includes(fsType))
        .map((each) => pool('MountPoint', each.name, each.total, media.get(each.device))),
      ...usable(all?.deviceInfo, offered?.devices).map((each) => pool('Device', each.name, each.total, each.mediaType)),
    ],
  };
}

export function toDiskAllocation({ node, type, pool, bytes }: Allocation): DiskAllocation {
  return { node, type, pool, bytes: Number(bytes) };
}

function allocatedByOpenLocal({ metadata }: PersistentVolume): { vgName?: unknown; deviceName?: unknown } {
  try {
    return JSON.parse(metadata?.annotations['csi.aliyun.com/pv-allocated'] ?? '{}') ?? {};
  } catch {
    // The caller falls back to the volume's attributes, which may only be older.
    return {};
  }
}

/** Where a volume's data is, whether Berth or open-local made it. Undefined for one that is not local. */
export function diskAllocationOf(volume: PersistentVolume): DiskAllocation | undefined {
  const { allocation, csi, nodeAffinity } = volume.spec ?? {};
  if (allocation) return toDiskAllocation(allocation);
  const attributes = csi?.volumeAttributes ?? {};
  const type = attributes.volumeType;
  const node = nodeAffinity?.required?.nodeSelectorTerms[0]?.matchExpressions.find(
    ({ key, operator }) => key === 'kubernetes.io/hostname' && operator === 'In',
  )?.values[0];
  if (!PROVISIONERS.includes(csi?.driver ?? '') || !isVolumeType(type) || !node) return undefined;
  const { vgName, deviceName } = allocatedByOpenLocal(volume);
  const pools = {
    LVM: vgName || attributes.vgName,
    Device: deviceName || attributes.Device,
    MountPoint: attributes.MountPoint,
    Directory: attributes.directory,
  };
  const bytes = attributes['csi.aliyun.com/readonly'] === 'true' ? 0 : chargeFor(type, capacityBytes(volume));
  return { node, type, pool: String(pools[type] ?? ''), bytes };
}
