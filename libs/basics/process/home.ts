import { randomUUID } from 'node:crypto';
import { link, readFile } from 'node:fs/promises';
import { homedir } from 'node:os';
import { dirname, join, resolve } from 'node:path';
import { BerthError, errnoOf } from '../errors/berth-error.ts';
import { discard, makeFolder, replaceFile, writeFlushed } from '../files/durable-files.ts';
import { syncPath } from '../files/sync-path.ts';

export function homeOf(environment: NodeJS.ProcessEnv = process.env): string {
  return resolve(environment.BERTH_HOME || join(homedir(), '.berth'));
}

/** Files in the home folder that more than one part of Berth reads. */
export const homeFiles = {
  /** The API's "host:port". */
  address: (home: string): string => join(home, 'address'),
  /** The local router's, written by `berth up`. */
  httpAddress: (home: string): string => join(home, 'http-address'),
  /** The local router's, which writes it. */
  httpsPort: (home: string): string => join(home, 'router', 'https-port'),
  adminToken: (home: string): string => join(home, 'admin.token'),
  keys: (home: string): string => join(home, 'cluster.keys'),
  /** The certificate of the cluster's authority, for clients to trust. */
  authority: (home: string): string => join(home, 'ca.crt'),
};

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
    // The next start would find it and use it, though a power cut could still take it away.
    if (created) await discard(path);
    throw error;
  } finally {
    await discard(draft);
  }
}

/** The file's one line, written first if it is missing. Of processes that race to write it, all get the same. */
export async function readOrCreateSecret(path: string, make: () => string): Promise<string> {
  if ((await readIfPresent(path)) === undefined) await createUnlessPresent(path, `${make()}\n`);
  return readSecret(path);
}

export async function readSecret(path: string): Promise<string> {
  const secret = (await readFile(path, 'utf8')).trim();
  if (secret === '') throw new BerthError('FailedPrecondition', `${path} is empty; remove it to get a new one`);
  return secret;
}
