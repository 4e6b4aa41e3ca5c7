import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { PolicyRevisionSchema } from '../../../gen/berth/internal/v1/policies_pb.ts';
import { toBinary } from '../../../libs/basics/codec/codec.ts';
import { policyKeys } from '../../../libs/model/network/pod-sets.ts';
import { temporaryFolder } from '../../support/services.ts';
import { createNamespace, type Namespace, notIsolated } from './namespaces.ts';
import { networkEntry, nodeEntry, startRunner, temporaryNamespace } from './network-runner.ts';

const address = '127.0.0.1';
const NODES = [
  nodeEntry('n1', { address, subnet: '10.64.1.0/24' }),
  nodeEntry('n2', { address, subnet: '10.64.2.0/24' }),
];

const sh = (namespace: Namespace, script: string) => namespace.run(['sh', '-ec', script]);
/** All that Berth might change of a machine. */
const configurationOf = (machine: Namespace) =>
  sh(machine, 'ip -brief address; ip route show table all; nft list ruleset; grep -r . /proc/sys/net/ipv4/conf');
/** Links with their indexes, which differ if one has been made again. */
const linksOf = (machine: Namespace) => sh(machine, 'ip -oneline link | cut -d" " -f1-5; ip route; ip neigh');
const tableOf = async (machine: Namespace) =>
  (await sh(machine, 'nft -s list table inet berth')).match(/[\w.-]+/g)?.sort();

async function setUp() {
  const [machine, home] = await Promise.all([temporaryNamespace('machine'), temporaryFolder()]);
  return { machine, home, start: () => startRunner(machine, { home, address }) };
}

