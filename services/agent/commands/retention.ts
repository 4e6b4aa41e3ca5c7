import { readdir, stat } from 'node:fs/promises';
import { join } from 'node:path';

export interface FileRetention {
  readonly ageMaxMs: number;
  readonly filesMax: number;
  readonly bytesMax: number;
}

/** The files ending in `suffix` that are too old, or that exceed the limits once the newer ones are counted. */
export async function filesToPrune(folder: string, suffix: string, retention: FileRetention): Promise<string[]> {
  const files: { name: string; mtimeMs: number; size: number }[] = [];
  for (const name of await readdir(folder)) {
    if (!name.endsWith(suffix)) continue;
    const { mtimeMs, size } = await stat(join(folder, name));
    files.push({ name, mtimeMs, size });
  }
  const cutoffMs = Date.now() - retention.ageMaxMs;
  let bytes = 0;
  return files
    .sort((left, right) => right.mtimeMs - left.mtimeMs)
    .filter(({ mtimeMs, size }, index) => {
      bytes += size;
      return mtimeMs < cutoffMs || index >= retention.filesMax || bytes > retention.bytesMax;
    })
    .map(({ name }) => name);
}
