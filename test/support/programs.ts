import { execFileSync } from 'node:child_process';
import { existsSync, mkdirSync, mkdtempSync, readdirSync, renameSync, rmSync } from 'node:fs';
import { createRequire } from 'node:module';
import { delimiter, dirname, join } from 'node:path';

export const projectRoot = dirname(createRequire(import.meta.url).resolve('berth-cluster/package.json'));
const cacheFolder = join(projectRoot, '.cache', 'programs');

export function findOnPath(program: string): string | undefined {
  const folders = [...(process.env.PATH ?? '').split(delimiter), '/usr/sbin'];
  return folders.map((folder) => join(folder, program)).find((path) => existsSync(path));
}

/** Downloads a Debian package into `scratch`, fetching package lists of its own if the system has none. */
function download(name: string, scratch: string): void {
  const apt = (...args: string[]) => execFileSync('apt-get', ['-qq', ...args], { cwd: scratch, stdio: 'pipe' });
  try {
    apt('download', name);
  } catch {
    mkdirSync(join(scratch, 'lists', 'partial'), { recursive: true });
    const ownLists = ['-o', `Dir::State::Lists=${scratch}/lists`, '-o', `Dir::Cache=${scratch}`];
    apt(...ownLists, 'update');
    apt(...ownLists, 'download', name);
  }
}

/** Takes one program out of a Debian package into the project's cache. It needs no root and installs nothing. */
export function unpackProgram(name: string, pathInPackage: string): string {
  const program = join(cacheFolder, name);
  if (existsSync(program)) return program;
  mkdirSync(cacheFolder, { recursive: true });
  const scratch = mkdtempSync(join(cacheFolder, 'unpack-'));
  try {
    download(name, scratch);
    const archive = readdirSync(scratch).find((file) => file.endsWith('.deb')) ?? name;
    execFileSync('dpkg', ['-x', archive, 'root'], { cwd: scratch });
    renameSync(join(scratch, 'root', pathInPackage), program);
    return program;
  } finally {
    rmSync(scratch, { recursive: true, force: true });
  }
}
