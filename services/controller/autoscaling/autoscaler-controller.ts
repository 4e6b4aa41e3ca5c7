import { create, equals } from '@bufbuild/protobuf';
import {
  type AutoscalerSpec,
  type AutoscalerStatus,
  AutoscalerStatusSchema,
  type Deployment,
  type HorizontalPodAutoscaler,
  type StatefulSet,
} from '../../../gen/berth/v1/workload_pb.ts';
import { readPodUsage } from '../../../libs/model/nodes/usage.ts';
import { longRunningContainers } from '../../../libs/model/pods/demand.ts';
import { isFinal, isReady, isTerminating, type PodRecord } from '../../../libs/model/pods/pod-record.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { metaOf, timestamp, withCondition, withNextGeneration } from '../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../libs/model/resources/object-operations.ts';
import { parseMilli } from '../../../libs/model/resources/quantity.ts';
import { replicasOf } from '../../../libs/model/workloads/workload.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';
import type { ControllerContext } from '../context.ts';
import { startKeyQueue } from '../reconcile/key-queue.ts';
import { type PastRecommendation, type PodLoad, recommend, stabilize } from './recommendation.ts';

const NAME = 'autoscalers';
const WORKERS = 8;
const DEFAULT_DOWN_WINDOW_SECONDS = 300;

type Scalable = Deployment | StatefulSet;

/** What an autoscaler's metrics call for, before stabilization windows and replica limits apply. */
interface Reading {
  readonly replicas?: number;
  readonly utilizationPercent?: number;
  readonly problem?: string;
}

/** 0 unless every long-running container has a request. */
function cpuRequestMilli({ spec }: PodRecord): number {
  const requests = longRunningContainers(spec).map(({ resources }) =>
    parseMilli(resources?.requests.cpu ?? resources?.limits.cpu ?? '0'),
  );
  return requests.includes(0) ? 0 : requests.reduce((sum, milli) => sum + milli, 0);
}

function readMetrics({ metrics }: AutoscalerSpec, loads: readonly PodLoad[], current: number): Reading {
  let highest: Reading = {};
  for (const target of metrics.flatMap(({ resource }) => resource?.target ?? [])) {
    const recommendation = recommend(loads, target, current);
    if ('problem' in recommendation) return recommendation;
    if (recommendation.replicas >= (highest.replicas ?? 0)) highest = recommendation;
  }
  return highest;
}

function statusAfter(
  autoscaler: HorizontalPodAutoscaler,
  reading: Reading,
  current: number,
  desired: number,
): AutoscalerStatus {
  const status = autoscaler.status ?? create(AutoscalerStatusSchema);
  const { problem, replicas = desired } = reading;
  const active = problem
    ? ({ status: 'False', reason: 'CannotScale', message: problem } as const)
    : ({ status: 'True', reason: 'ValidMetricFound' } as const);
  const capped = replicas > (autoscaler.spec?.maxReplicas ?? Infinity);
  const limited = capped
    ? ({ status: 'True', reason: 'TooManyReplicas', message: 'the load calls for more than maxReplicas' } as const)
    : ({ status: 'False', reason: 'DesiredWithinRange' } as const);
  const conditions = withCondition(status.conditions, { type: 'ScalingActive', ...active });
  return {
    ...status,
    currentReplicas: current,
    desiredReplicas: desired,
    currentCpuUtilizationPercentage: reading.utilizationPercent,
    lastScaleTime: desired === current ? status.lastScaleTime : timestamp(),
    conditions: withCondition(conditions, { type: 'ScalingLimited', ...limited }),
  };
}

function scaled<Target extends Scalable>(target: Target, replicas: number): Target {
  return withNextGeneration({ ...target, spec: { ...target.spec, replicas } });
}

/** Sets the replicas of Deployments and StatefulSets from their pods' CPU use. */
export function startAutoscalerController(term: Term, context: ControllerContext): void {
  const autoscalers = context.informer(kinds.HorizontalPodAutoscaler);
  const histories = new Map<string, PastRecommendation[]>();

  function targetOf(autoscaler: HorizontalPodAutoscaler | undefined): Scalable | undefined {
    const { kind, name = '' } = autoscaler?.spec?.scaleTargetRef ?? {};
    if (!autoscaler || (kind !== 'Deployment' && kind !== 'StatefulSet')) return undefined;
    return context.sibling(autoscaler, kinds[kind], name);
  }

  async function measure(target: Scalable | undefined, signal: AbortSignal): Promise<PodLoad[]> {
    const owned = [...context.pods.ownedBy(metaOf(target ?? {}).uid).values()];
    const live = owned.filter((pod) => !isTerminating(pod) && !isFinal(pod.status));
    const ready = live.filter((pod) => isReady(pod.status));
    const usage = await readPodUsage(context.bus, ready, { signal });
    return live.map((pod) => ({
      requestMilli: cpuRequestMilli(pod),
      ready: isReady(pod.status),
      usedMilli: usage.get(pod.metadata.uid)?.cpuMilli,
    }));
  }

  function decide(key: string, spec: AutoscalerSpec, recommended: number, current: number): number {
    const { scaleUp, scaleDown } = spec.behavior ?? {};
    const upWindowMs = (scaleUp?.stabilizationWindowSeconds ?? 0) * 1000;
    const downWindowMs = (scaleDown?.stabilizationWindowSeconds ?? DEFAULT_DOWN_WINDOW_SECONDS) * 1000;
    const nowMs = performance.now();
    // A new leader has no history, so it takes the present size as just recommended and waits out a whole window.
    const earlier = histories.get(key) ?? [{ replicas: current, atMs: nowMs - 1 }];
    const kept = earlier.filter(({ atMs }) => nowMs - atMs <= Math.max(upWindowMs, downWindowMs));
    const history = [...kept, { replicas: recommended, atMs: nowMs }];
    histories.set(key, history);
    const stabilized = stabilize(history, current, { upWindowMs, downWindowMs });
    return Math.min(spec.maxReplicas, Math.max(spec.minReplicas ?? 1, stabilized));
  }

  async function handle(key: string, signal: AbortSignal): Promise<void> {
    const loads = await measure(targetOf(autoscalers.items.get(key)), signal);
    // The autoscaler is read again, since measuring takes time.
    const autoscaler = autoscalers.items.get(key);
    if (autoscaler?.spec === undefined) return void histories.delete(key);
    queue.addAfter(key, context.settings.autoscalePeriod);
    const { spec } = autoscaler;
    const target = targetOf(autoscaler);
    const current = target ? replicasOf(target) : 0;
    const idleReason = `${spec.scaleTargetRef?.kind} ${spec.scaleTargetRef?.name} ${target ? 'is scaled to 0' : 'does not exist'}`;
    const reading = current === 0 ? { problem: idleReason } : readMetrics(spec, loads, current);
    const desired = current === 0 ? 0 : decide(key, spec, reading.replicas ?? current, current);
    const status = statusAfter(autoscaler, reading, current, desired);
    if (desired === current && autoscaler.status && equals(AutoscalerStatusSchema, status, autoscaler.status)) return;

    const next: HorizontalPodAutoscaler = { ...autoscaler, status };
    const resized = target && desired !== current ? [putObject(scaled(target, desired))] : [];
    if (!(await context.commit([[putObject(next), ...resized]]))) return queue.add(key);
    const message = `scaled from ${current} to ${desired} replicas`;
    if (desired !== current) context.record(autoscaler, { type: 'Normal', reason: 'Rescaled', message });
  }

  const queue = startKeyQueue(term, autoscalers, { name: NAME, workers: WORKERS, onlySpecChanges: true, handle });
}
