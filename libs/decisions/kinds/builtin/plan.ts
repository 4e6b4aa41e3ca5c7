import type { Plan, PlanSpec } from '../../../../gen/berth/v1/plan_pb.ts';
import { BerthError } from '../../../basics/errors/berth-error.ts';
import { formatLabels, formatList } from '../../../model/resources/cells.ts';
import type { Field } from '../../../model/resources/field.ts';
import { type AnyObject, kindOf, kinds } from '../../../model/resources/kinds.ts';
import { keyOf, metaOf } from '../../../model/resources/metadata.ts';
import { removeObject } from '../../../model/resources/object-operations.ts';
import { computePlan, isOfferedTo } from '../../../model/tenants/plans.ts';
import { QUOTA_NAMES } from '../../../model/tenants/quota.ts';
import { conflictGuard } from '../../../transport/store/conflict-guard.ts';
import type { Transaction } from '../../../transport/store/operations.ts';
import { admitLocation } from '../../admission/backup-targets.ts';
import { checkOptionalName, nameForms } from '../../admission/names.ts';
import { checkRoles } from '../../admission/tenant-limits.ts';
import { checkChoice, checkQuantity } from '../../admission/values.ts';
import { defineKind, TENANTS_READ } from '../definition.ts';
import type { Stored } from '../kind-storage.ts';
import type { DeletionRequest, Draft, WriteRequest } from '../requests.ts';
import { planTerm } from './plan-choice.ts';

const SIZES = ['cpu', 'memory'];

function checkAmounts(amounts: Record<string, string>, field: Field, names: readonly string[]): Map<string, number> {
  const valid = new Map<string, number>();
  for (const [name, text] of Object.entries(amounts)) {
    const amount = checkChoice(name, field.item(name), names) ? checkQuantity(name, text, field.item(name)) : undefined;
    if (amount !== undefined) valid.set(name, amount);
  }
  return valid;
}

function admitCompute(spec: PlanSpec, field: Field): void {
  const { resources, hard, roles, images, storage } = spec;
  if (storage !== '') field.at('storage').refuse('is for a Storage plan; a quota goes under hard');
  const limits = checkAmounts(resources?.limits ?? {}, field.at('resources.limits'), SIZES);
  const requests = checkAmounts(resources?.requests ?? {}, field.at('resources.requests'), SIZES);
  if (resources) resources.requests = { ...resources.limits, ...resources.requests };
  const quota = checkAmounts(hard, field.at('hard'), [...QUOTA_NAMES, 'namespaces']);
  for (const name of SIZES) {
    if ((requests.get(name) ?? 0) > (limits.get(name) ?? Infinity)) {
      field.at('resources.requests').item(name).refuse('is more than its limit');
    }
    if (quota.has(name) && !(requests.get(name) ?? limits.get(name))) {
      field.at('hard').item(name).refuse(`would count nothing, since the plan gives containers no ${name}`);
    }
  }
  checkRoles(roles, field);
  spec.backupTargets = spec.backupTargets.map((to, index) => admitLocation(to, field.at('backupTargets').item(index)));
  field.each('images', images, (image, item) => {
    if (!/^(?=.)[^\s*]*\*?$/.test(image)) item.refuse('must be an image, or the start of one followed by "*"');
  });
}

function admitStorage(spec: PlanSpec, field: Field): void {
  const { resources, hard, roles, images } = spec;
  const misplaced = {
    resources,
    hard: Object.keys(hard).length,
    roles: roles.length,
    images: images.length,
    backupTargets: spec.backupTargets.length,
  };
  for (const [name, given] of Object.entries(misplaced)) if (given) field.at(name).refuse('is for a Compute plan');
  if (spec.storage === '') field.at('storage').refuseMissing('is required');
  else if (checkQuantity('storage', spec.storage, field.at('storage')) === 0) {
    field.at('storage').refuse('must be more than 0');
  }
}

function admitPlan(spec: PlanSpec, field: Field): void {
  spec.type ||= 'Compute';
  checkOptionalName(spec.owner, field.at('owner'), nameForms.label);
  if (spec.default && spec.disabled) field.at('disabled').refuse('cannot be set on a default plan');
  if (!checkChoice(spec.type, field.at('type'), ['Compute', 'Storage'])) return;
  (spec.type === 'Compute' ? admitCompute : admitStorage)(spec, field);
}

async function checkOneDefault(drafts: readonly Draft<Plan>[], request: WriteRequest): Promise<void> {
  const guard = await conflictGuard(request.store, 'plans');
  // Not `request.plans()`, which may have been read before the guard.
  const plans = new Map([...(await request.informer(kinds.Plan)).items, ...request.declared(kinds.Plan)]);
  const defaults = [...plans.values()].filter(({ spec }) => spec?.default);
  for (const { object, root, guards } of drafts) {
    guards.push(guard);
    const { spec } = object;
    if (!spec?.default) continue;
    const rival = defaults.find(
      (other) => other !== object && other.spec?.type === spec.type && other.spec.owner === spec.owner,
    );
    if (rival) root.at('spec.default').refuse(`plan ${metaOf(rival).name} is already the default`);
  }
}

/** A default plan is in use by the tenants' namespaces that fall back on it. */
async function usersOf(plan: Plan, { informer, find }: DeletionRequest): Promise<AnyObject[]> {
  const { name } = metaOf(plan);
  const { items: plans } = await informer(kinds.Plan);
  const namespaces = await find(kinds.Namespace, [planTerm(name), ...(plan.spec?.default ? [planTerm('')] : [])]);
  return [
    ...namespaces.filter((each) => each.spec?.plan || computePlan(plans, each).plan?.metadata?.name === name),
    ...(await find(kinds.App, [planTerm(name)])),
    ...(await find(kinds.Addon, [planTerm(name)])),
  ];
}

async function deletePlan({ object }: Stored<Plan>, request: DeletionRequest): Promise<Transaction> {
  for (const user of await usersOf(object, request)) {
    const metadata = metaOf(user);
    const namespace = metadata.namespace || metadata.name;
    if (request.deletes(kindOf(user), keyOf(metadata)) || request.deletes(kinds.Namespace, namespace)) continue;
    if ((await request.store.getObject(kinds.Namespace, namespace))?.metadata?.deletionTimestamp) continue;
    throw new BerthError(
      'FailedPrecondition',
      `plan ${metaOf(object).name} is in use by ${kindOf(user).name} ${keyOf(metadata)}; to stop new uses, set disabled: true`,
    );
  }
  return [removeObject(object)];
}

export const planDefinition = defineKind(kinds.Plan, {
  admitSpec: admitPlan,
  immutable: ['spec.type', 'spec.owner'],
  admitInCluster: checkOneDefault,
  delete: deletePlan,
  roles: TENANTS_READ,
  visibleTo: (plan, { tenant }) => isOfferedTo(plan, tenant),
  columns: {
    TYPE: ({ spec }) => spec?.type,
    SIZE: ({ spec }) => spec?.storage || formatLabels({ ...spec?.resources?.requests, ...spec?.resources?.limits }),
    OWNER: ({ spec }) => spec?.owner,
    STATUS: ({ spec }) => (spec?.disabled ? 'Disabled' : spec?.default ? 'Default' : 'Active'),
  },
  wideColumns: { QUOTA: ({ spec }) => formatLabels(spec?.hard), ROLES: ({ spec }) => formatList(spec?.roles) },
});
