import { randomUUID } from 'node:crypto';
import { link, readFile } from 'node:fs/promises';
import { dirname } from 'node:path';
import { errnoOf, refuse } from '../errors/berth-error.ts';
import { discard, makeFolder, replaceFile, syncPath, writeFlushed } from './durable-files.ts';

export async function readIfPresent(path: string): Promise<Buffer | undefined> {
  try {
    return await readFile(path);
  } catch (error) {
    if (errnoOf(error) === 'ENOENT') return undefined;
    throw error;
  }
}

/** Replaces a file so that a crash leaves the old content or the new, and only its owner can read it. */
export async function writePrivateFile(path: string, content: string | Uint8Array): Promise<void> {
  await makeFolder(dirname(path), 0o700);
  await replaceFile(path, (draft) => writeFlushed(draft, content));
}

async function createUnlessPresent(path: string, content: string): Promise<void> {
  await makeFolder(dirname(path), 0o700);
  const draft = `${path}.${randomUUID()}.new`;
  let created = false;
  try {
    await writeFlushed(draft, content);
    created = await link(draft, path).then(
      () => true,
      (error) => (errnoOf(error) === 'EEXIST' ? false : Promise.reject(error)),
    );
    await syncPath(dirname(path));
  } catch (error) {
    // Otherwise the next start would use a file that a power cut could still remove.
    if (created) await discard(path);
    throw error;
  } finally {
    await discard(draft);
  }
}

/** Reads a one-line secret, or creates it. Processes that race to create the file all get the same secret. */
export async function readOrCreateSecret(path: string, make: () => string): Promise<string> {
  if ((await readIfPresent(path)) === undefined) await createUnlessPresent(path, `${make()}\n`);
  return readSecret(path);
}

export async function readSecret(path: string): Promise<string> {
  const secret = (await readFile(path, 'utf8')).trim();
  if (secret === '') refuse(`${path} is empty; remove it to get a new one`);
  return secret;
}
