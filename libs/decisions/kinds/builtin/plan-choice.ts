// Namespaces, apps and add-ons each name the plans that they use.
import type { Addon } from '../../../../gen/berth/v1/addon_pb.ts';
import type { App } from '../../../../gen/berth/v1/app_pb.ts';
import type { Namespace } from '../../../../gen/berth/v1/cluster_pb.ts';
import { namedPlan, type PlanType } from '../../../model/tenants/plans.ts';
import type { Draft, WriteRequest } from '../requests.ts';

type PlanUser = Namespace | App | Addon;

function plansNamedBy({ spec }: Partial<PlanUser> = {}): Record<PlanType, string> {
  return { Compute: spec?.plan ?? '', Storage: (spec && 'storage' in spec && spec.storage?.plan) || '' };
}

export const planTerm = (plan: string): string => `plan/${plan}`;

/** The index terms by which the deletion of a plan finds its users. */
export function planTermsOf(user: PlanUser): string[] {
  return Object.values(plansNamedBy(user)).filter(Boolean).map(planTerm);
}

/** A plan is checked only when an object first names it, so that disabling one leaves its users editable. */
export async function checkChosenPlans(drafts: readonly Draft<PlanUser>[], request: WriteRequest): Promise<void> {
  for (const draft of drafts) {
    for (const type of ['Compute', 'Storage'] as const) {
      const name = plansNamedBy(draft.object)[type];
      if (name === '' || name === plansNamedBy(draft.existing)[type]) continue;
      const field = draft.root.at(type === 'Compute' ? 'spec.plan' : 'spec.storage.plan');
      const { plan, problem } = namedPlan(await request.plans(), type, name, request.tenantOf(draft));
      if (problem) field.refuse(problem);
      else if (plan?.spec?.disabled) field.refuse(`plan ${name} is disabled, and cannot be newly chosen`);
    }
  }
}
