// Without root, restic gives every file that it restores to its own user, and says nothing.

import { getOrAdd } from '../../../../libs/basics/collections/maps.ts';
import { refuse } from '../../../../libs/basics/errors/berth-error.ts';
import type { StoredFile } from '../../../../libs/transport/restic/repository.ts';
import { type FileToolOptions, runOnPaths } from '../tools/file-tools.ts';

const BATCH_FILES = 50_000;
/** Go's bits. A change of owner clears both. */
const SET_ID_BITS = [
  [1 << 23, 'u+s'],
  [1 << 22, 'g+s'],
] as const;

const pathOf = ({ path }: StoredFile): string => Buffer.from(path.slice(1)).toString('latin1');

async function chownBatch(files: readonly StoredFile[], options: FileToolOptions): Promise<void> {
  const byOwner = new Map<string, string[]>();
  for (const file of files) getOrAdd(byOwner, `+${file.uid}:+${file.gid}`, () => []).push(pathOf(file));
  for (const [owner, paths] of byOwner) await runOnPaths(['chown', '-h', '--', owner], paths, options);
  for (const [bit, change] of SET_ID_BITS) {
    await runOnPaths(['chmod', change, '--'], files.filter(({ mode = 0 }) => mode & bit).map(pathOf), options);
  }
}

/** For an agent that can run tools as root through its container engine. */
export async function restoreOwners(files: AsyncIterable<StoredFile>, options: FileToolOptions): Promise<void> {
  const batch: StoredFile[] = [];
  for await (const file of files) if (batch.push(file) === BATCH_FILES) await chownBatch(batch.splice(0), options);
  await chownBatch(batch, options);
}

/** For any other agent without root. Its pods run as its own user, who can stand for one owner, but not for two. */
export async function checkOneOwner(files: AsyncIterable<StoredFile>): Promise<void> {
  let first: number | undefined;
  for await (const { uid } of files) {
    first ??= uid;
    if (uid !== first)
      refuse(`its files belong to users ${first} and ${uid}, and the agent needs root to keep that so`);
  }
}
