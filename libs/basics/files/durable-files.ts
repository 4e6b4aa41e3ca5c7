import { randomUUID } from 'node:crypto';
import { existsSync } from 'node:fs';
import { mkdir, open, rename, rm, writeFile } from 'node:fs/promises';
import { dirname, join, resolve } from 'node:path';

export type FileContent = string | Uint8Array | AsyncIterable<Uint8Array>;

/** Flushes a file or a folder to disk. A new or renamed file outlasts a power cut only once its folder is flushed. */
export async function syncPath(path: string): Promise<void> {
  const file = await open(path, 'r');
  await file.sync().finally(() => file.close());
}

/** Makes a folder and those above it, so that they outlast a power cut. */
export async function makeFolder(path: string, mode?: number): Promise<void> {
  const first = await mkdir(resolve(path), { recursive: true, mode });
  if (first === undefined) return;
  for (let made = resolve(path); made.length >= first.length; made = dirname(made)) await syncPath(dirname(made));
}

/**
 * Writes a file and flushes it through the same descriptor, since a descriptor opened later may not report a failed
 * write. Only the owner can read a new file. `beforeFlush` may change the file's attributes.
 */
export async function writeFlushed(
  path: string,
  content: FileContent,
  beforeFlush?: () => Promise<void>,
): Promise<void> {
  const file = await open(path, 'w', 0o600);
  try {
    await writeFile(file, content);
    await beforeFlush?.();
    await file.sync();
  } finally {
    await file.close();
  }
}

/** Renames a flushed draft. If the rename cannot be flushed, a new file is removed, so that no retry trusts it. */
export async function publishDraft(draft: string, path: string): Promise<void> {
  const isNew = !existsSync(path);
  await rename(draft, path);
  await syncPath(dirname(path)).catch(async (error) => {
    if (isNew) await discard(path);
    throw error;
  });
}

/** Removes a file after a failure. Errors are ignored, since the earlier failure is the one to report. */
export function discard(path: string): Promise<void> {
  return rm(path, { force: true }).catch(() => {});
}

/** Has `write` make a flushed draft, then puts it in place. A crash or a failure leaves the old content or the new. */
export async function replaceFile<Result>(path: string, write: (draft: string) => Promise<Result>): Promise<Result> {
  const draft = join(dirname(path), `berth-${randomUUID()}.partial`);
  try {
    const result = await write(draft);
    await publishDraft(draft, path);
    return result;
  } catch (error) {
    await discard(draft);
    throw error;
  }
}
