import { randomInt } from 'node:crypto';
import { createServer, isIPv4 } from 'node:net';
import type { Operation } from '../../../gen/berth/internal/v1/storage_pb.ts';
import type { Service, ServicePort } from '../../../gen/berth/v1/network_pb.ts';
import type { Network } from '../../../gen/berth/v1/pod_network_pb.ts';
import { BerthError } from '../../basics/errors/berth-error.ts';
import { type Cidr, formatCidr, numberToAddress } from '../../basics/net/ipv4.ts';
import { defineIndex } from '../../transport/feed/indexes.ts';
import type { Informer } from '../../transport/feed/informer.ts';
import { put } from '../../transport/store/operations.ts';
import type { Store } from '../../transport/store/store.ts';
import { Field } from '../resources/field.ts';
import { keyOf, metaOf } from '../resources/metadata.ts';
import { assignablePartOf, facesOutward, isAssignable, needsClusterIp, serviceRangeOf } from './services.ts';

export const NO_POD_NETWORK = 'this cluster has no pod network; run "berth network enable"';

type Span = Pick<Cidr, 'first' | 'size'>;

/** Both lie below the ports that Linux and macOS hand out for outgoing connections. */
const ROUTER_PORTS = { first: 20_000, size: 10_000 };
const NODE_PORTS = { first: 30_000, size: 2_768 };
const GUARD = { collection: 'allocations', key: 'service-ports' };

export interface ServiceAllocator {
  /** Fills in the clusterIP and each port's routerPort and nodePort, keeping those the stored Service has. */
  assign(service: Service, existing: Service | undefined, root?: Field): Promise<void>;
  /** The same for the clusterIP alone. */
  assignAddress(service: Service, existing: Service | undefined): void;
  /** Goes in any transaction that writes a Service, so that two replicas cannot hand out one port or address. */
  readonly guard: Operation;
}

/** Only this machine can be asked, which is enough to keep two clusters on one laptop apart. */
function isFreeHere(port: number): Promise<boolean> {
  return new Promise((resolve) => {
    const probe = createServer().once('error', () => resolve(false));
    probe.listen(port, '127.0.0.1', () => probe.close(() => resolve(true)));
  });
}

function counterpart(port: ServicePort, existing: Service | undefined): ServicePort | undefined {
  const ports = existing?.spec?.ports.filter((each) => each.protocol === port.protocol) ?? [];
  return ports.find((each) => each.name === port.name) ?? ports.find((each) => each.port === port.port);
}

const servicesByPort = defineIndex(({ spec }: Service) =>
  (spec?.ports ?? []).flatMap(({ routerPort, nodePort }) => [routerPort, nodePort]).filter((port) => port !== 0),
);

const servicesByAddress = defineIndex(({ spec }: Service) => (spec && isIPv4(spec.clusterIp) ? [spec.clusterIp] : []));

/** From a random start, so that what was just given up is unlikely to be reused while clients still hold it. */
function* candidatesIn({ first, size }: Span): Generator<number> {
  for (let offset = 0, start = randomInt(Math.max(size, 1)); offset < size; offset++)
    yield first + ((start + offset) % size);
}

