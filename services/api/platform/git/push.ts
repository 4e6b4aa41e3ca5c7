import { existsSync } from 'node:fs';
import { chmod } from 'node:fs/promises';
import { join } from 'node:path';
import type { Duplex } from 'node:stream';
import type { App } from '../../../../gen/berth/v1/app_pb.ts';
import { createLimiter, type Limiter } from '../../../../libs/basics/async/limiter.ts';
import { BerthError, messageOf } from '../../../../libs/basics/errors/berth-error.ts';
import { writePrivateFile } from '../../../../libs/basics/process/home.ts';
import { printable } from '../../../../libs/basics/text/wording.ts';
import { phaseOf } from '../../../../libs/model/apps/releases.ts';
import { keyOf, metaOf } from '../../../../libs/model/resources/metadata.ts';
import type { RequestRemark } from '../../audit/requests.ts';
import type { Exchange } from '../../transport/http/server.ts';
import { appFor } from '../permissions.ts';
import type { Platform } from '../platform.ts';
import { followRelease } from '../releases/follow.ts';
import { createRelease } from '../releases/store.ts';
import { shareRefs, syncRefs } from '../replication/shared-refs.ts';
import { SEND_FROM_CHECKOUT, storeCommit } from '../sources/store-source.ts';
import { answerHook, HOOK_SCRIPT, type RefUpdate, type Ruling } from './proc-receive-hook.ts';
import { deployBranchesOf, openRepository, type Repository } from './repository.ts';
import { collectGarbage, withShallowCommits } from './shallow.ts';
import {
  advertiseRefs,
  type Connection,
  connect,
  requestBody,
  serveFetch,
  serviceOf,
  takeShallowCommits,
} from './smart-http.ts';

const BRANCHES = 'refs/heads/';

async function open(platform: Platform, exchange: Exchange) {
  const need = serviceOf(exchange) === 'git-receive-pack' ? 'deploy' : 'read';
  const caller = await platform.gates.identify(exchange.token);
  const app = await appFor(platform, caller, need, exchange.params);
  return { caller, app, repository: await openRepository(platform, app) };
}

/** No release depends on the repository, so trouble in sharing it stops no push. It is tried again in the background. */
function logUnshared({ log }: Platform, app: App): (err: unknown) => void {
  return (err) => log.warn({ err, app: keyOf(metaOf(app)) }, "an app's repository differs between servers");
}

export async function advertise(platform: Platform, exchange: Exchange): Promise<void> {
  const { app, repository } = await open(platform, exchange);
  await syncRefs(platform, app, repository).catch(logUnshared(platform, app));
  await advertiseRefs(exchange, repository);
}

export async function uploadPack(platform: Platform, exchange: Exchange): Promise<void> {
  await serveFetch(exchange, (await open(platform, exchange)).repository);
}

/** Git LFS asks before git pushes, and shows this message. */
export async function refuseLfs(_platform: Platform, { request, response }: Exchange): Promise<void> {
  request.resume();
  const message = `Berth stores no Git LFS files. ${SEND_FROM_CHECKOUT}; or if the app needs none of them, push with GIT_LFS_SKIP_PUSH=1`;
  response.writeHead(422, { 'content-type': 'application/vnd.git-lfs+json' }).end(JSON.stringify({ message }));
}

/** By repository and ref, while pushes to it overlap: the queue of its moves, and the highest release that has made one. */
const moves = new Map<string, { pushes: number; release: number; oneAtATime: Limiter }>();

/** Of pushes that overlap, the branch ends at the one with the newest release, whichever finishes first. */
async function withBranch<Result>(
  repository: Repository,
  ref: string,
  work: (move: (commit: string, release: number) => Promise<unknown>) => Promise<Result>,
): Promise<Result> {
  const key = `${repository.folder} ${ref}`;
  const branch = moves.get(key) ?? { pushes: 0, release: 0, oneAtATime: createLimiter(1) };
  moves.set(key, branch);
  branch.pushes++;
  try {
    return await work(async (commit, release) => {
      if (release < branch.release) return;
      branch.release = release;
      return branch.oneAtATime(() => repository.git(['update-ref', ref, commit]));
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
    const { description, source, warning } = await storeCommit(platform, app, repository, commit);
    if (warning) await say(`warning: ${warning}\n`);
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

/** Plays git's hook until git ends. */
async function receive(
  platform: Platform,
  push: Omit<Push, 'say'>,
  { child, done }: Connection,
): Promise<RequestRemark> {
  const [channel, messages] = child.stdio.slice(3) as [Duplex, Duplex];
  // Each ends with git, whose own end is what counts.
  for (const stream of [channel, messages]) stream.on('error', () => {});
  const say: Push['say'] = (text) => new Promise((resolve) => messages.write(text, () => resolve()));
  const updates: string[] = [];
  let outcome: string | undefined;
  try {
    await answerHook(channel, async (update) => {
      const ruling = await deploy(platform, { ...push, say }, update).catch((err): Ruling => {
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

export async function receivePack(platform: Platform, exchange: Exchange): Promise<RequestRemark> {
  const { caller, app, repository } = await open(platform, exchange);
  const config = [
    ['core.hooksPath', await ensureHook(platform)],
    ['receive.procReceiveRefs', BRANCHES],
    ['receive.maxInputSize', String(platform.settings.maxPushSize)],
  ] as const;
  const push = { app, author: caller.subject, repository, signal: exchange.signal };
  const body = requestBody(exchange);
  const { connection, remark } = await withShallowCommits(repository, await takeShallowCommits(body), async () => {
    const connection = connect(exchange, repository, body, { config, stdio: Array(5).fill('pipe') });
    return { connection, remark: await receive(platform, push, connection) };
  });
  await shareRefs(platform, app, repository).catch(logUnshared(platform, app));
  await connection.end();
  void collectGarbage(repository);
  return remark;
}
