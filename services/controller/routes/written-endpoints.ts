// The endpoints of a Service without a selector.

import { isIPv4 } from 'node:net';
import { create } from '@bufbuild/protobuf';
import { type Endpoint, EndpointSchema, TargetSchema } from '../../../gen/berth/internal/v1/routes_pb.ts';
import type { EndpointPort, EndpointSlice, Endpoints } from '../../../gen/berth/v1/endpoints_pb.ts';
import type { Service } from '../../../gen/berth/v1/network_pb.ts';
import { isTcp, protocolOf, writtenPortFor } from '../../../libs/model/routes/services.ts';

interface WrittenAddress {
  readonly ip: string;
  readonly hostname: string;
  readonly nodeName: string;
  readonly ready: boolean;
  readonly ports: readonly EndpointPort[];
}

function addressesOfEndpoints({ subsets }: Endpoints): WrittenAddress[] {
  return subsets.flatMap(({ addresses, notReadyAddresses, ports }) => [
    ...addresses.map((address) => ({ ...address, ports, ready: true })),
    ...notReadyAddresses.map((address) => ({ ...address, ports, ready: false })),
  ]);
}

function addressesOfSlice({ addressType, endpoints, ports }: EndpointSlice): WrittenAddress[] {
  if (addressType !== 'IPv4') return [];
  return endpoints.map(({ addresses: [ip = ''], hostname, nodeName, conditions }) => ({
    ip,
    hostname,
    nodeName,
    ports,
    ready: conditions?.ready ?? true,
  }));
}

/** By a name that no pod can have. One address may be there twice, with different ports. */
export function writtenEndpointsOf(
  { spec }: Service,
  endpoints: Endpoints | undefined,
  slices: readonly EndpointSlice[],
): Map<string, Endpoint> {
  const written = [...(endpoints ? addressesOfEndpoints(endpoints) : []), ...slices.flatMap(addressesOfSlice)];
  const found = new Map<string, Endpoint>();
  for (const { ip: address, hostname, nodeName: node, ready, ports } of written) {
    if (!isIPv4(address) || !(ready || spec?.publishNotReadyAddresses)) continue;
    const endpoint = create(EndpointSchema, { address, hostname, node, dnsAddress: address });
    const numbers = (spec?.ports ?? []).map((wanted) => {
      const protocol = protocolOf(wanted);
      const port = writtenPortFor(wanted, ports);
      if (port) endpoint.targets.push(create(TargetSchema, { protocol, servicePort: wanted.port, address, port }));
      if (port && isTcp(wanted)) endpoint.hostPorts[wanted.port] = port;
      return port;
    });
    if (numbers.length === 0 || endpoint.targets.length > 0) found.set(`${address}:${numbers.join(',')}`, endpoint);
  }
  return found;
}
