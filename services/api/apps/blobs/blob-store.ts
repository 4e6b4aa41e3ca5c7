import { createHash, randomUUID } from 'node:crypto';
import { createWriteStream } from 'node:fs';
import { mkdir, rm } from 'node:fs/promises';
import { join } from 'node:path';
import type { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import type { App } from '../../../../gen/berth/v1/app_pb.ts';
import { metaOf } from '../../../../libs/resources/metadata.ts';

/** Sources, slugs and build caches. Keys are "<folder>/<name>". */
export interface BlobStore {
  /** Resolves once it is durable. A reader sees the whole file or none of it. */
  put(key: string, file: string): Promise<void>;
  get(key: string): Promise<Readable | undefined>;
  has(key: string): Promise<boolean>;
  remove(key: string): Promise<void>;
  list(): AsyncIterable<{ readonly key: string; readonly modifiedMs: number }>;
}

export const DIGEST = /^sha256:[0-9a-f]{64}$/;

/** By uid, so that an app can never reach the files of an earlier one of its name. */
export const blobKeys = {
  of: (appUid: string, digest: string): string => `${appUid}/${digest.replace(':', '-')}`,
  cache: (app: App): string => `${metaOf(app).uid}/cache`,
};

/** Whether a key is one that `blobKeys.of` makes: a source or a slug, and not a cache or a draft. */
export const isContentKey = (key: string): boolean => /^[\w-]+\/sha256-[0-9a-f]{64}$/.test(key);

export const spoolFolder = (home: string): string => join(home, 'api', 'spool');

/** Gives `work` the stream as a file, with its digest, and removes the file afterwards. */
export async function withSpooled<Result>(
  home: string,
  chunks: AsyncIterable<Uint8Array>,
  work: (spooled: { file: string; digest: string }) => Promise<Result>,
): Promise<Result> {
  await mkdir(spoolFolder(home), { recursive: true, mode: 0o700 });
  const file = join(spoolFolder(home), randomUUID());
  const hash = createHash('sha256');
  async function* hashed(): AsyncIterable<Uint8Array> {
    for await (const chunk of chunks) {
      hash.update(chunk);
      yield chunk;
    }
  }
  try {
    await pipeline(hashed, createWriteStream(file, { mode: 0o600 }));
    return await work({ file, digest: `sha256:${hash.digest('hex')}` });
  } finally {
    await rm(file, { force: true });
  }
}