describe.skipIf(notIsolated)("a machine's pod network", () => {
  test('is set up for the first pod, outlives its agent, is repaired, and leaves nothing when it is removed', async () => {
    const { machine, start } = await setUp();
    await sh(
      machine,
      'cd /proc/sys/net/ipv4; echo 0 >ip_forward; echo 1 >conf/all/rp_filter; echo 0 >conf/all/accept_redirects',
    );
    const untouched = await configurationOf(machine);
    const first = start();
    await first.open('n1');
    await first.open('n2');
    expect(await first.status('n1')).toBeUndefined();
    await first.publish(networkEntry(), ...NODES);
    expect(await first.takesPods('n1')).toBe(true);
    expect(await first.status('n1')).toMatchObject({ lacking: '', subnet: '', mtu: 1500, problems: [] });
    expect(await configurationOf(machine)).toBe(untouched);

    const [client, server] = await Promise.all([first.addPod('n1', 'client'), first.addPod('n2', 'server')]);
    expect([client.address, server.address]).toEqual(['10.64.1.2', '10.64.2.2']);
    expect(await first.status('n2')).toMatchObject({ subnet: '10.64.2.0/24', problems: [] });
    const inside =
      'ip -brief address show eth0; cd /proc/sys/net/ipv4; cat ip_unprivileged_port_start ping_group_range';
    expect(await sh(client, inside)).toMatch(/UP +10.64.1.2\/32 \n0\n0\t2147483647\n$/);
    expect(await machine.ip('link show')).not.toMatch(/berth-(vx|wg)/);
    await server.listen(80);
    const talk = () => client.dial(server.address, 80, { flow: 'kept' });
    expect(await talk()).toBe('server 10.64.1.2');
    expect(await machine.dial(server.address, 80)).toBe('server 10.64.1.1');

    // The next agent is offline, and only its first node has started.
    const [links, table] = await Promise.all([linksOf(machine), tableOf(machine)]);
    await first.kill();
    expect(await talk()).toBe('server 10.64.1.2');
    const second = start();
    await second.open('n1');
    expect(await tableOf(machine)).toEqual(table);
    await second.open('n2');
    expect(await second.reserve('n2', 'server')).toBe(server.address);
    await second.attach('n2', 'server', server);
    expect(await linksOf(machine)).toBe(links);
    expect(await talk()).toBe('server 10.64.1.2');

    const routes = await machine.ip('route show');
    await sh(machine, 'ip link delete berthp0a400202; ip link delete berth0; echo 0 >/proc/sys/net/ipv4/ip_forward');
    await expect.poll(() => machine.ip('route show')).toBe(routes);
    expect(await talk()).toBe('server 10.64.1.2');

    await second.call('n1', 'close');
    await second.remove();
    expect(await talk()).toBe('server 10.64.1.2');
    await second.call('n2', 'close');
    await second.remove();
    expect(await configurationOf(machine)).toBe(untouched);
  });

  test('is restored from disk after a reboot, and follows its nodes and their subnets', async () => {
    const { home, start } = await setUp();
    const before = start();
    await before.publish(networkEntry(), nodeEntry('n1', { address, subnet: '10.64.1.0/29' }), NODES[1]);
    await before.open('n1');
    await before.open('n2');
    await before.reserve('n1', 'gone');
    await before.reserve('n2', 'orphan');
    expect(await before.reserve('n1', 'web')).toBe('10.64.1.3');
    const old = await createNamespace('old');
    await before.attach('n1', 'web', old);
    await before.kill();
    await old.close();

    const [machine, web] = await Promise.all([temporaryNamespace('rebooted'), temporaryNamespace('web')]);
    const after = startRunner(machine, { home, address });
    await after.open('n1');
    expect(await after.reserve('n1', 'web')).toBe('10.64.1.3');
    await expect(after.attach('n1', 'web', machine)).rejects.toThrow("the machine's network namespace");
    await after.attach('n1', 'web', web);
    await web.listen(80);
    expect(await machine.dial('10.64.1.3', 80)).toBe('web 10.64.1.1');

    await after.call('n1', 'retain', new Set(['web']));
    const addresses = await Promise.all(['a', 'b', 'c', 'd'].map((pod) => after.reserve('n1', pod)));
    expect(addresses).toEqual(['10.64.1.4', '10.64.1.5', '10.64.1.6', '10.64.1.2']);
    await expect(after.reserve('n1', 'e')).rejects.toThrow("all 5 addresses of n1's subnet 10.64.1.0/29 are in use");

    // The cluster has deleted n2, which no longer runs here, and given n1 another subnet.
    expect(await machine.ip('address show berth0')).toContain('10.64.2.1');
    await after.publish(networkEntry(), nodeEntry('n1', { address, subnet: '10.64.9.0/24' }));
    await expect.poll(async () => (await after.status('n1'))?.subnet).toBe('10.64.9.0/24');
    expect((await machine.ip('address show')).match(/10\.64\.[\d.]+|berthp/g)).toEqual(['10.64.9.1']);
    expect(await after.reserve('n1', 'web')).toBe('10.64.9.2');

    const attaching = after.attach('n1', 'web', web, 7n);
    await after.status('n1');
    expect(await web.ip('link show')).not.toContain('eth0');
    await after.publish([policyKeys.revision, toBinary(PolicyRevisionSchema, { revision: 7n })]);
    await attaching;
    expect(await machine.dial('10.64.9.2', 80)).toBe('web 10.64.9.1');
    await after.call('n1', 'detach', 'web');
    expect(await web.ip('link show')).not.toContain('eth0');
    expect(await after.reserve('n1', 'web')).toBe('10.64.9.2');
  });

  test('serves its pods after it is turned off, takes no more, and goes with the last', async () => {
    const { machine, start } = await setUp();
    const untouched = await configurationOf(machine);
    const on = start();
    await on.publish(networkEntry({ inUse: true }), ...NODES);
    await on.open('n1');
    await on.open('n2');
    const web = await on.addPod('n2', 'web');
    await on.kill();

    const off = start();
    await off.openTurnedOff('n2');
    expect(await off.takesPods('n2')).toBe(false);
    expect(await off.status('n2')).toMatchObject({ subnet: '10.64.2.0/24', problems: ['--pod-network is off'] });
    expect(await sh(machine, 'ss -Hlun')).toContain('10.64.1.1:253');
    // It still follows the cluster, which has deleted the machine's first node.
    await off.publish(networkEntry({ inUse: true }), NODES[1]);
    await expect.poll(() => sh(machine, 'ss -Hlun')).toContain('10.64.2.1:253');
    await web.listen(80);
    expect(await machine.dial(web.address, 80)).toBe('web 10.64.2.1');

    await off.call('n2', 'release', 'web');
    await expect.poll(() => configurationOf(machine)).toBe(untouched);
    await expect.poll(() => off.status('n2')).toMatchObject({ lacking: '--pod-network is off', subnet: '' });
  });

  test('has one owner, and gives way to a route of the machine', async () => {
    const { machine, home, start } = await setUp();
    await machine.ip('route add 0.0.0.0/1 dev lo', 'route add 10.96.3.0/24 dev lo table 52');
    const [owner, rival, rivalHome] = [start(), start(), await temporaryFolder()];
    await Promise.all([owner, rival].map((each) => each.publish(networkEntry({ inUse: true }), ...NODES)));
    const lackingOf = async (runner: typeof owner) => (await runner.status('n1'))?.lacking;

    await owner.open('n1');
    expect(await owner.takesPods('n1')).toBe(false);
    expect(await lackingOf(owner)).toBe(
      "the service range 10.96.0.0/20 overlaps this machine's route to 10.96.3.0/24 on lo in table 52",
    );
    expect(await machine.ip('link show')).not.toContain('berth0');
    await machine.ip('route flush table 52');
    await expect.poll(() => owner.status('n1')).toMatchObject({ lacking: '', subnet: '10.64.1.0/24' });

    // With a pod, the network stays.
    await owner.addPod('n1', 'web');
    await machine.ip('route add 10.64.200.0/24 dev lo');
    await expect
      .poll(async () => (await owner.status('n1'))?.problems)
      .toEqual([expect.stringContaining('10.64.200.0/24')]);
    expect(await owner.takesPods('n1')).toBe(false);
    await machine.ip('route delete 10.64.200.0/24');

    await rival.open('n1');
    expect(await lackingOf(rival)).toContain('another Berth process');
    await owner.kill();
    await rival.open('n1', rivalHome);
    expect(await lackingOf(rival)).toContain(`the Berth in ${home} has`);
    await rival.remove(rivalHome);
    expect(await machine.ip('link show')).toContain('berthp');

    await rm(join(home, 'network'), { recursive: true });
    await rival.open('n1', rivalHome);
    expect(await rival.takesPods('n1')).toBe(true);
    expect(await machine.ip('link show')).not.toContain('berthp');
  });
});
