// The tenants' default. It is checked where a flow leaves a tenant's pod, before the pod's policies, which can only narrow it.

import { EndpointSchema, NodeRouteSchema } from '../../../../gen/berth/internal/v1/routes_pb.ts';
import { fromBinary } from '../../../../libs/basics/codec/codec.ts';
import { formatCidr } from '../../../../libs/basics/net/ipv4.ts';
import { ALIAS_RANGE } from '../../../../libs/model/network/addresses.ts';
import { ENGINE_BRIDGE_PREFIXES, type MachineView } from '../machine-view.ts';
import { ALL_NODE_ADDRESSES, NODE_ADDRESSES, OUTWARD_MARK } from '../rules/names.ts';
import { DESTINATION, hasMark, LOOPBACKS, REFUSE } from '../rules/syntax.ts';
import type { Fragment } from '../rules/table.ts';
import type { KernelSet } from './kernel-sets.ts';
import { isRemote } from './members.ts';
import { ADDRESS_SET, nameFor, PORT_SET, portElement } from './syntax.ts';

const LINK_LOCAL = '169.254.0.0/16';
/** Open at every node, since a proxy in front of its router may have them. */
const WEB_PORTS = [80, 443];

const routerPorts: KernelSet = {
  name: 'tenant-router-ports',
  declaration: PORT_SET,
  group: 'node',
  fromEntry({ value }) {
    const { address, otherAddresses, routerPorts } = fromBinary(NodeRouteSchema, value);
    const ports = [...WEB_PORTS, ...routerPorts];
    return [address, ...otherAddresses].flatMap((address) =>
      ports.flatMap((port) => portElement({ address, protocol: 'TCP', port })),
    );
  },
};

function podsOf(namespace: string, view: MachineView): KernelSet {
  return {
    name: nameFor('tenant-pods', namespace),
    declaration: ADDRESS_SET,
    group: `tenant-pod/${namespace}`,
    fromEntry: ({ key }) => [key.slice(key.lastIndexOf('/') + 1)].filter((address) => isRemote(view, address)),
    fromLocalPod: (pod) => (pod.namespace === namespace ? [pod.address] : []),
  };
}

/** Where the namespace's pods that are not on the pod network serve its Services. */
function hostPortsOf(namespace: string): KernelSet {
  return {
    name: nameFor('tenant-host-ports', namespace),
    declaration: PORT_SET,
    group: `endpoint/${namespace}`,
    fromEntry({ value }) {
      const { address, targets, podPorts } = fromBinary(EndpointSchema, value);
      const declared = podPorts
        .filter(({ podPort }) => podPort === 0)
        .map(({ protocol, hostPort }) => ({ address, protocol, port: hostPort }));
      return [...targets.filter((target) => target.address === address), ...declared].flatMap(portElement);
    },
  };
}

export const tenantChainOf = (namespace: string): string => nameFor('tenant', namespace);

/** The chain returns for a flow that the default allows. */
export function tenantDefault(namespace: string, view: MachineView): { fragment: Fragment; sets: KernelSet[] } {
  const [pods, hostPorts] = [podsOf(namespace, view), hostPortsOf(namespace)];
  const closedRanges = [...[view.podRange, view.serviceRange, ALIAS_RANGE].map(formatCidr), LOOPBACKS, LINK_LOCAL];
  const refuse = (match: string): string => `${match} ${REFUSE}`;
  const rules = [
    `ip daddr @${pods.name} return`,
    // Only at a node: an endpoint that outlives its pod must not open the address to the next pod that has it.
    `ip daddr @${NODE_ADDRESSES} ${DESTINATION} @${hostPorts.name} return`,
    `${hasMark(OUTWARD_MARK)} return`,
    ...closedRanges.map((range) => refuse(`ip daddr ${range}`)),
    `${DESTINATION} @${routerPorts.name} return`,
    refuse(`ip daddr @${ALL_NODE_ADDRESSES}`),
    // The machine's own addresses, and the broadcast and multicast ones that it listens to.
    refuse('fib daddr type != unicast'),
    ...ENGINE_BRIDGE_PREFIXES.map((prefix) => refuse(`oifname "${prefix}*"`)),
  ];
  return { fragment: { chains: { [tenantChainOf(namespace)]: { rules } } }, sets: [pods, hostPorts, routerPorts] };
}
