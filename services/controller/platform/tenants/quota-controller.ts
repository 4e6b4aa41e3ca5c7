import { create } from '@bufbuild/protobuf';
import { type Namespace, NamespaceStatusSchema } from '../../../../gen/berth/v1/cluster_pb.ts';
import type { Amounts } from '../../../../libs/model/pods/demand.ts';
import { wholePod } from '../../../../libs/model/pods/pod-record.ts';
import { type AnyObject, kinds } from '../../../../libs/model/resources/kinds.ts';
import { findCondition, metaOf, splitKey, withCondition } from '../../../../libs/model/resources/metadata.ts';
import { ownerOf } from '../../../../libs/model/tenants/namespaces.ts';
import { computePlan, grantedRoles } from '../../../../libs/model/tenants/plans.ts';
import {
  formatAmount,
  hardLimitsOf,
  type QuotaContext,
  quotaKinds,
  usageOf,
} from '../../../../libs/model/tenants/quota.ts';
import type { Term } from '../../../../libs/transport/manager/term.ts';
import type { ControllerContext } from '../../context.ts';
import { type ReconcileResult, startReconciler } from '../../reconcile/reconciler.ts';

/** Changes are gathered first, since a rollout changes a namespace's objects many times and its usage seldom. */
const USAGE_DELAY_MS = 200;

function asQuantities(amounts: Amounts): Record<string, string> {
  return Object.fromEntries([...amounts].map(([name, amount]) => [name, formatAmount(name, amount)]));
}

function report(objects: readonly AnyObject[], context: QuotaContext): ReconcileResult<Namespace> {
  const { namespace, plans } = context;
  const { plan, problem } = computePlan(plans, namespace);
  const hard = hardLimitsOf(plan);
  const used = usageOf(objects, context);
  const over = [...hard].filter(([name, most]) => (used.get(name) ?? 0) > most).map(([name]) => name);
  const excess = over.length > 0 ? `over its quota of ${over.join(', ')}; what runs stays, and nothing may grow` : '';
  const message = problem ?? excess;
  const reason = problem ? 'PlanNotFound' : excess ? 'OverQuota' : 'Active';
  const before = namespace.status?.conditions;
  const status = create(NamespaceStatusSchema, {
    plan: plan?.metadata?.name,
    roles: ['base', ...grantedRoles(plans, namespace)],
    hard: asQuantities(hard),
    used: asQuantities(used),
    conditions: withCondition(before, { type: 'Ready', status: message ? 'False' : 'True', reason, message }),
  });
  const isNews = message !== '' && message !== findCondition(before, 'Ready')?.message;
  return { next: { ...namespace, status }, events: isNews ? [{ type: 'Warning', reason, message }] : [] };
}

/**
 * Writes the plan, roles, quota and usage into the status of each tenant's namespace. That is only for display: api
 * enforces them from the Plan itself, so an edit to a Plan takes effect at once.
 */
export function startQuotaController(term: Term, context: ControllerContext): void {
  const namespaces = context.informer(kinds.Namespace);
  const plans = context.informer(kinds.Plan);
  const classes = context.informer(kinds.StorageClass);
  const { pods } = context;
  /** For each namespace, a function that reads each of its objects, so that no reconcile scans the cluster. */
  const contents = new Map<string, Map<string, () => AnyObject>>();

  const queue = startReconciler(term, context, {
    kind: kinds.Namespace,
    reconcile(namespace) {
      const { name, deletionTimestamp } = metaOf(namespace);
      if (ownerOf(namespace) === '' || deletionTimestamp) return {};
      const objects = [...(contents.get(name)?.values() ?? [])].map((read) => read());
      return report(objects, { namespace, plans: plans.items, classes: classes.items });
    },
  });

  function track(id: string, key: string, read: (() => AnyObject) | undefined): void {
    const { namespace } = splitKey(key);
    const held = contents.get(namespace) ?? new Map<string, () => AnyObject>();
    if (read) contents.set(namespace, held.set(`${id} ${key}`, read));
    else if (!held.delete(`${id} ${key}`)) return;
    if (held.size === 0) contents.delete(namespace);
    if (ownerOf(namespaces.items.get(namespace))) queue.addAfter(namespace, USAGE_DELAY_MS);
  }

  for (const kind of quotaKinds.filter((each) => each !== kinds.Pod)) {
    const informer = context.informer(kind);
    const changed = (key: string, object?: AnyObject): void => track(kind.name, key, object && (() => object));
    for (const [key, object] of informer.items) changed(key, object);
    informer.onChange(changed, term.signal);
  }
  function podChanged(key: string): void {
    const pod = pods.pods.get(key);
    // A workload's pods are charged to the workload.
    track(kinds.Pod.name, key, pod?.stored.template === '' ? () => wholePod(pod) : undefined);
  }
  for (const key of pods.pods.keys()) podChanged(key);
  pods.onChange(podChanged, term.signal);
  for (const informer of [plans, classes]) {
    informer.onChange(() => {
      for (const name of namespaces.items.keys()) queue.add(name);
    }, term.signal);
  }
}
