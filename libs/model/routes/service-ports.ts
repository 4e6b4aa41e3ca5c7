import { randomInt } from 'node:crypto';
import { createServer } from 'node:net';
import type { Operation } from '../../../gen/berth/internal/v1/storage_pb.ts';
import type { Service, ServicePort } from '../../../gen/berth/v1/network_pb.ts';
import { BerthError } from '../../basics/errors/berth-error.ts';
import { defineIndex } from '../../transport/feed/indexes.ts';
import type { Informer } from '../../transport/feed/informer.ts';
import { put } from '../../transport/store/operations.ts';
import type { Store } from '../../transport/store/store.ts';
import type { FieldProblem } from '../resources/field.ts';
import { keyOf, metaOf } from '../resources/metadata.ts';
import { facesOutward } from './annotations.ts';

/** Both lie below the ports that Linux and macOS hand out for outgoing connections. */
const ROUTER_PORTS = { first: 20_000, count: 10_000 };
const NODE_PORTS = { first: 30_000, count: 2_768 };
const GUARD = { collection: 'allocations', key: 'service-ports' };

interface PortAllocator {
  /** Fills in each port's routerPort and nodePort, keeping those the stored Service has. */
  assign(service: Service, existing: Service | undefined): Promise<FieldProblem[]>;
  /** Goes in any transaction that writes a Service, so that two replicas cannot hand out one port. */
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

export async function createPortAllocator(store: Store, services: Informer<Service>): Promise<PortAllocator> {
  const [guard] = await store.get([GUARD]);
  // Only after the guard is read: a Service that the informer does not show by then has moved the guard.
  await services.catchUp();
  /** The ports that this allocator has handed out, with their Services' keys. */
  const assigned = new Map<number, string>();
  const ownerOf = (port: number): string | undefined => assigned.get(port) ?? servicesByPort(services, port)[0];

  async function pick({ first, count }: typeof ROUTER_PORTS): Promise<number> {
    const start = randomInt(count);
    for (let offset = 0; offset < count; offset++) {
      const port = first + ((start + offset) % count);
      if (ownerOf(port) === undefined && (await isFreeHere(port))) return port;
    }
    throw new BerthError('ResourceExhausted', `every port from ${first} to ${first + count - 1} is taken`);
  }

  return {
    guard: put({ ...GUARD, ifRevision: guard?.revision ?? 0n }, new Uint8Array()),
    async assign(service, existing) {
      const key = keyOf(metaOf(service));
      const ports = service.spec?.ports ?? [];
      const problems: FieldProblem[] = [];
      const used = new Set(ports.map((port) => port.nodePort));
      for (const [index, { nodePort }] of ports.entries()) {
        const owner = ownerOf(nodePort) ?? key;
        if (owner === key && nodePort !== 0) assigned.set(nodePort, key);
        if (owner === key) continue;
        const field = `spec.ports[${index}].nodePort`;
        problems.push({ field, message: `${nodePort} is taken by Service ${owner}`, warning: false });
      }
      const keepOrPick = async (kept: number | undefined, range: typeof ROUTER_PORTS): Promise<number> => {
        const port = kept && !used.has(kept) ? kept : await pick(range);
        used.add(port);
        assigned.set(port, key);
        return port;
      };
      for (const port of ports) {
        const before = counterpart(port, existing);
        port.routerPort = await keepOrPick(before?.routerPort, ROUTER_PORTS);
        if (facesOutward(service)) port.nodePort ||= await keepOrPick(before?.nodePort, NODE_PORTS);
      }
      return problems;
    },
  };
}
