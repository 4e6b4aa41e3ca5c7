import type { NetworkRoute } from '../../../gen/berth/internal/v1/routes_pb.ts';
import { type Cidr, parseCidr } from '../../../libs/basics/net/ipv4.ts';
import { ALIAS_RANGE, FIRST_POD_OFFSET, gatewayOf } from '../../../libs/model/network/addresses.ts';
import { type RouterListeners, readRouterListeners } from '../../../libs/model/routes/router-listeners.ts';
import type { DataPlane, DataPlaneOptions, MachineConfig } from './data-plane.ts';
import { findOverlap } from './host/overlap.ts';
import type { Ownership } from './host/ownership.ts';
import { claimForwarding, linkExists } from './host/sysctls.ts';
import { type KernelState, otherAddressesOf, readKernelState } from './links/kernel-state.ts';
import { findPodMtu, linkMtuOf } from './links/mtu.ts';
import { peersOf } from './links/peers.ts';
import type { Reachability } from './links/reachability.ts';
import { NODE_LINK } from './machine-view.ts';
import { planSubnets } from './subnet-plan.ts';

export interface ReconcilerOptions extends DataPlaneOptions {
  readonly home: string;
  /** The address at which peers reach the machine. */
  readonly address: string;
  /** The machine's public key, if it can use WireGuard. */
  readonly wireguardKey: string | undefined;
  readonly ownership: Ownership;
  readonly reachability: Reachability;
  /** Why no new pod may join, whatever the machine's routes are. */
  joinRefusal(): Promise<string | undefined>;
  /** The nodes that have started in this process. */
  running(): string[];
}

/** What the last pass found. */
export interface MachineFacts {
  /** Why no new pod can join: a route of the machine's that the ranges overlap, a late engine, or the setting. */
  readonly obstacle: string | undefined;
  readonly linkMtu: number;
  readonly otherAddresses: string[];
  readonly router: RouterListeners | undefined;
  readonly routeCount: number;
}

/** Sets the machine's network up when it is needed, keeps it as the routes say, and removes it when it is not. */
export interface Reconciler {
  /** Undefined before the first pass. */
  facts(): MachineFacts | undefined;
  /** Undefined while the network is not set up. */
  dataPlane(): DataPlane | undefined;
  /** One call at a time. */
  reconcile(): Promise<void>;
  /** Leaves the kernel as it is. No pass may be under way. */
  close(): Promise<void>;
}

export function createReconciler(options: ReconcilerOptions): Reconciler {
  const { home, address, routes, allocations, ownership, reachability, log } = options;
  let facts: MachineFacts | undefined;
  let dataPlane: DataPlane | undefined;

  async function syncSubnets(podRange: Cidr): Promise<void> {
    const wanted = planSubnets({ podRange, routes: routes.nodes, running: options.running(), allocations });
    for (const { node, subnet } of [...allocations.nodes.values()]) {
      if (wanted.get(node) === subnet) continue;
      allocations.nodes.delete(node);
      const pods = allocations.podsOf(node);
      if (pods.length > 0) log.warn({ node, subnet }, 'a node has lost its subnet, and its pods their addresses');
      for (const { pod } of pods) allocations.pods.delete(pod.uid);
      await Promise.all(pods.map((allocation) => dataPlane?.pods.detach(allocation)));
    }
    for (const [node, subnet] of wanted) {
      if (!allocations.nodes.has(node)) allocations.nodes.set(node, { node, subnet, nextOffset: FIRST_POD_OFFSET });
    }
    // A full disk must not keep peers' routes from being updated. No pod gets an address until a save succeeds.
    await allocations.save().catch((err) => log.warn({ err }, "cannot save the nodes' subnets"));
  }

  /** Undefined while no node has a subnet. */
  async function configOf(network: NetworkRoute, kernel: KernelState): Promise<MachineConfig | undefined> {
    const subnets = [...allocations.nodes.values()].map(({ node, subnet }) => ({
      node,
      address,
      subnet: parseCidr(subnet),
    }));
    if (subnets[0] === undefined) return undefined;
    const ranges = { podRange: parseCidr(network.podRange), serviceRange: parseCidr(network.serviceRange) };
    const peers = peersOf(routes.nodes, {
      ...ranges,
      ownAddresses: new Set([address, ...[...kernel.links.values()].flatMap(({ addresses }) => addresses)]),
      ownSubnets: subnets.map(({ subnet }) => subnet),
      ownKey: options.wireguardKey,
    });
    const [mtu, ownsForwarding] = await Promise.all([findPodMtu(address, peers, kernel), claimForwarding(ownership)]);
    return {
      ...ranges,
      network,
      address,
      subnets,
      gateway: gatewayOf(subnets[0].subnet),
      peers,
      mtu,
      ownsForwarding,
      router: facts?.router,
    };
  }

  function isNeeded({ mode, inUse }: NetworkRoute, isSetUp: boolean): boolean {
    const hasPods = allocations.pods.size > 0;
    // A route that appears later, as a VPN's does, must not cut off the pods that run.
    if (facts?.obstacle) return isSetUp && hasPods;
    return hasPods || inUse || mode === 'Checking' || (isSetUp && mode === 'Enabled');
  }

  async function setUp(config: MachineConfig, kernel: KernelState): Promise<void> {
    dataPlane ??= (await import('./data-plane.ts')).createDataPlane(config, options);
    await dataPlane.apply(config, kernel);
    const { network, subnets, peers, mtu } = config;
    const peersAreSetUp = network.inUse || network.mode === 'Checking';
    const node = subnets[0]?.node ?? '';
    reachability.setTarget(peersAreSetUp ? { generation: network.generation, node, peers, mtu } : undefined);
  }

  async function close(): Promise<void> {
    const closing = dataPlane;
    dataPlane = undefined;
    reachability.setTarget(undefined);
    await closing?.close();
  }

  async function tearDown(): Promise<void> {
    await close();
    await (await import('./host/removal.ts')).removeFromKernel(ownership);
  }

  async function reconcile(): Promise<void> {
    const [kernel, router] = await Promise.all([readKernelState(), readRouterListeners(home)]);
    const network = routes.network();
    const ranges = network && { pod: parseCidr(network.podRange), service: parseCidr(network.serviceRange) };
    const overlap = ranges && findOverlap({ ...ranges, alias: ALIAS_RANGE }, kernel.routes);
    const obstacle = overlap ?? (await options.joinRefusal());
    facts = {
      obstacle,
      linkMtu: linkMtuOf(address, kernel),
      otherAddresses: otherAddressesOf(address, kernel),
      router,
      routeCount: kernel.routes.length,
    };
    if (ranges) await syncSubnets(ranges.pod);
    // Pods outlive a Network that has gone from the routes, as after a restore from an older backup.
    const inForce = network ?? (allocations.pods.size > 0 ? dataPlane?.view().network : undefined);
    const isSetUp = dataPlane !== undefined || linkExists(NODE_LINK);
    const config = inForce && isNeeded(inForce, isSetUp) ? await configOf(inForce, kernel) : undefined;
    if (config) await setUp(config, kernel);
    else if (isSetUp && allocations.pods.size === 0) await tearDown();
  }

  return { facts: () => facts, dataPlane: () => dataPlane, reconcile, close };
}
