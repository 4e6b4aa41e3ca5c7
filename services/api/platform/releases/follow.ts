import { create } from '@bufbuild/protobuf';
import type { App, Release } from '../../../../gen/berth/v1/app_pb.ts';
import { LogsRequestSchema } from '../../../../gen/berth/v1/pod_service_pb.ts';
import { createScope, settlesWithin } from '../../../../libs/basics/async/wait.ts';
import { createWakeup } from '../../../../libs/basics/async/wakeup.ts';
import { BerthError, messageOf } from '../../../../libs/basics/errors/berth-error.ts';
import { appNames, RELEASE_LABEL, RELEASE_STEP, WEB } from '../../../../libs/model/apps/names.ts';
import { isBeingBuilt, isUnderWay, numberOf, phaseOf } from '../../../../libs/model/apps/releases.ts';
import { HEALTHY } from '../../../../libs/model/health/health.ts';
import { isLost, whyUnplaced } from '../../../../libs/model/pods/pod-marks.ts';
import { holdsCapacity, isTerminating, type PodRecord } from '../../../../libs/model/pods/pod-record.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { keyOf, metaOf, siblingKey } from '../../../../libs/model/resources/metadata.ts';
import type { Platform } from '../context.ts';
import { urlsOf } from './urls.ts';

const KEEP_ALIVE_MS = 10_000;
/** How much of a failed process's output is shown. */
const TAIL_BYTES = 2_048;
/** How long to wait for that output. */
const TAIL_WAIT_MS = 2_000;

const heading = (text: string): Uint8Array => Buffer.from(`-----> ${text}\n`);

/** The container whose log explains the pod: the main one, or else the init container that failed. */
function containerToShow({ status }: PodRecord): string | undefined {
  const main = status?.containerStatuses[0];
  if (main?.state?.running || main?.state?.terminated || main?.lastState?.terminated) return main.name;
  return status?.initContainerStatuses.find(
    ({ state, lastState }) => (state?.terminated ?? lastState?.terminated)?.exitCode,
  )?.name;
}

export function whyWaiting(pod: PodRecord | undefined): string {
  const { initContainerStatuses = [], containerStatuses = [] } = pod?.status ?? {};
  const stuck = [...initContainerStatuses, ...containerStatuses].find(({ state }) => state?.waiting?.message);
  const cause = (pod && whyUnplaced(pod)) ?? stuck?.state?.waiting?.message;
  return cause ? `: ${cause}` : '';
}

/** Reads the release and its pods from api's caches, and waits for them to change. */
async function watchRelease({ caches }: Platform, app: App, number: number, signal: AbortSignal) {
  const name = appNames.release(metaOf(app).name, number);
  const [pods, releases, jobs, deployments] = await Promise.all([
    caches.pods(),
    caches.informer(kinds.Release),
    caches.informer(kinds.Job),
    caches.informer(kinds.Deployment),
  ]);
  const wakeup = createWakeup();
  const prefix = siblingKey(app, '');
  const wakeIfOwn = (key: string): void => void (key.startsWith(prefix) && wakeup.notify());
  for (const cache of [pods, releases, jobs, deployments]) cache.onChange(wakeIfOwn, signal);
  function podsOf(owners: typeof jobs | typeof deployments, owner: string): PodRecord[] {
    const uid = owners.items.get(prefix + owner)?.metadata?.uid ?? '';
    return [...pods.ownedBy(uid).values()].filter(({ labels }) => labels[RELEASE_LABEL] === String(number));
  }
  return {
    name,
    release(): Release {
      const found = releases.items.get(siblingKey(app, name));
      if (found === undefined) throw new BerthError('NotFound', `${metaOf(app).name} has no release v${number}`);
      return found;
    },
    podsOfJob: (job: string) => podsOf(jobs, job),
    podsOfProcess: (type: string) => podsOf(deployments, appNames.deployment(metaOf(app).name, type)),
    async changed(timeoutMs: number): Promise<void> {
      await wakeup.wait(signal, timeoutMs);
      if (signal.aborted) throw new BerthError('Cancelled', 'nobody is following the release');
    },
  };
}

type ReleaseWatch = Awaited<ReturnType<typeof watchRelease>>;

/** Waits for `done`, and yields a line every ten seconds that says what it waits for. */
async function* waitWithKeepAlive(
  watched: ReleaseWatch,
  done: () => boolean,
  waiting: () => string,
): AsyncIterable<Uint8Array> {
  for (let dueMs = performance.now() + KEEP_ALIVE_MS; !done(); await watched.changed(dueMs - performance.now())) {
    if (performance.now() < dueMs) continue;
    dueMs = performance.now() + KEEP_ALIVE_MS;
    yield Buffer.from(`Waiting for ${waiting()}\n`);
  }
}

async function* outputOf({ podLogs }: Platform, pod: PodRecord, signal: AbortSignal): AsyncIterable<Uint8Array> {
  const { namespace, name } = pod.metadata;
  const request = create(LogsRequestSchema, { namespace, name, container: containerToShow(pod), follow: true });
  let ending = '\n';
  try {
    for await (const { data } of podLogs(request, { caller: undefined, signal })) {
      if (!data?.length) continue;
      ending = String.fromCharCode(data.at(-1) ?? 0);
      yield data;
    }
  } catch (error) {
    if (!signal.aborted) yield Buffer.from(`(the output of ${name} cannot be read: ${messageOf(error)})\n`);
  }
  if (ending !== '\n') yield Buffer.from('\n');
}

