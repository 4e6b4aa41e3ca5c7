import type { App, Release } from '../../../../gen/berth/v1/app_pb.ts';
import { appNames } from '../../../../libs/model/apps/names.ts';
import {
  describeConfigChange,
  isUnderWay,
  planRelease,
  withAppStatus,
  withReleaseStatus,
} from '../../../../libs/model/apps/releases.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { isOwnedBy, metaOf, revisionOf } from '../../../../libs/model/resources/metadata.ts';
import { putObject, removeObject } from '../../../../libs/model/resources/object-operations.ts';
import type { Term } from '../../../../libs/transport/manager/term.ts';
import type { Transaction } from '../../../../libs/transport/store/operations.ts';
import { type ReconcileResult, startReconciler } from '../../reconcile/reconciler.ts';
import type { AppContext } from '../apps/app-context.ts';
import { hasBeenTried, inPhase, planPruning } from './release-policy.ts';

const CONFIG_SUFFIX = appNames.config('');

function pruning(context: AppContext, releases: readonly Release[]): Transaction[] {
  const { removed, pruned } = planPruning(releases, context.settings);
  const prune = (release: Release): Transaction => {
    // The release step's pod still holds an unpacked slug. If the step failed, its Job is kept for the log.
    const job = context.sibling(release, kinds.Job, appNames.releaseJob(metaOf(release).name));
    const marked = putObject(withReleaseStatus(release, { pruned: true }));
    return job && isOwnedBy(job, release) && release.status?.prepared ? [marked, removeObject(job)] : [marked];
  };
  return [...removed.map((release) => [removeObject(release)]), ...pruned.map(prune)];
}

function reconcile(context: AppContext, app: App): ReconcileResult<App> {
  const releases = context.releasesOf(app);
  // A config change waits for the releases under way, so that it applies to whichever build ends up serving.
  if (releases.some(isUnderWay)) return {};
  const config = context.sibling(app, kinds.Secret, appNames.config(metaOf(app).name));
  const configVersion = String(revisionOf(config));
  const seen =
    app.status?.configVersion === configVersion ? app : withAppStatus(app, { configVersion, configAuthor: '' });
  const current = inPhase(releases, 'Deployed');
  const running = current && context.sibling(app, kinds.Secret, metaOf(current).name);
  if (current && !running) return {};
  const description = running ? describeConfigChange(running.data, config?.data ?? {}) : '';
  if (!current || description === '' || hasBeenTried(releases, current, configVersion)) {
    return { transactions: pruning(context, releases), next: seen };
  }
  const spec = { cause: 'config', author: app.status?.configAuthor, description };
  const { number, transaction } = planRelease({ app: seen, config, base: current, spec });
  return {
    transactions: [transaction],
    events: [{ type: 'Normal', reason: 'Created', message: `v${number}: ${description}` }],
  };
}

/** Turns a change of an app's config into a release of the running build, and keeps its history bounded. */
export function startConfigController(term: Term, context: AppContext): void {
  const queue = startReconciler(term, context, { kind: kinds.App, reconcile: (app) => reconcile(context, app) });
  context.requeueOn(queue, kinds.Release, kinds.Secret);
  context.informer(kinds.Secret).onChange((key) => {
    if (key.endsWith(CONFIG_SUFFIX)) queue.add(key.slice(0, -CONFIG_SUFFIX.length));
  }, term.signal);
}
