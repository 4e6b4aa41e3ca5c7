import type { App, Release } from '../../../../gen/berth/v1/app_pb.ts';
import type { Deployment } from '../../../../gen/berth/v1/workload_pb.ts';
import { hasCode } from '../../../../libs/basics/errors/berth-error.ts';
import {
  APP_LABEL,
  appNames,
  PROCESS_LABEL,
  RELEASE_LABEL,
  RELEASE_STEP,
  WEB,
} from '../../../../libs/model/apps/names.ts';
import {
  describeConfigChange,
  isUnderWay,
  numberOf,
  phaseOf,
  withAppStatus,
  withReleaseStatus,
} from '../../../../libs/model/apps/releases.ts';
import { isReady, isTerminating, type PodRecord } from '../../../../libs/model/pods/pod-record.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import {
  findCondition,
  isOwnedBy,
  keyOf,
  metaOf,
  own,
  revisionOf,
  timestamp,
} from '../../../../libs/model/resources/metadata.ts';
import { putObject, removeObject } from '../../../../libs/model/resources/object-operations.ts';
import { templateHash } from '../../../../libs/model/workloads/template.ts';
import { endOf } from '../../../../libs/model/workloads/workload.ts';
import type { Term } from '../../../../libs/transport/manager/term.ts';
import type { Transaction } from '../../../../libs/transport/store/operations.ts';
import { ensure } from '../../reconcile/ensure.ts';
import { type ReconcileResult, startReconciler } from '../../reconcile/reconciler.ts';
import { whyNotReady } from '../../workloads/deployments/progress.ts';
import type { AppContext } from '../apps/app-context.ts';
import { commandJob, deploymentFor } from '../apps/pod-templates.ts';
import { describeJobFailure, describePodFailure } from './failure-messages.ts';
import { inPhase, reasonNotToDeploy } from './release-policy.ts';

/** An app and its releases, as one reconcile sees them. `current` is the release that serves. */
interface AppState {
  readonly context: AppContext;
  readonly app: App;
  readonly releases: readonly Release[];
  readonly current: Release | undefined;
}

const update = (release: Release, changes: Parameters<typeof withReleaseStatus>[1]): Transaction => [
  putObject(withReleaseStatus(release, changes)),
];

function processesOf(release: Release | undefined): string[] {
  return Object.keys(release?.status?.build?.processes ?? {}).filter((process) => process !== RELEASE_STEP);
}

function deploymentOf({ context, app }: AppState, process: string): Deployment | undefined {
  return context.sibling(app, kinds.Deployment, appNames.deployment(metaOf(app).name, process));
}

function isAutoscaled({ context }: AppState, deployment: Deployment): boolean {
  const { namespace, name } = metaOf(deployment);
  return [...context.informer(kinds.HorizontalPodAutoscaler).items.values()].some(
    ({ metadata, spec }) => metadata?.namespace === namespace && spec?.scaleTargetRef?.name === name,
  );
}

/** The writes that make the app's Deployments run this release. */
function ensureDeployments(state: AppState, release: Release | undefined): Transaction {
  if (release === undefined) return [];
  return processesOf(release).flatMap((process) => {
    const wanted = deploymentFor(state.app, release, process);
    const existing = deploymentOf(state, process);
    if (wanted.spec && existing && isAutoscaled(state, existing)) wanted.spec.replicas = existing.spec?.replicas;
    return ensure(wanted, existing, state.app);
  });
}

/** Runs the current release and removes everything else. After a failed rollout, this is the revert. */
function keepCurrentRelease(state: AppState): ReconcileResult<App> {
  const { context, app, current } = state;
  const wanted = new Set(processesOf(current));
  const isStray = ({ spec }: Deployment): boolean => !wanted.has(spec?.selector?.matchLabels[PROCESS_LABEL] ?? '');
  const strays = context.deploymentsOf(app).filter(isStray);
  const abandoned = state.releases.flatMap((release) => {
    const job =
      phaseOf(release) === 'Cancelled' && context.sibling(app, kinds.Job, appNames.releaseJob(metaOf(release).name));
    return job && isOwnedBy(job, release) && !endOf(job) ? [job] : [];
  });
  const removals = [...strays, ...abandoned].map(removeObject);
  return {
    transactions: [removals.length > 0 ? removals : ensureDeployments(state, current)],
    next: withAppStatus(app, { currentRelease: current ? numberOf(current) : 0 }),
  };
}

function fail(release: Release, reason: string, message: string): ReconcileResult<App> {
  return {
    transactions: [update(release, { phase: 'Failed', reason, message })],
    events: [{ type: 'Warning', reason: 'DeployError', message: `v${numberOf(release)}: ${message}` }],
  };
}

/** A rollback skips the release step, since an old migration should not run on a newer database. */
function releaseCommandOf({ spec, status }: Release): string | undefined {
  return spec?.cause === 'rollback' ? undefined : own(status?.build?.processes ?? {}, RELEASE_STEP);
}

function runReleaseStep(state: AppState, release: Release): ReconcileResult<App> {
  const { context, app } = state;
  const name = appNames.releaseJob(metaOf(release).name);
  const job = context.sibling(app, kinds.Job, name);
  if (job === undefined || !isOwnedBy(job, release)) {
    const command = releaseCommandOf(release) ?? '';
    const options = { name, process: RELEASE_STEP, command, deadlineMs: context.settings.buildDeadline };
    return { transactions: [ensure(commandJob(app, release, options), job, release)] };
  }
  const failure = describeJobFailure(job, context.pods);
  if (failure) return fail(release, 'ReleaseStepFailed', `the release step ${failure}`);
  return endOf(job) ? { transactions: [update(release, { prepared: true })] } : keepCurrentRelease(state);
}

