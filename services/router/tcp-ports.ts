import { createServer, type Socket } from 'node:net';
import type { ServiceRoute } from '../../gen/berth/internal/v1/routes_pb.ts';
import { messageOf } from '../../libs/basics/errors/berth-error.ts';
import { metrics } from '../../libs/basics/metrics/metrics.ts';
import { type Listener, LOOPBACK, listen, withLoopback } from '../../libs/basics/net/listeners.ts';
import { keyOf } from '../../libs/model/resources/metadata.ts';
import type { Backends } from '../../libs/model/routes/backends.ts';
import type { Balancer } from '../../libs/model/routes/balancer.ts';
import type { RouteTable } from '../../libs/model/routes/route-table.ts';
import { forwardConnection } from '../../libs/model/routes/splice.ts';
import { admitInside, admitToNodePort } from './clients.ts';

interface WantedPort {
  readonly service: string;
  readonly port: number;
  readonly isNodePort: boolean;
}

/** The TCP ports of Services. */
export interface TcpPorts {
  /** Opens and closes ports to match the routes. Returns what went wrong. */
  reconcile(): Promise<string[]>;
  close(): void;
}

function wantedPorts(services: Iterable<ServiceRoute>): Map<number, WantedPort> {
  const wanted = new Map<number, WantedPort>();
  for (const route of services) {
    const service = keyOf(route);
    for (const { port, routerPort, nodePort } of route.ports) {
      if (routerPort) wanted.set(routerPort, { service, port, isNodePort: false });
      if (nodePort && (route.outward || route.sourceRanges.length > 0))
        wanted.set(nodePort, { service, port, isNodePort: true });
    }
  }
  return wanted;
}

export function createTcpPorts(table: RouteTable, backends: Backends, balancer: Balancer, outward: string): TcpPorts {
  const open = new Map<number, { listener: Listener; serving: string }>();

  function serve(number: number, { service, port, isNodePort }: WantedPort): Promise<Listener> {
    const options = { allowHalfOpen: true, noDelay: true, keepAlive: true, keepAliveInitialDelay: 60_000 };
    async function accept(client: Socket): Promise<void> {
      metrics.routerConnections.inc();
      client.on('error', () => client.destroy());
      const route = table.services.get(service);
      const source = route && (await (isNodePort ? admitToNodePort : admitInside)(table, client, route));
      const targets = () => (source ? backends.targetsOf(service, port, source) : []);
      await forwardConnection(client, balancer, targets, backends.sessionOf(service, port, client.remoteAddress));
    }
    return listen(() => createServer(options, accept), isNodePort ? withLoopback(outward) : [LOOPBACK], number);
  }

  return {
    async reconcile() {
      const wanted = wantedPorts(table.services.values());
      for (const [number, { listener, serving }] of open) {
        if (serving === JSON.stringify(wanted.get(number))) continue;
        listener.close();
        open.delete(number);
      }
      const problems: string[] = [];
      for (const [number, port] of wanted) {
        if (open.has(number)) continue;
        try {
          open.set(number, { listener: await serve(number, port), serving: JSON.stringify(port) });
        } catch (error) {
          problems.push(`Service ${port.service}: ${messageOf(error)}`);
        }
      }
      return problems;
    },
    close() {
      for (const { listener } of open.values()) listener.close();
      open.clear();
    },
  };
}
