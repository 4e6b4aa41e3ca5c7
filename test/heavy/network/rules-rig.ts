// Two machines joined by VXLAN, with pods, and a client on their network. The links are made here, so only the rules are tested.

import { create, type DescMessage, type MessageInitShape } from '@bufbuild/protobuf';
import {
  ApiRouteSchema,
  EndpointSchema,
  NetworkRouteSchema,
  NodeRouteSchema,
  ServiceRouteSchema,
} from '../../../gen/berth/internal/v1/routes_pb.ts';
import { toBinary } from '../../../libs/basics/codec/codec.ts';
import { parseCidr } from '../../../libs/basics/net/ipv4.ts';
import { silentLogger } from '../../../libs/basics/process/logger.ts';
import { createRouteTable, routeKeys } from '../../../libs/model/routes/route-table.ts';
import type { FeedEntry } from '../../../libs/transport/feed/feed-source.ts';
import type { AttachedPod, MachineView } from '../../../services/agent/network/machine-view.ts';
import { openRules } from '../../../services/agent/network/rules/rules.ts';
import { createNamespace, type Namespace } from './namespaces.ts';

export const A = '192.0.2.1';
export const B = '192.0.2.2';
export const OUTSIDE = '192.0.2.9';
export const A1 = '10.244.1.2';
export const A2 = '10.244.3.2';
export const B1 = '10.244.2.2';
export const GATEWAY_A = '10.244.1.1';
export const GATEWAY_B = '10.244.2.1';
export const NODE_SERVICES = '10.96.0.10';
/** Behind machine A, on a bridge such as an engine makes. */
export const CONTAINER = '172.17.0.2';
/** For a dial that must get no answer. */
export const BRIEFLY = { timeoutMs: 300 };

/** Machine A has two nodes. */
const NODES = [
  { node: 'a', address: A, subnet: '10.244.1.0/24', pod: A1 },
  { node: 'a2', address: A, subnet: '10.244.3.0/24', pod: A2 },
  { node: 'b', address: B, subnet: '10.244.2.0/24', pod: B1 },
];
const NETWORK = { mode: 'Enabled', podRange: '10.244.0.0/16', serviceRange: '10.96.0.0/16', subnetPrefixLength: 24 };

const gatewayBeside = (pod: string): string => pod.replace(/2$/, '1');
const linkOf = (pod: string): string => `berthp${pod.replaceAll('.', '')}`;

export function entry<Schema extends DescMessage>(
  key: string,
  schema: Schema,
  value?: MessageInitShape<Schema>,
): FeedEntry {
  return { key, value: toBinary(schema, create(schema, value)), revision: 1n, deleted: value === undefined };
}

type Service = MessageInitShape<typeof ServiceRouteSchema>;

export const service = (key: string, route?: Service): FeedEntry =>
  entry(routeKeys.service(key), ServiceRouteSchema, route);

/** It serves port 80 of its Service, for each protocol. */
export function endpoint(key: string, address: string, { port = 8080, dnsAddress = '' } = {}): FeedEntry {
  const node = NODES.find((each) => each.pod === address || each.address === address);
  const targets = ['TCP', 'UDP', 'SCTP'].map((protocol) => ({ protocol, servicePort: 80, address, port }));
  const podPorts = [{ protocol: 'TCP', containerPort: 5432, hostPort: port }];
  const value = { node: node?.node, address: node?.address ?? address, targets, dnsAddress, podPorts };
  return entry(routeKeys.endpoint(key, address), EndpointSchema, value);
}

export const without = (each: FeedEntry): FeedEntry => ({ ...each, deleted: true });

export const machineOf = ({ run }: Namespace) => ({ run, readFile: (path: string) => run(['cat', path]) });

/** What an agent keeps for the machine at `address`. */
export function createAgent(namespace: Namespace, address: string) {
  const local = NODES.filter((node) => node.address === address);
  const routes = createRouteTable();
  const nodes = NODES.map(({ node, ...route }) => entry(routeKeys.node(node), NodeRouteSchema, route));
  routes.apply([...nodes, entry(routeKeys.api, ApiRouteSchema, { addresses: ['127.0.0.1:7400'] })], true);
  const pods = new Map<string, AttachedPod>();
  for (const { node, pod } of local) {
    const identity = { uid: pod, name: node, namespace: 'default', labels: {}, isTenant: false, hasHostProcess: false };
    pods.set(pod, { ...identity, ports: [], node, address: pod, link: linkOf(pod) });
  }
  const view: MachineView = {
    routes,
    pods,
    network: create(NetworkRouteSchema, NETWORK),
    podRange: parseCidr(NETWORK.podRange),
    serviceRange: parseCidr(NETWORK.serviceRange),
    subnets: local.map(({ node, subnet }) => ({ node, address, subnet: parseCidr(subnet) })),
    gateway: address === A ? GATEWAY_A : GATEWAY_B,
    vxlanPeers: [address === A ? B : A],
    wireguardPeers: [],
    router: { host: address, ports: [7401] },
    ownsForwarding: true,
  };
  const open = (problems: string[][] = []) => {
    const onProblems = () => problems.push(rules.problems());
    const rules = openRules({ log: silentLogger, onProblems, checkIntervalMs: 50, ...machineOf(namespace) });
    rules.viewChanged(view);
    return rules;
  };
  const rules = open();
  return {
    view,
    rules,
    /** The rules of an agent that has just started. */
    open,
    publish(...entries: FeedEntry[]): Promise<void> {
      rules.routesChanged(routes.apply(entries, false));
      return rules.commit();
    },
    changeView(change: Partial<MachineView> = {}): Promise<void> {
      rules.viewChanged({ ...view, ...change });
      return rules.commit();
    },
    changePod(uid: string, change: Partial<AttachedPod>): Promise<void> {
      pods.set(uid, { ...(pods.get(uid) as AttachedPod), ...change });
      rules.podChanged(uid);
      return rules.commit();
    },
  };
}

