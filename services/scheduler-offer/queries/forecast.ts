import { setImmediate as yieldToEventLoop } from 'node:timers/promises';
import { create } from '@bufbuild/protobuf';
import { NodeSchema } from '../../../gen/berth/v1/cluster_pb.ts';
import { type Forecast, ForecastSchema } from '../../../gen/berth/v1/cluster_service_pb.ts';
import { PodSchema } from '../../../gen/berth/v1/pod_pb.ts';
import { PriorityClassSchema } from '../../../gen/berth/v1/scheduling_pb.ts';
import { BerthError } from '../../../libs/basics/errors/berth-error.ts';
import { explainWait } from '../../../libs/decisions/placement/explain/why.ts';
import { toPlacementNode } from '../../../libs/decisions/placement/node.ts';
import { appName, appOf, gateMessage, prioritiesFrom, workloadOf } from '../../../libs/decisions/placement/pod.ts';
import { objectsOf, type PreviewInput, preview } from '../../../libs/decisions/placement/preview/preview.ts';
import type { ExistingPod } from '../../../libs/decisions/placement/preview/preview-cluster.ts';
import type { Scheduler } from '../../../libs/decisions/placement/scheduler.ts';
import { isLost } from '../../../libs/model/pods/pod-marks.ts';
import { isFinal, isTerminating } from '../../../libs/model/pods/pod-record.ts';
import { type AnyObject, kindOf } from '../../../libs/model/resources/kinds.ts';
import { keyOf, metaOf } from '../../../libs/model/resources/metadata.ts';
import { hashOfTemplate } from '../../../libs/model/workloads/template.ts';
import { isWorkload } from '../../../libs/model/workloads/workload.ts';
import type { ClusterScheduler } from '../scheduling/cluster-scheduler.ts';

/** How long a forecast runs before it yields to real scheduling. */
const SLICE_MS = 10;

/** The pods that the objects own or name, as they would be after the apply, and all that are about to exit. */
function findExistingPods(objects: readonly AnyObject[], scratch: Scheduler, live: ClusterScheduler): ExistingPod[] {
  const named = new Map(objectsOf(objects, PodSchema).map((pod) => [keyOf(metaOf(pod)), pod]));
  const apps = new Set(
    objects.filter(isWorkload).map((each) => appName(metaOf(each).namespace, kindOf(each).name, metaOf(each).name)),
  );
  const existingPods: ExistingPod[] = [];
  for (const record of live.caches.pods.pods.values()) {
    const given = named.get(record.key);
    if (isFinal(record.status) || isLost(record)) continue;
    if (!given && !isTerminating(record) && !apps.has(appOf(record.metadata, record.labels))) continue;
    let pod = live.sync.describe(record);
    if (given?.spec) {
      pod = { ...pod, spec: given.spec, labels: metaOf(given).labels };
      if (record.node !== '') scratch.markBound(pod, record.node);
      else if (gateMessage(pod.spec) === undefined) scratch.submit(pod);
    }
    const revision = hashOfTemplate(record.stored.template);
    existingPods.push({ pod, revision, createdAt: record.metadata.creationTimestamp });
  }
  return existingPods;
}

/** Synchronous, so that the copy shows the cluster at one moment. */
function captureInput(objects: readonly AnyObject[], live: ClusterScheduler): PreviewInput {
  const { offers, pods, priorityClasses } = live.caches;
  const scheduler = live.scheduler.clone();
  for (const node of objectsOf(objects, NodeSchema)) {
    scheduler.state.setNode(toPlacementNode(node, offers.usable(metaOf(node).name)));
  }
  const classes = [...priorityClasses.items.values(), ...objectsOf(objects, PriorityClassSchema)];
  return {
    scheduler,
    objects,
    existingPods: findExistingPods(objects, scheduler, live),
    newPods: objectsOf(objects, PodSchema).filter((pod) => !pods.pods.has(keyOf(metaOf(pod)))),
    priorities: prioritiesFrom(new Map(classes.map((each) => [metaOf(each).name, each])).values()),
  };
}

function* runForecast(input: PreviewInput): Generator<void, Forecast> {
  const { placed, pending, stopped, warnings, replicas } = yield* preview(input);
  const waiting = [];
  for (const { pods, obstacle } of pending) {
    const why = explainWait(input.scheduler.state, pods[0], obstacle);
    waiting.push({ pods: pods.map(({ key }) => key), workload: workloadOf(pods[0].app), why });
    yield;
  }
  return create(ForecastSchema, {
    placed: placed.map(({ pod, node }) => ({
      pod: pod.key,
      workload: workloadOf(pod.app),
      node,
      replicaNodes: pod.replicaNodes?.slice(),
    })),
    replicas,
    pending: waiting,
    stopped: stopped.map(({ pod, node, reason }) => ({ pod: pod.key, workload: workloadOf(pod.app), node, reason })),
    warnings: warnings.map(({ app, message }) => `${workloadOf(app)}: ${message}`),
  });
}

/** Runs `work` to its end, and yields to the event loop every SLICE_MS. */
export async function inSlices<Result>(work: Generator<void, Result>, signal: AbortSignal): Promise<Result> {
  while (!signal.aborted) {
    for (const startMs = performance.now(); performance.now() - startMs < SLICE_MS; ) {
      const next = work.next();
      if (next.done) return next.value;
    }
    await yieldToEventLoop();
  }
  throw new BerthError('Cancelled', 'the caller stopped waiting for the plan');
}

/** Where the pods of some admitted objects would go. It works on a copy, and changes nothing. */
export function forecast(
  objects: readonly AnyObject[],
  live: ClusterScheduler,
  signal: AbortSignal,
): Promise<Forecast> {
  return inSlices(runForecast(captureInput(objects, live)), signal);
}
