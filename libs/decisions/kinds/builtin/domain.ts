import type { Domain, DomainSpec } from '../../../../gen/berth/v1/app_pb.ts';
import { formatList } from '../../../model/resources/cells.ts';
import type { Field } from '../../../model/resources/field.ts';
import { kinds } from '../../../model/resources/kinds.ts';
import { checkName, nameForms } from '../../admission/names.ts';
import { IMMUTABLE } from '../../admission/values.ts';
import { defineKind, TENANTS_READ } from '../definition.ts';

function admitDomain(spec: DomainSpec, field: Field, existing: Domain | undefined): void {
  // One whose namespace was deleted has no owner, until it is given another.
  if (existing?.spec?.owner !== spec.owner) checkName(spec.owner, field.at('owner'), nameForms.label);
  if (existing?.spec?.owner && existing.spec.owner !== spec.owner) field.at('owner').refuse(IMMUTABLE);
  field.each('delegates', spec.delegates, (namespace, item) => {
    if (namespace !== '*') checkName(namespace, item, nameForms.label);
  });
}

export const domainDefinition = defineKind(kinds.Domain, {
  admitSpec: admitDomain,
  roles: TENANTS_READ,
  sharedWith: ({ spec }) => (spec ? [spec.owner, ...spec.delegates] : []),
  columns: { OWNER: ({ spec }) => spec?.owner, DELEGATES: ({ spec }) => formatList(spec?.delegates) },
});
