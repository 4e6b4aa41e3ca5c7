import { existsSync } from 'node:fs';
import { chmod } from 'node:fs/promises';
import { join } from 'node:path';
import type { Duplex } from 'node:stream';
import type { App } from '../../../../gen/berth/v1/app_pb.ts';
import { createLimiter, type Limiter } from '../../../../libs/basics/async/limiter.ts';
import { BerthError, messageOf } from '../../../../libs/basics/errors/berth-error.ts';
import { writePrivateFile } from '../../../../libs/basics/files/private-files.ts';
import { printable } from '../../../../libs/basics/text/wording.ts';
import { isDeadEnd } from '../../../../libs/model/apps/releases.ts';
import { keyOf, metaOf } from '../../../../libs/model/resources/metadata.ts';
import type { HttpAuditSummary } from '../../audit/http-auditor.ts';
import type { Exchange } from '../../transport/http/server.ts';
import type { Platform } from '../context.ts';
import { appFor } from '../find-app.ts';
import { followRelease } from '../releases/follow.ts';
import { createRelease } from '../releases/store-release.ts';
import { replicateRefs, syncRefs } from '../replication/shared-refs.ts';
import { SEND_FROM_CHECKOUT, storeCommit } from '../sources/store-source.ts';
import { answerHook, HOOK_SCRIPT, type RefDecision, type RefUpdate } from './proc-receive-hook.ts';
import { deployBranchesOf, openRepository, type Repository } from './repository.ts';
import { collectGarbage, withShallowCommits } from './shallow.ts';
import {
  advertiseRefs,
  connectToGit,
  type GitConnection,
  requestBody,
  serveFetch,
  serviceOf,
  takeShallowCommits,
} from './smart-http.ts';

const BRANCHES = 'refs/heads/';

async function openForCaller(platform: Platform, exchange: Exchange) {
  const verb = serviceOf(exchange) === 'git-receive-pack' ? 'create' : 'get';
  const caller = await platform.authenticate(exchange.token);
  const app = await appFor(platform, caller, verb, 'apps/source', exchange.params);
  return { caller, app, repository: await openRepository(platform, app) };
}

/** No release depends on the repository, so a failure to replicate it stops no push. The catch-up loop tries again. */
function logReplicationFailure({ log }: Platform, app: App): (err: unknown) => void {
  return (err) => log.warn({ err, app: keyOf(metaOf(app)) }, "an app's repository differs between servers");
}

export async function infoRefs(platform: Platform, exchange: Exchange): Promise<void> {
  const { app, repository } = await openForCaller(platform, exchange);
  await syncRefs(platform, app, repository).catch(logReplicationFailure(platform, app));
  await advertiseRefs(exchange, repository);
}

export async function uploadPack(platform: Platform, exchange: Exchange): Promise<void> {
  await serveFetch(exchange, (await openForCaller(platform, exchange)).repository);
}

/** Git LFS calls this before git pushes, and shows the message to the user. */
export async function refuseLfs(_platform: Platform, { request, response }: Exchange): Promise<void> {
  request.resume();
  const message = `Berth stores no Git LFS files. ${SEND_FROM_CHECKOUT}; or if the app needs none of them, push with GIT_LFS_SKIP_PUSH=1`;
  response.writeHead(422, { 'content-type': 'application/vnd.git-lfs+json' }).end(JSON.stringify({ message }));
}

/** Shared by overlapping pushes to one branch. `release` is the highest release that has moved the branch. */
const branchesInUse = new Map<string, { pushes: number; release: number; readonly queue: Limiter }>();

interface Push {
  readonly app: App;
  readonly author: string;
  readonly repository: Repository;
  readonly signal: AbortSignal;
  /** Shows text in the pusher's terminal. */
  print(text: string | Uint8Array): Promise<void>;
}

