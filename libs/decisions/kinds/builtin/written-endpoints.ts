// What Endpoints and EndpointSlices have in common.

import type { Field } from '../../../model/resources/field.ts';
import { type AnyObject, kinds } from '../../../model/resources/kinds.ts';
import { takesWrittenEndpoints } from '../../../model/routes/services.ts';
import { NOT_FOR_TENANTS } from '../../admission/confinement.ts';
import { checkOptionalName, nameForms } from '../../admission/names.ts';
import type { Draft, WriteRequest } from '../requests.ts';

export const ADDRESSES_MAX = 1_000;
export const PORTS_MAX = 100;
const SHOWN_MAX = 3;

export function checkEndpointNames({ hostname, nodeName }: { hostname: string; nodeName: string }, field: Field): void {
  checkOptionalName(hostname, field.at('hostname'), nameForms.label);
  checkOptionalName(nodeName, field.at('nodeName'), nameForms.subdomain);
}

/** They could lead a tenant's Service, and so its Ingress, to any address. */
export function refuseForTenants({ root }: Draft): void {
  root.at('kind').refuse(`${NOT_FOR_TENANTS}; give the Service a selector`);
}

export async function warnIfUnused<Item extends AnyObject>(
  drafts: readonly Draft<Item>[],
  request: WriteRequest,
  serviceOf: (draft: Draft<Item>) => string[],
): Promise<void> {
  const services = await request.getAfterwards(kinds.Service, drafts.flatMap(serviceOf));
  for (const draft of drafts) {
    const [key = ''] = serviceOf(draft);
    const service = services.get(key);
    if (service === undefined || takesWrittenEndpoints(service)) continue;
    draft.root.warn(`is not used, since Service ${key} has a selector or an external name`);
  }
}

export function firstFew(items: readonly string[]): string {
  const more = items.length - SHOWN_MAX;
  return `${items.slice(0, SHOWN_MAX).join(',')}${more > 0 ? ` + ${more} more` : ''}`;
}
