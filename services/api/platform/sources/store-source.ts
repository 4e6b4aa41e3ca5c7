import { posix } from 'node:path';
import { text } from 'node:stream/consumers';
import type { App } from '../../../../gen/berth/v1/app_pb.ts';
import { BerthError, refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { quote } from '../../../../libs/basics/text/wording.ts';
import { metaOf } from '../../../../libs/model/resources/metadata.ts';
import { limited } from '../../transport/http/bodies.ts';
import { blobKeys, withSpooled } from '../blobs/blob-store.ts';
import type { Platform } from '../context.ts';
import type { Repository } from '../git/repository.ts';
import { type ArchiveContents, inspectArchive } from './inspect-archive.ts';

const NAMES_SHOWN = 3;
const LISTING_MAX_BYTES = 64 * 1024 * 1024;
const SUBMODULE_MODE = '160000';

export const SEND_FROM_CHECKOUT = 'Run "berth app deploy" in a checkout that has the files';

function listSome(names: readonly string[]): string {
  const rest = names.length - NAMES_SHOWN;
  const shown = names.slice(0, NAMES_SHOWN).map((name) => quote(name));
  return shown.join(', ') + (rest > 0 ? ` and ${rest} more` : '');
}

/** Checks a gzipped tar of an app's code, and puts it in the slug store, from which any replica can serve the build. */
function storeSource(
  platform: Platform,
  app: App,
  archive: AsyncIterable<Uint8Array>,
  check: (contents: ArchiveContents) => void,
) {
  return withSpooled(platform.home, archive, async ({ file, digest }) => {
    const contents = await inspectArchive(file, platform.settings.maxSlugSize);
    check(contents);
    await (await platform.blobs()).put(blobKeys.of(metaOf(app).uid, digest), file);
    return { source: { digest, dockerfile: contents.dockerfile }, paths: contents.paths };
  });
}

export async function storeUpload(platform: Platform, app: App, archive: AsyncIterable<Uint8Array>) {
  const { source } = await storeSource(platform, app, archive, ({ lfsPointers }) => {
    if (lfsPointers.length === 0) return;
    refuse(`the code has only Git LFS's pointers for ${listSome(lfsPointers)}; run "git lfs pull" first`);
  });
  return source;
}

/** A tree's files, links and submodules. */
async function entriesOf(repository: Repository, tree: string): Promise<{ mode: string; path: string }[]> {
  const { child, ended } = repository.start(['ls-tree', '-r', '-z', tree]);
  const limit = { what: "the list of the commit's files", maxBytes: LISTING_MAX_BYTES };
  const listing = child.stdout ? await text(limited(child.stdout, limit)) : '';
  await ended;
  return listing
    .split('\0')
    .filter(Boolean)
    .map((line) => ({ mode: line.slice(0, line.indexOf(' ')), path: line.slice(line.indexOf('\t') + 1) }));
}

/** Stores a commit's files as a release's source. Refuses a commit that has submodules or Git LFS pointers. */
export async function storeCommit(platform: Platform, app: App, repository: Repository, commit: string) {
  const log = await repository.git(['log', '-1', '--format=%an%n%s', `${commit}^{commit}`, '--']);
  const [author = '', description = ''] = log.split('\n');
  const folder = posix.normalize(`${app.spec?.sourcePath || '.'}/`).slice(0, -1);
  const tree = folder === '.' ? commit : `${commit}:${folder}`;
  if (tree !== commit && (await repository.git(['cat-file', '-t', tree]).catch(() => '')) !== 'tree\n') {
    throw new BerthError('NotFound', `the commit has no folder ${folder}, which is the app's sourcePath`);
  }
  const limit = { what: "the commit's code", maxBytes: platform.settings.maxSlugSize };
  async function* archive(): AsyncIterable<Uint8Array> {
    const { child, ended } = repository.start(['archive', '--format=tar.gz', tree], { config: [['tar.umask', '022']] });
    if (child.stdout) yield* limited(child.stdout, limit);
    await ended;
  }

  const entries = await entriesOf(repository, tree);
  const { source, paths } = await storeSource(platform, app, archive(), ({ paths: archived, lfsPointers }) => {
    const submodules = entries.flatMap(({ mode, path }) => (mode === SUBMODULE_MODE && archived.has(path) ? path : []));
    const missing = [
      ...(submodules.length > 0 ? [`the submodule ${listSome(submodules)}`] : []),
      ...(lfsPointers.length > 0 ? [`the Git LFS file ${listSome(lfsPointers)}`] : []),
    ];
    if (missing.length === 0) return;
    const attributes = posix.join(folder, '.gitattributes');
    const advice = `${SEND_FROM_CHECKOUT}, or mark what the app does not need as export-ignore in ${attributes}`;
    refuse(`a commit does not hold ${missing.join(', or ')}. ${advice}`);
  });
  const leftOut = entries.map(({ path }) => path).filter((path) => !paths.has(path));
  return {
    description,
    source: { ...source, commit, commitAuthor: author.slice(0, 100) },
    warning:
      leftOut.length > 0 ? `leaving out ${listSome(leftOut)}, which .gitattributes marks export-ignore` : undefined,
  };
}
