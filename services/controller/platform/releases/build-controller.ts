import type { App, Release } from '../../../../gen/berth/v1/app_pb.ts';
import type { Node } from '../../../../gen/berth/v1/cluster_pb.ts';
import type { Job } from '../../../../gen/berth/v1/workload_pb.ts';
import { hasCode } from '../../../../libs/basics/errors/berth-error.ts';
import type { BuildSpec, ImageBuildSpec } from '../../../../libs/model/apps/build-spec.ts';
import { appNames, appPath } from '../../../../libs/model/apps/names.ts';
import { isBeingBuilt, numberOf, phaseOf, withReleaseStatus } from '../../../../libs/model/apps/releases.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { controllerOf, findCondition, isOwnedBy, keyOf, metaOf } from '../../../../libs/model/resources/metadata.ts';
import { removeObject } from '../../../../libs/model/resources/object-operations.ts';
import { parseAmount } from '../../../../libs/model/resources/quantity.ts';
import { endOf } from '../../../../libs/model/workloads/workload.ts';
import type { Term } from '../../../../libs/transport/manager/term.ts';
import { ensure } from '../../reconcile/ensure.ts';
import { type ReconcileResult, startReconciler } from '../../reconcile/reconciler.ts';
import { type AppContext, accessSecret } from '../apps/app-context.ts';
import { buildJob } from '../apps/pod-templates.ts';
import { describeJobFailure } from './failure-messages.ts';

/** How soon to retry when an App, its allocation or api's address has not reached the caches yet. */
const FEED_LAG_MS = 100;
/** On a build's Job: the image it makes, and the node it makes it on. */
const IMAGE_ANNOTATION = 'berth/image';
const NODE_ANNOTATION = 'berth/image-node';
const LOOPBACK_URL = /^https?:\/\/(127\.[\d.]+|localhost|\[::1\])(:|$)/;

function canBuildImages({ spec, status }: Node): boolean {
  const open = !spec?.unschedulable && !spec?.taints.some(({ effect }) => effect !== 'PreferNoSchedule');
  const ready = findCondition(status?.conditions, 'Ready')?.status === 'True';
  return open && ready && Boolean(status?.nodeInfo?.containerRuntimeSocket);
}

/** The same node for an app each time, while the nodes stay the same, since its engine caches the app's layers. */
function imageNodeFor(context: AppContext, app: App): Node | undefined {
  const nodes = [...context.informer(kinds.Node).items.values()].filter(canBuildImages);
  nodes.sort((a, b) => metaOf(a).name.localeCompare(metaOf(b).name));
  return nodes[Number.parseInt(metaOf(app).uid.slice(0, 8), 16) % nodes.length];
}

function imageSpec({ settings }: AppContext, app: App, release: Release, node: Node): ImageBuildSpec {
  const { memory = '0', cpu = '0' } = app.status?.allocation?.resources?.limits ?? {};
  // The tag has the uid, so an app that is deleted and made again never runs the earlier app's image.
  const tag = `v${numberOf(release)}-${metaOf(release).uid.slice(0, 8)}`;
  return {
    engineSocket: node.status?.nodeInfo?.containerRuntimeSocket ?? '',
    name: `${settings.buildRegistry || 'localhost/berth'}/${keyOf(metaOf(app))}:${tag}`,
    push: settings.buildRegistry !== '',
    memoryBytes: parseAmount('memory', memory),
    cpuMilli: parseAmount('cpu', cpu),
  };
}

function planJob(context: AppContext, app: App, release: Release): Job {
  const { settings } = context;
  const { source, buildpacks = [] } = release.spec ?? {};
  // Access to a node's container engine or its network amounts to root there, so a tenant's build gets neither.
  const trusted = !context.belongsToTenant(app);
  const node = trusted && source?.dockerfile && buildpacks.length === 0 ? imageNodeFor(context, app) : undefined;
  const spec: BuildSpec = {
    releasePath: `${appPath(metaOf(app).namespace, metaOf(app).name)}/releases/${numberOf(release)}`,
    sourceDigest: source?.digest ?? '',
    commit: source?.commit ?? '',
    buildpacks,
    debug: settings.debugBuild,
    image: node && imageSpec(context, app, release, node),
  };
  const image = node ? '' : settings.builderImage;
  const name = appNames.buildJob(metaOf(release).name);
  const deadlineMs = settings.buildDeadline;
  const job = buildJob(app, release, { name, spec, image, node: node?.metadata?.name, deadlineMs });
  if (node && spec.image) {
    const holder = spec.image.push ? '' : metaOf(node).name;
    Object.assign(metaOf(job).annotations, { [IMAGE_ANNOTATION]: spec.image.name, [NODE_ANNOTATION]: holder });
  }
  const pod = job.spec?.template?.spec;
  if (pod && image && trusted) pod.hostNetwork = context.apiUrls().every((url) => LOOPBACK_URL.test(url));
  return job;
}

