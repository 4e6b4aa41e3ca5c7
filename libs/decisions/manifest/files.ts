import { createReadStream } from 'node:fs';
import { readdir, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { errnoOf, messageOf } from '../../basics/errors/berth-error.ts';
import { limits } from '../../model/resources/limits.ts';

export const STDIN = '-';

const MANIFEST_NAME = /^[^.].*\.(ya?ml|json)$/i;
const CAUSES = new Map([
  ['ENOENT', 'there is no such file or folder'],
  ['EACCES', 'permission to read it is denied'],
]);

/** The path itself, or a folder's manifests in order of name. Hidden files and links to folders are skipped. */
export async function filesAt(path: string, recursive: boolean): Promise<string[]> {
  if (path === STDIN || !(await stat(path)).isDirectory()) return [path];
  const entries = await readdir(path, { withFileTypes: true });
  const files: string[] = [];
  for (const entry of entries.sort((left, right) => (left.name < right.name ? -1 : 1))) {
    const child = join(path, entry.name);
    if (!entry.isDirectory()) {
      if (MANIFEST_NAME.test(entry.name)) files.push(child);
    } else if (recursive && !entry.name.startsWith('.')) files.push(...(await filesAt(child, true)));
  }
  return files;
}

/** Stops just past the limit on a file's size, so that an endless pipe is refused too. */
export async function readBounded(path: string): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let bytes = 0;
  for await (const chunk of path === STDIN ? process.stdin : createReadStream(path)) {
    chunks.push(chunk);
    bytes += chunk.length;
    if (bytes > limits.fileBytes) break;
  }
  return Buffer.concat(chunks);
}

export function explainReadFailure(path: string, error: unknown): string {
  if (/^https?:\/\//.test(path)) return 'addresses are not fetched; download it, or pipe it to "-f -"';
  return CAUSES.get(errnoOf(error) ?? '') ?? messageOf(error);
}