/** A container's first restart is at once, so one that is backing off has ended twice. */
function isCrashing({ status }: PodRecord): boolean {
  const containers = [...(status?.initContainerStatuses ?? []), ...(status?.containerStatuses ?? [])];
  return containers.some(({ state }) => state?.waiting?.reason === 'CrashLoopBackOff');
}

function rolloutOf(state: AppState, release: Release, process: string): { done?: boolean; failure?: string } {
  const deployment = deploymentOf(state, process);
  const status = deployment?.status;
  if (deployment === undefined || status?.observedGeneration !== metaOf(deployment).generation) return {};
  const pods = [...state.context.pods.ownedBy(metaOf(deployment).uid).values()].filter(
    (pod) => pod.labels[RELEASE_LABEL] === String(numberOf(release)) && !isTerminating(pod),
  );
  const crashing = pods.find(isCrashing);
  if (crashing) return { failure: `${process} keeps ending: it ${describePodFailure(crashing) ?? 'exited'}` };
  if (status.currentRevision === templateHash(deployment)) return { done: true };
  const progress = findCondition(status.conditions, 'Progressing');
  if (progress?.status !== 'False') return {};
  const stuck = pods.find((pod) => !isReady(pod.status));
  const hint = process === WEB && stuck && whyNotReady(stuck) === '' ? '; does it listen on $PORT?' : '';
  return { failure: `${process} did not get ready: ${progress.message}${hint}` };
}

/** A rollback also restores the app's config, unless someone has changed the config meanwhile. */
function restoreConfig({ context, app }: AppState, release: Release): Transaction {
  const config = context.sibling(app, kinds.Secret, appNames.config(metaOf(app).name));
  const { data } = context.sibling(app, kinds.Secret, metaOf(release).name) ?? {};
  if (release.spec?.cause !== 'rollback' || !config || !data) return [];
  if (String(revisionOf(config)) !== release.spec.configVersion || !describeConfigChange(config.data, data)) return [];
  const restored = { ...config, data };
  return [putObject(restored)];
}

function rollOut(state: AppState, release: Release): ReconcileResult<App> {
  const writes = ensureDeployments(state, release);
  if (writes.length > 0) return { transactions: [writes] };
  const rollouts = processesOf(release).map((process) => rolloutOf(state, release, process));
  const failure = rollouts.find((each) => each.failure)?.failure;
  if (failure) return fail(release, 'NotReady', failure);
  if (!rollouts.every(({ done }) => done)) return {};
  const promotion = [
    ...update(release, { phase: 'Deployed', deployTime: timestamp() }),
    ...(state.current ? update(state.current, { phase: 'Superseded' }) : []),
    ...restoreConfig(state, release),
    putObject(withAppStatus(state.app, { currentRelease: numberOf(release) })),
  ];
  const message = `v${numberOf(release)} is healthy and serving`;
  return { transactions: [promotion], events: [{ type: 'Normal', reason: 'Deployed', message }] };
}

function decide(state: AppState, deploying: Release | undefined): ReconcileResult<App> {
  const { releases } = state;
  const next = releases.findLast((release) => phaseOf(release) === 'Built' && isUnderWay(release));
  if (deploying) {
    if (!deploying.status?.prepared) return runReleaseStep(state, deploying);
    // Someone who is rolling back should not have to wait for the bad release to time out.
    const rollback = releases.find((each) => phaseOf(each) === 'Built' && each.spec?.cause === 'rollback');
    if (rollback === undefined) return rollOut(state, deploying);
    const message = `the rollback v${numberOf(rollback)} took its place`;
    return { transactions: [update(deploying, { phase: 'Cancelled', reason: 'Overtaken', message })] };
  }
  if (next === undefined) return keepCurrentRelease(state);
  const start = { phase: 'Deploying', prepared: releaseCommandOf(next) === undefined };
  return { transactions: [update(next, reasonNotToDeploy(next, releases, Date.now()) ?? start)] };
}

function reconcile(context: AppContext, app: App): ReconcileResult<App> {
  // Pods made before the sizing controller has set the app's allocation would have no limits.
  if (!app.status?.allocation) return {};
  const releases = context.releasesOf(app);
  const state = { context, app, releases, current: inPhase(releases, 'Deployed') };
  const deploying = inPhase(releases, 'Deploying');
  try {
    return decide(state, deploying);
  } catch (error) {
    if (!hasCode(error, 'FailedPrecondition')) throw error;
    if (deploying) return fail(deploying, 'Refused', error.message);
    return { events: [{ type: 'Warning', reason: 'DeployError', message: error.message }] };
  }
}

/** Takes one release of an app at a time from Built to Deployed or Failed, and writes the app's Deployments. */
export function startDeployController(term: Term, context: AppContext): void {
  const queue = startReconciler(term, context, { kind: kinds.App, reconcile: (app) => reconcile(context, app) });
  context.requeueOn(queue, kinds.Release, kinds.Deployment, kinds.Job);
  context.pods.onChange((_key, pod) => {
    const name = pod && own(pod.labels, APP_LABEL);
    if (pod && name && isCrashing(pod)) queue.add(keyOf({ namespace: pod.metadata.namespace, name }));
  }, term.signal);
}
