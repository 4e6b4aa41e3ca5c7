import { createNamespace, type Namespace } from '../../test/heavy/network/namespaces.ts';
import { type Figure, repeat } from '../figures.ts';
import { type Cluster, PORTS } from './cluster.ts';
import { type Host, startHost } from './host.ts';
import type { Lan, Machine } from './lan.ts';

const STREAM_SECONDS = 4;
const EXCHANGES_MS = 500;

interface Path {
  readonly source: Host;
  readonly target: Host;
  /** What the source dials. */
  readonly address: string;
}

interface Sample {
  readonly gigabits: number;
  readonly roundTripUs: number;
  readonly connectionUs: number;
}

/** Makes a namespace at 172.20.`subnet`.2, which `machine` routes to. */
async function addRoutedNamespace(machine: Machine, subnet: number): Promise<Namespace> {
  const inner = await createNamespace(`routed${subnet}`);
  const prefix = `172.20.${subnet}`;
  await machine.ip(
    `link add inner up type veth peer name eth0 netns ${inner.id}`,
    `address add ${prefix}.1/24 dev inner`,
  );
  await machine.run(['sh', '-c', 'echo 1 >/proc/sys/net/ipv4/ip_forward']);
  await inner.ip(`address add ${prefix}.2/24 dev eth0`, 'link set eth0 up', `route add default via ${prefix}.1`);
  return inner;
}

/** The same hops as between the pods. The machines are not the nodes, where every packet passes Berth's rules and conntrack. */
async function routedPath(lan: Lan): Promise<Path> {
  const [left, right] = [await lan.add('left'), await lan.add('right')];
  const [from, to] = [await addRoutedNamespace(left, 1), await addRoutedNamespace(right, 2)];
  await left.ip(`route add 172.20.2.0/24 via ${right.address}`);
  await right.ip(`route add 172.20.1.0/24 via ${left.address}`);
  const path = { source: startHost(from.path), target: startHost(to.path), address: '172.20.2.2' };
  await path.target.call('echo', { host: '0.0.0.0', port: PORTS.echo });
  return path;
}

async function sample({ source, target, address }: Path, scale: number): Promise<Sample> {
  const port = ['--port', `${PORTS.iperf}`];
  const server = target.start('iperf3', '--server', '--one-off', '--forceflush', ...port);
  await server.waitFor(/listening/);
  const seconds = Math.ceil(scale * STREAM_SECONDS);
  const client = source.start('iperf3', '--client', address, '--time', `${seconds}`, '--json', ...port);
  await client.exited;
  await server.stop();
  const { error, end } = JSON.parse(client.output());
  if (error) throw new Error(`iperf3 to ${address}: ${error}`);
  const request = { host: address, port: PORTS.echo, durationMs: scale * EXCHANGES_MS };
  return {
    gigabits: end.sum_received.bits_per_second / 1e9,
    roundTripUs: await source.call('roundTrips', request),
    connectionUs: await source.call('connections', request),
  };
}

/** Each round takes both paths, so that a slow spell of the machine's falls on both. */
export async function compareWithRouting(cluster: Cluster, runs: number, scale: number): Promise<Figure[]> {
  const routed = await routedPath(cluster.lan);
  const rounds = await repeat(runs, async () => ({
    routed: await sample(routed, scale),
    service: await sample({ ...cluster, address: cluster.serviceAddress }, scale),
  })).finally(() => Promise.all([routed.source.close(), routed.target.close()]));
  const both = (name: string, unit: string, field: keyof Sample): Figure[] => [
    { name: `${name}, plain routing`, unit, samples: rounds.map(({ routed }) => routed[field]) },
    { name: `${name}, a Service over VXLAN`, unit, samples: rounds.map(({ service }) => service[field]) },
  ];
  const shares = rounds.map(({ routed, service }) => (100 * service.gigabits) / routed.gigabits);
  return [
    ...both('One TCP stream', 'Gbit/s', 'gigabits'),
    { name: "The Service's share of plain routing, by round", unit: '%', samples: shares },
    ...both('A round trip', 'µs', 'roundTripUs'),
    ...both('A connection and a round trip', 'µs', 'connectionUs'),
  ];
}
