import type { Namespace } from '../../../gen/berth/v1/cluster_pb.ts';
import type { Plan, PlanSpec } from '../../../gen/berth/v1/plan_pb.ts';
import type { Field } from '../../model/resources/field.ts';
import { DEFAULT_NAMESPACE } from '../../model/resources/kinds.ts';
import { metaOf } from '../../model/resources/metadata.ts';
import { OWNER_LABEL, ownerOf } from '../../model/tenants/namespaces.ts';
import { QUOTA_NAMES } from '../../model/tenants/quota.ts';
import { OPTIONAL_ROLES } from '../../model/tenants/roles.ts';
import { checkOptionalName, nameForms } from './names.ts';
import { checkChoice, checkQuantity, IMMUTABLE, isPresent } from './values.ts';

const SIZES = ['cpu', 'memory'];

function checkRoles(roles: readonly string[], field: Field): void {
  field.each('roles', roles, (role, item) => checkChoice(role, item, OPTIONAL_ROLES));
}

export function admitNamespace(namespace: Namespace, root: Field, existing: Namespace | undefined): void {
  const field = root.at('spec');
  // A manifest that only names a namespace leaves its terms alone.
  namespace.spec ??= existing?.spec;
  const { spec } = namespace;
  const { labels, name } = metaOf(namespace);
  if (spec) {
    spec.owner ||= ownerOf(existing);
    spec.user = existing?.spec?.user ?? spec.user;
    checkOptionalName(spec.owner, field.at('owner'), nameForms.label);
    checkOptionalName(spec.plan, field.at('plan'), nameForms.subdomain);
    checkRoles(spec.grant?.roles ?? [], field.at('grant'));
    if (existing && spec.owner !== ownerOf(existing)) field.at('owner').refuse(IMMUTABLE);
    else if (spec.owner && name === DEFAULT_NAMESPACE) field.at('owner').refuse('cannot be set on this namespace');
    if (spec.grant && !spec.owner) field.at('grant').refuse('needs an owner to grant the roles to');
  }
  if (spec?.owner) labels[OWNER_LABEL] = spec.owner;
  else if (OWNER_LABEL in labels) root.at('metadata.labels').item(OWNER_LABEL).refuse('is set from spec.owner');
}

function checkAmounts(amounts: Record<string, string>, field: Field, names: readonly string[]): Map<string, number> {
  const valid = new Map<string, number>();
  for (const [name, text] of Object.entries(amounts)) {
    const amount = checkChoice(name, field.item(name), names) ? checkQuantity(name, text, field.item(name)) : undefined;
    if (amount !== undefined) valid.set(name, amount);
  }
  return valid;
}

function admitCompute({ resources, hard, roles, images, storage }: PlanSpec, field: Field): void {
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
  field.each('images', images, (image, item) => {
    if (!/^(?=.)[^\s*]*\*?$/.test(image)) item.refuse('must be an image, or the start of one followed by "*"');
  });
}

function admitStorage(spec: PlanSpec, field: Field): void {
  const { resources, hard, roles, images } = spec;
  const misplaced = { resources, hard: Object.keys(hard).length, roles: roles.length, images: images.length };
  for (const [name, given] of Object.entries(misplaced)) if (given) field.at(name).refuse('is for a Compute plan');
  if (spec.storage === '') field.at('storage').refuse('is required');
  else if (checkQuantity('storage', spec.storage, field.at('storage')) === 0) {
    field.at('storage').refuse('must be more than 0');
  }
}

export function admitPlan({ spec }: Plan, root: Field, existing: Plan | undefined): void {
  const field = root.at('spec');
  if (!isPresent(spec, field)) return;
  spec.type ||= 'Compute';
  checkOptionalName(spec.owner, field.at('owner'), nameForms.label);
  if (spec.default && spec.disabled) field.at('disabled').refuse('cannot be set on a default plan');
  for (const name of ['type', 'owner'] as const) {
    if (existing && existing.spec?.[name] !== spec[name]) field.at(name).refuse(IMMUTABLE);
  }
  if (!checkChoice(spec.type, field.at('type'), ['Compute', 'Storage'])) return;
  (spec.type === 'Compute' ? admitCompute : admitStorage)(spec, field);
}
