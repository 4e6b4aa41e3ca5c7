import { randomBytes } from 'node:crypto';
import { OneOffService } from '../../../../gen/berth/internal/v1/apps_pb.ts';
import { BerthError } from '../../../../libs/basics/errors/berth-error.ts';
import { PROCESS_LABEL } from '../../../../libs/model/apps/names.ts';
import { ownedMetadata } from '../../../../libs/model/apps/releases.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { metaOf, splitKey } from '../../../../libs/model/resources/metadata.ts';
import type { Term } from '../../../../libs/transport/manager/term.ts';
import type { Authenticate, RpcServer } from '../../../../libs/transport/rpc/server.ts';
import { createTermSlot } from '../../../../libs/transport/service/service.ts';
import type { ControllerContext } from '../../context.ts';
import { ensure } from '../../reconcile/ensure.ts';
import { startBuildController } from '../releases/build-controller.ts';
import { startDeployController } from '../releases/deploy-controller.ts';
import { startReleaseController } from '../releases/release-controller.ts';
import { inPhase } from '../releases/release-policy.ts';
import { type AppContext, createAppContext } from './app-context.ts';
import { startAppController } from './app-controller.ts';
import { startAppHealth } from './app-health.ts';
import { commandJob, launcherOf } from './pod-templates.ts';

const ONE_OFF_MAX_SECONDS = 86_400;
const ONE_OFF_TRIES_MAX = 5;

type OneOff = { job: string; jobUid: string; launcher: ReturnType<typeof launcherOf> };

async function createOneOff(context: AppContext, key: string, tries = 1): Promise<OneOff> {
  await Promise.all([kinds.App, kinds.Release].map((kind) => context.informer(kind).catchUp()));
  const app = context.informer(kinds.App).items.get(key);
  const release = app && inPhase(context.releasesOf(app), 'Deployed');
  if (!app || !release) throw new BerthError('FailedPrecondition', `${splitKey(key).name} has not been deployed yet`);
  const name = `${metaOf(app).name}-run-${randomBytes(4).toString('hex')}`;
  // As the first process of a container, sleep alone would ignore SIGTERM.
  const command = `trap exit TERM; sleep ${ONE_OFF_MAX_SECONDS} & wait`;
  const job = commandJob(app, release, { name, process: 'run', command, deadlineMs: ONE_OFF_MAX_SECONDS * 1000 });
  // As the app's own, it is charged to the quota.
  job.metadata = ownedMetadata(app, name);
  metaOf(job).labels[PROCESS_LABEL] = 'run';
  if (job.spec) job.spec.ttlSecondsAfterFinished = 60;
  if (await context.commit([ensure(job, undefined, app)]))
    return { job: name, jobUid: metaOf(job).uid, launcher: launcherOf(release) };
  if (tries < ONE_OFF_TRIES_MAX) return createOneOff(context, key, tries + 1);
  throw new BerthError('Aborted', `namespace ${metaOf(app).namespace} is being deleted, or keeps changing`);
}

/** Adds the platform's gRPC half to `server`. Returns what starts its controllers for a term. */
export function servePlatform(
  server: RpcServer,
  authenticate: Authenticate<void>,
): (term: Term, context: ControllerContext) => void {
  const leading = createTermSlot<AppContext>('controller');
  server.add(OneOffService, authenticate, { createOneOff: ({ key }) => createOneOff(leading.get(), key) });
  return (term, shared) => {
    const context = createAppContext(term, shared);
    leading.set(term, context);
    startAppController(term, context);
    startReleaseController(term, context);
    startBuildController(term, context);
    startDeployController(term, context);
    startAppHealth(term, context);
  };
}
