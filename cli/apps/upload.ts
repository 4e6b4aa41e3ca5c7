import { createReadStream, existsSync } from 'node:fs';
import { lstat, readdir, readlink, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { createGzip } from 'node:zlib';
import { pack } from 'tar-stream';
import { BerthError, invalid, messageOf, refuse } from '../../libs/basics/errors/berth-error.ts';
import { send } from '../../libs/basics/net/http-transfer.ts';
import { findCluster } from '../../libs/client/berth/find-cluster.ts';
import { findHttpEndpoint } from '../connection/http-endpoint.ts';
import { tryGit } from './git-remote.ts';

/** Left out when the folder is not in a repository, and so has no .gitignore to go by. */
const LEFT_OUT = ['.git', '.env', 'node_modules'];
const SUBMODULE_MODE = '160000';

async function* walk(root: string, folder: string): AsyncIterable<string> {
  for (const entry of await readdir(join(root, folder), { withFileTypes: true })) {
    const path = join(folder, entry.name);
    if (LEFT_OUT.includes(entry.name)) console.error(`Leaving out ${path}`);
    else if (entry.isDirectory()) yield* walk(root, path);
    else yield path;
  }
}

/** The files in the folder and its submodules that git does not ignore. */
async function* filesOf(root: string, folder = ''): AsyncIterable<string> {
  const cwd = join(root, folder);
  const listed = await tryGit(['ls-files', '-z', '--cached', '--others', '--exclude-standard'], cwd);
  if (listed === undefined && existsSync(join(cwd, '.git'))) {
    refuse(`git cannot say which files in ${cwd} it ignores; see what "git status" says there`);
  }
  // A folder that git ignores as a whole, such as dist/, lists nothing.
  if (!listed) return yield* walk(root, folder);
  for (const name of new Set(listed.split('\0').filter(Boolean))) {
    const path = join(folder, name);
    const found = await lstat(join(root, path)).catch(() => undefined);
    if (!found?.isDirectory()) {
      if (found) yield path;
    } else if (existsSync(join(root, path, '.git'))) yield* filesOf(root, path);
    // Unless it is a submodule, git tracks it as a file that has since become a folder, whose files are listed too.
    else if ((await tryGit(['ls-files', '--stage', '--', name], cwd))?.startsWith(SUBMODULE_MODE)) {
      refuse(`the submodule ${path} is not checked out; run "git submodule update --init --recursive"`);
    }
  }
}

function archiveOf(root: string, names: readonly string[]): Readable {
  const tar = pack();
  async function fill(): Promise<void> {
    for (const name of names) {
      const path = join(root, name);
      const found = await lstat(path);
      const header = { name, mode: found.mode & 0o111 ? 0o755 : 0o644, mtime: found.mtime };
      if (found.isSymbolicLink()) tar.entry({ ...header, type: 'symlink', linkname: await readlink(path) });
      else if (!found.isFile()) console.error(`Leaving out ${name}, which is not a file`);
      else {
        const entry = tar.entry({ ...header, size: found.size });
        entry.on('error', (error) => tar.destroy(error));
        for await (const chunk of createReadStream(path)) {
          if (!entry.write(chunk)) await new Promise((resolve) => entry.once('drain', () => resolve(undefined)));
        }
        entry.end(null);
      }
    }
    tar.finalize();
  }
  fill().catch((error) => tar.destroy(error));
  return Readable.from(tar).compose(createGzip());
}

/** Sends a folder, or a gzipped tar of one. Resolves to the release's number. */
export async function upload(path: string, advertisedUrl: string): Promise<number> {
  const found = await stat(path).catch((cause) => {
    throw new BerthError('NotFound', `cannot read ${path}: ${messageOf(cause)}`, { cause });
  });
  const access = await findCluster({});
  const { url, ca } = await findHttpEndpoint(advertisedUrl, access);
  const headers = { authorization: `Bearer ${access.token}`, 'content-type': 'application/gzip' };
  const body = found.isDirectory()
    ? archiveOf(path, await Readable.from(filesOf(path)).toArray())
    : createReadStream(path);
  const response = await send(new URL(url), { method: 'POST', headers, ca }, body).catch((cause) => {
    throw new BerthError('Unavailable', `cannot send ${path} to ${url}: ${messageOf(cause)}`, { cause });
  });
  const answer = await text(response);
  body.destroy();
  if (response.statusCode !== 200) invalid(answer.trim());
  return JSON.parse(answer).release;
}
