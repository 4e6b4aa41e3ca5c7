import { execFileSync } from 'node:child_process';
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { vi } from 'vitest';

/** A file of each process that the suite can see, by the process's id. */
export function ofEachProcess(name: 'cmdline' | 'environ'): Map<number, string> {
  const read = (pid: string): [number, string][] => {
    try {
      return [[Number(pid), readFileSync(`/proc/${pid}/${name}`, 'utf8')]];
    } catch {
      return [];
    }
  };
  return new Map(
    readdirSync('/proc')
      .filter((entry) => /^\d+$/.test(entry))
      .flatMap(read),
  );
}

/** Stops the restic that has just locked a repository in a folder, and resolves to its id. */
export async function stopOnceLocked(repository: string): Promise<number> {
  const locks = join(repository, 'locks');
  const isLocked = () => existsSync(locks) && readdirSync(locks).some((name) => name.length === 64);
  // restic waits 200 ms after it has made its lock.
  await vi.waitUntil(isLocked, { interval: 5, timeout: 60_000 });
  const [pid] = [...ofEachProcess('environ')].find(([, text]) => text.includes(`RESTIC_REPOSITORY=${repository}\0`));
  process.kill(pid, 'SIGSTOP');
  return pid;
}

/** restic as someone without Berth would run it. */
export function resticAlone(repository: string, passwordFile: string, ...args: string[]): string {
  const flags = ['--no-cache', '--repo', repository, '--password-file', passwordFile];
  return execFileSync('restic', [...flags, ...args], { encoding: 'utf8' });
}
