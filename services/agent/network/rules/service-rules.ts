import { isIPv4 } from 'node:net';
import type { Endpoint, ServiceRoute } from '../../../../gen/berth/internal/v1/routes_pb.ts';
import type { ServicePort } from '../../../../gen/berth/v1/network_pb.ts';
import { getOrAdd } from '../../../../libs/basics/collections/maps.ts';
import { contains, formatCidr, tryParseCidr } from '../../../../libs/basics/net/ipv4.ts';
import { ALIAS_RANGE, nodeServicesAddressOf } from '../../../../libs/model/network/addresses.ts';
import type { MachineView } from '../machine-view.ts';
import { type Balancing, balance } from './balancing.ts';
import { type Backend, FRONTENDS, Frontends, isUsable, type Target } from './frontends.ts';
import { OUTWARD_MARK } from './names.ts';
import { digestOf, isPort, LOOPBACK, LOOPBACK_RANGE, POD_LINKS, protocolOf, REFUSE, setMark } from './syntax.ts';
import type { Fragment } from './table.ts';

/** All of the view that a Service's rules depend on, beside the Service and its endpoints. */
export type ServiceContext = Pick<MachineView, 'podRange' | 'serviceRange' | 'subnets'>;

interface NodeTarget extends Target {
  readonly node: string;
}

/** One port of one Service, and where its rules go. */
interface Port extends Balancing, ServiceContext {
  readonly service: ServiceRoute;
  readonly targets: readonly NodeTarget[];
  readonly frontends: Frontends;
}

const isLoopback = ({ address }: Pick<Target, 'address'>): boolean => contains(LOOPBACK_RANGE, address);
const isOnMachine = ({ subnets }: ServiceContext, address: string): boolean =>
  isLoopback({ address }) || subnets.some((local) => local.address === address);
const localTargets = ({ targets, subnets }: Port): NodeTarget[] =>
  targets.filter((target) => subnets.some(({ node }) => node === target.node));

function addBackend(port: Port, role: string, targets: readonly NodeTarget[], rules = balance(port, targets)): Backend {
  const chain = `${role}-${port.id}`;
  port.frontends.addChain(chain, rules);
  return { chain, protocol: port.protocol, targets };
}

/** A pod is held to its own node's targets. The machine's processes belong to no one node, and get those of any. */
function addLocalBackend(port: Port): Backend {
  const local = localTargets(port);
  const byNode = port.subnets.map(({ node, subnet }, index) => {
    const own = local.filter((target) => target.node === node);
    return `iifname ${POD_LINKS} ip saddr ${formatCidr(subnet)} goto ${addBackend(port, `node${index}`, own).chain}`;
  });
  return addBackend(port, 'service', local, [...byNode, ...balance(port, local)]);
}

/** As in Kubernetes, `externalTrafficPolicy` holds only for clients outside the cluster. */
function addOutwardBackend(port: Port, internal: Backend): Backend {
  const { service, targets } = port;
  const anywhere = service.internalLocal ? addBackend(port, 'cluster', targets) : internal;
  const allowed = service.externalLocal ? localTargets(port) : targets;
  // The kernel sends nothing from outside to loopback. If no other target is left, the router process takes the flow.
  const reachable = allowed.filter((target) => !isLoopback(target));
  const rules = [setMark(OUTWARD_MARK)];
  if (reachable.length === targets.length) rules.push(`goto ${anywhere.chain}`);
  else {
    rules.push(`iifname ${POD_LINKS} goto ${anywhere.chain}`, `fib saddr type local goto ${anywhere.chain}`);
    if (reachable.length > 0 || allowed.length === 0) rules.push(...balance(port, reachable));
  }
  const outward = addBackend(port, 'outward', targets, rules);
  if (service.sourceRanges.length === 0) return outward;
  const ranges = service.sourceRanges.flatMap((range) => tryParseCidr(range) ?? []);
  const admitting = ranges.map((range) => `ip saddr ${formatCidr(range)} goto ${outward.chain}`);
  return addBackend(port, 'sources', targets, [...admitting, REFUSE]);
}

/**
 * A packet from loopback can leave only by Berth's own links. It could not reach another machine, or the container behind a
 * port that Docker publishes at this one's address. The router process serves such Services.
 */
function servesLoopback({ podRange }: Port, { targets }: Backend): boolean {
  return targets.length > 0 && targets.every((target) => contains(podRange, target.address) || isLoopback(target));
}

