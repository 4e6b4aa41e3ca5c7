import { cpSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { packagePath } from '../../libs/basics/process/package-path.ts';

export interface Patch {
  /** Under dist/. */
  readonly file: string;
  readonly find: string;
  readonly put: string;
}

/** A patch that quietly did nothing would leave the protection on, so it must match exactly once. */
export function patched(code: string, { file, find, put }: Patch): string {
  const parts = code.split(find);
  if (parts.length === 2) return parts.join(put);
  throw new Error(`the patch for ${file} no longer applies: it has ${parts.length - 1} of "${find}"`);
}

/** Copies the compiled product into `folder` and patches the copy. Returns its main file. */
export function patchCopy(folder: string, patches: readonly Patch[]): string {
  for (const part of ['cli', 'gen', 'libs', 'server', 'services'])
    cpSync(packagePath('dist', part), join(folder, 'dist', part), { recursive: true });
  cpSync(packagePath('package.json'), join(folder, 'package.json'));
  symlinkSync(packagePath('node_modules'), join(folder, 'node_modules'));
  for (const patch of patches) {
    const path = join(folder, 'dist', patch.file);
    writeFileSync(path, patched(readFileSync(path, 'utf8'), patch));
  }
  return join(folder, 'dist', 'cli', 'main.js');
}
