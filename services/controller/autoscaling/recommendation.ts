import type { MetricTarget } from '../../../gen/berth/v1/workload_pb.ts';
import { parseMilli } from '../../../libs/model/resources/quantity.ts';

/** Within this share of the target, nothing is changed. */
const TOLERANCE = 0.1;

export interface PodLoad {
  readonly requestMilli: number;
  readonly ready: boolean;
  /** Missing when its node gave no reading. */
  readonly usedMilli: number | undefined;
}

type Recommendation =
  { readonly replicas: number; readonly utilizationPercent: number | undefined } | { readonly problem: string };

export interface PastRecommendation {
  readonly replicas: number;
  readonly atMs: number;
}

function sum<Item>(items: readonly Item[], amountOf: (item: Item) => number): number {
  return items.reduce((total, item) => total + amountOf(item), 0);
}

/** The number of replicas that would bring the pods' CPU use to the target, by Kubernetes' rule. */
export function recommend(pods: readonly PodLoad[], target: MetricTarget, current: number): Recommendation {
  const byUtilization = target.type === 'Utilization';
  const requested = pods.every((pod) => pod.requestMilli > 0);
  if (byUtilization && !requested) return { problem: 'a utilization target needs a CPU request on every container' };
  const measured = pods.filter((pod) => pod.ready && pod.usedMilli !== undefined);
  if (measured.length === 0) return { problem: 'no ready pod has a CPU reading' };

  const targetOf = (pod: PodLoad): number =>
    byUtilization ? (pod.requestMilli * (target.averageUtilization ?? 100)) / 100 : parseMilli(target.averageValue);
  const used = sum(measured, (pod) => pod.usedMilli ?? 0);
  const utilizationPercent = requested
    ? Math.floor((100 * used) / sum(measured, (pod) => pod.requestMilli))
    : undefined;

  // Pods without a reading dampen the change: they count as idle when scaling up, and as fully used when scaling down.
  const up = used > sum(measured, targetOf);
  const unknown = pods.filter((pod) => (pod.ready ? pod.usedMilli === undefined : up));
  const assumed = up ? 0 : sum(unknown, (pod) => Math.max(targetOf(pod), byUtilization ? pod.requestMilli : 0));
  const counted = [...measured, ...unknown];
  const ratio = (used + assumed) / sum(counted, targetOf);
  if (Math.abs(ratio - 1) <= TOLERANCE || ratio > 1 !== up) return { replicas: current, utilizationPercent };
  const replicas = Math.ceil(ratio * counted.length);
  return { replicas: (up ? Math.max : Math.min)(current, replicas), utilizationPercent };
}

/** Scales up only to the lowest recommendation in one window, and down only to the highest in the other. */
export function stabilize(
  /** Oldest first. */
  history: readonly PastRecommendation[],
  current: number,
  { upWindowMs, downWindowMs }: { upWindowMs: number; downWindowMs: number },
): number {
  const nowMs = history.at(-1)?.atMs ?? 0;
  const within = (windowMs: number): number[] =>
    history.filter(({ atMs }) => nowMs - atMs <= windowMs).map(({ replicas }) => replicas);
  const stabilized = Math.min(Math.max(current, Math.min(...within(upWindowMs))), Math.max(...within(downWindowMs)));
  // One change at most doubles the pods or adds four, so that the new ones take effect before more are added.
  return Math.min(stabilized, Math.max(2 * current, current + 4));
}
