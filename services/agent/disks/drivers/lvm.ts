import { refuse } from '../../../../libs/basics/errors/berth-error.ts';
import type { CopyPlace } from '../copies/records.ts';
import { notFound, run } from '../tools/disk-tools.ts';
import { zero } from './block.ts';
import type { VolumeDriver } from './driver.ts';
import type { FileSystems } from './file-system.ts';

const PREFIX = 'berth-';
/** The scratch volume of a snapshot holds only what is written while the snapshot is being copied. */
const SCRATCH_SHARE = 0.25;

interface VolumeGroup {
  readonly bytes: number;
  readonly freeBytes: number;
  readonly extentBytes: number;
  /** One of its disks is missing. */
  readonly partial: boolean;
  /** Berth's own, by name. */
  readonly volumes: ReadonlyMap<string, { bytes: number; active: boolean; origin: string }>;
}

type Row = Partial<Record<string, string>>;

async function report(fields: string, group: string): Promise<Row[]> {
  const options = ['--reportformat', 'json', '--units', 'b', '--nosuffix', '--options', fields];
  const [tables] = JSON.parse(await run('lvm', 'vgs', ...options, '--select', `vg_name="${group}"`)).report;
  return Object.values<Row[]>(tables).flat();
}

export async function disksOf(group: string): Promise<string[]> {
  return (await report('pv_name', group)).flatMap(({ pv_name }) => pv_name ?? []);
}

export async function findGroup(name: string): Promise<VolumeGroup | undefined> {
  // The volumes are a separate query, since a group that has none would get no row from a joint one.
  const [group, namesake] = await report('vg_size,vg_free,vg_extent_size,vg_missing_pv_count', name);
  if (group === undefined) return undefined;
  if (namesake) refuse(`two volume groups are named ${name}`);
  const rows = await report('lv_name,lv_size,lv_active,origin', name);
  const volumes = rows.flatMap(({ lv_name = '', lv_size, lv_active, origin = '' }) =>
    lv_name.startsWith(PREFIX)
      ? [[lv_name, { bytes: Number(lv_size), active: lv_active === 'active', origin }] as const]
      : [],
  );
  return {
    bytes: Number(group.vg_size),
    freeBytes: Number(group.vg_free),
    extentBytes: Number(group.vg_extent_size),
    partial: Number(group.vg_missing_pv_count) > 0,
    volumes: new Map(volumes),
  };
}

const nameOf = ({ id }: CopyPlace): string => PREFIX + id;
const referenceOf = (place: CopyPlace): string => `${place.pool}/${nameOf(place)}`;
const deviceOf = (place: CopyPlace): string => `/dev/${referenceOf(place)}`;
const scratchOf = (place: CopyPlace): CopyPlace => ({ ...place, id: `${place.id}-scratch` });

async function groupOf({ pool }: CopyPlace): Promise<VolumeGroup> {
  return (await findGroup(pool)) ?? notFound(`the volume group ${pool} is not there`);
}

async function activate(place: CopyPlace): Promise<void> {
  const volume = (await groupOf(place)).volumes.get(nameOf(place));
  if (volume === undefined) notFound(`the logical volume ${referenceOf(place)} is not there`);
  if (!volume.active) await run('lvm', 'lvchange', '--activate', 'y', referenceOf(place));
}

async function allocate(place: CopyPlace): Promise<void> {
  if ((await groupOf(place)).volumes.has(nameOf(place))) return activate(place);
  await run('lvm', 'lvcreate', '--yes', '--size', `${place.bytes}b`, '--name', nameOf(place), place.pool);
}

async function destroy(place: CopyPlace): Promise<void> {
  const volume = (await groupOf(place)).volumes.get(nameOf(place));
  if (volume === undefined) return;
  // Split from its origin, a scratch volume is an ordinary one, whose extents can be overwritten.
  if (volume.origin) await run('lvm', 'lvconvert', '--yes', '--splitsnapshot', referenceOf(place));
  await activate(place);
  await zero(deviceOf(place));
  await run('lvm', 'lvremove', '--yes', referenceOf(place));
}

export function createLvmDriver(fileSystems: FileSystems): VolumeDriver {
  return {
    remounting: fileSystems.remounting,
    async checkVacant(place) {
      if ((await groupOf(place)).volumes.has(nameOf(place))) refuse(`${referenceOf(place)} already exists`);
    },
    async create(place) {
      await allocate(place);
      if (!place.block) await fileSystems.format(place, deviceOf(place));
    },
    async attach(place) {
      if (!(await fileSystems.isMounted(place))) await activate(place);
      const path = place.block ? deviceOf(place) : await fileSystems.attach(place, deviceOf(place));
      return { path, sizeEnforced: true };
    },
    deviceOf: (place) => activate(place).then(() => deviceOf(place)),
    async grow(place) {
      const bytes = (await groupOf(place)).volumes.get(nameOf(place))?.bytes ?? 0;
      if (bytes < place.bytes) await run('lvm', 'lvextend', '--size', `${place.bytes}b`, referenceOf(place));
      if (!place.block) await fileSystems.grow(place, deviceOf(place));
    },
    // LVM's own snapshot would slow every write, stop the volume from growing and go when it does. So one is kept
    // only for as long as it takes to copy it.
    async snapshot(place, copy) {
      await destroy(scratchOf(copy));
      await activate(place);
      await allocate(copy);
      const { freeBytes, extentBytes } = await groupOf(place);
      const bytes = Math.min(freeBytes, Math.ceil((place.bytes * SCRATCH_SHARE) / extentBytes) * extentBytes);
      if (bytes === 0) refuse(`${place.pool} needs some free room while a snapshot is being taken`);
      const scratch = { ...scratchOf(copy), bytes };
      await allocate(scratch);
      try {
        await run('lvm', 'lvconvert', '--yes', '--type', 'snapshot', referenceOf(place), referenceOf(scratch));
        await run('dd', `if=${deviceOf(scratch)}`, `of=${deviceOf(copy)}`, 'bs=4M', 'conv=fsync', 'status=none');
      } finally {
        await destroy(scratch);
      }
    },
    async wipe(place) {
      await fileSystems.unmount(place);
      await destroy(scratchOf(place));
      await destroy(place);
    },
  };
}