export async function createServiceAllocator(
  store: Store,
  services: Informer<Service>,
  network: Network | undefined,
): Promise<ServiceAllocator> {
  const [guard] = await store.get([GUARD]);
  // Only after the guard is read: a Service that the informer does not show by then has moved the guard.
  await services.catchUp();
  const range = serviceRangeOf(network);
  /** The ports and addresses that this allocator has handed out, with their Services' keys. */
  const assigned = new Map<number | string, string>();
  const portOwner = (port: number): string | undefined => assigned.get(port) ?? servicesByPort(services, port)[0];
  const addressOwner = (address: string): string | undefined =>
    assigned.get(address) ?? servicesByAddress(services, address)[0];

  const isOlderThanNetwork = (service: Service | undefined): boolean =>
    metaOf(service ?? {}).creationTimestamp < metaOf(network ?? {}).creationTimestamp;

  async function pickPort(span: Span): Promise<number> {
    for (const port of candidatesIn(span)) if (portOwner(port) === undefined && (await isFreeHere(port))) return port;
    throw new BerthError(
      'ResourceExhausted',
      `every port from ${span.first} to ${span.first + span.size - 1} is taken`,
    );
  }

  function pickAddress(within: Cidr): string {
    for (const number of candidatesIn(assignablePartOf(within))) {
      if (addressOwner(numberToAddress(number)) === undefined) return numberToAddress(number);
    }
    throw new BerthError('ResourceExhausted', `every address in the service range ${formatCidr(within)} is taken`);
  }

  function assignAddress(service: Service, existing: Service | undefined, root = new Field()): void {
    const { spec } = service;
    if (spec === undefined || !needsClusterIp(service)) return;
    const [key, field] = [keyOf(metaOf(service)), root.at('spec.clusterIP')];
    const [asked, held] = [spec.clusterIp, existing?.spec?.clusterIp ?? ''];
    const isTaken = (addressOwner(asked) ?? key) !== key;
    if (range === undefined) {
      // It is kept for the day when the cluster has a range.
      if (asked !== '') field.warn(`is not used, since ${NO_POD_NETWORK}`);
      if (isTaken) spec.clusterIp = '';
    } else if (!isAssignable(range, asked)) {
      spec.clusterIp = isAssignable(range, held) ? held : pickAddress(range);
      if (asked !== '' && asked !== held) {
        field.warn(`is not one that Services get in ${formatCidr(range)}, so the Service has ${spec.clusterIp}`);
      }
    } else if (asked !== held && isAssignable(range, held)) {
      const advice = 'leave it out, or delete the Service and apply it again';
      // Berth 0.1 accepted any address and stored none, so this manifest may not have changed at all.
      if (isOlderThanNetwork(existing)) field.warn(`is ignored, since the Service has been given ${held}; ${advice}`);
      else field.refuse(`cannot be changed from ${held}; ${advice}`);
      spec.clusterIp = held;
    } else if (isTaken) field.refuse(`${asked} is taken by another Service`);
    if (spec.clusterIp !== '' && addressOwner(spec.clusterIp) === undefined) assigned.set(spec.clusterIp, key);
  }

  async function assignPorts(service: Service, existing: Service | undefined, root: Field): Promise<void> {
    const key = keyOf(metaOf(service));
    const ports = service.spec?.ports ?? [];
    root.each('spec.ports', ports, ({ nodePort }, item) => {
      const owner = portOwner(nodePort) ?? key;
      if (owner !== key) item.at('nodePort').refuse(`${nodePort} is taken by Service ${owner}`);
      else if (nodePort !== 0) assigned.set(nodePort, key);
    });
    const used = new Set(ports.map(({ nodePort, protocol }) => `${nodePort}/${protocol}`));
    async function take(protocol: string, preferred: (number | undefined)[], span: Span): Promise<number> {
      const port = preferred.find((each) => each && !used.has(`${each}/${protocol}`)) ?? (await pickPort(span));
      used.add(`${port}/${protocol}`);
      assigned.set(port, key);
      return port;
    }
    for (const port of ports) {
      const before = counterpart(port, existing);
      port.routerPort = await take(port.protocol, [before?.routerPort], ROUTER_PORTS);
      if (!facesOutward(service) || service.spec?.allocateLoadBalancerNodePorts === false) continue;
      // As in Kubernetes, a port that is served over several protocols has one node port.
      const shared = ports.find((other) => other.port === port.port && other.nodePort !== 0);
      port.nodePort ||= await take(port.protocol, [before?.nodePort, shared?.nodePort], NODE_PORTS);
    }
  }

  return {
    guard: put({ ...GUARD, ifRevision: guard?.revision ?? 0n }, new Uint8Array()),
    assignAddress,
    async assign(service, existing, root = new Field()) {
      assignAddress(service, existing, root);
      await assignPorts(service, existing, root);
    },
  };
}
