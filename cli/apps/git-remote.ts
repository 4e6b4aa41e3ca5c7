import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { homeOf } from '../../libs/service/home.ts';
import { packagePath } from '../../libs/service/package-path.ts';

export const DEFAULT_REMOTE = 'berth';
const OUTPUT_MAX_BYTES = 256 * 1024 * 1024;

async function git(args: readonly string[], cwd?: string): Promise<string> {
  return (await promisify(execFile)('git', args, { cwd, maxBuffer: OUTPUT_MAX_BYTES })).stdout.replace(/\n$/, '');
}

/** Undefined where git fails, as it does outside a repository, or is not installed. */
export function askGit(args: readonly string[], cwd?: string): Promise<string | undefined> {
  return git(args, cwd).catch(() => undefined);
}

/** The path from the root of the repository to the working folder. Undefined outside one. */
export async function pathInRepository(): Promise<string | undefined> {
  return (await askGit(['rev-parse', '--show-prefix']))?.replace(/\/$/, '');
}

/** What to push so that the branch that is checked out deploys. */
export async function refspecFor(deployBranch: string): Promise<string> {
  const deploying = deployBranch ? [deployBranch] : ['main', 'master'];
  const current = (await askGit(['branch', '--show-current'])) ?? '';
  return deploying.includes(current) ? current : `HEAD:refs/heads/${deploying[0]}`;
}

export const urlOfRemote = (remote: string): Promise<string | undefined> =>
  askGit(['config', '--get', `remote.${remote}.url`]);

export function appOfUrl(url: string | undefined): { namespace: string; app: string } | undefined {
  const [, namespace, app] = /\/([-a-z0-9]+)\/([-a-z0-9]+)(?:\.git)?$/.exec(url ?? '') ?? [];
  return namespace && app ? { namespace, app } : undefined;
}

const shellQuote = (word: string): string => `'${word.replaceAll("'", "'\\''")}'`;

/** Git asks the CLI for the token at each push, so none is written into the repository, and a new one just works. */
export async function setRemote(remote: string, url: string): Promise<void> {
  await git(['remote', (await urlOfRemote(remote)) === undefined ? 'add' : 'set-url', '--', remote, url]);
  const cli = [process.execPath, packagePath('bin/berth.js')].map(shellQuote).join(' ');
  const helper = `!f() { [ "$1" != get ] || BERTH_HOME=${shellQuote(homeOf())} ${cli} git-credential; }; f`;
  const key = `credential.${new URL(url).origin}.helper`;
  // The empty value turns off the user's other helpers, which would keep a copy of the token.
  await git(['config', '--replace-all', key, '']);
  await git(['config', '--add', key, helper]);
}
