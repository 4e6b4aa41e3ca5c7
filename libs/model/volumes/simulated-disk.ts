import { BerthError } from '../../basics/errors/berth-error.ts';
import { parseQuantity } from '../resources/quantity.ts';

const DISK = /^(?:(LVM|Directory):([\w.+-]+)|(MountPoint|Device):(ssd|hdd))=(.+)$/;
const EXAMPLES = 'LVM:fast=1Ti or Device:ssd=500Gi';

export interface SimulatedDisk {
  readonly type: string;
  /** A pool's name, or a whole disk's media type. */
  readonly label: string;
  readonly bytes: number;
}

/** Reads "LVM:fast=1Ti,Directory:default=100Gi,Device:ssd=500Gi". */
export function parseSimulatedDisks(text: string): SimulatedDisk[] {
  const pools = new Set<string>();
  return text
    .split(/[,\n]/)
    .filter(Boolean)
    .map((item) => {
      const [, shared, name, whole, media, size = '0'] = DISK.exec(item.trim()) ?? [];
      const bytes = parseQuantity(size);
      const shown = JSON.stringify(item);
      if (bytes <= 0) throw new BerthError('InvalidArgument', `expected a disk such as ${EXAMPLES}, got ${shown}`);
      if (shared && pools.has(`${shared}:${name}`))
        throw new BerthError('InvalidArgument', `${shown} names a pool twice`);
      pools.add(`${shared}:${name}`);
      return { type: shared ?? whole ?? '', label: name ?? media ?? '', bytes };
    });
}
