import { isIPv4 } from 'node:net';
import { offerToEngines } from './engine-ports.ts';
import { OUTWARD_MARK } from './names.ts';
import { isOverlayPort, isPort, type Protocol, setMark } from './syntax.ts';
import type { Chain, Fragment } from './table.ts';
import { ENGINE_TARGET, UDP_FRONTENDS, UDP_NODE_PORTS, UDP_NODE_TARGETS, UDP_TARGETS } from './udp-flows.ts';

/** A frontend is what a client dials. Each kind has a map that leads to chains, and `translation.ts` says who may use it. */
export const FRONTENDS = {
  /** ClusterIPs, aliases, and the node services address. */
  internal: 'service-addresses',
  external: 'external-addresses',
  nodePort: 'node-ports',
  loopback: 'loopback-ports',
  hostPort: 'host-ports',
  published: 'published-ports',
  /** What other nodes dial through the overlay. */
  peer: 'peer-ports',
} as const;

export interface SocketAddress {
  readonly address: string;
  readonly port: number;
}

export interface Target extends SocketAddress {
  /** It is a port of this machine, so it may be one that an engine publishes for a container. */
  readonly isOnMachine?: boolean;
}

/** A chain that translates flows, and every target that it may choose. */
export interface Backend {
  readonly chain: string;
  readonly protocol: Protocol;
  readonly targets: readonly Target[];
}

interface Forwarding {
  readonly protocol: Protocol;
  readonly from: SocketAddress;
  readonly to: Target;
  /** Its flows get the outward mark. */
  readonly outward?: boolean;
}

export const isUsable = (protocol: Protocol, { address, port }: SocketAddress): boolean =>
  isIPv4(address) && isPort(port) && !isOverlayPort(protocol, port);

export function translateTo(protocol: Protocol, target: Target): string {
  if (target.isOnMachine && protocol !== 'sctp') return offerToEngines(protocol, target);
  return `meta l4proto ${protocol} dnat ip to ${target.address}:${target.port}`;
}

const replySources = (targets: readonly Target[]): string[] =>
  targets.flatMap(({ address, port, isOnMachine }) => [
    `${address} . ${port}`,
    ...(isOnMachine ? [ENGINE_TARGET] : []),
  ]);

/** Collects one owner's frontends and chains. A frontend that is not usable is left out. */
export class Frontends {
  readonly #chains: Record<string, Chain> = {};
  readonly #elements: Record<string, string[]> = {};

  addChain(name: string, rules: readonly string[]): void {
    this.#chains[name] = { rules };
  }

  open(map: string, frontend: SocketAddress, { chain, protocol, targets }: Backend): void {
    if (!isUsable(protocol, frontend)) return;
    const { address, port } = frontend;
    this.#add(map, `${address} . ${protocol} . ${port} : goto ${chain}`);
    if (protocol !== 'udp') return;
    this.#add(UDP_FRONTENDS, `${address} . ${port}`);
    for (const source of replySources(targets)) this.#add(UDP_TARGETS, `${address} . ${port} . ${source}`);
  }

  openNodePort(port: number, { chain, protocol, targets }: Backend): void {
    if (!isPort(port) || isOverlayPort(protocol, port)) return;
    this.#add(FRONTENDS.nodePort, `${protocol} . ${port} : goto ${chain}`);
    if (protocol !== 'udp') return;
    this.#add(UDP_NODE_PORTS, `${port}`);
    for (const source of replySources(targets)) this.#add(UDP_NODE_TARGETS, `${port} . ${source}`);
  }

  /** Opens a frontend that has one target. */
  lead(map: string, { protocol, from, to, outward }: Forwarding): void {
    if (!isUsable(protocol, from) || !isUsable(protocol, to)) return;
    // Owners may share the chain, since its name says all that is in it.
    const chain = `${outward ? 'outward' : 'to'}${to.isOnMachine ? '-machine' : ''}-${protocol}-${to.address}-${to.port}`;
    this.addChain(chain, [...(outward ? [setMark(OUTWARD_MARK)] : []), translateTo(protocol, to)]);
    this.open(map, from, { chain, protocol, targets: [to] });
  }

  fragment(): Fragment {
    return { chains: this.#chains, elements: this.#elements };
  }

  #add(set: string, element: string): void {
    this.#elements[set] ??= [];
    this.#elements[set].push(element);
  }
}
