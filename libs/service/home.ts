import { randomUUID } from 'node:crypto';
import { link, mkdir, open, readFile, rename, rm } from 'node:fs/promises';
import { homedir } from 'node:os';
import { dirname, join, resolve } from 'node:path';
import { BerthError, errnoOf } from '../errors/berth-error.ts';
import { syncPath } from './sync-path.ts';

export function homeOf(environment: NodeJS.ProcessEnv = process.env): string {
  return resolve(environment.BERTH_HOME || join(homedir(), '.berth'));
}

/** Files in the home folder that more than one part of Berth reads. */
export const homeFiles = {
  /** The API's "host:port". */
  address: (home: string): string => join(home, 'address'),
  /** The local router's, written by `berth up`. */
  httpAddress: (home: string): string => join(home, 'http-address'),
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
  await mkdir(dirname(path), { recursive: true, mode: 0o700 });
  const draft = `${path}.${randomUUID()}.tmp`;
  const file = await open(draft, 'wx', 0o600);
  try {
    await file.writeFile(content);
    await file.sync();
    await rename(draft, path);
  } catch (error) {
    await rm(draft, { force: true });
    throw error;
  } finally {
    await file.close();
  }
  await syncPath(dirname(path));
}

/** The file's one line, written first if it is missing. Of processes that race to write it, all get the same. */
export async function readOrCreateSecret(path: string, make: () => string): Promise<string> {
  if ((await readIfPresent(path)) === undefined) {
    const draft = `${path}.${randomUUID()}.new`;
    await writePrivateFile(draft, `${make()}\n`);
    try {
      await link(draft, path);
    } catch (error) {
      if (errnoOf(error) !== 'EEXIST') throw error;
    } finally {
      await rm(draft);
    }
  }
  return readSecret(path);
}

export async function readSecret(path: string): Promise<string> {
  const secret = (await readFile(path, 'utf8')).trim();
  if (secret === '') throw new BerthError('FailedPrecondition', `${path} is empty; remove it to get a new one`);
  return secret;
}
