import { isIPv4 } from 'node:net';
import type { MachineView, RuleWriter } from '../machine-view.ts';
import { AFFINITY } from './balancing.ts';
import { ENGINE_PORTS } from './engine-ports.ts';
import { API_ADDRESSES, filters } from './filters.ts';
import { guards, POD_SOURCES, VXLAN_PEERS } from './guards.ts';
import { apiAddressesOf, hostPorts, nodeServices } from './machine-ports.ts';
import { ALL_NODE_ADDRESSES, NODE_ADDRESSES, OUTSIDE_ROUTERS } from './names.ts';
import { type ServiceContext, serviceRules } from './service-rules.ts';
import type { Fragment, Table } from './table.ts';
import { HOST_PORT_CLIENTS, translation } from './translation.ts';
import { UDP_FLOWS } from './udp-flows.ts';

function addresses(view: MachineView): Fragment {
  const nodes = [...view.routes.nodes.values()];
  const lacking = nodes.filter(({ subnet }) => subnet === '').map(({ address }) => address);
  return {
    elements: {
      [NODE_ADDRESSES]: nodes.map(({ address }) => address).filter(isIPv4),
      [ALL_NODE_ADDRESSES]: nodes.flatMap(({ address, otherAddresses }) => [address, ...otherAddresses]).filter(isIPv4),
      [VXLAN_PEERS]: view.vxlanPeers.filter(isIPv4),
      [HOST_PORT_CLIENTS]: [...lacking, ...view.network.outsideRouters].filter(isIPv4),
      [OUTSIDE_ROUTERS]: view.network.outsideRouters.filter(isIPv4),
      [API_ADDRESSES]: apiAddressesOf(view).map(({ address, port }) => `${address} . ${port}`),
    },
  };
}

function podRules(view: MachineView, uid: string): Fragment | undefined {
  const pod = view.pods.get(uid);
  if (!pod) return undefined;
  const ports = hostPorts(view, pod);
  return { ...ports, elements: { ...ports.elements, [POD_SOURCES]: [`"${pod.link}" . ${pod.address}`] } };
}

/** Keeps a fragment for each of many keys. */
function createGroup(table: Table, prefix: string) {
  const written = new Set<string>();
  return {
    written,
    put(key: string, fragment: Fragment | undefined): void {
      table.put(`${prefix}/${key}`, fragment);
      if (fragment) written.add(key);
      else written.delete(key);
    },
  };
}

const describeContext = ({ podRange, serviceRange, subnets }: ServiceContext): string =>
  JSON.stringify([podRange, serviceRange, subnets]);

/** All of the table but the policies' chains. */
export function createBaseRules(table: Table): RuleWriter {
  const [services, pods] = [createGroup(table, 'base/service'), createGroup(table, 'base/pod')];
  let current: MachineView | undefined;

  function writeServices(view: MachineView, keys: Iterable<string>): void {
    for (const key of keys) services.put(key, serviceRules(view, key));
  }
  const allServices = ({ routes }: MachineView) => new Set([...services.written, ...routes.services.keys()]);

  return {
    viewChanged(view) {
      // A node that joins makes a new view, and changes no Service's rules.
      const affectsServices = current?.routes !== view.routes || describeContext(current) !== describeContext(view);
      current = view;
      table.put('base/affinity', AFFINITY);
      table.put('base/engine-ports', ENGINE_PORTS);
      table.put('base/udp-flows', UDP_FLOWS);
      for (const [name, part] of Object.entries({ guards, filters, translation, addresses, nodeServices })) {
        table.put(`base/${name}`, part(view));
      }
      for (const uid of new Set([...pods.written, ...view.pods.keys()])) pods.put(uid, podRules(view, uid));
      if (affectsServices) writeServices(view, allServices(view));
    },
    routesChanged({ whole, serviceKeys }) {
      if (current) writeServices(current, whole ? allServices(current) : serviceKeys);
    },
    podChanged(uid) {
      if (current) pods.put(uid, podRules(current, uid));
    },
  };
}
