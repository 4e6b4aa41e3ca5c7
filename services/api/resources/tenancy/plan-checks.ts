import { isMessage } from '@bufbuild/protobuf';
import type { Addon } from '../../../../gen/berth/v1/addon_pb.ts';
import type { App } from '../../../../gen/berth/v1/app_pb.ts';
import type { Namespace } from '../../../../gen/berth/v1/cluster_pb.ts';
import type { Plan } from '../../../../gen/berth/v1/plan_pb.ts';
import { BerthError } from '../../../../libs/basics/errors/berth-error.ts';
import type { Field } from '../../../../libs/model/resources/field.ts';
import { type AnyObject, kindOf, kinds } from '../../../../libs/model/resources/kinds.ts';
import { keyOf, metaOf } from '../../../../libs/model/resources/metadata.ts';
import { ownerOf } from '../../../../libs/model/tenants/namespaces.ts';
import { computePlan, namedPlan, type Plans, type PlanType } from '../../../../libs/model/tenants/plans.ts';
import type { Store } from '../../../../libs/transport/store/store.ts';
import { type Found, listAll } from '../lookup.ts';

export async function readPlans(store: Store): Promise<Map<string, Plan>> {
  return new Map((await listAll(store, kinds.Plan)).map((plan) => [metaOf(plan).name, plan]));
}

function isPlanned(object: AnyObject | undefined): object is App | Addon {
  return isMessage(object, kinds.App.schema) || isMessage(object, kinds.Addon.schema);
}

function namesIn(object: AnyObject | undefined): Record<PlanType, string> {
  if (isMessage(object, kinds.Namespace.schema)) return { Compute: object.spec?.plan ?? '', Storage: '' };
  const spec = isPlanned(object) ? object.spec : undefined;
  return { Compute: spec?.plan ?? '', Storage: spec?.storage?.plan ?? '' };
}

/** Of the plans that a Namespace, App or Addon names for the first time. */
export function checkChosenPlans(
  plans: Plans,
  { object, existing }: { object: AnyObject; existing: AnyObject | undefined },
  tenant: string,
  root: Field,
): void {
  for (const type of ['Compute', 'Storage'] as const) {
    const name = namesIn(object)[type];
    if (name === '' || name === namesIn(existing)[type]) continue;
    const field = root.at(type === 'Compute' ? 'spec.plan' : 'spec.storage.plan');
    const { plan, problem } = namedPlan(plans, type, name, tenant);
    if (problem) field.refuse(problem);
    else if (plan?.spec?.disabled) field.refuse(`plan ${name} is disabled, and cannot be newly chosen`);
  }
}

export function checkOneDefault(plans: Plans, plan: Plan, root: Field): void {
  const { spec } = plan;
  const rival = [...plans.values()].find(
    (other) =>
      other !== plan && other.spec?.default && other.spec.type === spec?.type && other.spec.owner === spec.owner,
  );
  if (spec?.default && rival) root.at('spec.default').refuse(`plan ${metaOf(rival).name} is already the default`);
}

/** A default is in use by the tenants' namespaces that fall back on it. */
export async function refusePlansInUse(store: Store, found: readonly (Found | undefined)[]): Promise<void> {
  const leaving = found.flatMap((each) => each?.object ?? []);
  const names = leaving.flatMap((object) => (kindOf(object) === kinds.Plan ? metaOf(object).name : []));
  if (names.length === 0) return;
  const [plans, namespaces, ...planned] = await Promise.all([
    readPlans(store),
    listAll(store, kinds.Namespace),
    listAll(store, kinds.App),
    listAll(store, kinds.Addon),
  ]);
  const uids = new Set(leaving.map((object) => metaOf(object).uid));
  const isLeaving = (namespace: Namespace): boolean =>
    uids.has(metaOf(namespace).uid) || metaOf(namespace).deletionTimestamp !== '';
  const emptied = new Set(namespaces.filter(isLeaving).map((namespace) => metaOf(namespace).name));
  for (const user of [...namespaces, ...planned.flat()]) {
    const metadata = metaOf(user);
    if (uids.has(metadata.uid) || emptied.has(metadata.namespace || metadata.name)) continue;
    const inherited = isPlanned(user) || !ownerOf(user) ? undefined : computePlan(plans, user).plan?.metadata?.name;
    const used = names.find((name) => name === inherited || Object.values(namesIn(user)).includes(name));
    if (used === undefined) continue;
    throw new BerthError(
      'FailedPrecondition',
      `plan ${used} is in use by ${kindOf(user).name} ${keyOf(metadata)}; to stop new uses, set disabled: true`,
    );
  }
}
