import { type ChildProcess, type StdioOptions, spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { existsSync } from 'node:fs';
import { mkdir, rename, rm } from 'node:fs/promises';
import { join, posix } from 'node:path';
import { buffer, text } from 'node:stream/consumers';
import type { App } from '../../../gen/berth/v1/app_pb.ts';
import { BerthError, errnoOf } from '../../../libs/errors/berth-error.ts';
import { metaOf } from '../../../libs/resources/metadata.ts';
import { limited } from '../http/bodies.ts';
import type { Platform } from './platform.ts';
import { storeSource } from './sources.ts';

export const repositoriesFolder = (home: string): string => join(home, 'api', 'repositories');

export interface GitOptions {
  /** Passed as variables, where other users cannot read them as they could arguments. */
  readonly config?: readonly (readonly [string, string])[];
  readonly variables?: NodeJS.ProcessEnv;
  readonly stdio?: StdioOptions;
  readonly timeoutMs?: number;
  /** Of the output. "latin1" keeps every byte. */
  readonly encoding?: BufferEncoding;
}

/** An app's bare repository on this replica. Nothing depends on it: a push to an empty one just sends more. */
export interface Repository {
  readonly folder: string;
  /** `ended` rejects with what git printed unless it succeeds. */
  start(args: readonly string[], options?: GitOptions): { child: ChildProcess; ended: Promise<void> };
  /** Resolves to its output. */
  git(args: readonly string[], options?: GitOptions): Promise<string>;
}

/** The operator's own git settings must not change what is accepted, but their proxy and certificates apply. */
function environmentFor({ config = [], variables }: GitOptions): NodeJS.ProcessEnv {
  const inherited = Object.entries(process.env).filter(([name]) =>
    /^(PATH|TMPDIR|SSL_CERT_\w+|\w+_proxy)$/i.test(name),
  );
  const settings = config.flatMap(([key, value], index) => [
    [`GIT_CONFIG_KEY_${index}`, key],
    [`GIT_CONFIG_VALUE_${index}`, value],
  ]);
  const fixed = { GIT_CONFIG_NOSYSTEM: '1', GIT_TERMINAL_PROMPT: '0', GIT_CONFIG_COUNT: String(config.length) };
  return { ...Object.fromEntries([...inherited, ...settings]), ...fixed, ...variables };
}

function repositoryAt(folder: string): Repository {
  const start: Repository['start'] = (args, options = {}) => {
    const { stdio = ['ignore', 'pipe', 'pipe'], timeoutMs: timeout } = options;
    const child = spawn('git', ['--git-dir', folder, ...args], { env: environmentFor(options), stdio, timeout });
    const complaint = child.stderr ? text(child.stderr).catch(() => '') : Promise.resolve('');
    const ended = new Promise<void>((resolve, reject) => {
      child.on('error', (cause) => {
        reject(
          errnoOf(cause) === 'ENOENT' ? new BerthError('Unimplemented', 'git is not installed on the server') : cause,
        );
      });
      child.on('exit', async (code, signal) => {
        if (code === 0) return resolve();
        const why = signal ? `it was stopped by ${signal}` : (await complaint).trim().split('\n').at(-1);
        reject(new BerthError('FailedPrecondition', `git ${args[0]} failed: ${why}`));
      });
    });
    // It may fail before its caller has got round to waiting for it.
    ended.catch(() => {});
    return { child, ended };
  };
  return {
    folder,
    start,
    async git(args, options) {
      const { child, ended } = start(args, options);
      const [output] = await Promise.all([child.stdout && buffer(child.stdout), ended]);
      return output?.toString(options?.encoding) ?? '';
    },
  };
}

export async function openRepository({ home }: Platform, app: App): Promise<Repository> {
  const folder = join(repositoriesFolder(home), metaOf(app).uid);
  if (!existsSync(folder)) {
    await mkdir(repositoriesFolder(home), { recursive: true, mode: 0o700 });
    const draft = repositoryAt(`${folder}.${randomUUID()}`);
    await draft.git(['init', '--quiet', '--bare', '--template=', `--initial-branch=${app.spec?.branch || 'main'}`]);
    await rename(draft.folder, folder).catch(async (error) => {
      await rm(draft.folder, { recursive: true });
      // Another push has made it meanwhile.
      if (!existsSync(folder)) throw error;
    });
  }
  return repositoryAt(folder);
}

export function deployBranchesOf(app: App): string[] {
  return app.spec?.branch ? [app.spec.branch] : ['main', 'master'];
}

/** Stores a commit's files as a release's source. */
export async function storeCommit(platform: Platform, app: App, repository: Repository, commit: string) {
  const facts = await repository.git(['log', '-1', '--format=%an%n%s', `${commit}^{commit}`, '--']);
  const [author = '', description = ''] = facts.split('\n');
  const path = posix.normalize(`${app.spec?.sourcePath || '.'}/`).slice(0, -1);
  const tree = path === '.' ? commit : `${commit}:${path}`;
  if (tree !== commit && (await repository.git(['cat-file', '-t', tree]).catch(() => '')) !== 'tree\n') {
    throw new BerthError('NotFound', `the commit has no folder ${path}, which is the app's sourcePath`);
  }
  async function* archive(): AsyncIterable<Uint8Array> {
    const { child, ended } = repository.start(['archive', '--format=tar.gz', tree], { config: [['tar.umask', '022']] });
    if (child.stdout)
      yield* limited(child.stdout, { what: "the commit's code", maxBytes: platform.settings.maxSlugSize });
    await ended;
  }
  const source = { ...(await storeSource(platform, app, archive())), commit, commitAuthor: author.slice(0, 100) };
  return { description, source };
}
