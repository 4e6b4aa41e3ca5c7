import { describe, expect, test } from 'vitest';
import { temporaryFolder } from '../../support/services.ts';
import { notIsolated } from './namespaces.ts';
import { type Entry, networkEntry, nodeEntry, startRunner, temporaryNamespace } from './network-runner.ts';

async function startMachine(node: string, address: string) {
  const [machine, home] = await Promise.all([temporaryNamespace(node), temporaryFolder()]);
  await machine.run(['sh', '-c', 'echo 1 >/proc/sys/net/ipv4/conf/all/rp_filter']);
  return { ...machine, node, runner: startRunner(machine, { home, address }) };
}

describe.skipIf(notIsolated)('two machines', () => {
  test('check each other, then carry pods over VXLAN at the MTU of the path', async () => {
    const [a, b] = await Promise.all([startMachine('a', '192.0.2.1'), startMachine('b', '192.0.2.2')]);
    await a.ip(
      `link add lan mtu 1400 up type veth peer name lan mtu 1400 netns ${b.id}`,
      'address add 192.0.2.1/24 dev lan',
    );
    await b.ip('link set lan up', 'address add 192.0.2.2/24 dev lan');
    const publish = (...entries: Entry[]) => Promise.all([a, b].map(({ runner }) => runner.publish(...entries)));
    await publish(
      networkEntry({ mode: 'Checking' }),
      nodeEntry('a', { address: '192.0.2.1', subnet: '10.64.1.0/24', mtu: 1400 }),
      nodeEntry('b', { address: '192.0.2.2', subnet: '10.64.2.0/24', mtu: 1400 }),
      nodeEntry('b-2', { address: '192.0.2.2', subnet: '10.64.4.0/24', mtu: 1400 }),
      nodeEntry('absent', { address: '192.0.2.3', subnet: '10.64.3.0/24', mtu: 1400 }),
    );
    await Promise.all([a, b].map(({ runner, node }) => runner.open(node)));
    await b.runner.open('b-2');
    const checked = { checkedGeneration: 1, unreachable: ['absent'], mtu: 1400, problems: [] };
    for (const { runner, node } of [a, b]) await expect.poll(() => runner.status(node)).toMatchObject(checked);
    expect(await a.runner.takesPods('a')).toBe(false);

    await publish(networkEntry({ mode: 'Disabled', generation: 2 }));
    await expect.poll(() => a.run(['sh', '-c', 'ip link; ip route; nft list tables'])).not.toMatch(/berth|10\.64/);
    expect(await a.runner.status('a')).toMatchObject({ subnet: '', unreachable: [] });

    await publish(networkEntry({ generation: 3, inUse: true }));
    const [client, server] = await Promise.all([a.runner.addPod('a', 'client'), b.runner.addPod('b-2', 'server')]);
    await server.listen(80);
    expect(await client.dial(server.address, 80)).toBe('server 10.64.1.2');
    expect(await a.dial(server.address, 80)).toBe('server 10.64.1.1');
    expect(await client.ip('link show eth0')).toContain('mtu 1340');

    const overlay = () => a.run(['sh', '-c', 'ip route; ip neigh show nud permanent; bridge fdb show']);
    expect(await overlay()).toMatch(/10\.64\.3\.0.*10\.64\.3\.1.*192\.0\.2\.3/s);
    await publish(['node/absent']);
    await expect.poll(overlay).not.toMatch(/10\.64\.3|192\.0\.2\.3/);
    await expect.poll(() => a.runner.status('a')).toMatchObject({ checkedGeneration: 3, unreachable: [] });

    await a.ip('route add 192.0.2.2 dev lan mtu 1300', 'link delete berth-vx');
    await expect.poll(() => client.ip('link show eth0')).toContain('mtu 1240');
    expect(await client.dial(server.address, 80)).toBe('server 10.64.1.2');

    await publish(['node/b'], ['node/b-2']);
    await expect.poll(() => a.ip('link show')).not.toContain('berth-vx');
    expect(await a.runner.status('a')).toMatchObject({ problems: [] });
  });
});
