import { execFileSync } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { existsSync, readFileSync } from 'node:fs';
import { link, readdir, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { errnoOf, refuse } from '../errors/berth-error.ts';
import { makeFolder } from '../files/durable-files.ts';
import { readIfPresent } from '../files/private-files.ts';

const BOOT_ID = '/proc/sys/kernel/random/boot_id';

/** Differs after each reboot. Only Linux has one. */
export const bootId = (): string | undefined =>
  existsSync(BOOT_ID) ? readFileSync(BOOT_ID, 'utf8').trim() : undefined;

/** A start time that tells apart two processes with the same id. Undefined if no such process is alive. */
export function birthOf(pid: number, useProc: boolean = existsSync('/proc/self/stat')): string | undefined {
  try {
    if (useProc) {
      const stat = readFileSync(`/proc/${pid}/stat`, 'utf8');
      // The name, in brackets, may hold anything. After it come the state and, 19 fields on, the start time.
      const fields = stat.slice(stat.lastIndexOf(')') + 2).split(' ');
      return fields[0] === 'Z' ? undefined : `${bootId()} ${fields[19]}`;
    }
    const env = { PATH: process.env.PATH, LC_ALL: 'C', TZ: 'UTC' };
    const args = ['-o', 'stat=', '-o', 'lstart=', '-p', String(pid)];
    const line = execFileSync('ps', args, { env, encoding: 'utf8' }).trim();
    return line.startsWith('Z') ? undefined : line.replace(/^\S+\s+/, '');
  } catch {
    // Both ways fail when the process is gone.
    return undefined;
  }
}

interface ProcessLock {
  release(): Promise<void>;
}

interface LockState {
  readonly generation: number;
  readonly pid: number | undefined;
}

const pathOf = (folder: string, name: string, generation: number): string => join(folder, `${name}.${generation}.lock`);

async function inspect(folder: string, name: string): Promise<LockState> {
  const files = existsSync(folder) ? await readdir(folder) : [];
  const locks = files.filter((file) => file.startsWith(`${name}.`));
  const generation = Math.max(0, ...locks.map((file) => Number(/\.(\d+)\.lock$/.exec(file)?.[1] ?? 0)));
  const [pid, birth] = (await readIfPresent(pathOf(folder, name, generation)))?.toString().split('\n') ?? [];
  return { generation, pid: birth && birthOf(Number(pid)) === birth ? Number(pid) : undefined };
}

/** The id of the living process that holds the lock. */
export async function lockHolder(folder: string, name: string): Promise<number | undefined> {
  return (await inspect(folder, name)).pid;
}

/**
 * Takes a lock that ends with its process, however that ends. Node has no flock, and replacing a stale lock file is a
 * race. So each holder creates the next numbered file, which only one of two rivals can do.
 */
export async function takeProcessLock(folder: string, name: string, whenHeld: string): Promise<ProcessLock> {
  await makeFolder(folder, 0o700);
  const draft = join(folder, `${randomUUID()}.tmp`);
  await writeFile(draft, `${process.pid}\n${birthOf(process.pid)}\n`);
  try {
    while (true) {
      const { generation, pid } = await inspect(folder, name);
      if (pid !== undefined) refuse(`${whenHeld} (process ${pid})`);
      const path = pathOf(folder, name, generation + 1);
      try {
        await link(draft, path);
      } catch (error) {
        if (errnoOf(error) === 'EEXIST') continue;
        throw error;
      }
      await rm(pathOf(folder, name, generation), { force: true });
      return { release: () => rm(path, { force: true }) };
    }
  } finally {
    await rm(draft);
  }
}
