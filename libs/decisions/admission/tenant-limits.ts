// What a plan lets a tenant choose, and what no tenant may ask of a claim.

import type { Plan } from '../../../gen/berth/v1/plan_pb.ts';
import { quote } from '../../basics/text/wording.ts';
import type { Field } from '../../model/resources/field.ts';
import { metaOf } from '../../model/resources/metadata.ts';
import { allowsImage } from '../../model/tenants/plans.ts';
import { OPTIONAL_ROLES } from '../../model/tenants/roles.ts';
import { SELECTED_NODE_ANNOTATION } from '../../model/volumes/claims.ts';
import { confineBackupSource } from './backup-targets.ts';
import { NOT_FOR_TENANTS } from './confinement.ts';
import type { ClaimLike } from './copies.ts';
import { checkChoice } from './values.ts';

export function imageRefusal(plan: Plan | undefined, image: string): string | undefined {
  if (image === '' || allowsImage(plan, image)) return undefined;
  return `${quote(image)} is not among the images that plan ${plan?.metadata?.name} allows: ${plan?.spec?.images.join(', ')}`;
}

export function checkImage(plan: Plan | undefined, image: string, field: Field): void {
  const refusal = imageRefusal(plan, image);
  if (refusal) field.refuse(refusal);
}

export function confineClaim(
  claim: ClaimLike,
  field: Field,
  { existing, ...tenancy }: { namespace: string; plan: Plan | undefined; existing?: ClaimLike },
): void {
  const boundTo = existing?.spec?.volumeName ?? '';
  // A stored claim's source cannot change, and the claim must stay editable after its plan has dropped that target.
  if (!existing) confineBackupSource(claim.spec?.fromBackup, field.at('spec.fromBackup'), tenancy);
  // A retained volume may hold another tenant's data.
  if (claim.spec?.volumeName && claim.spec.volumeName !== boundTo) field.at('spec.volumeName').refuse(NOT_FOR_TENANTS);
  if (!boundTo && SELECTED_NODE_ANNOTATION in metaOf(claim).annotations) {
    field.at('metadata.annotations').item(SELECTED_NODE_ANNOTATION).refuse(NOT_FOR_TENANTS);
  }
}

export function checkRoles(roles: readonly string[], field: Field): void {
  field.each('roles', roles, (role, item) => checkChoice(role, item, OPTIONAL_ROLES));
}
