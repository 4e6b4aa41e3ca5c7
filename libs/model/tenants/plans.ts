import { create } from '@bufbuild/protobuf';
import type { Namespace } from '../../../gen/berth/v1/cluster_pb.ts';
import { type ResourceRequirements, ResourceRequirementsSchema } from '../../../gen/berth/v1/container_pb.ts';
import type { Plan } from '../../../gen/berth/v1/plan_pb.ts';
import { quote, suggestion } from '../../basics/text/wording.ts';
import { metaOf } from '../resources/metadata.ts';
import { ownerOf } from './namespaces.ts';

export type PlanType = 'Compute' | 'Storage';

/** By name. */
export type Plans = ReadonlyMap<string, Plan>;

/** With neither, no plan applies, which only the administrators' namespaces can come to. */
export interface PlanChoice {
  readonly plan?: Plan;
  readonly problem?: string;
}

export function isOfferedTo({ spec }: Plan, tenant: string): boolean {
  return !spec?.owner || spec.owner === tenant;
}

function offered(plans: Plans, type: PlanType, tenant: string): Plan[] {
  return [...plans.values()].filter((plan) => plan.spec?.type === type && isOfferedTo(plan, tenant));
}

/** A name is honoured or refused, and never falls back to a default. Another tenant's plan looks like a missing one. */
export function namedPlan(plans: Plans, type: PlanType, name: string, tenant: string): PlanChoice {
  const plan = plans.get(name);
  if (plan === undefined || !isOfferedTo(plan, tenant)) {
    const names = offered(plans, type, tenant).map((each) => metaOf(each).name);
    return { problem: `there is no plan ${quote(name)}${suggestion(name, names) || '; see "berth get plans"'}` };
  }
  return plan.spec?.type === type ? { plan } : { problem: `${name} is a ${plan.spec?.type} plan, not a ${type} plan` };
}

/** The plan that is named, else the namespace's, else its tenant's default, else the cluster's. */
export function computePlan(plans: Plans, namespace: Namespace | undefined, name = ''): PlanChoice {
  const tenant = ownerOf(namespace);
  const named = name || namespace?.spec?.plan;
  if (named) return namedPlan(plans, 'Compute', named, tenant);
  const defaults = offered(plans, 'Compute', tenant).filter(({ spec }) => spec?.default);
  const plan = defaults.find(({ spec }) => spec?.owner) ?? defaults[0];
  if (plan || tenant === '') return { plan };
  return { problem: `namespace ${namespace?.metadata?.name} has no plan; an administrator must apply a default Plan` };
}

export function resourcesOf(plan: Plan | undefined): ResourceRequirements {
  return plan?.spec?.resources ?? create(ResourceRequirementsSchema);
}

/** A volume's size, given as it is or by a plan. */
export function storageSize(
  plans: Plans,
  { plan: name, size }: { plan: string; size: string },
  tenant: string,
): { size: string; problem?: string } {
  if (name === '') return { size };
  const { plan, problem } = namedPlan(plans, 'Storage', name, tenant);
  return { size: plan?.spec?.storage ?? '', problem };
}

/** The optional roles that a namespace's owner has in it. */
export function grantedRoles(plans: Plans, namespace: Namespace): readonly string[] {
  return namespace.spec?.grant?.roles ?? computePlan(plans, namespace).plan?.spec?.roles ?? [];
}

export function allowsImage(plan: Plan | undefined, image: string): boolean {
  const allowed = plan?.spec?.images ?? [];
  const matches = (entry: string): boolean =>
    entry.endsWith('*') ? image.startsWith(entry.slice(0, -1)) : image === entry;
  return allowed.length === 0 || allowed.some(matches);
}
