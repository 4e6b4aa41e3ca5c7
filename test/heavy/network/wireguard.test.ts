import { describe, expect, test } from 'vitest';
import { parseCidr } from '../../../libs/basics/net/ipv4.ts';
import { silentLogger } from '../../../libs/basics/process/logger.ts';
import { createRouteTable } from '../../../libs/model/routes/route-table.ts';
import { asScript, type KernelState } from '../../../services/agent/network/links/kernel-state.ts';
import { planLinks, planRoutes } from '../../../services/agent/network/links/link-plan.ts';
import { machinesOf, peersOf } from '../../../services/agent/network/links/peers.ts';
import { machineEndCommands, podEndCommands, podLinkOf } from '../../../services/agent/network/links/veth.ts';
import { type KeyPair, loadKeyPair, wireguardConfigOf } from '../../../services/agent/network/links/wireguard.ts';
import { NODE_LINK, WIREGUARD_LINK } from '../../../services/agent/network/machine-view.ts';
import { openRules } from '../../../services/agent/network/rules/rules.ts';
import { temporaryFolder } from '../../support/services.ts';
import { runInGuest } from './guest.ts';
import { notIsolated } from './namespaces.ts';
import { networkEntry, nodeEntry, podNamed } from './network-runner.ts';

const MTU = 1_440;
const RULE_MODULES = ['chain_nat', 'ct', 'nat', 'masq', 'redir', 'fib_inet', 'reject_inet', 'numgen', 'limit'];

const kernelWith = (...links: string[]): KernelState => ({
  links: new Map(
    links.map((name) => [name, { mtu: MTU, isUp: true, mac: undefined, local: undefined, addresses: [] }]),
  ),
  routes: [],
  neighbours: new Map(),
});

/** What the agent gives ip, wg and nft on machine 1 or 2, which has one pod. Node is too slow under emulation. */
async function scriptsOf(number: number, keys: readonly KeyPair[]): Promise<Record<string, string>> {
  const routes = createRouteTable();
  const nodes = keys.map(({ publicKey: wireguardKey }, index) =>
    nodeEntry(`n${index + 1}`, { address: `192.0.2.${index + 1}`, subnet: `10.64.${index + 1}.0/24`, wireguardKey }),
  );
  const entries = [networkEntry(), ...nodes];
  routes.apply(
    entries.map(([key, value = new Uint8Array()]) => ({ key, value, revision: 1n, deleted: false })),
    true,
  );
  const network = routes.network() ?? expect.unreachable();
  const [node, address, gateway, pod] = [`n${number}`, `192.0.2.${number}`, `10.64.${number}.1`, `10.64.${number}.2`];
  const [subnet, ownKeys] = [parseCidr(`10.64.${number}.0/24`), keys[number - 1]];
  const ranges = { podRange: parseCidr(network.podRange), serviceRange: parseCidr(network.serviceRange) };
  const own = { ownAddresses: new Set([address]), ownSubnets: [subnet], ownKey: ownKeys.publicKey };
  const peers = peersOf(routes.nodes, { ...ranges, ...own });
  const wanted = { ...ranges, subnets: [{ node, address, subnet }], gateway, address, peers, mtu: MTU };
  const veth = { address: pod, gateway, source: gateway, mtu: MTU };

  let table = '';
  async function run(command: readonly string[], input = ''): Promise<string> {
    if (command.join(' ') === 'nft -f -' && !input.startsWith('list')) table += input;
    return '';
  }
  const rules = openRules({ log: silentLogger, onProblems() {}, run });
  const pods = new Map([['web', { ...podNamed('web'), node, address: pod, link: podLinkOf(pod) }]]);
  const overlay = { vxlanPeers: [], wireguardPeers: machinesOf(peers) };
  rules.viewChanged({ ...wanted, ...overlay, routes, pods, network, router: undefined, ownsForwarding: true });
  await rules.commit();

  return {
    [`table${number}`]: table,
    [`links${number}`]: asScript([
      `address add ${address}/24 dev lan`,
      'link set lan up',
      ...planLinks(wanted, kernelWith()),
      ...planRoutes(wanted, kernelWith(NODE_LINK, WIREGUARD_LINK)),
      ...machineEndCommands(veth, `/pod${number}`),
    ]),
    [`wireguard${number}`]: wireguardConfigOf(ownKeys, peers),
    [`eth${number}`]: asScript(podEndCommands(veth)),
  };
}

describe.skipIf(notIsolated)("the kernel's WireGuard", () => {
  test("carries a pod's packet of the full MTU, whole, to a pod on another machine", async () => {
    const keys = await Promise.all([1, 2].map(async () => loadKeyPair(await temporaryFolder())));
    const output = await runInGuest({
      modules: ['crc32c_generic', 'wireguard', 'veth', 'bridge', ...RULE_MODULES.map((name) => `nft_${name}`)],
      programs: ['ip', 'wg', 'nft'],
      files: { ...(await scriptsOf(1, keys)), ...(await scriptsOf(2, keys)) },
      script: `
        for name in machine1 machine2 pod1 pod2; do touch $name; unshare -n mount --bind /proc/self/ns/net $name; done
        /tools/ip link add lan netns /machine1 type veth peer name lan netns /machine2
        for n in 1 2; do
          nsenter -n/machine$n sh -ec "/tools/nft -f table$n; /tools/ip -batch links$n
            /tools/wg syncconf ${WIREGUARD_LINK} wireguard$n; echo 1 >/proc/sys/net/ipv4/ip_forward"
          nsenter -n/pod$n /tools/ip -batch eth$n
        done
        nsenter -n/pod1 ping -c 1 -W 60 -s ${MTU - 28} 10.64.2.2
        nsenter -n/machine1 sh -c '/tools/wg show ${WIREGUARD_LINK} transfer; grep Ip: /proc/net/snmp'`,
    });
    expect(output).toContain('guest exited with 0');
    expect(output).toContain(`${MTU - 20} bytes from 10.64.2.2`);
    const [received = 0] = output.split(keys[1].publicKey)[1]?.match(/\d+/g)?.map(Number) ?? [];
    expect(received).toBeGreaterThan(MTU);
    const [names = [], counts = []] = output.match(/^Ip: .*/gm)?.map((line) => line.trim().split(' ')) ?? [];
    expect(counts[names.indexOf('FragCreates')]).toBe('0');
  });
});