/** For the deploy branch: stores the source, creates a release, and moves the branch unless the release fails. */
async function deployRefUpdate(platform: Platform, push: Push, { ref, commit }: RefUpdate): Promise<RefDecision> {
  const { app, author, repository, signal, print } = push;
  const branch = ref.slice(BRANCHES.length);
  if (commit === undefined) return 'fall-through';
  const deployBranches = deployBranchesOf(app);
  if (!deployBranches.includes(branch)) {
    await print(`Stored ${branch} without building it; the branch that deploys is ${deployBranches.join(' or ')}.\n`);
    return 'fall-through';
  }
  const key = `${repository.folder} ${ref}`;
  const shared = branchesInUse.get(key) ?? { pushes: 0, release: 0, queue: createLimiter(1) };
  branchesInUse.set(key, shared);
  shared.pushes++;
  try {
    const { description, source, warning } = await storeCommit(platform, app, repository, commit);
    if (warning) await print(`warning: ${warning}\n`);
    const spec = { cause: 'git', author, description, source: { ...source, branch } };
    const number = await createRelease(platform.store, app, spec);
    for await (const event of followRelease(platform, app, number, signal)) {
      if (event instanceof Uint8Array) await print(event);
      else if (isDeadEnd(event)) return { refused: event.status?.message || 'cancelled' };
    }
    // Whichever of several overlapping pushes finishes first, the branch ends at the newest release's commit.
    if (number >= shared.release) {
      shared.release = number;
      await shared.queue(() => repository.git(['update-ref', ref, commit]));
    }
    return 'accepted';
  } finally {
    if (--shared.pushes === 0) branchesInUse.delete(key);
  }
}

async function installHook({ home }: Platform): Promise<string> {
  const folder = join(home, 'api', 'hooks-v1');
  const path = join(folder, 'proc-receive');
  if (!existsSync(path)) await writePrivateFile(path, HOOK_SCRIPT);
  await chmod(path, 0o700);
  return folder;
}

/** Answers git's proc-receive hook until git exits. */
async function serveHook(
  platform: Platform,
  push: Omit<Push, 'print'>,
  { child, done }: GitConnection,
): Promise<HttpAuditSummary> {
  const [channel, messages] = child.stdio.slice(3) as [Duplex, Duplex];
  // These streams break when git exits, and git's exit code decides the result.
  for (const stream of [channel, messages]) stream.on('error', () => {});
  const print: Push['print'] = (text) => new Promise((resolve) => messages.write(text, () => resolve()));
  const updates: string[] = [];
  let outcome: string | undefined;
  try {
    await answerHook(channel, async (update) => {
      const decision = await deployRefUpdate(platform, { ...push, print }, update).catch((err): RefDecision => {
        if (!(err instanceof BerthError)) platform.log.error({ err }, 'a push failed');
        return { refused: messageOf(err) };
      });
      updates.push(`${update.ref} ${update.commit ?? 'deleted'}`);
      if (typeof decision !== 'string') outcome = 'Aborted';
      return typeof decision === 'string' ? decision : { refused: printable(decision.refused).slice(0, 1_000) };
    });
  } finally {
    messages.end();
    channel.end();
    await done;
    for (const stream of [channel, messages]) stream.destroy();
  }
  return { detail: updates.join(', '), outcome: child.exitCode === 0 ? outcome : 'Aborted' };
}

/** Handles `git push`. */
export async function receivePack(platform: Platform, exchange: Exchange): Promise<HttpAuditSummary> {
  const { caller, app, repository } = await openForCaller(platform, exchange);
  const config = [
    ['core.hooksPath', await installHook(platform)],
    ['receive.procReceiveRefs', BRANCHES],
    ['receive.maxInputSize', String(platform.settings.maxPushSize)],
  ] as const;
  const push = { app, author: caller.subject, repository, signal: exchange.signal };
  const body = requestBody(exchange);
  const shallow = await takeShallowCommits(body);
  const { connection, auditDetails } = await withShallowCommits(repository, shallow, async () => {
    const connection = connectToGit(exchange, repository, body, { config, stdio: Array(5).fill('pipe') });
    return { connection, auditDetails: await serveHook(platform, push, connection) };
  });
  await replicateRefs(platform, app, repository).catch(logReplicationFailure(platform, app));
  await connection.end();
  void collectGarbage(repository);
  return auditDetails;
}
