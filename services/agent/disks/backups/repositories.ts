import { createHash, randomUUID } from 'node:crypto';
import { lstat, mkdir, readdir, rm, stat, utimes } from 'node:fs/promises';
import { join } from 'node:path';
import type { RepositoryAccess } from '../../../../gen/berth/internal/v1/backup_access_pb.ts';
import { createKeyedLimiter, createLimiter } from '../../../../libs/basics/async/limiter.ts';
import { refuse } from '../../../../libs/basics/errors/berth-error.ts';
import type { Logger } from '../../../../libs/basics/process/logger.ts';
import { parseLocation } from '../../../../libs/transport/restic/location.ts';
import { findRestic, NOT_INSTALLED } from '../../../../libs/transport/restic/program.ts';
import { Repository, type RepositoryOptions } from '../../../../libs/transport/restic/repository.ts';
import { namesIn, removeFolder } from '../../system/paths.ts';

/** For the caches of the repositories that are not in use. One that is larger by itself lasts only for one backup. */
const CACHE_MAX_BYTES = 2 ** 30;
const UNUSED_MAX_MS = 90 * 86_400_000;

export interface OpenRepository {
  readonly repository: Repository;
  /** The node's own folder for this repository. It outlasts the work. */
  readonly folder: string;
  /** An empty folder that does not. */
  readonly scratch: string;
}

interface UseOptions extends Pick<RepositoryOptions, 'signal' | 'onWait'> {
  readonly kind: 'backup' | 'restore' | 'list';
}

export interface Repositories {
  /** Runs `work` when its turn comes. */
  use<Result>(
    access: RepositoryAccess | undefined,
    options: UseOptions,
    work: (open: OpenRepository) => Promise<Result>,
  ): Promise<Result>;
}

async function bytesIn(folder: string): Promise<number> {
  let bytes = 0;
  for (const name of await readdir(folder, { recursive: true }).catch(() => [])) {
    bytes += (await lstat(join(folder, name))).size;
  }
  return bytes;
}

/** Drops the caches that were used longest ago. */
async function trim(top: string, isInUse: (name: string) => boolean): Promise<void> {
  const folders = [];
  for (const name of await namesIn(top)) folders.push({ name, usedMs: (await stat(join(top, name))).mtimeMs });
  let keptBytes = 0;
  for (const { name, usedMs } of folders.sort((a, b) => b.usedMs - a.usedMs)) {
    const cache = join(top, name, 'cache');
    if (isInUse(name)) continue;
    const bytes = await bytesIn(cache);
    if (Date.now() - usedMs > UNUSED_MAX_MS) await rm(join(top, name), { recursive: true });
    else if (keptBytes + bytes > CACHE_MAX_BYTES) await rm(cache, { recursive: true });
    else keptBytes += bytes;
  }
}

export async function openRepositories(nodeFolder: string, log: Logger): Promise<Repositories> {
  const [top, scratches] = [join(nodeFolder, 'restic', 'repositories'), join(nodeFolder, 'restic', 'scratch')];
  const warn = (err: unknown): void => log.warn({ err }, "restic's files not removed");
  const queues = { backup: createKeyedLimiter(2), restore: createKeyedLimiter(3), list: createKeyedLimiter(4) };
  const oneAtATime = createKeyedLimiter(1);
  const trimming = createLimiter(1);
  const users = new Map<string, number>();
  await removeFolder(scratches).catch(warn);

  async function open<Result>(
    name: string,
    options: Omit<RepositoryOptions, 'folder'>,
    work: (open: OpenRepository) => Promise<Result>,
  ): Promise<Result> {
    const [folder, scratch] = [join(top, name), join(scratches, randomUUID())];
    users.set(name, (users.get(name) ?? 0) + 1);
    try {
      // After any trim that has not seen this user.
      await trimming(async () => {
        for (const each of [folder, scratch]) await mkdir(each, { recursive: true, mode: 0o700 });
        await utimes(folder, new Date(), new Date());
      });
      return await work({ repository: new Repository({ ...options, folder }), folder, scratch });
    } finally {
      if (users.get(name) === 1) users.delete(name);
      else users.set(name, (users.get(name) ?? 1) - 1);
      await removeFolder(scratch).catch(warn);
    }
  }

  return {
    async use(access, { kind, signal, onWait }, work) {
      if (!access?.credentials) refuse('api sent no credentials');
      const { to, path, credentials, publicOnly, untrusted } = access;
      if (!findRestic()) refuse(NOT_INSTALLED);
      const name = createHash('sha256').update(`${to}\n${path}`).digest('hex').slice(0, 32);
      const options = { target: parseLocation(to), path, credentials, publicOnly, signal, onWait };
      // A tenant's server can stall restic for ever. So tenants queue apart, and a namespace has one place in that queue.
      const tenant = untrusted ? `${kind} ${path.split('/')[0]}` : undefined;
      // Two backups into one repository would race to make it.
      const lane = tenant ?? (kind === 'backup' ? name : randomUUID());
      onWait?.(`other ${kind}s on its node go first`);
      const run = async (): ReturnType<typeof work> => {
        signal.throwIfAborted();
        onWait?.('');
        return open(name, options, work);
      };
      try {
        return await oneAtATime.run(lane, () => queues[kind].run(String(untrusted), run));
      } finally {
        if (kind === 'backup') void trimming(() => trim(top, (each) => users.has(each))).catch(warn);
      }
    },
  };
}
