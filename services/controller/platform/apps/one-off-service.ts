import { randomBytes } from 'node:crypto';
import { OneOffService } from '../../../../gen/berth/internal/v1/apps_pb.ts';
import { BerthError, refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { PROCESS_LABEL } from '../../../../libs/model/apps/names.ts';
import { ownedMetadata } from '../../../../libs/model/apps/releases.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { metaOf, splitKey } from '../../../../libs/model/resources/metadata.ts';
import type { Authenticate, RpcServer } from '../../../../libs/transport/rpc/server.ts';
import { createTermSlot, type TermSlot } from '../../../../libs/transport/service/service.ts';
import { ensure } from '../../reconcile/ensure.ts';
import { inPhase } from '../releases/release-policy.ts';
import type { AppContext } from './app-context.ts';
import { commandJob, launcherOf } from './pod-templates.ts';

const ONE_OFF_MAX_SECONDS = 86_400;
const ONE_OFF_TRIES_MAX = 5;

type OneOff = { job: string; jobUid: string; launcher: string[] };

async function createOneOff(context: AppContext, key: string, tries = 1): Promise<OneOff> {
  await Promise.all([kinds.App, kinds.Release].map((kind) => context.informer(kind).catchUp()));
  const app = context.informer(kinds.App).items.get(key);
  const release = app && inPhase(context.releasesOf(app), 'Deployed');
  if (!app || !release) refuse(`${splitKey(key).name} has not been deployed yet`);
  const name = `${metaOf(app).name}-run-${randomBytes(4).toString('hex')}`;
  // As the first process of a container, sleep alone would ignore SIGTERM.
  const command = `trap exit TERM; sleep ${ONE_OFF_MAX_SECONDS} & wait`;
  const job = commandJob(app, release, { name, process: 'run', command, deadlineMs: ONE_OFF_MAX_SECONDS * 1000 });
  // The Job's owner is the app and not the release, so that the Job is charged to the quota.
  job.metadata = ownedMetadata(app, name);
  metaOf(job).labels[PROCESS_LABEL] = 'run';
  if (job.spec) job.spec.ttlSecondsAfterFinished = 60;
  if (await context.commit([ensure(job, undefined, app)]))
    return { job: name, jobUid: metaOf(job).uid, launcher: launcherOf(release) };
  if (tries < ONE_OFF_TRIES_MAX) return createOneOff(context, key, tries + 1);
  throw new BerthError('Aborted', `namespace ${metaOf(app).namespace} is being deleted, or keeps changing`);
}

/** Serves `berth app run`: makes a Job of the current release that idles, so that api can run a command in its pod. */
export function serveOneOffs(server: RpcServer, authenticate: Authenticate<void>): TermSlot<AppContext> {
  const leader = createTermSlot<AppContext>('controller');
  server.add(OneOffService, authenticate, { createOneOff: ({ key }) => createOneOff(leader.get(), key) });
  return leader;
}
