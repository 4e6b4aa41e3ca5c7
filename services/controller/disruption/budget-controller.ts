import { create } from '@bufbuild/protobuf';
import {
  type PodDisruptionBudget,
  type PodDisruptionBudgetStatus,
  PodDisruptionBudgetStatusSchema,
} from '../../../gen/berth/v1/scheduling_pb.ts';
import { getOrAdd } from '../../../libs/basics/collections/maps.ts';
import { isFinal, isReady, isTerminating, type PodRecord } from '../../../libs/model/pods/pod-record.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { controllerOf, keyOf, metaOf } from '../../../libs/model/resources/metadata.ts';
import { matchesSelector } from '../../../libs/model/resources/selectors.ts';
import { resolveCount } from '../../../libs/model/workloads/bounds.ts';
import { replicasOf } from '../../../libs/model/workloads/workload.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';
import type { ControllerContext } from '../context.ts';
import { startReconciler } from '../reconcile/reconciler.ts';

/** Changes are gathered first. A budget's status may lag: people and preemption read it, but evictions recount. */
const GATHER_MS = 100;

/** Charges an eviction to every budget that covers the pod. If one refuses, charges none and returns the reason. */
export type ChargeBudgets = (pod: PodRecord) => string | undefined;

export function isHealthy(pod: PodRecord): boolean {
  return isReady(pod.status) && !isTerminating(pod);
}

/** How many of the `expected` pods a budget needs ready. Percentages round up, as in Kubernetes. */
function desiredHealthy(spec: PodDisruptionBudget['spec'], expected: number): number {
  if (spec?.maxUnavailable) return Math.max(0, expected - resolveCount(spec.maxUnavailable, expected, Math.ceil));
  return resolveCount(spec?.minAvailable || '0', expected, Math.ceil);
}

/**
 * Keeps track of the pods that each disruption budget covers, and writes its status. Returns a function that begins a
 * batch of evictions. A batch counts each budget once, from the caches, and its later charges see the earlier ones.
 */
export function startBudgetController(term: Term, context: ControllerContext): () => ChargeBudgets {
  const { pods } = context;
  const informer = context.informer(kinds.PodDisruptionBudget);
  /** By namespace, then by the budget's key. */
  const tracked = new Map<string, Map<string, { budget: PodDisruptionBudget; members: Set<string> }>>();
  const covers = (budget: PodDisruptionBudget, pod: PodRecord | undefined): boolean =>
    pod?.metadata.namespace === metaOf(budget).namespace && matchesSelector(budget.spec?.selector, pod.labels);

  function track(key: string, next: PodDisruptionBudget | undefined, previous?: PodDisruptionBudget): void {
    const { namespace, uid, generation } = metaOf(next ?? previous ?? {});
    const budgets = tracked.get(namespace) ?? new Map();
    tracked.set(namespace, budgets);
    if (next === undefined) {
      if (budgets.delete(key) && budgets.size === 0) tracked.delete(namespace);
      return;
    }
    const sameSpec = previous?.metadata?.uid === uid && previous.metadata.generation === generation;
    const members = sameSpec
      ? budgets.get(key).members
      : new Set([...pods.pods.values()].filter((pod) => covers(next, pod)).map((pod) => pod.key));
    budgets.set(key, { budget: next, members });
  }

  /** How many pods the pod's workload is meant to have, where it says so. */
  function scaleOf(pod: PodRecord): number | undefined {
    const owner = controllerOf(pod.metadata);
    if (owner?.kind === 'DaemonSet') return context.sibling(pod, kinds.DaemonSet, owner.name)?.status?.desiredReplicas;
    if (owner?.kind !== 'Deployment' && owner?.kind !== 'StatefulSet') return undefined;
    const workload = context.sibling(pod, kinds[owner.kind], owner.name);
    return workload && replicasOf(workload);
  }

  function statusOf(budget: PodDisruptionBudget): PodDisruptionBudgetStatus {
    const metadata = metaOf(budget);
    // The pods that workloads want are counted, not those that exist, so an evicted pod is missed until it is replaced.
    const expectedBy = new Map<string, number>();
    let currentHealthy = 0;
    for (const key of tracked.get(metadata.namespace)?.get(keyOf(metadata))?.members ?? []) {
      const pod = pods.pods.get(key);
      if (pod === undefined || isFinal(pod.status)) continue;
      const scale = scaleOf(pod);
      expectedBy.set(scale === undefined ? key : (controllerOf(pod.metadata)?.uid ?? key), scale ?? 1);
      if (isHealthy(pod)) currentHealthy++;
    }
    const expectedPods = [...expectedBy.values()].reduce((sum, count) => sum + count, 0);
    const desired = desiredHealthy(budget.spec, expectedPods);
    return create(PodDisruptionBudgetStatusSchema, {
      observedGeneration: metadata.generation,
      expectedPods,
      currentHealthy,
      desiredHealthy: desired,
      disruptionsAllowed: Math.max(0, currentHealthy - desired),
    });
  }

  for (const [key, budget] of informer.items) track(key, budget);
  informer.onChange(track, term.signal);
  const queue = startReconciler(term, context, {
    kind: kinds.PodDisruptionBudget,
    reconcile: (budget) => ({ next: { ...budget, status: statusOf(budget) } }),
  });
  pods.onChange((podKey, next, previous) => {
    for (const [key, { budget, members }] of tracked.get((next ?? previous)?.metadata.namespace ?? '') ?? []) {
      if (covers(budget, next)) members.add(podKey);
      else if (!members.delete(podKey)) continue;
      queue.addAfter(key, GATHER_MS);
    }
  }, term.signal);

  function charge(pod: PodRecord, statuses: Map<PodDisruptionBudget, PodDisruptionBudgetStatus>): string | undefined {
    if (isTerminating(pod) || pod.status?.phase !== 'Running') return undefined;
    const cost = isHealthy(pod) ? 1 : 0;
    const charged = [...(tracked.get(pod.metadata.namespace)?.values() ?? [])]
      .filter(({ members }) => members.has(pod.key))
      .filter(({ budget }) => cost > 0 || budget.spec?.unhealthyPodEvictionPolicy !== 'AlwaysAllow')
      .map(({ budget }) => ({ name: metaOf(budget).name, status: getOrAdd(statuses, budget, () => statusOf(budget)) }));
    const short = charged.find(({ status }) => status.currentHealthy - cost < status.desiredHealthy);
    if (short) {
      const { desiredHealthy, currentHealthy } = short.status;
      return `the disruption budget ${short.name} needs ${desiredHealthy} ready and has ${currentHealthy}`;
    }
    for (const { status } of charged) status.currentHealthy -= cost;
    return undefined;
  }

  return () => {
    const statuses = new Map<PodDisruptionBudget, PodDisruptionBudgetStatus>();
    return (pod) => charge(pod, statuses);
  };
}