async function wireMachine(machine: Namespace, address: string, pods: Record<string, Namespace>): Promise<void> {
  const [gateway, peer] = address === A ? [GATEWAY_A, B] : [GATEWAY_B, A];
  const macOf = (of: string): string => `02:00:00:00:00:0${of.at(-1)}`;
  const local = NODES.filter((node) => node.address === address);
  await machine.run(['sysctl', '-qw', 'net.ipv4.ip_forward=1', 'net.ipv4.icmp_ratelimit=0']);
  await machine.ip(`address add ${address}/24 dev eth0`, 'link set eth0 up', `route add default via ${OUTSIDE}`);
  // Only the links that are made from here on get it.
  await machine.run(['sysctl', '-qw', 'net.ipv4.conf.eth0.route_localnet=0', 'net.ipv4.conf.default.route_localnet=1']);
  await machine.ip(
    'link add berth0 up type bridge',
    ...local.map(({ pod }) => `address add ${gatewayBeside(pod)}/32 dev berth0`),
    ...[NETWORK.serviceRange, '240.0.0.0/5'].map((range) => `route add ${range} dev berth0 src ${gateway}`),
    `link add berth-vx address ${macOf(address)} mtu 1400 up type vxlan id 1 remote ${peer} dstport 7472 srcport 512 1023`,
    `neighbour add 10.244.0.0 lladdr ${macOf(peer)} dev berth-vx nud permanent`,
    `route add ${NETWORK.podRange} via 10.244.0.0 dev berth-vx onlink src ${gateway}`,
    ...local.flatMap(({ pod }) => [
      `link add ${linkOf(pod)} address 02:00:00:00:01:00 up type veth peer eth0 netns ${pods[pod]?.id}`,
      `route add ${pod} dev ${linkOf(pod)} src ${gateway}`,
    ]),
  );
  await machine.run(['sysctl', '-qw', 'net.ipv4.conf.default.route_localnet=0']);
  for (const { pod } of local) {
    await pods[pod]?.ip(
      `address add ${pod}/32 dev eth0`,
      'link set eth0 up',
      `neighbour add ${gatewayBeside(pod)} lladdr 02:00:00:00:01:00 dev eth0 nud permanent`,
      `route add default via ${gatewayBeside(pod)} dev eth0 onlink`,
    );
  }
}

/** Every namespace listens on TCP and UDP port 8080. */
export async function createRig() {
  const names = ['a', 'b', 'a1', 'a2', 'b1', 'outside', 'container'] as const;
  const all: Namespace[] = [];
  for (const name of names) all.push(await createNamespace(name));
  const spaces = Object.fromEntries(names.map((name, i) => [name, all[i]])) as Record<
    (typeof names)[number],
    Namespace
  >;
  const { a, b, a1, a2, b1, outside, container } = spaces;
  await outside.ip(
    'link add lan up type bridge',
    `address add ${OUTSIDE}/24 dev lan`,
    ...[a, b].map(({ id }, i) => `link add to${i} master lan up type veth peer eth0 netns ${id}`),
  );
  await Promise.all([
    wireMachine(a, A, { [A1]: a1, [A2]: a2 }),
    wireMachine(b, B, { [B1]: b1 }),
    ...all.flatMap((each) => [each.listen(8080), each.listen(8080, 'UDP')]),
  ]);
  await a.ip(
    'link add docker0 up type bridge',
    'address add 172.17.0.1/24 dev docker0',
    `link add veth0 master docker0 up type veth peer eth0 netns ${container.id}`,
  );
  await container.ip(`address add ${CONTAINER}/24 dev eth0`, 'link set eth0 up', 'route add default via 172.17.0.1');
  const [agentA, agentB] = [createAgent(a, A), createAgent(b, B)];
  const publish = (...entries: FeedEntry[]) => Promise.all([agentA, agentB].map((agent) => agent.publish(...entries)));
  await publish();
  return { ...spaces, agentA, agentB, publish, close: () => Promise.all(all.map((each) => each.close())) };
}

export type Rig = Awaited<ReturnType<typeof createRig>>;
