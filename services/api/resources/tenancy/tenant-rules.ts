import { equals } from '@bufbuild/protobuf';
import { ResourceRequirementsSchema } from '../../../../gen/berth/v1/container_pb.ts';
import { ObjectMetaSchema } from '../../../../gen/berth/v1/meta_pb.ts';
import type { Plan } from '../../../../gen/berth/v1/plan_pb.ts';
import { checkConfined, checkPlacedFairly } from '../../../../libs/decisions/admission/confinement.ts';
import { checkImage, confineClaim } from '../../../../libs/decisions/admission/tenant-limits.ts';
import { admit } from '../../../../libs/decisions/kinds/admit.ts';
import { definitionOf } from '../../../../libs/decisions/kinds/definitions.ts';
import type { Draft } from '../../../../libs/decisions/kinds/requests.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { controllerOf, metaOf } from '../../../../libs/model/resources/metadata.ts';
import { type PlanChoice, resourcesOf } from '../../../../libs/model/tenants/plans.ts';
import { containersOf, podSpecOf, resizeTo } from '../../../../libs/model/tenants/pod-specs.ts';
import { quotaKinds } from '../../../../libs/model/tenants/quota.ts';

function confinePods({ object, existing, root }: Draft, plan: Plan | undefined): void {
  const { spec, path } = podSpecOf(object);
  if (spec === undefined) return;
  const field = root.at(path);
  checkConfined(spec, field);
  checkPlacedFairly(spec, field, existing && podSpecOf(existing).spec);
  for (const list of ['initContainers', 'containers'] as const) {
    field.each(list, spec[list], ({ image }, item) => checkImage(plan, image, item.at('image')));
  }
  field.each('volumes', spec.volumes, ({ ephemeral }, item) => {
    confineClaim(ephemeral?.volumeClaimTemplate ?? {}, item.at('ephemeral.volumeClaimTemplate'), {
      namespace: metaOf(object).namespace,
      plan,
    });
  });
}

function sizeByPlan({ object, root }: Draft, plan: Plan | undefined): void {
  const { spec, path } = podSpecOf(object);
  const replaced = containersOf(spec).some(
    ({ resources }) => resources && !equals(ResourceRequirementsSchema, resources, resourcesOf(plan)),
  );
  if (replaced && plan?.spec?.resources) root.at(path).warn(`resources are set by plan ${metaOf(plan).name} instead`);
  resizeTo(plan, object);
}

/** The admission of an object in a tenant's namespace, whoever writes it. */
export function admitForTenant(draft: Draft, { plan, problem }: PlanChoice): void {
  // Before the defaults, so that the same manifest applied twice is the same object.
  sizeByPlan(draft, plan);
  admit(draft.object, draft.existing, draft.root);
  if (problem && quotaKinds.includes(draft.kind)) draft.root.at('metadata.namespace').refuse(problem);
  confinePods(draft, plan);
  definitionOf(draft.kind).confine?.(draft, plan);
}

/** Quotas charge an owned object to its owner, so a tenant may neither change owners nor edit what has one. */
export function checkOwnership({ kind, object, existing, root }: Draft): void {
  const { ownerReferences } = metaOf(object);
  const stored = metaOf(existing ?? {});
  const ofRelease = [...ownerReferences, ...stored.ownerReferences].some((owner) => owner.kind === kinds.Release.name);
  if (definitionOf(kind).editableWhenOwned && !ofRelease) return;
  const owner = kind.namespaced ? controllerOf(stored) : undefined;
  if (!equals(ObjectMetaSchema, { ...stored, ownerReferences }, stored)) {
    root.at('metadata.ownerReferences').refuse('only an administrator may set this');
  } else if (owner) root.at('metadata.name').refuse(`belongs to ${owner.kind} ${owner.name}; change that instead`);
}
