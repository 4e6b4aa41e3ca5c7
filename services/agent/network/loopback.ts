import { nodeServicesAddressOf } from '../../../libs/model/network/addresses.ts';
import type { AttachedPod, MachineView } from './machine-view.ts';
import { isPort, protocolOf } from './rules/syntax.ts';

const TABLE = 'ip berth';

type View = Pick<MachineView, 'routes' | 'router' | 'serviceRange'>;

function routerPortsOf(namespace: string, { routes }: View): number[] {
  const ports: number[] = [];
  for (const service of routes.services.values()) {
    if (service.namespace === namespace) ports.push(...service.ports.map(({ routerPort }) => routerPort));
  }
  return ports;
}

function machinePortsOf({ routes, router }: View): number[] {
  const api = routes.apiAddresses().filter((address) => address.startsWith('127.'));
  return [...(router?.ports ?? []), ...api.map((address) => Number(address.split(':')[1]))];
}

/** Sorted, so that the script changes only when the ports do. */
function redirectedPortsOf(pod: AttachedPod, view: View): number[] {
  const ports = new Set([...routerPortsOf(pod.namespace, view), ...(pod.hasHostProcess ? machinePortsOf(view) : [])]);
  for (const { protocol, podPort } of pod.ports) if (protocolOf(protocol) === 'tcp') ports.delete(podPort);
  return [...ports].filter(isPort).sort((a, b) => a - b);
}

/**
 * A script of nft's for the pod's own namespace, which replaces Berth's table there in one transaction. It leads the ports
 * that the pod expects on 127.0.0.1, as in add-ons' URLs, to the node services address. The pod's link needs `route_localnet`.
 */
export function loopbackRulesOf(pod: AttachedPod, view: View): string {
  // Deleting or flushing a table that is missing fails, so it is added first.
  const clear = (verb: 'delete' | 'flush'): string => `add table ${TABLE}\n${verb} table ${TABLE}\n`;
  const ports = redirectedPortsOf(pod, view);
  // Any rule that translates makes the kernel track all of the pod's connections.
  if (ports.length === 0) return clear('delete');
  const address = nodeServicesAddressOf(view.serviceRange);
  // The chains stay in place, so that open connections are translated throughout.
  return `${clear('flush')}table ${TABLE} {
  chain output {
    type nat hook output priority -100;
    ip daddr 127.0.0.1 tcp dport { ${ports.join(', ')} } dnat to ${address}
  }
  chain postrouting {
    type nat hook postrouting priority 100;
    ip saddr 127.0.0.0/8 ip daddr ${address} masquerade
  }
}
`;
}
