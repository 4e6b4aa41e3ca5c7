import type { EndpointSubset, Endpoints } from '../../../../gen/berth/v1/endpoints_pb.ts';
import type { Field } from '../../../model/resources/field.ts';
import { kinds } from '../../../model/resources/kinds.ts';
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

const addressCount = ({ addresses, notReadyAddresses }: EndpointSubset): number =>
  addresses.length + notReadyAddresses.length;

function admitEndpoints({ subsets }: Endpoints, root: Field): void {
  const total = subsets.reduce((sum, subset) => sum + addressCount(subset), 0);
  checkCount(total, root.at('subsets'), ADDRESSES_MAX, 'addresses');
  root.each('subsets', subsets, (subset, field) => {
    if (addressCount(subset) === 0) field.refuseMissing('needs addresses or notReadyAddresses');
    for (const list of ['addresses', 'notReadyAddresses'] as const) {
      field.each(list, subset[list], (address, item) => {
        checkRoutableAddress(address.ip, item.at('ip'));
        checkEndpointNames(address, item);
      });
    }
    checkCount(subset.ports.length, field.at('ports'), PORTS_MAX, 'ports');
    admitNamedPorts(subset.ports, field);
  });
}

function readyAddresses({ addresses, ports }: EndpointSubset): string[] {
  return addresses.flatMap(({ ip }) => (ports.length === 0 ? ip : ports.map(({ port }) => `${ip}:${port}`)));
}

export const endpointsDefinition = defineKind(kinds.Endpoints, {
  admit: admitEndpoints,
  admitInCluster: (drafts, request) =>
    warnIfUnused(drafts, request, ({ key, object }) => ({
      service: key,
      ports: object.subsets.flatMap(({ ports }) => ports),
    })),
  roles: TENANTS_READ,
  confine: refuseForTenants,
  columns: { ENDPOINTS: ({ subsets }) => firstFew(subsets.flatMap(readyAddresses)) },
});
