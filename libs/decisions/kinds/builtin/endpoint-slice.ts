import type { EndpointSlice } from '../../../../gen/berth/v1/endpoints_pb.ts';
import type { Field } from '../../../model/resources/field.ts';
import { kinds } from '../../../model/resources/kinds.ts';
import { SERVICE_NAME_LABEL, serviceOfSlice } from '../../../model/routes/services.ts';
import { checkChoice } from '../../admission/values.ts';
import { defineKind, TENANTS_READ } from '../definition.ts';
import { admitNamedPorts, checkCount, checkRoutableAddress } from './service-addresses.ts';
import {
  ADDRESSES_MAX,
  checkEndpointNames,
  firstFew,
  PORTS_MAX,
  refuseForTenants,
  warnIfUnused,
} from './written-endpoints.ts';

const ADDRESSES_PER_ENDPOINT_MAX = 100;

function admitSlice(slice: EndpointSlice, root: Field): void {
  const { addressType, endpoints, ports } = slice;
  if (checkChoice(addressType, root.at('addressType'), ['IPv4', 'IPv6', 'FQDN']) && addressType !== 'IPv4') {
    root.at('addressType').warn('is not IPv4, so the slice is not used');
  }
  if (serviceOfSlice(slice).length === 0) {
    root.at('metadata.labels').warn(`lack ${SERVICE_NAME_LABEL}, so no Service uses the slice`);
  }
  checkCount(endpoints.length, root.at('endpoints'), ADDRESSES_MAX, 'endpoints');
  root.each('endpoints', endpoints, (endpoint, field) => {
    const { addresses } = endpoint;
    if (addresses.length === 0) field.at('addresses').refuseMissing('needs an address');
    if (addresses.length > 1) field.at('addresses').warn('only the first is used; give each an endpoint of its own');
    checkCount(addresses.length, field.at('addresses'), ADDRESSES_PER_ENDPOINT_MAX, 'addresses');
    if (addressType === 'IPv4') field.each('addresses', addresses, checkRoutableAddress);
    checkEndpointNames(endpoint, field);
  });
  checkCount(ports.length, root.at('ports'), PORTS_MAX, 'ports');
  admitNamedPorts(ports, root);
}

export const endpointSliceDefinition = defineKind(kinds.EndpointSlice, {
  admit: admitSlice,
  immutable: ['addressType'],
  admitInCluster: (drafts, request) =>
    warnIfUnused(drafts, request, ({ object }) => ({ service: serviceOfSlice(object)[0], ports: object.ports })),
  roles: TENANTS_READ,
  confine: refuseForTenants,
  indexTerms: serviceOfSlice,
  columns: {
    ADDRESSTYPE: ({ addressType }) => addressType,
    PORTS: ({ ports }) => firstFew(ports.map(({ port }) => String(port))),
    ENDPOINTS: ({ endpoints }) => firstFew(endpoints.flatMap(({ addresses }) => addresses)),
  },
});
