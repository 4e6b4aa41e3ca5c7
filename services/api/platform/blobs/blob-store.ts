import { createHash, randomUUID } from 'node:crypto';
import { mkdir, rm } from 'node:fs/promises';
import { join } from 'node:path';
import type { Readable } from 'node:stream';
import type { App, Release } from '../../../../gen/berth/v1/app_pb.ts';
import { BerthError, errnoOf, messageOf } from '../../../../libs/basics/errors/berth-error.ts';
import { writeFlushed } from '../../../../libs/basics/files/durable-files.ts';
import { isBeingBuilt } from '../../../../libs/model/apps/releases.ts';
import { controllerOf, metaOf } from '../../../../libs/model/resources/metadata.ts';

/** The slug store, which holds sources, slugs and build caches. Keys are "<folder>/<name>". */
export interface BlobStore {
  /** Resolves once the file is durable. A reader sees the whole file or none of it. */
  put(key: string, file: string): Promise<void>;
  get(key: string): Promise<Readable | undefined>;
  has(key: string): Promise<boolean>;
  remove(key: string): Promise<void>;
  list(): AsyncIterable<{ readonly key: string; readonly modifiedMs: number }>;
}

const DISK_FAULTS = ['ENOSPC', 'EDQUOT', 'EIO', 'EROFS'];

export const DIGEST = /^sha256:[0-9a-f]{64}$/;

/** Keys start with the app's uid, so an app can never reach the files of an earlier app of the same name. */
export const blobKeys = {
  of: (appUid: string, digest: string): string => `${appUid}/${digest.replace(':', '-')}`,
  cache: (app: App): string => `${metaOf(app).uid}/cache`,
};

/** The digest that a source or a slug must have. Undefined for a cache or a draft. */
export const digestIn = (key: string): string | undefined =>
  /^[\w-]+\/(sha256-[0-9a-f]{64})$/.exec(key)?.[1]?.replace('-', ':');

/** Whether a key is one that `blobKeys.of` makes. */
export const isContentKey = (key: string): boolean => digestIn(key) !== undefined;

/** The files that a release still needs: its source until it is built, and its slug until that is pruned. */
export function keysNeededBy(release: Release): string[] {
  const { build, pruned } = release.status ?? {};
  const digests = [isBeingBuilt(release) && release.spec?.source?.digest, !pruned && build?.slug];
  return digests.flatMap((digest) => (digest ? blobKeys.of(controllerOf(metaOf(release))?.uid ?? '', digest) : []));
}

/**
 * Writes a file and flushes it. Resolves to its digest. After a failure the page cache may hold bytes that the disk does
 * not, so the caller must remove the file.
 */
export async function writeHashed(path: string, chunks: AsyncIterable<Uint8Array>): Promise<string> {
  const hash = createHash('sha256');
  async function* hashed(): AsyncIterable<Uint8Array> {
    for await (const chunk of chunks) {
      hash.update(chunk);
      yield chunk;
    }
  }
  await writeFlushed(path, hashed()).catch((cause) => {
    if (!DISK_FAULTS.includes(errnoOf(cause) ?? '')) throw cause;
    throw new BerthError('Unavailable', `the server's disk cannot take the file: ${messageOf(cause)}`, { cause });
  });
  return `sha256:${hash.digest('hex')}`;
}

export const spoolFolder = (home: string): string => join(home, 'api', 'spool');

/** Writes the stream to a temporary file, passes that and its digest to `work`, and removes it afterwards. */
export async function withSpooled<Result>(
  home: string,
  chunks: AsyncIterable<Uint8Array>,
  work: (spooled: { file: string; digest: string }) => Promise<Result>,
): Promise<Result> {
  await mkdir(spoolFolder(home), { recursive: true, mode: 0o700 });
  const file = join(spoolFolder(home), randomUUID());
  try {
    return await work({ file, digest: await writeHashed(file, chunks) });
  } finally {
    await rm(file, { force: true });
  }
}
