import type { Stats } from 'node:fs';
import { lstat, readlink } from 'node:fs/promises';
import { dirname, isAbsolute, join } from 'node:path';
import { BerthError, errnoOf } from '../errors/berth-error.ts';

const LINKS_MAX = 40;

interface Destination {
  /** Contains no symbolic link. */
  readonly path: string;
  /** The file that is there now, if any. */
  readonly before: Stats | undefined;
}

function statIfPresent(path: string): Promise<Stats | undefined> {
  return lstat(path).catch((error) => (errnoOf(error) === 'ENOENT' ? undefined : Promise.reject(error)));
}

/** For a path that does not exist, returns the owner of the nearest folder that does. */
async function ownerOf(path: string): Promise<number> {
  return (await statIfPresent(path))?.uid ?? ownerOf(dirname(path));
}

/**
 * Resolves the path of a file that a user has asked to write. Links are followed, even to a file that does not exist
 * yet. A link that belongs to another user may lead only to that user's files. Otherwise anyone who can write to a
 * folder could redirect root's writes.
 */
export async function destinationOf(named: string): Promise<Destination> {
  const cannotWrite = (why: string): BerthError => new BerthError('InvalidArgument', `cannot write ${named}: ${why}`);
  let links = 0;

  async function follow(from: string, text: string): Promise<string> {
    let path = isAbsolute(text) ? '/' : from;
    for (const name of text.split('/')) {
      const next = join(path, name);
      const stats = await statIfPresent(next);
      path = stats?.isSymbolicLink() ? await followLink(next, stats) : next;
    }
    return path;
  }

  async function followLink(link: string, { uid }: Stats): Promise<string> {
    if (++links > LINKS_MAX) throw cannotWrite('its links form a loop');
    const target = await follow(dirname(link), await readlink(link));
    if (uid === 0 || uid === process.getuid?.() || uid === (await ownerOf(target))) return target;
    throw cannotWrite(`the link ${link} belongs to user ${uid}, and ${target} does not; name that path if you mean it`);
  }

  const path = await follow(process.cwd(), named);
  const before = await statIfPresent(path);
  if (named.endsWith('/') || (before && !before.isFile())) throw cannotWrite('it is not a regular file');
  return { path, before };
}
