import { randomUUID } from 'node:crypto';
import { mkdir, open, realpath, rename, rm, stat } from 'node:fs/promises';
import { dirname, isAbsolute, join } from 'node:path';
import { own } from '../../../libs/resources/metadata.ts';
import type { RenderedFile, Renderer } from './registry.ts';

const PLACEHOLDER = /\{\{\s*([\w.-]+)\s*\}\}/g;

/**
 * The renderer "file": writes `content` to `path`, with `mode`. In both, {{ node }} is the node's name, {{ input }}
 * the output of the step before, and {{ KEY }} any other key of the data.
 */
export const renderFile: Renderer = ({ data, node, input }) => {
  const { path, content, mode = '0644', ...given } = data;
  if (path === undefined || content === undefined) throw new Error('the file renderer needs a path and a content');
  if (!/^0?[0-7]{3}$/.test(mode)) throw new Error(`mode must be octal, such as "0644", not ${JSON.stringify(mode)}`);
  const values = { node, input: Buffer.from(input).toString().replace(/\n$/, ''), ...given };
  const fill = (text: string): string =>
    text.replace(PLACEHOLDER, (placeholder, key: string) => {
      const value = own(values, key);
      if (value === undefined) throw new Error(`the template's data has no value for ${placeholder}`);
      return value;
    });
  return [{ path: fill(path), content: fill(content), mode: Number.parseInt(mode, 8) }];
};

export function checkRenderedPath({ path }: RenderedFile): void {
  if (!isAbsolute(path)) throw new Error(`the path ${JSON.stringify(path)} must start with "/"`);
}

/** A reader sees the old content or the new. A file that was there keeps its owner, and a link is followed. */
export async function writeRenderedFile({ path, content, mode }: RenderedFile): Promise<void> {
  await mkdir(dirname(path), { recursive: true });
  const target = await realpath(path).catch(() => path);
  const before = await stat(target).catch(() => undefined);
  if (before && !before.isFile()) throw new Error(`${path} is not a regular file`);
  const draft = join(dirname(target), `.berth-${randomUUID()}`);
  const file = await open(draft, 'wx', 0o600);
  try {
    await file.writeFile(content);
    if (before && process.getuid?.() === 0) await file.chown(before.uid, before.gid);
    await file.chmod(mode);
    await file.sync();
    await rename(draft, target);
  } finally {
    await file.close();
    await rm(draft, { force: true });
  }
}
