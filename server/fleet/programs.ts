import { accessSync, constants, statSync } from 'node:fs';
import { delimiter, resolve } from 'node:path';
import { refuse } from '../../libs/basics/errors/berth-error.ts';

/** Debian installs nats-server in sbin, which is not in an ordinary user's PATH. */
const ALSO_SEARCHED = ['/usr/local/sbin', '/usr/sbin'];
const PACKAGES = {
  'nats-server': { debian: 'nats-server', homebrew: 'nats-server', instead: '--nats' },
  etcd: { debian: 'etcd-server', homebrew: 'etcd', instead: '--store' },
};

function isProgram(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return statSync(path).isFile();
  } catch {
    return false;
  }
}

export function findProgram(
  name: keyof typeof PACKAGES,
  folders: readonly string[] = [...(process.env.PATH ?? '').split(delimiter), ...ALSO_SEARCHED],
): string {
  const candidates = folders.filter(Boolean).map((folder) => resolve(folder, name));
  const found = candidates.find(isProgram);
  if (found) return found;
  const { debian, homebrew, instead } = PACKAGES[name];
  const install = `run "apt install ${debian}" or "brew install ${homebrew}"`;
  refuse(`${name} is not installed; ${install}, or name your own with ${instead}`);
}
