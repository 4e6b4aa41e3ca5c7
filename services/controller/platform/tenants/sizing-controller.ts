import { clone, create, equals } from '@bufbuild/protobuf';
import { type App, AppAllocationSchema } from '../../../../gen/berth/v1/app_pb.ts';
import type { Namespace } from '../../../../gen/berth/v1/cluster_pb.ts';
import { withAppStatus } from '../../../../libs/model/apps/releases.ts';
import { type AnyObject, type Kind, kindOf, kinds } from '../../../../libs/model/resources/kinds.ts';
import { controllerOf, metaOf, withNextGeneration } from '../../../../libs/model/resources/metadata.ts';
import { ownerOf } from '../../../../libs/model/tenants/namespaces.ts';
import { computePlan, type Plans, resourcesOf, storageSize } from '../../../../libs/model/tenants/plans.ts';
import { resizeTo } from '../../../../libs/model/tenants/pod-specs.ts';
import type { Term } from '../../../../libs/transport/manager/term.ts';
import type { ControllerContext } from '../../context.ts';
import { type ReconcileResult, startReconciler } from '../../reconcile/reconciler.ts';

type Resize<Item> = (object: Item, namespace: Namespace, plans: Plans) => ReconcileResult<Item>;

/** An app's pods and claim are sized from `status.allocation`, so a new allocation rolls out. */
const sizeApp: Resize<App> = (app, namespace, plans) => {
  const { plan, problem } = computePlan(plans, namespace, app.spec?.plan);
  const storage = app.spec?.storage && storageSize(plans, app.spec.storage, ownerOf(namespace));
  const message = problem ?? storage?.problem;
  if (message) return { events: [{ type: 'Warning', reason: 'PlanNotFound', message }] };
  const allocation = create(AppAllocationSchema, {
    plan: plan?.metadata?.name,
    resources: resourcesOf(plan),
    storageSize: storage?.size,
  });
  if (app.status?.allocation && equals(AppAllocationSchema, allocation, app.status.allocation)) return {};
  return {
    next: withAppStatus(app, { allocation }),
    events: plan ? [{ type: 'Normal', reason: 'ResourceAllocation', message: `sized by plan ${allocation.plan}` }] : [],
  };
};

/** For a workload that a tenant applied directly. Admission sized it, and this follows later changes to the Plan. */
const sizeWorkload: Resize<AnyObject> = (workload, namespace, plans) => {
  if (ownerOf(namespace) === '' || controllerOf(metaOf(workload))) return {};
  const { schema } = kindOf(workload);
  const { plan } = computePlan(plans, namespace);
  const sized: AnyObject = clone(schema, workload);
  resizeTo(plan, sized);
  if (equals(schema, sized, workload)) return {};
  return {
    next: withNextGeneration(sized),
    events: [{ type: 'Normal', reason: 'ResourceAllocation', message: `sized by plan ${plan?.metadata?.name}` }],
  };
};

/** Calls `requeue` for each object of a kind whose Plan may have changed, or whose namespace has just become known. */
export function onPlanChange(term: Term, context: ControllerContext, kind: Kind, requeue: (key: string) => void): void {
  function requeueUnder(prefix: string): void {
    for (const key of context.informer(kind).items.keys()) if (key.startsWith(prefix)) requeue(key);
  }
  context.informer(kinds.Plan).onChange(() => requeueUnder(''), term.signal);
  context.informer(kinds.Namespace).onChange((name, next, previous) => {
    if (next && (!previous || next.spec?.plan !== previous.spec?.plan)) requeueUnder(`${name}/`);
  }, term.signal);
}

/** Keeps apps, and tenants' Deployments, StatefulSets and CronJobs, at the sizes that their Plans give. */
export function startSizingController(term: Term, context: ControllerContext): void {
  function start(kind: Kind, resize: Resize<AnyObject>): void {
    const queue = startReconciler(term, context, {
      kind,
      reconcile(object) {
        const namespace = context.informer(kinds.Namespace).items.get(metaOf(object).namespace);
        return namespace ? resize(object, namespace, context.informer(kinds.Plan).items) : {};
      },
    });
    onPlanChange(term, context, kind, (key) => queue.add(key));
  }
  start(kinds.App, (app, ...rest) => sizeApp(app as App, ...rest));
  for (const kind of [kinds.Deployment, kinds.StatefulSet, kinds.CronJob]) start(kind, sizeWorkload);
}
