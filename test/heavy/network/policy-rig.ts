// Two machines with three pods each and the world outside, and the real path from a NetworkPolicy to their kernels.

import { create } from '@bufbuild/protobuf';
import { BatchSchema } from '../../../gen/berth/internal/v1/feed_pb.ts';
import { NetworkRouteSchema, NodeRouteSchema } from '../../../gen/berth/internal/v1/routes_pb.ts';
import { fromBinary, toBinary } from '../../../libs/basics/codec/codec.ts';
import { parseCidr } from '../../../libs/basics/net/ipv4.ts';
import { createRouteTable, routeKeys } from '../../../libs/model/routes/route-table.ts';
import { NODE_LINK, POD_LINK_PREFIX, VXLAN_LINK } from '../../../services/agent/network/machine-view.ts';
import { createPolicyRules } from '../../../services/agent/network/policy/policy-rules.ts';
import { createBaseRules } from '../../../services/agent/network/rules/base-rules.ts';
import { createTable } from '../../../services/agent/network/rules/table.ts';
import { playPolicies } from '../../../services/controller/network/policies/policies.fixture.ts';
import { createPublisher } from '../../../services/controller/routes/publisher.ts';
import { createNamespace, type Namespace } from './namespaces.ts';

export const NODES = ['192.0.2.1', '192.0.2.5'];
export const OUTSIDE = ['198.51.100.10', '198.51.100.200'];
export const ROUTER_PORT = 7480;
const NETWORK = { mode: 'Enabled', podRange: '10.64.0.0/16', serviceRange: '10.96.0.0/16', subnetPrefixLength: 24 };

/** A wired network namespace, which one pod after another takes with its address. */
export interface Slot extends Namespace {
  readonly machine: number;
  readonly address: string;
  readonly link: string;
}

export type Wiring = Awaited<ReturnType<typeof wire>>;

export async function wire() {
  const [outside, ...machines] = await Promise.all(['outside', 'm0', 'm1'].map(createNamespace));
  const slots: Slot[] = await Promise.all(
    [0, 1, 2, 3, 4, 5].map(async (index) => {
      const machine = Math.floor(index / 3);
      const address = `10.64.${machine}.${2 + (index % 3)}`;
      return { ...(await createNamespace(`pod${index}`)), machine, address, link: `${POD_LINK_PREFIX}${index}` };
    }),
  );
  await machines[0].ip(`link add ${VXLAN_LINK} type veth peer name ${VXLAN_LINK} netns ${machines[1].id}`);
  // Refusals of UDP are not limited in rate, so that none is taken for silence.
  const sysctls = ['ip_forward=1', 'icmp_ratemask=0', 'conf.all.route_localnet=1'].map((each) => `net.ipv4.${each}`);
  await Promise.all([outside, ...machines].map((each) => each.run(['sysctl', '-w', ...sysctls])));
  for (const [index, machine] of machines.entries()) {
    const [gateway, uplink] = [`10.64.${index}.1`, `192.0.2.${4 * index + 2}`];
    const own = slots.filter((slot) => slot.machine === index);
    await machine.ip(
      `link add eth0 up type veth peer name lan${index} netns ${outside.id}`,
      `address add ${NODES[index]}/30 dev eth0`,
      `route add default via ${uplink}`,
      `link add ${NODE_LINK} up type bridge`,
      `address add ${gateway}/32 dev ${NODE_LINK}`,
      `link set ${VXLAN_LINK} up`,
      `route add 10.64.${1 - index}.0/24 via 10.64.${1 - index}.1 dev ${VXLAN_LINK} onlink src ${gateway}`,
      ...own.flatMap(({ id, link, address }) => [
        `link add ${link} up type veth peer name eth0 netns ${id}`,
        `route add ${address} dev ${link} src ${gateway}`,
      ]),
    );
    await Promise.all([
      outside.ip(
        `link set lan${index} up`,
        `address add ${uplink}/30 dev lan${index}`,
        `address add ${OUTSIDE[index]} dev lo`,
      ),
      ...own.map(({ ip, address }) =>
        ip('link set eth0 up', `address add ${address} dev eth0`, `route add default via ${gateway} dev eth0 onlink`),
      ),
    ]);
  }
  const close = () => Promise.all([outside, ...machines, ...slots].map((each) => each.close()));
  return { outside, machines, slots, close };
}

