import { execFile } from 'node:child_process';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { writePrivateFile } from '../../libs/basics/files/private-files.ts';
import { homeOf } from '../../libs/basics/process/home.ts';
import { packagePath } from '../../libs/basics/process/package-path.ts';
import { shellQuote } from '../../libs/basics/text/shell-quote.ts';
import { LOCAL_CONTEXT } from '../../libs/client/berth/contexts.ts';
import { chosenContext } from '../../libs/client/berth/find-cluster.ts';
import { fingerprintOf } from '../../libs/transport/trust/pinning.ts';
import { findHttpEndpoint } from '../connection/http-endpoint.ts';

export const DEFAULT_REMOTE = 'berth';
/** OpenSSL finds a CA in a folder by the hash of its subject, which is the same for every cluster. */
const AUTHORITY_FILE = '77811733.0';
const OUTPUT_MAX_BYTES = 256 * 1024 * 1024;

async function git(args: readonly string[], cwd?: string): Promise<string> {
  return (await promisify(execFile)('git', args, { cwd, maxBuffer: OUTPUT_MAX_BYTES })).stdout.replace(/\n$/, '');
}

/** Undefined where git fails, as it does outside a repository, or is not installed. */
export function tryGit(args: readonly string[], cwd?: string): Promise<string | undefined> {
  return git(args, cwd).catch(() => undefined);
}

/** The path from the root of the repository to the working folder. Undefined outside one. */
export async function pathInRepository(): Promise<string | undefined> {
  return (await tryGit(['rev-parse', '--show-prefix']))?.replace(/\/$/, '');
}

/** What to push so that the branch that is checked out deploys. */
export async function refspecFor(deployBranch: string): Promise<string> {
  const deploying = deployBranch ? [deployBranch] : ['main', 'master'];
  const current = (await tryGit(['branch', '--show-current'])) ?? '';
  return deploying.includes(current) ? current : `HEAD:refs/heads/${deploying[0]}`;
}

export const urlOfRemote = (remote: string): Promise<string | undefined> =>
  tryGit(['config', '--get', `remote.${remote}.url`]);

export function appOfUrl(url: string | undefined): { namespace: string; app: string } | undefined {
  const [, namespace, app] = /\/([-a-z0-9]+)\/([-a-z0-9]+)(?:\.git)?$/.exec(url ?? '') ?? [];
  return namespace && app ? { namespace, app } : undefined;
}

/**
 * Makes git verify the origin with this CA, or without one, with its usual CAs. sslCAPath is set too because
 * $GIT_SSL_CAINFO, which conda and Nix set, overrides sslCAInfo. The CA is copied out of the context, since a context
 * may be deleted.
 */
async function setTrust(origin: string, ca: string | undefined): Promise<void> {
  const [fileKey, folderKey] = [`http.${origin}.sslCAInfo`, `http.${origin}.sslCAPath`];
  if (ca === undefined) {
    // The pattern removes only the values that this function set.
    for (const key of [fileKey, folderKey]) await tryGit(['config', '--unset-all', key, '/authorities/sha256-']);
    return;
  }
  const folder = join(homeOf(), 'authorities', fingerprintOf(ca).replace(':', '-'));
  const file = join(folder, AUTHORITY_FILE);
  await writePrivateFile(file, ca);
  await git(['config', '--replace-all', fileKey, file]);
  await git(['config', '--replace-all', folderKey, folder]);
}

/** The helper is pinned to the current cluster, so a change of context never sends one cluster's token to another. */
async function credentialCommand(): Promise<string> {
  const context = (await chosenContext({})) ?? LOCAL_CONTEXT;
  const cli = [process.execPath, packagePath('bin/berth.js'), 'git-credential'].map(shellQuote).join(' ');
  // For the local context use the variable, since --context would make the helper ignore $BERTH_ADDRESS and
  // $BERTH_TOKEN.
  const pinned =
    context === LOCAL_CONTEXT ? `BERTH_CONTEXT=${context} ${cli}` : `${cli} --context ${shellQuote(context)}`;
  return `BERTH_HOME=${shellQuote(homeOf())} ${pinned}`;
}

/**
 * Sets the remote, and resolves to its URL. Git asks the CLI for the token at each push, so no token is written into
 * the repository, and a renewed one works at once.
 */
export async function setRemote(remote: string, advertisedUrl: string): Promise<string> {
  const { url, ca } = await findHttpEndpoint(advertisedUrl);
  const { origin } = new URL(url);
  await git(['remote', (await urlOfRemote(remote)) === undefined ? 'add' : 'set-url', '--', remote, url]);
  // On loopback the same port is also known by its plain URL, which the helper checks before it answers.
  const origins = advertisedUrl.startsWith('http:') ? [origin, new URL(advertisedUrl).origin] : [origin];
  for (const key of new Set(origins.map((each) => `credential.${each}.helper`))) {
    // The empty value turns off the user's other helpers, which would keep a copy of the token.
    await git(['config', '--replace-all', key, '']);
    await git(['config', '--add', key, `!f() { [ "$1" != get ] || ${await credentialCommand()}; }; f`]);
  }
  await setTrust(origin, ca);
  return url;
}

export async function moveRemotesToTls(plainOrigin: string): Promise<void> {
  for (const remote of (await tryGit(['remote']))?.split('\n') ?? []) {
    const url = await urlOfRemote(remote);
    if (!url?.startsWith(`${plainOrigin}/`)) continue;
    console.error(`The git remote ${remote} is moved to ${await setRemote(remote, url)}`);
  }
}
