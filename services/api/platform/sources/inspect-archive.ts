import { createReadStream } from 'node:fs';
import { posix } from 'node:path';
import { text } from 'node:stream/consumers';
import { createGunzip } from 'node:zlib';
import { extract, type Header } from 'tar-stream';
import { BerthError, messageOf } from '../../../../libs/basics/errors/berth-error.ts';
import { quote } from '../../../../libs/basics/text/wording.ts';
import { limited } from '../../transport/http/bodies.ts';

const ENTRIES_MAX = 200_000;
const LINK_HOPS_MAX = 40;
const PATH_MAX_LENGTH = 1024;
/** Limits the total length of the paths that are looked up. With chained links, a small archive could take far more. */
const LOOKUPS_MAX_LENGTH = 256 * 2 ** 20;
const LFS_POINTER =
  /^version https:\/\/git-lfs\.github\.com\/spec\/v1\r?\n(ext-.*\r?\n)*oid sha256:[0-9a-f]{64}\r?\nsize \d+/;
const LFS_POINTER_MAX_BYTES = 1024;

function refuse(name: string, fault: string): never {
  throw new BerthError('InvalidArgument', `the archive's entry ${quote(name)} ${fault}`);
}

/** Some file systems ignore case, and would follow the link "A" for the path "a/b". */
const foldCase = (path: string): string => path.normalize('NFD').toLowerCase();

/** Whether a link leads out of the archive, when the links on its way are followed as the kernel would. */
function leadsOut(path: string, targetOf: (path: string) => string | undefined): boolean {
  /** The folders from the root to the current position, each as a whole path. */
  const reached: string[] = [];
  const ahead = path.split('/');
  for (let hops = 0, name = ahead.shift(); name !== undefined; name = ahead.shift()) {
    if (name === '' || name === '.') continue;
    if (name === '..') {
      if (reached.pop() === undefined) return true;
      continue;
    }
    const next = reached.length === 0 ? name : `${reached.at(-1)}/${name}`;
    const target = targetOf(next);
    if (target === undefined) reached.push(next);
    else if (target.startsWith('/') || ++hops > LINK_HOPS_MAX) return true;
    else ahead.unshift(...target.split('/'));
  }
  return false;
}

function checkPaths(headers: readonly Pick<Header, 'name' | 'type' | 'linkname'>[]): void {
  const pathOf = (name: string): string => foldCase(posix.normalize(name).replace(/\/$/, ''));
  const isOutside = (name: string): boolean => name.startsWith('/') || name.split('/').includes('..');
  const links = new Map<string, string>();
  for (const { name, type, linkname } of headers) {
    if (isOutside(name) || (type === 'link' && isOutside(linkname ?? ''))) refuse(name, 'leads out of the app');
    if (!['file', 'directory', 'symlink', 'link'].includes(type)) refuse(name, `is a ${type ?? 'special file'}`);
    if (links.has(pathOf(name))) refuse(name, 'is written over a link');
    if (type === 'symlink') links.set(pathOf(name), foldCase(linkname ?? ''));
  }
  if (links.size === 0) return;
  let lookedUp = 0;
  function targetOf(path: string): string | undefined {
    lookedUp += path.length;
    if (lookedUp > LOOKUPS_MAX_LENGTH)
      throw new BerthError('OutOfRange', "the archive's links are too tangled to check");
    return links.get(path);
  }
  const crossesLink = (path: string): boolean =>
    path !== '.' && (targetOf(path) !== undefined || crossesLink(posix.dirname(path)));
  for (const { name, type, linkname } of headers) {
    const path = pathOf(name);
    if (links.has(path) && leadsOut(path, targetOf))
      refuse(name, `is a link that leads out of the app, to ${quote(linkname ?? '')}`);
    if (crossesLink(posix.dirname(path)) || (type === 'link' && crossesLink(pathOf(linkname ?? '')))) {
      refuse(name, 'goes through a link');
    }
  }
}

export interface ArchiveContents {
  readonly dockerfile: boolean;
  readonly paths: ReadonlySet<string>;
  /** Files that hold a Git LFS pointer in place of their content. */
  readonly lfsPointers: readonly string[];
}

/** Fails unless the file is a gzipped tar that unpacks to at most `maxBytes`, all inside one folder. */
export async function inspectArchive(file: string, maxBytes: number): Promise<ArchiveContents> {
  const lfsPointers: string[] = [];
  const headers: Header[] = [];
  const entries = extract();
  const input = createReadStream(file);
  const unzipped = input.on('error', (error) => entries.destroy(error)).pipe(createGunzip());
  const unpack = async (): Promise<void> => {
    for await (const chunk of limited(unzipped, { what: 'the unpacked code', maxBytes })) {
      if (!entries.write(chunk)) await new Promise((resolve) => entries.once('drain', () => resolve(undefined)));
    }
    entries.end(null);
  };
  unpack().catch((error) => entries.destroy(error));
  try {
    for await (const entry of entries) {
      if (headers.push(entry.header) > ENTRIES_MAX) {
        throw new BerthError('OutOfRange', `the archive has more than ${ENTRIES_MAX} entries`);
      }
      const { name, linkname, type, size = 0 } = entry.header;
      if (name.length + (linkname?.length ?? 0) > PATH_MAX_LENGTH) refuse(name, 'has too long a name');
      if (type !== 'file' || size >= LFS_POINTER_MAX_BYTES) entry.resume();
      else if (LFS_POINTER.test(await text(entry as AsyncIterable<Buffer>))) lfsPointers.push(posix.normalize(name));
    }
  } catch (cause) {
    if (cause instanceof BerthError) throw cause;
    throw new BerthError('InvalidArgument', `the code is not a whole gzipped tar: ${messageOf(cause)}`, { cause });
  } finally {
    input.destroy();
    unzipped.destroy();
  }
  checkPaths(headers);
  return {
    lfsPointers,
    paths: new Set(headers.map(({ name }) => posix.normalize(name).replace(/\/$/, ''))),
    dockerfile: headers.some(({ name, type }) => type !== 'directory' && posix.normalize(name) === 'Dockerfile'),
  };
}