function startAgent(machine: Namespace, index: number) {
  const scripts: string[] = [];
  const table = createTable((script) => {
    if (!script.startsWith('list')) scripts.push(script);
    return machine.nft(script);
  });
  const view = {
    routes: createRouteTable(),
    pods: new Map(),
    network: create(NetworkRouteSchema, NETWORK),
    podRange: parseCidr(NETWORK.podRange),
    serviceRange: parseCidr(NETWORK.serviceRange),
    subnets: [{ node: `n${index}`, address: NODES[index], subnet: parseCidr(`10.64.${index}.0/24`) }],
    gateway: `10.64.${index}.1`,
    vxlanPeers: [],
    wireguardPeers: [],
    router: { host: '0.0.0.0', ports: [ROUTER_PORT] },
    ownsForwarding: false,
  };
  const writers = [createBaseRules(table), createPolicyRules(table)];
  for (const writer of writers) writer.viewChanged(view);
  return {
    scripts,
    commit: table.commit,
    receive(entries, whole: boolean) {
      const changes = view.routes.apply(entries, whole);
      if (changes.network) for (const writer of writers) writer.viewChanged({ ...view });
      for (const writer of writers) writer.routesChanged(changes);
    },
    setPod(uid: string, pod?: object) {
      if (pod) view.pods.set(uid, pod);
      else view.pods.delete(uid);
      for (const writer of writers) writer.podChanged(uid);
    },
  };
}

/** A new cluster on the wiring, whose first commit replaces the rules of the one before. */
export function startCluster({ machines }: Wiring) {
  const agents = machines.map(startAgent);
  const bus = {
    publish(_subject, data) {
      for (const agent of agents) agent.receive(fromBinary(BatchSchema, data).entries, false);
    },
  };
  let publisher = createPublisher(bus, { id: 1n, signal: new AbortController().signal });
  const controller = playPolicies((key, value) => publisher.write(key, value));
  const occupants = new Map<Slot, string>();

  function failOver(): void {
    publisher = createPublisher(bus, { id: 1n, signal: new AbortController().signal });
    controller.failOver();
    for (const [index, address] of NODES.entries()) {
      publisher.write(routeKeys.node(`n${index}`), toBinary(NodeRouteSchema, { address, routerPorts: [ROUTER_PORT] }));
    }
    const entries = [...publisher.open().entries.values()];
    for (const agent of agents) agent.receive(entries, true);
  }
  failOver();

  return {
    controller,
    agents,
    failOver,
    write: (key: string, value: Uint8Array | undefined) => publisher.write(key, value),
    /** Changes the slot's pod, or replaces it if `key` is another. The result reports its status, and lists any pod that it replaced. */
    run(slot: Slot, key: string, { labels = {}, ports = [], isTenant = false } = {}) {
      const { machine, address, link } = slot;
      const [namespace, name] = key.split('/');
      const [node, before] = [`n${machine}`, occupants.get(slot)];
      const ended = before === key ? undefined : before;
      occupants.set(slot, key);
      if (ended) agents[machine].setPod(ended);
      agents[machine].setPod(key, { uid: key, namespace, name, labels, ports, isTenant, node, address, link });
      return () => {
        controller.pod(key, { node, labels, address, ports });
        return ended ? [ended] : [];
      };
    },
    async commit() {
      // The publisher sends what was written in a microtask.
      await Promise.resolve();
      await Promise.all(agents.map((agent) => agent.commit()));
    },
  };
}
