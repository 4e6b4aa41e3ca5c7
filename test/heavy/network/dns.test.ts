import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { create } from '@bufbuild/protobuf';
import { describe, expect, onTestFinished, test } from 'vitest';
import { PodSpecSchema } from '../../../gen/berth/v1/pod_pb.ts';
import { service, viewOf } from '../../../services/agent/network/dns/dns.fixture.ts';
import { hostsOf, resolvConfOf } from '../../../services/agent/network/dns/pod-files.ts';
import { loopbackRulesOf } from '../../../services/agent/network/loopback.ts';
import { projectRoot } from '../../support/programs.ts';
import { createNamespace, notIsolated } from './namespaces.ts';

const [GATEWAY, POD, NODE_SERVICES] = ['10.244.0.1', '10.244.0.2', '10.96.0.10'];

async function setUp() {
  const [machine, pod] = await Promise.all([createNamespace('machine'), createNamespace('pod')]);
  onTestFinished(async () => void (await Promise.all([machine.close(), pod.close()])));
  await machine.ip(
    `link add pod type veth peer eth0 netns ${pod.id}`,
    `addr add ${GATEWAY}/24 dev pod`,
    'link set pod up',
  );
  await pod.ip(`addr add ${POD}/24 dev eth0`, 'link set eth0 up', `route add default via ${GATEWAY}`);
  await machine.nft(`table ip test { chain prerouting { type nat hook prerouting priority -100
    ip daddr ${NODE_SERVICES} meta l4proto { tcp, udp } th dport 53 dnat to ${GATEWAY}:253
    ip daddr ${NODE_SERVICES} dnat to ${GATEWAY}; }; }`);
  return { machine, pod, view: viewOf(GATEWAY, '10.244.0.0/24', { [POD]: 'shop' }) };
}

/** The start of a command that sees these files of `folder` in /etc. */
function withEtc(folder, ...files) {
  const mounts = files.map((file) => `mount --bind ${join(folder, file)} /etc/${file}`);
  return ['unshare', '--mount', 'sh', '-ec', `${mounts.join('; ')}; exec "$@"`, 'sh'];
}

describe.skipIf(notIsolated)('inside a pod', () => {
  test("the C library finds Services, peers, and what the machine's resolver of the moment knows", async () => {
    const { machine, pod, view } = await setUp();
    const [ofMachine, ofPod] = await Promise.all([1, 2].map(() => mkdtemp(join(tmpdir(), 'berth-dns-'))));
    onTestFinished(async () => void (await Promise.all([ofMachine, ofPod].map((it) => rm(it, { recursive: true })))));
    const useResolver = (address) => writeFile(join(ofMachine, 'resolv.conf'), `nameserver ${address}\n`);
    await useResolver('127.0.0.53');
    const program = [process.execPath, join(projectRoot, 'test/heavy/network/dns-machine.mjs')];
    const server = spawn('nsenter', [`--net=${machine.path}`, ...withEtc(ofMachine, 'resolv.conf'), ...program], {
      stdio: ['ignore', 'inherit', 'inherit', 'ipc'],
      serialization: 'advanced',
    });
    onTestFinished(async () => void (server.kill('SIGKILL') && (await once(server, 'exit'))));
    server.send({ ...view, routes: undefined, entries: [...view.routes.entries.values()] });
    await once(server, 'message');

    const spec = create(PodSpecSchema, { subdomain: 'db', hostAliases: [{ ip: '192.0.2.5', hostnames: ['legacy'] }] });
    const own = { spec, name: 'db-2', namespace: 'shop', address: POD };
    const resolvConf = resolvConfOf({ ...own, nameserver: NODE_SERVICES, machineResolvConf: '', onPodNetwork: true });
    await writeFile(join(ofPod, 'resolv.conf'), resolvConf);
    await writeFile(join(ofPod, 'hosts'), hostsOf(own));
    const inPod = (...command) => pod.run([...withEtc(ofPod, 'resolv.conf', 'hosts'), ...command]);
    const look = async (name) => [...new Set((await inPod('getent', 'ahosts', name)).match(/^\S+/gm))];
    for (const name of ['web', 'web.shop', 'web.shop.svc', 'alias']) expect(await look(name)).toEqual(['10.96.0.20']);
    expect(await look('db-0.db')).toEqual(['10.244.1.2']);
    expect(await look('many')).toHaveLength(100);
    expect([await look('db-2'), await look('legacy')]).toEqual([[POD], ['192.0.2.5']]);
    expect(await inPod('getent', 'hosts', '10.244.1.2')).toContain('db-0.db.shop.svc.cluster.local');
    expect([await look('www.example'), await look('outside')]).toEqual([['127.0.0.53'], ['127.0.0.53']]);
    await useResolver('127.0.0.54');
    await expect.poll(() => look('www.example'), { timeout: 20_000, interval: 200 }).toEqual(['127.0.0.54']);
  });

  test("loopback leads to the node for the namespace's router ports, and for no port of the pod's own", async () => {
    const { machine, pod, view } = await setUp();
    await pod.run(['sh', '-c', 'echo 1 > /proc/sys/net/ipv4/conf/eth0/route_localnet']);
    const ports = [20080, 20432, 21080, 7400, 7401];
    await Promise.all([...ports.map((port) => machine.listen(port)), pod.listen(20432)]);
    const routes = { ...view.routes, apiAddresses: () => ['127.0.0.1:7400', '192.0.2.1:21080'] };
    const shop = { namespace: 'shop', hasHostProcess: false, ports: [{ protocol: 'TCP', podPort: 20432 }] };
    const apply = (fields = {}) =>
      pod.nft(loopbackRulesOf({ ...shop, ...fields }, { ...view, routes, router: { ports: [7401] } }));
    const answers = () => Promise.all(ports.map((port) => pod.dial('127.0.0.1', port)));
    const [node, itself] = [`machine ${POD}`, 'pod 127.0.0.1'];

    await apply();
    expect(await answers()).toEqual([node, itself, 'refused', 'refused', 'refused']);
    expect(await pod.dial('127.0.0.1', 20080, { flow: 'kept' })).toBe(node);
    view.routes.apply([service('shop/web', {})], false);
    await apply({ hasHostProcess: true });
    expect(await answers()).toEqual(['refused', itself, 'refused', node, node]);
    expect(await pod.dial('127.0.0.1', 20080, { flow: 'kept' })).toBe(node);

    await apply();
    expect(await pod.run(['nft', 'list', 'ruleset'])).toBe('');
    const tracked = async () => Number(await pod.run(['cat', '/proc/sys/net/netfilter/nf_conntrack_count']));
    const before = await tracked();
    expect(await answers()).toEqual(['refused', itself, 'refused', 'refused', 'refused']);
    expect(await tracked()).toBeLessThanOrEqual(before);
  });
});
