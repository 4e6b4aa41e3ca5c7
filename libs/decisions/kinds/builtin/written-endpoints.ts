// What Endpoints and EndpointSlices have in common.

import type { EndpointPort } from '../../../../gen/berth/v1/endpoints_pb.ts';
import type { Service } from '../../../../gen/berth/v1/network_pb.ts';
import type { Field } from '../../../model/resources/field.ts';
import { type AnyObject, kinds } from '../../../model/resources/kinds.ts';
import { takesWrittenEndpoints, writtenPortFor } from '../../../model/routes/services.ts';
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

/** What an Endpoints or an EndpointSlice offers. `service` is a key, and is missing if the object names none. */
interface Offered {
  readonly service: string | undefined;
  readonly ports: readonly EndpointPort[];
}

function whyUnused(service: Service, ports: readonly EndpointPort[]): string | undefined {
  if (!takesWrittenEndpoints(service)) return 'has a selector or an external name';
  const wanted = service.spec?.ports ?? [];
  if (ports.length === 0 || wanted.length === 0 || wanted.some((port) => writtenPortFor(port, ports))) return undefined;
  return 'has no port with the name and protocol of any of these';
}

export async function warnIfUnused<Item extends AnyObject>(
  drafts: readonly Draft<Item>[],
  request: WriteRequest,
  offeredBy: (draft: Draft<Item>) => Offered,
): Promise<void> {
  const keys = drafts.flatMap((draft) => offeredBy(draft).service ?? []);
  const services = await request.getAfterwards(kinds.Service, keys);
  for (const draft of drafts) {
    const { service: key = '', ports } = offeredBy(draft);
    const service = services.get(key);
    const why = service && whyUnused(service, ports);
    if (why) draft.root.warn(`is not used, since Service ${key} ${why}`);
  }
}

export function firstFew(items: readonly string[]): string {
  const more = items.length - SHOWN_MAX;
  return `${items.slice(0, SHOWN_MAX).join(',')}${more > 0 ? ` + ${more} more` : ''}`;
}