/** Keeps the end of each process's log. It reads during the rollout, since a revert removes the pods. */
function collectLogTails(platform: Platform, watched: ReleaseWatch, signal: AbortSignal) {
  const tails = new Map<string, Buffer>();
  const reads: Promise<void>[] = [];
  async function read(process: string, pod: PodRecord): Promise<void> {
    tails.set(process, Buffer.alloc(0));
    for await (const data of outputOf(platform, pod, signal)) {
      tails.set(process, Buffer.concat([tails.get(process) ?? Buffer.alloc(0), data]).subarray(-TAIL_BYTES));
    }
  }
  return {
    async tails(): Promise<ReadonlyMap<string, Buffer>> {
      await settlesWithin(TAIL_WAIT_MS, Promise.all(reads));
      return tails;
    },
    startReading(): void {
      for (const process of Object.keys(watched.release().status?.build?.processes ?? {})) {
        const pod = watched.podsOfProcess(process).find(containerToShow);
        if (pod && !tails.has(process)) reads.push(read(process, pod));
      }
    },
  };
}

async function* summaryOf(platform: Platform, requested: App, release: Release): AsyncIterable<Uint8Array> {
  const app = (await platform.store.getObject(kinds.App, keyOf(metaOf(requested)))) ?? requested;
  const { name } = metaOf(app);
  const version = `v${numberOf(release)}`;
  const { message = '', build } = release.status ?? {};
  const phase = phaseOf(release);
  if (phase === 'Deployed' || phase === 'Superseded') {
    const [url] = Object.hasOwn(build?.processes ?? {}, WEB) ? await urlsOf(platform, app) : [];
    yield heading(`Deployed ${version}${url ? `: ${url}` : ''}`);
    for (const condition of app.status?.conditions ?? []) {
      if (condition.status === 'False' && condition.type !== HEALTHY)
        yield Buffer.from(`warning: ${condition.message}\n`);
    }
  } else if (phase === 'Built') {
    const advice = `To deploy it: berth app deploy ${version} -a ${name}`;
    yield heading(`Built ${version}, and did not deploy it: ${message}. ${advice}`);
  } else {
    const serving = app.status?.currentRelease ? `; v${app.status.currentRelease} keeps serving` : '';
    yield heading(`${version} ${phase === 'Failed' ? 'failed' : 'was cancelled'}${serving}`);
  }
}

/** Yields the release's progress as text (build, release step, rollout), and then the settled Release. */
export async function* followRelease(
  platform: Platform,
  app: App,
  number: number,
  parent: AbortSignal,
): AsyncIterable<Uint8Array | Release> {
  const scope = createScope(parent);
  const { signal } = scope;
  try {
    const watched = await watchRelease(platform, app, number, signal);
    const { name, release } = watched;

    async function* jobOutput(job: string, what: string, isOver: () => boolean): AsyncIterable<Uint8Array> {
      const pod = (): PodRecord | undefined => watched.podsOfJob(job)[0];
      const hasOutput = (found = pod()): boolean => Boolean(found && containerToShow(found));
      // A quick pod may report its result before its node has reported the pod's status.
      const mayStillStart = (found = pod()): boolean =>
        found !== undefined && holdsCapacity(found) && !isTerminating(found) && !isLost(found);
      const isAbandoned = (): boolean => isOver() && (!mayStillStart() || phaseOf(release()) === 'Cancelled');
      const isDecided = (): boolean => hasOutput() || isAbandoned();
      yield* waitWithKeepAlive(watched, isDecided, () => `${what} to start${whyWaiting(pod())}`);
      const started = pod();
      if (started && hasOutput(started)) yield* outputOf(platform, started, signal);
      yield* waitWithKeepAlive(watched, isOver, () => `${what} to end`);
    }

    const { basedOn, source, cause } = release().spec ?? {};
    if (!basedOn && !source?.image) {
      yield heading(`Building ${name}`);
      yield* jobOutput(appNames.buildJob(name), 'the build', () => !isBeingBuilt(release()));
    }
    const hasLeftQueue = (): boolean => phaseOf(release()) !== 'Built' || !isUnderWay(release());
    yield* waitWithKeepAlive(watched, hasLeftQueue, () => 'an earlier release');

    const releaseJob = appNames.releaseJob(name);
    const isPrepared = (): boolean => !isUnderWay(release()) || Boolean(release().status?.prepared);
    const hasStep = cause !== 'rollback' && Object.hasOwn(release().status?.build?.processes ?? {}, RELEASE_STEP);
    if (hasStep && (!isPrepared() || watched.podsOfJob(releaseJob).length > 0)) {
      yield heading('Running the release step');
      yield* jobOutput(releaseJob, 'the release step', isPrepared);
    }

    if (isUnderWay(release())) {
      yield heading(`Starting ${name}`);
      const { tails, startReading } = collectLogTails(platform, watched, signal);
      const isSettled = (): boolean => {
        startReading();
        return !isUnderWay(release());
      };
      const waiting = (): string => `its processes to get ready${whyWaiting(watched.podsOfProcess(WEB)[0])}`;
      yield* waitWithKeepAlive(watched, isSettled, waiting);
      for (const [process, tail] of phaseOf(release()) === 'Failed' ? await tails() : []) {
        if (tail.length > 0)
          yield* [heading(`The last output of ${process}`), Buffer.from(`${tail.toString().trimEnd()}\n`)];
      }
    }
    yield* summaryOf(platform, app, release());
    yield release();
  } finally {
    scope.abort();
  }
}
