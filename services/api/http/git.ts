import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { chmod } from 'node:fs/promises';
import { join } from 'node:path';
import type { Duplex } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { createGunzip } from 'node:zlib';
import type { App } from '../../../gen/berth/v1/app_pb.ts';
import { phaseOf } from '../../../libs/apps/releases.ts';
import { BerthError, messageOf } from '../../../libs/errors/berth-error.ts';
import { printable } from '../../../libs/manifest/wording.ts';
import { writePrivateFile } from '../../../libs/service/home.ts';
import { followRelease } from '../apps/follow.ts';
import { appFor } from '../apps/permissions.ts';
import type { Platform } from '../apps/platform.ts';
import { createRelease } from '../apps/releasing.ts';
import { deployBranchesOf, type GitOptions, openRepository, type Repository, storeCommit } from '../apps/repository.ts';
import type { RequestRemark } from '../audit/requests.ts';
import { answerHook, HOOK_SCRIPT, packetLine, type RefUpdate, type Ruling } from './push-hook.ts';
import type { Exchange } from './server.ts';

const SERVICES = ['git-upload-pack', 'git-receive-pack'];
const BRANCHES = 'refs/heads/';

async function open(platform: Platform, exchange: Exchange, service: string | null | undefined) {
  if (!service || !SERVICES.includes(service))
    throw new BerthError('InvalidArgument', "only git's smart protocol is served");
  const caller = await platform.gates.identify(exchange.token);
  const app = await appFor(platform, caller, service === 'git-receive-pack' ? 'deploy' : 'read', exchange.params);
  const protocol = String(exchange.request.headers['git-protocol'] ?? '');
  const variables = { GIT_PROTOCOL: /^version=[012]$/.test(protocol) ? protocol : '' };
  const command = [service.slice('git-'.length), '--stateless-rpc'];
  return { caller, app, variables, command, repository: await openRepository(platform, app) };
}

export async function advertise(platform: Platform, exchange: Exchange): Promise<void> {
  const service = exchange.query.get('service');
  const { repository, command, variables } = await open(platform, exchange, service);
  const listing = [...command, '--advertise-refs', repository.folder];
  const refs = await repository.git(listing, { variables, encoding: 'latin1' });
  const heading = refs.startsWith(packetLine('version 2\n')) ? '' : `${packetLine(`# service=${service}\n`)}0000`;
  const headers = { 'content-type': `application/x-${service}-advertisement`, 'cache-control': 'no-cache' };
  exchange.response.writeHead(200, headers).end(heading + refs, 'latin1');
}

/** Joins the request and its answer to a git process. */
function connect(exchange: Exchange, repository: Repository, command: readonly string[], options: GitOptions) {
  const { request, response, params } = exchange;
  const { child, ended } = repository.start([...command, repository.folder], options);
  const { stdin, stdout } = child;
  if (!stdin || !stdout) throw new Error('git was started without pipes');
  const body = request.headers['content-encoding'] === 'gzip' ? request.pipe(createGunzip()) : request;
  body.pipe(stdin);
  // When git refuses a pack halfway, its client hears why only after it has sent the rest.
  stdin.on('error', () => body.unpipe().resume());
  for (const stream of new Set([request, body])) stream.on('error', () => stdin.destroy());
  response.writeHead(200, { 'content-type': `application/x-${params.service}-result`, 'cache-control': 'no-cache' });
  // Git has told its client of any failure, and a client that has gone needs no telling.
  const done = Promise.allSettled([pipeline(stdout, response, { end: false }), ended]).then(async () => {
    body.unpipe().resume();
    if (!request.readableEnded && !request.destroyed) await once(request, 'close').catch(() => {});
    response.end();
  });
  return { child, done };
}

export async function uploadPack(platform: Platform, exchange: Exchange): Promise<void> {
  const { repository, command, variables } = await open(platform, exchange, exchange.params.service);
  await connect(exchange, repository, command, { variables, stdio: 'pipe' }).done;
}

/** By repository and ref, while pushes to it overlap: the last move, and the highest release that has made one. */
const moves = new Map<string, { pushes: number; release: number; last: Promise<unknown> }>();