function failed(release: Release, message: string): ReconcileResult<Release> {
  return {
    next: withReleaseStatus(release, { phase: 'Failed', reason: 'BuildFailed', message }),
    events: [{ type: 'Warning', reason: 'BuildFailed', message }],
  };
}

/** The Job's name comes from the release's, so after a crash it is found again rather than made twice. */
function startBuild(context: AppContext, release: Release, name: string): ReconcileResult<Release> {
  const app = context.sibling(release, kinds.App, release.spec?.app ?? '');
  if (!app || !isOwnedBy(release, app) || context.apiUrls().length === 0) return { requeueAfterMs: FEED_LAG_MS };
  if (!app.status?.allocation) return { requeueAfterMs: FEED_LAG_MS };
  const token = ensure(accessSecret(context, release, name), context.sibling(release, kinds.Secret, name), release);
  const job = ensure(planJob(context, app, release), context.sibling(release, kinds.Job, name), release);
  const events = [{ type: 'Normal' as const, reason: 'Created', message: `building in Job ${name}` }];
  return { transactions: [[...token, ...job]], events };
}

/** The builder reports to api, which stores the build or error in the release. Other ends are read from the Job. */
function watchBuild(context: AppContext, release: Release, job: Job): ReconcileResult<Release> {
  const { build, message } = release.status ?? {};
  if (message) return failed(release, message);
  if (build) {
    const { [IMAGE_ANNOTATION]: image = '', [NODE_ANNOTATION]: node = '' } = metaOf(job).annotations;
    if (!image && !build.slug) return failed(release, 'the build stored no slug');
    const made = image ? { image, node, slug: '' } : { runnerImage: context.settings.runnerImage };
    return {
      next: withReleaseStatus(release, { phase: 'Built', build: { ...build, ...made } }),
      events: [{ type: 'Normal', reason: 'Built', message: `built as ${build.language}` }],
    };
  }
  // If a report is stored but not yet in the cache, this write conflicts, so a report is never overwritten.
  if (endOf(job))
    return failed(release, `the build ${describeJobFailure(job, context.pods) ?? 'ended without a report'}`);
  const placed = [...context.pods.ownedBy(metaOf(job).uid).values()].some((pod) => pod.status?.hostIp);
  return placed ? { next: withReleaseStatus(release, { phase: 'Building' }) } : {};
}

function reconcile(context: AppContext, release: Release): ReconcileResult<Release> {
  const name = appNames.buildJob(metaOf(release).name);
  const job = context.sibling(release, kinds.Job, name);
  const ours = job && isOwnedBy(job, release) ? job : undefined;
  if (!isBeingBuilt(release)) {
    const cancelled = phaseOf(release) === 'Cancelled' && ours && !endOf(ours) && !release.status?.build;
    const token = context.sibling(release, kinds.Secret, name);
    const leftovers = [...(token && isOwnedBy(token, release) ? [token] : []), ...(cancelled ? [ours] : [])];
    return { transactions: [leftovers.map(removeObject)] };
  }
  if (ours) return watchBuild(context, release, ours);
  try {
    return startBuild(context, release, name);
  } catch (error) {
    if (!hasCode(error, 'FailedPrecondition')) throw error;
    return failed(release, error.message);
  }
}

/** Takes a release from Pending to Built or Failed, with one Job. The build's token is removed when the build ends. */
export function startBuildController(term: Term, context: AppContext): void {
  const queue = startReconciler(term, context, { kind: kinds.Release, reconcile: (each) => reconcile(context, each) });
  const jobs = context.informer(kinds.Job);
  const requeueOwner = (job: Job | undefined): void => {
    const owner = job && controllerOf(metaOf(job));
    if (job && owner?.kind === kinds.Release.name) queue.add(keyOf({ ...metaOf(job), name: owner.name }));
  };
  jobs.onChange((_key, next, previous) => requeueOwner(next ?? previous), term.signal);
  context.pods.onChange((_key, pod) => {
    const owner = pod && controllerOf(pod.metadata);
    if (pod && owner?.kind === kinds.Job.name)
      requeueOwner(jobs.items.get(keyOf({ ...pod.metadata, name: owner.name })));
  }, term.signal);
}
