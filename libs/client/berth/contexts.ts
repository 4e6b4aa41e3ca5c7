import { readdir, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { BerthError, errnoOf, invalid, refuse } from '../../basics/errors/berth-error.ts';
import { readIfPresent, writePrivateFile } from '../../basics/files/private-files.ts';

const FORMAT_VERSION = 1;
/** Lower case only, since it names a file and some file systems ignore case. */
const NAME = /^[a-z\d][a-z\d._-]{0,99}$/;

/** Stands for the cluster that runs from the home folder. It is never stored. */
export const LOCAL_CONTEXT = 'local';

/** All that a client needs to use a cluster. */
export interface ClusterAccess {
  readonly address: string;
  readonly token: string;
  /** In PEM. It may be missing on loopback, where the server then proves it: see proof.ts. */
  readonly ca?: string;
}

/** Each context has a file to itself, so logins at the same moment cannot undo each other. */
const folderOf = (home: string): string => join(home, 'contexts');
const currentFile = (home: string): string => join(folderOf(home), 'current');

export function checkContextName(name: string): string {
  if (name === LOCAL_CONTEXT) {
    invalid(`the name ${name} is kept for the cluster that "berth up" runs here`);
  }
  if (NAME.test(name)) return name;
  const rule = 'up to 100 lower-case letters, digits, dots, dashes and underscores';
  invalid(`${JSON.stringify(name)} cannot name a context; use ${rule}`);
}

const fileOf = (home: string, name: string): string => join(folderOf(home), `${checkContextName(name)}.json`);

const missing = (name: string): BerthError =>
  new BerthError('NotFound', `there is no context ${name}; see "berth context list"`);

export async function readContext(home: string, name: string): Promise<ClusterAccess> {
  const path = fileOf(home, name);
  const text = (await readIfPresent(path))?.toString();
  if (text === undefined) throw missing(name);
  let saved: Record<string, unknown> | null = null;
  try {
    saved = JSON.parse(text.trim());
  } catch {
    // The parser's message would quote the token.
  }
  const { version, address, token, ca } = saved ?? {};
  if (typeof version === 'number' && version > FORMAT_VERSION) refuse(`${path} is from a newer Berth`);
  if (typeof address === 'string' && typeof token === 'string' && (ca === undefined || typeof ca === 'string')) {
    return { address, token, ca };
  }
  refuse(`${path} is damaged; replace it with "berth login --name ${name}"`);
}

export async function saveContext(home: string, name: string, { address, token, ca }: ClusterAccess): Promise<void> {
  const text = JSON.stringify({ version: FORMAT_VERSION, address, token, ca }, undefined, 2);
  await writePrivateFile(fileOf(home, name), `${text}\n`);
}

export async function savedContexts(home: string): Promise<string[]> {
  const files = await readdir(folderOf(home)).catch((error) =>
    errnoOf(error) === 'ENOENT' ? [] : Promise.reject(error),
  );
  return files.flatMap((file) => file.match(/^.+(?=\.json$)/) ?? []).sort();
}

export async function currentContext(home: string): Promise<string> {
  return (await readIfPresent(currentFile(home)))?.toString().trim() || LOCAL_CONTEXT;
}

export async function useContext(home: string, name: string): Promise<void> {
  if (name === LOCAL_CONTEXT) return rm(currentFile(home), { force: true });
  await readContext(home, name);
  await writePrivateFile(currentFile(home), `${name}\n`);
}

export async function deleteContext(home: string, name: string): Promise<void> {
  await rm(fileOf(home, name)).catch((error) => Promise.reject(errnoOf(error) === 'ENOENT' ? missing(name) : error));
  if ((await currentContext(home)) === name) await useContext(home, LOCAL_CONTEXT);
}