function externalAddressesOf({ service, podRange, serviceRange }: Port): string[] {
  const reserved = [podRange, serviceRange, ALIAS_RANGE, LOOPBACK_RANGE];
  const isFree = (address: string): boolean => isIPv4(address) && !reserved.some((range) => contains(range, address));
  return service.closedBy ? [] : service.externalIps.filter(isFree);
}

function openPort(port: Port, { port: number, routerPort, nodePort: assigned }: ServicePort): void {
  const { service, frontends, serviceRange } = port;
  const nodeServices = nodeServicesAddressOf(serviceRange);
  const nodePort = service.outward || service.sourceRanges.length > 0 ? assigned : 0;
  const internal = service.internalLocal ? addLocalBackend(port) : addBackend(port, 'service', port.targets);

  if (contains(serviceRange, service.clusterIp) && service.clusterIp !== nodeServices) {
    frontends.open(FRONTENDS.internal, { address: service.clusterIp, port: number }, internal);
  }
  frontends.open(FRONTENDS.internal, { address: nodeServices, port: routerPort }, internal);
  if (servesLoopback(port, internal)) {
    frontends.open(FRONTENDS.loopback, { address: LOOPBACK, port: routerPort }, internal);
  }

  const externalAddresses = externalAddressesOf(port);
  if (nodePort === 0 && externalAddresses.length === 0) return;
  const outward = addOutwardBackend(port, internal);
  frontends.openNodePort(nodePort, outward);
  for (const address of externalAddresses) frontends.open(FRONTENDS.external, { address, port: number }, outward);
  if (servesLoopback(port, outward)) {
    const anywhere = service.internalLocal ? addBackend(port, 'cluster', port.targets) : internal;
    frontends.open(FRONTENDS.loopback, { address: LOOPBACK, port: nodePort }, anywhere);
  }
}

/** Where a Service's port and a declared port have the same number, the declared one wins, as it would at a pod's address. */
function openAlias(
  context: ServiceContext,
  frontends: Frontends,
  { dnsAddress, address, podPorts, targets }: Endpoint,
): void {
  const declared = podPorts.map(({ protocol, containerPort, hostPort }) => ({
    protocol,
    servicePort: containerPort,
    address,
    port: hostPort,
  }));
  for (const { protocol: name, servicePort, address, port } of [...declared, ...targets]) {
    const to = { address, port, isOnMachine: isOnMachine(context, address) };
    const protocol = protocolOf(name);
    if (protocol)
      frontends.lead(FRONTENDS.internal, { protocol, from: { address: dnsAddress, port: servicePort }, to });
  }
}

/** The targets of each "protocol port", in an order that does not depend on when they came. */
function targetsByPort(context: ServiceContext, endpoints: ReadonlyMap<string, Endpoint>): Map<string, NodeTarget[]> {
  const byPort = new Map<string, NodeTarget[]>();
  for (const name of [...endpoints.keys()].sort()) {
    const { node, targets } = endpoints.get(name) as Endpoint;
    for (const { protocol: protocolName, servicePort, address, port } of targets) {
      const protocol = protocolOf(protocolName);
      if (!protocol || !isUsable(protocol, { address, port })) continue;
      getOrAdd(byPort, `${protocol} ${servicePort}`, () => []).push({
        address,
        port,
        node,
        isOnMachine: isOnMachine(context, address),
      });
    }
  }
  return byPort;
}

/** `key` is "namespace/name". */
export function serviceRules(view: ServiceContext & Pick<MachineView, 'routes'>, key: string): Fragment | undefined {
  const { routes, podRange, serviceRange, subnets } = view;
  const service = routes.services.get(key);
  if (!service) return undefined;
  const endpoints = routes.endpointsOf(key);
  const byPort = targetsByPort(view, endpoints);
  const frontends = new Frontends();
  const common = { podRange, serviceRange, subnets, service, frontends, affinitySeconds: service.affinitySeconds };
  for (const declared of [...service.ports, ...service.otherPorts]) {
    const protocol = protocolOf(declared.protocol);
    if (!protocol || !isPort(declared.port)) continue;
    const name = `${protocol} ${declared.port}`;
    openPort({ ...common, id: digestOf(`${key} ${name}`), protocol, targets: byPort.get(name) ?? [] }, declared);
  }
  for (const endpoint of endpoints.values()) {
    if (contains(ALIAS_RANGE, endpoint.dnsAddress)) openAlias(view, frontends, endpoint);
  }
  return frontends.fragment();
}
