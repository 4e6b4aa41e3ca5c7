import { create, equals } from '@bufbuild/protobuf';
import { type Addon, AddonStatusSchema } from '../../../../gen/berth/v1/addon_pb.ts';
import { BerthError, hasCode, refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { ADDON_LABEL, addonNames } from '../../../../libs/model/apps/addon-types.ts';
import { appNames } from '../../../../libs/model/apps/names.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { findCondition, metaOf, splitKey, withCondition } from '../../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../../libs/model/resources/object-operations.ts';
import { isSimulated } from '../../../../libs/model/resources/simulated.ts';
import { ownerOf } from '../../../../libs/model/tenants/namespaces.ts';
import { computePlan, resourcesOf, storageSize } from '../../../../libs/model/tenants/plans.ts';
import type { Term } from '../../../../libs/transport/manager/term.ts';
import type { Transaction } from '../../../../libs/transport/store/operations.ts';
import type { ControllerContext } from '../../context.ts';
import { ensure } from '../../reconcile/ensure.ts';
import { startKeyQueue } from '../../reconcile/key-queue.ts';
import { allocatorFor } from '../../routes/cluster-ips.ts';
import { ensureClaim } from '../ensure-claim.ts';
import { onPlanChange } from '../tenants/sizing-controller.ts';
import { claimFor, newSecret, passwordIn, serviceFor, statefulSetFor } from './addon-objects.ts';
import { linkProblems } from './links.ts';
import { type AddonCondition, falseCondition, readinessOf } from './readiness.ts';

/** An add-on can be blocked by someone else's object or a missing node. Neither is watched, so it is retried. */
const BLOCKED_RETRY_MS = 2_000;

function chooseRuntime(context: ControllerContext, { spec, status }: Addon): string {
  const chosen = spec?.runtime || status?.runtime;
  if (chosen) return chosen;
  const real = [...context.informer(kinds.Node).items.values()].filter((node) => !isSimulated(metaOf(node).labels));
  const runtimes = real.flatMap((node) => node.status?.runtimes ?? []);
  return ['container', 'process'].find((runtime) => runtimes.includes(runtime)) ?? '';
}

async function ensureService(context: ControllerContext, addon: Addon): Promise<Transaction> {
  const existing = context.sibling(addon, kinds.Service, metaOf(addon).name);
  const wanted = serviceFor(addon);
  const [port] = wanted.spec?.ports ?? [];
  if (port && existing) port.routerPort = existing.spec?.ports[0]?.routerPort ?? 0;
  if (port?.routerPort || ensure(wanted, existing, addon).length === 0) return ensure(wanted, existing, addon);
  const allocator = await allocatorFor(context);
  await allocator.assign(wanted, undefined);
  return [allocator.guard, ...ensure(wanted, existing, addon)];
}

/** The next write that the add-on needs, if any. Throws FailedPrecondition if something blocks it. */
async function planWrites(context: ControllerContext, addon: Addon, runtime: string): Promise<Transaction> {
  const { namespace: namespaceName, name } = metaOf(addon);
  const namespace =
    context.informer(kinds.Namespace).items.get(namespaceName) ?? refuse('its namespace is not known yet');
  const plans = context.informer(kinds.Plan).items;
  const { plan, problem } = computePlan(plans, namespace, addon.spec?.plan);
  const disk = addon.spec?.storage && storageSize(plans, addon.spec.storage, ownerOf(namespace));
  if (problem ?? disk?.problem) refuse(problem ?? disk?.problem ?? '');
  if (runtime === '') refuse('no node has joined that could run it');
  const secret = context.sibling(addon, kinds.Secret, addonNames.secret(name));
  if (secret === undefined) return ensure(newSecret(addon), undefined, undefined);
  if (!passwordIn(secret))
    refuse(`Secret ${metaOf(secret).name} needs a password of 16 to 128 letters, digits, "-" or "_"`);
  const ofTenant = ownerOf(namespace) !== '';
  const set = statefulSetFor(addon, { runtime, secret, resources: resourcesOf(plan), ofTenant });
  const claim = context.sibling(addon, kinds.PersistentVolumeClaim, addonNames.claim(name));
  if (disk && claim?.metadata?.deletionTimestamp) refuse(`its claim ${claim.metadata.name} is being deleted`);
  return [
    ...(disk ? ensureClaim(claimFor(addon, disk.size), claim, addon.spec?.storage?.copies) : []),
    ...ensure(set, context.sibling(addon, kinds.StatefulSet, name), addon),
    ...(await ensureService(context, addon)),
  ];
}

function withStatus(context: ControllerContext, addon: Addon, runtime: string, ready: AddonCondition): Addon {
  const { namespace, generation } = metaOf(addon);
  const problems = linkProblems(addon, (app) =>
    context.sibling(addon, kinds.App, app) ? context.sibling(addon, kinds.Secret, appNames.config(app)) : null,
  );
  const message = problems.flatMap((each) => each.message || []).join('; ');
  const linked: AddonCondition = problems[0]
    ? falseCondition(problems[0].reason, message)
    : { status: 'True', reason: 'Linked' };
  const conditions = withCondition(addon.status?.conditions, { type: 'Ready', ...ready });
  const owner = context.informer(kinds.Namespace).items.get(namespace);
  const status = create(AddonStatusSchema, {
    observedGeneration: generation,
    conditions: withCondition(conditions, { type: 'Linked', ...linked }),
    runtime,
    plan: computePlan(context.informer(kinds.Plan).items, owner, addon.spec?.plan).plan?.metadata?.name,
  });
  return { ...addon, status };
}

/** Gives each add-on its password, volume, StatefulSet and Service. Owner clean-up removes the last two with it. */
export function startAddonController(term: Term, context: ControllerContext): void {
  const addons = context.informer(kinds.Addon);

  async function reconcile(key: string, addon: Addon): Promise<void> {
    const { namespace, name } = metaOf(addon);
    if (context.informer(kinds.Namespace).items.get(namespace)?.metadata?.deletionTimestamp) return;
    const runtime = chooseRuntime(context, addon);
    let ready = readinessOf(
      context.sibling(addon, kinds.StatefulSet, name),
      context.pods.pods.get(`${namespace}/${addonNames.pod(name)}`),
      context.sibling(addon, kinds.PersistentVolumeClaim, addonNames.claim(name)),
    );
    const writes = await planWrites(context, addon, runtime).catch((error): Transaction => {
      if (!hasCode(error, 'FailedPrecondition')) throw error;
      ready = falseCondition('Blocked', error.message);
      queue.addAfter(key, BLOCKED_RETRY_MS);
      return [];
    });
    const next = withStatus(context, addon, runtime, writes.length > 0 ? falseCondition('Starting') : ready);
    // One transaction, so that the chosen runtime is stored before a pod of that runtime writes any data.
    const update = equals(kinds.Addon.schema, next, addon) ? [] : [putObject(next)];
    if (!(await context.commit([[...writes, ...update]])))
      throw new BerthError('Aborted', `Addon ${name} changed meanwhile`);
    for (const { type, status, reason, message } of next.status?.conditions ?? []) {
      if (status === 'True' || message === '' || message === findCondition(addon.status?.conditions, type)?.message)
        continue;
      context.record(addon, { type: 'Warning', reason, message });
    }
  }

  // One worker, since the transactions that assign router ports to new Services would conflict.
  const queue = startKeyQueue(term, addons, {
    name: 'addons',
    async handle(key) {
      const addon = addons.items.get(key);
      if (addon) await reconcile(key, addon);
    },
  });
  const requeue = (key: string): void => queue.add(key);
  const requeueLabelled = (key: string, labels: Readonly<Record<string, string>> | undefined): void => {
    const name = labels?.[ADDON_LABEL];
    if (name) requeue(`${splitKey(key).namespace}/${name}`);
  };
  const requeueLinked = (key: string): void => {
    const { namespace, name } = splitKey(key);
    for (const [each, { spec }] of addons.items) {
      const linked = spec?.links.some(({ app }) => name === app || name === appNames.config(app));
      if (linked && each.startsWith(`${namespace}/`)) requeue(each);
    }
  };

  onPlanChange(term, context, kinds.Addon, requeue);
  for (const kind of [kinds.StatefulSet, kinds.Service, kinds.Secret, kinds.PersistentVolumeClaim]) {
    context
      .informer(kind)
      .onChange((key, next, previous) => requeueLabelled(key, (previous ?? next)?.metadata?.labels), term.signal);
  }
  context.pods.onChange((key, next, previous) => requeueLabelled(key, (next ?? previous)?.labels), term.signal);
  for (const kind of [kinds.App, kinds.Secret]) context.informer(kind).onChange(requeueLinked, term.signal);
}