/** Of pushes that overlap, the branch ends at the one with the newest release, whichever finishes first. */
async function withBranch<Result>(
  repository: Repository,
  ref: string,
  work: (move: (commit: string, release: number) => Promise<unknown>) => Promise<Result>,
): Promise<Result> {
  const key = `${repository.folder} ${ref}`;
  const branch = moves.get(key) ?? { pushes: 0, release: 0, last: Promise.resolve() };
  moves.set(key, branch);
  branch.pushes++;
  try {
    return await work(async (commit, release) => {
      if (release < branch.release) return;
      branch.release = release;
      const move = (): Promise<string> => repository.git(['update-ref', ref, commit]);
      branch.last = branch.last.then(move, move);
      return branch.last;
    });
  } finally {
    if (--branch.pushes === 0) moves.delete(key);
  }
}

interface Push {
  readonly app: App;
  readonly author: string;
  readonly repository: Repository;
  readonly signal: AbortSignal;
  say(text: string | Uint8Array): Promise<void>;
}

async function deploy(platform: Platform, push: Push, { ref, commit }: RefUpdate): Promise<Ruling> {
  const { app, author, repository, signal, say } = push;
  const branch = ref.slice(BRANCHES.length);
  if (commit === undefined) return 'leave';
  if (!deployBranchesOf(app).includes(branch)) {
    await say(
      `Stored ${branch} without building it; the branch that deploys is ${deployBranchesOf(app).join(' or ')}.\n`,
    );
    return 'leave';
  }
  return withBranch(repository, ref, async (move) => {
    const { description, source } = await storeCommit(platform, app, repository, commit);
    const facts = { cause: 'git', author, description, source: { ...source, branch } };
    const number = await createRelease(platform.store, app, facts);
    for await (const event of followRelease(platform, app, number, signal)) {
      if (event instanceof Uint8Array) await say(event);
      else if (['Failed', 'Cancelled'].includes(phaseOf(event)))
        return { refused: event.status?.message || 'cancelled' };
    }
    await move(commit, number);
    return 'accepted';
  });
}

async function ensureHook({ home }: Platform): Promise<string> {
  const folder = join(home, 'api', 'hooks-v1');
  const path = join(folder, 'proc-receive');
  if (!existsSync(path)) await writePrivateFile(path, HOOK_SCRIPT);
  await chmod(path, 0o700);
  return folder;
}

export async function receivePack(platform: Platform, exchange: Exchange): Promise<RequestRemark> {
  const { caller, app, repository, command, variables } = await open(platform, exchange, exchange.params.service);
  const config = [
    ['core.hooksPath', await ensureHook(platform)],
    ['receive.procReceiveRefs', BRANCHES],
    ['receive.shallowUpdate', 'true'],
    ['receive.maxInputSize', String(platform.settings.maxPushSize)],
  ] as const;
  const { child, done } = connect(exchange, repository, command, { variables, config, stdio: Array(5).fill('pipe') });
  const [channel, messages] = child.stdio.slice(3) as [Duplex, Duplex];
  // Each ends with git, whose own end is what counts.
  for (const stream of [channel, messages]) stream.on('error', () => {});
  const say: Push['say'] = (text) => new Promise((resolve) => messages.write(text, () => resolve()));
  const push = { app, author: caller.subject, repository, signal: exchange.signal, say };
  const updates: string[] = [];
  let outcome: string | undefined;
  try {
    await answerHook(channel, async (update) => {
      const ruling = await deploy(platform, push, update).catch((err): Ruling => {
        if (!(err instanceof BerthError)) platform.log.error({ err }, 'a push failed');
        return { refused: messageOf(err) };
      });
      updates.push(`${update.ref} ${update.commit ?? 'deleted'}`);
      if (typeof ruling !== 'string') outcome = 'Aborted';
      return typeof ruling === 'string' ? ruling : { refused: printable(ruling.refused).slice(0, 1_000) };
    });
  } finally {
    messages.end();
    channel.end();
    await done;
    for (const stream of [channel, messages]) stream.destroy();
  }
  return { detail: updates.join(', '), outcome: child.exitCode === 0 ? outcome : 'Aborted' };
}
