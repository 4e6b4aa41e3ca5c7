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
  isOwnedBy,
  isUnderWay,
  numberOf,
  phaseOf,
  withAppStatus,
  withReleaseStatus,
} from '../../../../libs/model/apps/releases.ts';
import { isTerminating, type PodRecord } from '../../../../libs/model/pods/pod-record.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { findCondition, keyOf, metaOf, own, revisionOf, timestamp } from '../../../../libs/model/resources/metadata.ts';
import { putObject, removeObject } from '../../../../libs/model/resources/object-operations.ts';
import { templateHash } from '../../../../libs/model/workloads/template.ts';
import type { Term } from '../../../../libs/transport/manager/term.ts';
import type { Transaction } from '../../../../libs/transport/store/operations.ts';
import { ensure } from '../../reconcile/ensure.ts';
import { type Outcome, startReconciler } from '../../reconcile/reconciler.ts';
import { endOf } from '../../workloads/jobs/job-status.ts';
import type { PlatformContext } from '../apps/app-context.ts';
import { commandJob, deploymentFor } from '../apps/pod-templates.ts';
import { failureOf, mishapOf } from './failure-messages.ts';
import { inPhase, reasonToRest } from './release-policy.ts';

/** One app at one moment. */
interface Scene {
  readonly context: PlatformContext;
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

function deploymentOf({ context, app }: Scene, process: string): Deployment | undefined {
  return context.beside(app, kinds.Deployment, appNames.deployment(metaOf(app).name, process));
}

function isAutoscaled({ context }: Scene, deployment: Deployment): boolean {
  const { namespace, name } = metaOf(deployment);
  return [...context.informer(kinds.HorizontalPodAutoscaler).items.values()].some(
    ({ metadata, spec }) => metadata?.namespace === namespace && spec?.scaleTargetRef?.name === name,
  );
}

/** The writes that have the release's processes running. */
function run(scene: Scene, release: Release | undefined): Transaction {
  return processesOf(release).flatMap((process) => {
    if (release === undefined) return [];
    const wanted = deploymentFor(scene.app, release, process);
    const existing = deploymentOf(scene, process);
    if (wanted.spec && existing && isAutoscaled(scene, existing)) wanted.spec.replicas = existing.spec?.replicas;
    return ensure(wanted, existing, scene.app);
  });
}

/** Has the release that serves, and nothing else, running. After a failed rollout this is the revert. */
function settle(scene: Scene): Outcome<App> {
  const { context, app, current } = scene;
  const wanted = new Set(processesOf(current));
  const isStray = ({ spec }: Deployment): boolean => !wanted.has(spec?.selector?.matchLabels[PROCESS_LABEL] ?? '');
  const strays = context.ownedBy(kinds.Deployment, app).filter(isStray);
  const abandoned = scene.releases.flatMap((release) => {
    const job =
      phaseOf(release) === 'Cancelled' && context.beside(app, kinds.Job, appNames.releaseJob(metaOf(release).name));
    return job && isOwnedBy(job, release) && !endOf(job) ? [job] : [];
  });
  const removals = [...strays, ...abandoned].map(removeObject);
  return {
    transactions: [removals.length > 0 ? removals : run(scene, current)],
    next: withAppStatus(app, { currentRelease: current ? numberOf(current) : 0 }),
  };
}

function fail(release: Release, reason: string, message: string): Outcome<App> {
  return {
    transactions: [update(release, { phase: 'Failed', reason, message })],
    notices: [{ type: 'Warning', reason: 'DeployError', message: `v${numberOf(release)}: ${message}` }],
  };
}

/** A rollback skips the step: an old migration should not run on a newer database. */
function releaseCommandOf({ spec, status }: Release): string | undefined {
  return spec?.cause === 'rollback' ? undefined : own(status?.build?.processes ?? {}, RELEASE_STEP);
}

function prepare(scene: Scene, release: Release): Outcome<App> {
  const { context, app } = scene;
  const name = appNames.releaseJob(metaOf(release).name);
  const job = context.beside(app, kinds.Job, name);
  if (job === undefined || !isOwnedBy(job, release)) {
    const command = releaseCommandOf(release) ?? '';
    const terms = { name, process: RELEASE_STEP, command, deadlineMs: context.settings.buildDeadline };
    return { transactions: [ensure(commandJob(app, release, terms), job, release)] };
  }
  const failure = failureOf(job, context.pods);
  if (failure) return fail(release, 'ReleaseStepFailed', `the release step ${failure}`);
  return endOf(job) ? { transactions: [update(release, { prepared: true })] } : settle(scene);
}

/** A container's first restart is at once, so one that is backing off has ended twice. */
function isCrashing({ status }: PodRecord): boolean {
  const containers = [...(status?.initContainerStatuses ?? []), ...(status?.containerStatuses ?? [])];
  return containers.some(({ state }) => state?.waiting?.reason === 'CrashLoopBackOff');
}

/** True once it is rolled out, or why it will not be. */
function verdictOn(scene: Scene, release: Release, process: string): boolean | string {
  const deployment = deploymentOf(scene, process);
  const status = deployment?.status;
  if (deployment === undefined || status?.observedGeneration !== metaOf(deployment).generation) return false;
  const crashing = [...scene.context.pods.ownedBy(metaOf(deployment).uid).values()].find(
    (pod) => pod.labels[RELEASE_LABEL] === String(numberOf(release)) && !isTerminating(pod) && isCrashing(pod),
  );
  if (crashing) return `${process} keeps ending: it ${mishapOf(crashing) ?? 'exited'}`;
  if (status.currentRevision === templateHash(deployment)) return true;
  const progress = findCondition(status.conditions, 'Progressing');
  if (progress?.status !== 'False') return false;
  const isSilent = process === WEB && progress.message.endsWith('is not ready');
  return `${process} did not get ready: ${progress.message}${isSilent ? '; does it listen on $PORT?' : ''}`;
}

/** A rollback takes the app's config back too, unless someone has changed that meanwhile. */
function restoreConfig({ context, app }: Scene, release: Release): Transaction {
  const config = context.beside(app, kinds.Secret, appNames.config(metaOf(app).name));
  const { data } = context.beside(app, kinds.Secret, metaOf(release).name) ?? {};
  if (release.spec?.cause !== 'rollback' || !config || !data) return [];
  if (String(revisionOf(config)) !== release.spec.configVersion || !describeConfigChange(config.data, data)) return [];
  const restored = { ...config, data };
  return [putObject(restored)];
}

function roll(scene: Scene, release: Release): Outcome<App> {
  const writes = run(scene, release);
  if (writes.length > 0) return { transactions: [writes] };
  const verdicts = processesOf(release).map((process) => verdictOn(scene, release, process));
  const trouble = verdicts.find((verdict) => typeof verdict === 'string');
  if (trouble) return fail(release, 'NotReady', trouble);
  if (verdicts.includes(false)) return {};
  const promotion = [
    ...update(release, { phase: 'Deployed', deployTime: timestamp() }),
    ...(scene.current ? update(scene.current, { phase: 'Superseded' }) : []),
    ...restoreConfig(scene, release),
    putObject(withAppStatus(scene.app, { currentRelease: numberOf(release) })),
  ];
  const message = `v${numberOf(release)} is healthy and serving`;
  return { transactions: [promotion], notices: [{ type: 'Normal', reason: 'Deployed', message }] };
}

function decide(scene: Scene, deploying: Release | undefined): Outcome<App> {
  const { releases } = scene;
  const next = releases.findLast((release) => phaseOf(release) === 'Built' && isUnderWay(release));
  if (deploying) {
    if (!deploying.status?.prepared) return prepare(scene, deploying);
    // Someone who is rolling back should not have to wait for the bad release to time out.
    const rollback = releases.find((each) => phaseOf(each) === 'Built' && each.spec?.cause === 'rollback');
    if (rollback === undefined) return roll(scene, deploying);
    const message = `the rollback v${numberOf(rollback)} took its place`;
    return { transactions: [update(deploying, { phase: 'Cancelled', reason: 'Overtaken', message })] };
  }
  if (next === undefined) return settle(scene);
  const start = { phase: 'Deploying', prepared: releaseCommandOf(next) === undefined };
  return { transactions: [update(next, reasonToRest(next, releases, Date.now()) ?? start)] };
}

function reconcile(context: PlatformContext, app: App): Outcome<App> {
  // Pods made before the allocator has sized the app would have no limits.
  if (!app.status?.allocation) return {};
  const releases = context.releasesOf(app);
  const scene = { context, app, releases, current: inPhase(releases, 'Deployed') };
  const deploying = inPhase(releases, 'Deploying');
  try {
    return decide(scene, deploying);
  } catch (error) {
    if (!hasCode(error, 'FailedPrecondition')) throw error;
    if (deploying) return fail(deploying, 'Refused', error.message);
    return { notices: [{ type: 'Warning', reason: 'DeployError', message: error.message }] };
  }
}

/** Takes one release of an app at a time from Built to Deployed or Failed, and keeps its Deployments as they should be. */
export function startDeployer(term: Term, context: PlatformContext): void {
  const queue = startReconciler(term, context, { kind: kinds.App, reconcile: (app) => reconcile(context, app) });
  context.requeueOn(queue, kinds.Release, kinds.Deployment, kinds.Job);
  context.pods.onChange((_key, pod) => {
    const name = pod && own(pod.labels, APP_LABEL);
    if (pod && name && isCrashing(pod)) queue.add(keyOf({ namespace: pod.metadata.namespace, name }));
  }, term.signal);
}
