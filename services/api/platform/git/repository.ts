import { type ChildProcess, type StdioOptions, spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { existsSync } from 'node:fs';
import { mkdir, rename, rm } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { buffer, text } from 'node:stream/consumers';
import type { App } from '../../../../gen/berth/v1/app_pb.ts';
import { createKeyedLimiter } from '../../../../libs/basics/async/limiter.ts';
import { BerthError, errnoOf } from '../../../../libs/basics/errors/berth-error.ts';
import { metaOf } from '../../../../libs/model/resources/metadata.ts';
import type { Platform } from '../context.ts';

export const repositoriesFolder = (home: string): string => join(home, 'api', 'repositories');

export interface GitOptions {
  /** Passed in environment variables, because other users can read arguments. */
  readonly config?: readonly (readonly [string, string])[];
  readonly variables?: NodeJS.ProcessEnv;
  readonly stdio?: StdioOptions;
  /** Lines for its standard input. */
  readonly input?: readonly string[];
  readonly timeoutMs?: number;
  /** The output's encoding. "latin1" keeps every byte. */
  readonly encoding?: BufferEncoding;
}

/** An app's bare repository on this replica. No release depends on it: if it is lost, the next push refills it. */
export interface Repository {
  readonly folder: string;
  /** Spawns git. If git fails, `ended` rejects with its last line of standard error. */
  start(args: readonly string[], options?: GitOptions): { child: ChildProcess; ended: Promise<void> };
  /** Runs git, and resolves to its standard output. */
  git(args: readonly string[], options?: GitOptions): Promise<string>;
  lines(args: readonly string[], options?: GitOptions): Promise<string[]>;
  succeeds(args: readonly string[], options?: GitOptions): Promise<boolean>;
  /** True if the repository has these objects, and every object that is reachable from them. */
  hasHistoryOf(ids: readonly string[]): Promise<boolean>;
}

const SETTINGS = [
  // By default git flushes only packs, so a power cut could leave a repository broken. Before 2.36 it cannot do more.
  ['core.fsync', 'all'],
  ['transfer.unpackLimit', '1'],
  // See collectGarbage.
  ['receive.autoGc', 'false'],
  ['maintenance.auto', 'false'],
  ['gc.autoDetach', 'false'],
] as const;

/** The operator's own git settings must not change what is accepted, but their proxy and certificates apply. */
const INHERITED_VARIABLE = /^(PATH|TMPDIR|SSL_CERT_\w+|\w+_proxy)$/i;

function environmentFor({ config: given = [], variables }: GitOptions): NodeJS.ProcessEnv {
  const config = [...SETTINGS, ...given];
  const inherited = Object.entries(process.env).filter(([name]) => INHERITED_VARIABLE.test(name));
  const settings = config.flatMap(([key, value], index) => [
    [`GIT_CONFIG_KEY_${index}`, key],
    [`GIT_CONFIG_VALUE_${index}`, value],
  ]);
  const fixed = { GIT_CONFIG_NOSYSTEM: '1', GIT_TERMINAL_PROMPT: '0', GIT_CONFIG_COUNT: String(config.length) };
  return { ...Object.fromEntries([...inherited, ...settings]), ...fixed, ...variables };
}

function repositoryAt(folder: string): Repository {
  const start: Repository['start'] = (args, options = {}) => {
    const { input, stdio = [input ? 'pipe' : 'ignore', 'pipe', 'pipe'], timeoutMs: timeout } = options;
    const child = spawn('git', ['--git-dir', folder, ...args], { env: environmentFor(options), stdio, timeout });
    // Git may exit before it has read all its input. The exit code reports that.
    if (input) child.stdin?.on('error', () => {}).end(input.map((line) => `${line}\n`).join(''));
    const stderr = child.stderr ? text(child.stderr).catch(() => '') : Promise.resolve('');
    const ended = new Promise<void>((resolve, reject) => {
      child.on('error', (cause) => {
        const isMissing = errnoOf(cause) === 'ENOENT';
        reject(isMissing ? new BerthError('Unimplemented', 'git is not installed on the server') : cause);
      });
      child.on('exit', async (code, signal) => {
        if (code === 0) return resolve();
        const why = signal ? `it was stopped by ${signal}` : (await stderr).trim().split('\n').at(-1);
        reject(new BerthError('FailedPrecondition', `git ${args[0]} failed: ${why}`));
      });
    });
    // Avoids an unhandled rejection if git fails before the caller awaits `ended`.
    ended.catch(() => {});
    return { child, ended };
  };
  const git: Repository['git'] = async (args, options) => {
    const { child, ended } = start(args, options);
    const [output] = await Promise.all([child.stdout && buffer(child.stdout), ended]);
    return output?.toString(options?.encoding) ?? '';
  };
  const succeeds: Repository['succeeds'] = (args, options) =>
    git(args, options).then(
      () => true,
      () => false,
    );
  return {
    folder,
    start,
    git,
    succeeds,
    lines: async (args, options) => (await git(args, options)).split('\n').filter(Boolean),
    hasHistoryOf: (input) => succeeds(['rev-list', '--objects', '--quiet', '--stdin', '--not', '--all'], { input }),
  };
}

const queues = createKeyedLimiter(1);

/** Runs `work` after everything that this process has already queued for the repository. */
export function exclusively<Result>({ folder }: Repository, work: () => Promise<Result>): Promise<Result> {
  return queues.run(folder, work);
}

export const folderOf = ({ home }: Platform, app: App): string => join(repositoriesFolder(home), metaOf(app).uid);

export async function openRepository(platform: Platform, app: App): Promise<Repository> {
  const folder = folderOf(platform, app);
  if (!existsSync(folder)) {
    await mkdir(dirname(folder), { recursive: true, mode: 0o700 });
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
