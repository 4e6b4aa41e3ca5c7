import { isAbsolute, resolve } from 'node:path';
import { invalid } from '../../../libs/basics/errors/berth-error.ts';
import {
  choiceSetting,
  durationSetting,
  listSetting,
  portSetting,
  type Setting,
  type ValuesOf,
} from '../../../libs/basics/process/settings.ts';
import { parseQuantity } from '../../../libs/model/resources/quantity.ts';
import { isStableName, STABLE_NAMES } from './drivers/block.ts';

export interface ListedDirectory {
  readonly name: string;
  /** Empty for the agent's own folder. */
  readonly path: string;
  readonly bytes?: number;
}

export function refuseValue(text: string, expected: string): never {
  return invalid(`expected ${expected}, got ${JSON.stringify(text)}`);
}

function listOf<Item>(description: string, placeholder: string, parse: (text: string) => Item): Setting<Item[]> {
  const list = listSetting(description, placeholder);
  return { ...list, parse: (text) => [...new Set(list.parse(text))].map(parse) };
}

function rateSetting(description: string, fallback: string): Setting<number> {
  const parse = (text: string): number =>
    parseQuantity(text) >= 0 ? parseQuantity(text) : refuseValue(text, 'a size such as 100Mi');
  return { description, placeholder: 'size', fallback, parse };
}

function parseDirectory(text: string): ListedDirectory {
  const [, name, path = '', size] = /^([a-z0-9][a-z0-9-]*)=(\/[^:]*)?(?::(.+))?$/.exec(text) ?? [];
  const bytes = size === undefined ? undefined : parseQuantity(size);
  if (!name || (!path && name !== 'default') || (bytes ?? 0) < 0) refuseValue(text, 'NAME=/PATH or NAME=/PATH:SIZE');
  return { name, path, bytes };
}

export function parseGroupName(text: string): string {
  return /^[\w+][\w+.-]{0,63}$/.test(text) ? text : refuseValue(text, "a volume group's name");
}

export function parseDeviceName(text: string): string {
  const name = isAbsolute(text) ? resolve(text) : '';
  return isStableName(name) ? name : refuseValue(text, `a name that survives a reboot (${STABLE_NAMES})`);
}

export const diskSettings = {
  volumeDirectory: listOf('a folder for Directory volumes', 'name=/path[:size]', parseDirectory),
  volumeGroup: listOf('an LVM volume group for volumes', 'name', parseGroupName),
  volumeMountPoint: listOf('an empty mounted file system, for one volume', 'path', (text) =>
    isAbsolute(text) ? resolve(text) : refuseValue(text, 'an absolute path'),
  ),
  volumeDevice: listOf('a blank disk, for one volume', '/dev/disk/by-id/…', parseDeviceName),
  volumeImages: choiceSetting('whether Directory volumes are image files of a fixed size', ['auto', 'off']),
  rebuildBandwidth: rateSetting('the most bytes a second for building replicas, in all; 0 for no cap', '100Mi'),
  scrubInterval: durationSetting('how often each replica is compared with its primary copy; 0 for never', '7d'),
  transferPort: portSetting("where other agents reach this one for volumes' data; 0 takes a free port", 0),
};

export type DiskSettings = ValuesOf<typeof diskSettings>;
