import { spawn } from 'node:child_process';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { PolicyRouteSchema } from '../../../gen/berth/internal/v1/policies_pb.ts';
import { NodeRouteSchema, TenantRouteSchema } from '../../../gen/berth/internal/v1/routes_pb.ts';
import { routeKeys } from '../../../libs/model/routes/route-table.ts';
import { TENANT_USERS } from '../../../libs/model/tenants/namespaces.ts';
import { createPolicyRules } from '../../../services/agent/network/policy/policy-rules.ts';
import { createBaseRules } from '../../../services/agent/network/rules/base-rules.ts';
import { DNS_QUERIES_PER_SECOND } from '../../../services/agent/network/rules/filters.ts';
import { createDamageCheck } from '../../../services/agent/network/rules/repair.ts';
import { removeRules } from '../../../services/agent/network/rules/rules.ts';
import { createTable } from '../../../services/agent/network/rules/table.ts';
import { createNamespace, type Namespace, notIsolated } from './namespaces.ts';
import {
  A,
  A1,
  A2,
  B,
  B1,
  BRIEFLY,
  CONTAINER,
  createAgent,
  createRig,
  endpoint,
  entry,
  GATEWAY_A,
  GATEWAY_B,
  machineOf,
  NODE_SERVICES,
  OUTSIDE,
  type Rig,
  service,
  without,
} from './rules-rig.ts';

const UDP = { protocol: 'UDP' } as const;

/** Service number `n` has the address 10.96.1.n, the router port 20000 + n, and the node port 30000 + n. */
function numbered(n: number, fields = {}, namespace = 'default') {
  const key = `${namespace}/s${n}`;
  const [ip, routerPort, nodePort] = [`10.96.1.${n}`, 20_000 + n, 30_000 + n];
  const ports = [{ protocol: 'TCP', port: 80, routerPort, nodePort }];
  const otherPorts = ['UDP', 'SCTP'].map((protocol) => ({ protocol, port: 80, nodePort }));
  const route = service(key, { clusterIp: ip, outward: true, ports, otherPorts, ...fields });
  const at = (...addresses: string[]) => [route, ...addresses.map((address) => endpoint(key, address))];
  return { key, ip, routerPort, nodePort, route, at };
}

const serverOf = (answer: string): string => answer.split(' ')[0] ?? '';

/** The servers that answer 40 dials. */
async function serversOf(dial: () => Promise<string>): Promise<string[]> {
  const answers = await Promise.all(Array.from({ length: 40 }, dial));
  return [...new Set(answers.map(serverOf))].sort();
}

/** Counts the packets that get past Berth's rules at a hook. */
async function countAt(namespace: Namespace, hook: string, match: string): Promise<() => Promise<number>> {
  await namespace.nft(`table ip count { chain c { type filter hook ${hook} priority 300; ${match} counter; }; }`);
  onTestFinished(async () => void (await namespace.nft('delete table ip count')));
  return async () => Number(/packets (\d+)/.exec(await namespace.nft('list table ip count'))?.[1]);
}

const sendUdp = (namespace: Namespace, fromPort: number, host: string, port: number) =>
  namespace.run([
    process.execPath,
    '-e',
    `const s = dgram.createSocket('udp4').bind(${fromPort}, () => s.send('?', ${port}, '${host}', () => s.close()))`,
  ]);

describe.skipIf(notIsolated)('the rules', () => {
  let rig: Rig;
  beforeAll(async () => {
    rig = await createRig();
  });
  afterAll(() => rig.close());

  describe('Services', () => {
    test('a ClusterIP keeps the client, but for hairpins and loopback, and refuses what it does not serve', async () => {
      const { a, a1, b1, publish } = rig;
      const [one, none] = [numbered(1), numbered(2)];
      await publish(...one.at(B1), none.route);
      expect(await a1.dial(one.ip, 80)).toBe(`b1 ${A1}`);
      expect(await a1.dial(one.ip, 80, UDP)).toBe(`b1 ${A1}`);
      expect(await a1.dial(NODE_SERVICES, one.routerPort)).toBe(`b1 ${A1}`);
      expect(await b1.dial(one.ip, 80)).toBe(`b1 ${GATEWAY_B}`);
      expect(await a.dial(one.ip, 80)).toBe(`b1 ${GATEWAY_A}`);
      expect(await a.dial(one.ip, 80, { from: A })).toBe(`b1 ${GATEWAY_A}`);
      expect(await a.dial('127.0.0.1', one.routerPort)).toBe(`b1 ${GATEWAY_A}`);
      expect(await rig.b.dial('127.0.0.1', one.nodePort)).toBe(`b1 ${GATEWAY_B}`);
      for (const client of [a, a1]) {
        expect(await client.dial(one.ip, 81)).toBe('refused');
        expect(await client.dial(none.ip, 80)).toBe('refused');
        expect(await client.dial(none.ip, 80, UDP)).toBe('refused');
      }
      expect(await rig.outside.dial(A, none.nodePort)).toBe('refused');
      expect(await a.nft('list map inet berth service-addresses')).toContain(`${one.ip} . sctp . 80`);
    });

    test('flows are spread over pods, host ports and written addresses, and what is not IPv4 is skipped', async () => {
      const { a, a1, outside, publish } = rig;
      const [mixed, written, laptop] = [numbered(3), numbered(4), numbered(5)];
      const bad = { externalIps: ['::1', 'x; flush ruleset'], sourceRanges: ['::/0', '0.0.0.0/0'] };
      await publish(
        ...numbered(3, bad).at(A, B1, '2001:db8::1', '1.2.3.4 }'),
        ...written.at(B),
        ...laptop.at('127.0.0.1'),
      );
      expect(await serversOf(() => a1.dial(mixed.ip, 80))).toEqual(['a', 'b1']);
      expect(await a1.dial(written.ip, 80)).toBe(`b ${A}`);
      expect(await a.dial(written.ip, 80)).toBe(`b ${A}`);
      expect(await outside.dial(A, written.nodePort)).toBe(`b ${A}`);
      expect(await a1.dial(laptop.ip, 80)).toBe(`a ${A1}`);
      for (const client of [a, a1]) expect(await client.dial(laptop.ip, 80, UDP)).toBe('a 127.0.0.1');
      expect(await a.dial('127.0.0.1', laptop.routerPort)).toBe('a 127.0.0.1');

      // What the kernel cannot deliver is left to the router process.
      await Promise.all([a.listen(written.routerPort), a.listen(laptop.nodePort)]);
      expect(await a.dial('127.0.0.1', written.routerPort)).toBe('a 127.0.0.1');
      expect(await outside.dial(A, laptop.nodePort)).toBe(`a ${OUTSIDE}`);
    });

    test('many targets share flows with those on the machine', async () => {
      const { key, ip, route } = numbered(21);
      const many = Array.from({ length: 17 }, (_, i) => ({
        ...endpoint(key, B1),
        key: routeKeys.endpoint(key, `${i}`),
      }));
      const local = many.map((each) => ({ ...endpoint(key, A), key: `${each.key}a` }));
      await rig.publish(route, ...many, ...local);
      expect(await serversOf(() => rig.a1.dial(ip, 80))).toEqual(['a', 'b1']);
    });

    test('a node port is open where the router faces outward, and to pods at any node', async () => {
      const { a, a1, b1, outside, agentA, publish } = rig;
      const { nodePort, at } = numbered(6);
      const closed = numbered(7, { outward: false });
      await publish(...at(B1), ...closed.at(B1));
      expect(await outside.dial(B, nodePort)).toBe(`b1 ${OUTSIDE}`);
      expect(await outside.dial(A, nodePort, UDP)).toBe('b1 10.244.1.0');
      expect(await a.dial(A, nodePort)).toBe(`b1 ${GATEWAY_A}`);
      expect(await a1.dial(B, nodePort)).toBe(`b1 ${A1}`);
      expect(await b1.dial(A, closed.nodePort)).toBe('refused');
      expect(await rig.container.dial('172.17.0.1', nodePort)).toBe('refused');

      onTestFinished(() => agentA.changeView());
      await agentA.changeView({ router: { host: '0.0.0.0', ports: [] } });
      expect(await rig.container.dial('172.17.0.1', nodePort)).toBe('b1 10.244.1.0');
      await agentA.changeView({ router: { host: '127.0.0.1', ports: [] } });
      expect(await outside.dial(A, nodePort)).toBe('refused');
      expect(await a1.dial(A, nodePort)).toBe(`b1 ${A1}`);
    });

    test('external addresses, source ranges and both traffic policies', async () => {
      const { a, a1, a2, b1, outside, publish } = rig;
      const external = numbered(8, { externalIps: ['198.51.100.1'], externalLocal: true });
      const ranged = numbered(9, { outward: false, sourceRanges: ['192.0.2.8/29'] });
      const local = numbered(10, { internalLocal: true });
      await publish(...external.at(A1), ...ranged.at(A1), ...local.at(A1, A2));
      await outside.ip(`route add 198.51.100.1 via ${A}`);
      expect(await outside.dial('198.51.100.1', 80)).toBe(`a1 ${OUTSIDE}`);
      expect(await outside.dial(B, external.nodePort)).toBe('refused');
      expect(await b1.dial('198.51.100.1', 80)).toBe(`a1 ${B1}`);
      expect(await outside.dial(A, ranged.nodePort)).toBe(`a1 ${OUTSIDE}`);
      expect(await rig.b.dial(A, ranged.nodePort)).toBe('refused');
      expect(await serversOf(() => a2.dial(local.ip, 80))).toEqual(['a2']);
      expect(await serversOf(() => a1.dial(local.ip, 80))).toEqual(['a1']);
      expect(await serversOf(() => a.dial(local.ip, 80))).toEqual(['a1', 'a2']);
      expect(await b1.dial(local.ip, 80)).toBe('refused');
      expect(await serversOf(() => b1.dial(B, local.nodePort))).toEqual(['a1', 'a2']);
    });

    test("affinity outlasts the agent, and ends with the client's endpoint", async () => {
      const { a, a1, agentA, publish } = rig;
      const { ip, key, at } = numbered(11, { affinitySeconds: 1_000_000 });
      await publish(...at(A2, B1));
      const first = serverOf(await a1.dial(ip, 80));
      expect(await serversOf(() => a1.dial(ip, 80))).toEqual([first]);
      await agentA.open().commit();
      expect(await a.nft('list set inet berth affinity')).toMatch(/10\.244\.1\.2 .* timeout 1d /);
      await publish(without(endpoint(key, first === 'a2' ? A2 : B1)));
      expect(await serversOf(() => a1.dial(ip, 80))).toEqual([first === 'a2' ? 'b1' : 'a2']);
    });

    test('UDP flows lose no packet while a new agent replaces the table', async () => {
      const { a1, agentA, agentB, publish } = rig;
      const { ip, at } = numbered(77);
      await publish(...at(B1));
      let isReplacing = true;
      const servers = new Set<string>();
      async function stream(flow: string): Promise<void> {
        while (isReplacing) servers.add(serverOf(await a1.dial(ip, 80, { ...UDP, flow })));
      }
      const streams = Array.from({ length: 16 }, (_, index) => stream(`steady-${index}`));
      for (let round = 0; round < 20; round++)
        await Promise.all([agentA, agentB].map((agent) => agent.open().commit()));
      isReplacing = false;
      await Promise.all(streams);
      expect([...servers]).toEqual(['b1']);
    });

    test('a UDP flow leaves an endpoint that has gone, and no other', async () => {
      const { a, a1, outside, agentA, publish } = rig;
      const { ip, key, nodePort, route, at } = numbered(12);
      const flows = [
        [a1, ip, 80],
        [a, ip, 80],
        [outside, A, nodePort],
      ] as const;
      const ask = (options = {}) =>
        Promise.all(
          flows.map(([client, host, port]) =>
            client.dial(host, port, { ...UDP, flow: 'stream', ...options }).then(serverOf),
          ),
        );
      const expectMove = async (to: string): Promise<void> => {
        // The packet that finds its flow outdated is lost.
        await ask({ timeoutMs: 50 });
        expect(await ask()).toEqual([to, to, to]);
      };
      await publish(...at(B1));
      expect(await ask()).toEqual(['b1', 'b1', 'b1']);
      await publish(endpoint(key, A2));
      expect(await ask()).toEqual(['b1', 'b1', 'b1']);
      await publish(without(endpoint(key, B1)));
      await expectMove('a2');
      await publish(endpoint(key, B));
      await agentA.open().commit();
      expect(await ask()).toEqual(['a2', 'a2', 'a2']);
      await publish(without(endpoint(key, A2)));
      await expectMove('b');
      await publish(without(route));
      await expectMove('refused');
      await publish(route);
      await expectMove('b');
    });

    test("a container on host ports is reached through its engine's rules, by alias too, and tenants reach only their own", async () => {
      const { a, a1, a2, outside, agentA, publish } = rig;
      const published = `ip daddr ${A} meta l4proto { tcp, udp } th dport 9000 dnat to ${CONTAINER}:8080`;
      await a.nft(`table ip engine {
        chain in { type nat hook prerouting priority -100; ${published}; }
        chain out { type nat hook output priority -100; ${published}; }
      }`);
      onTestFinished(async () => void (await a.nft('delete table ip engine')));
      const { ip, key, nodePort, route } = numbered(13, {}, 'one');
      await publish(route, endpoint(key, A, { port: 9000, dnsAddress: '240.0.0.1' }));
      expect(await a1.dial('240.0.0.1', 5432)).toBe('container 172.17.0.1');
      expect(await rig.b1.dial('240.0.0.1', 80)).toBe(`container ${B}`);
      expect(await a1.dial('240.0.0.1', 81)).toBe('refused');
      expect(await a.dial(ip, 80)).toBe('container 172.17.0.1');
      expect(await outside.dial(A, nodePort)).toBe(`container ${OUTSIDE}`);
      for (let i = 0; i < 3; i++) expect(await a1.dial(ip, 80, { ...UDP, flow: 'old' })).toBe('container 172.17.0.1');

      await publish(...['one', 'two'].map((name) => entry(routeKeys.tenant(name), TenantRouteSchema, { user: 1 })));
      for (const [uid, namespace] of [
        [A1, 'one'],
        [A2, 'two'],
      ] as const) {
        await agentA.changePod(uid, { namespace, isTenant: true });
        onTestFinished(() => agentA.changePod(uid, { namespace: 'default', isTenant: false }));
      }
      expect(await a1.dial(ip, 80)).toBe('container 172.17.0.1');
      expect(await a2.dial(ip, 80)).toBe('refused');
    });
  });

  describe("the machine's ports", () => {
    test('a fixed host port is open to all, and any other only to machines that lack the network', async () => {
      const { a, b, outside, agentA } = rig;
      const port = (hostPort: number, more = {}) => ({
        name: '',
        protocol: 'TCP',
        podPort: 8080,
        hostPort,
        hostIp: '',
        fixed: true,
        ...more,
      });
      const early = (options = {}) => outside.dial(A, 9004, { ...UDP, flow: 'early', ...options });
      expect(await early()).toBe('refused');
      const ports = [port(9001), port(9002, { hostIp: '127.0.0.1' }), port(9003, { fixed: false }), port(9004, UDP)];
      await agentA.changePod(A1, { ports });
      expect(await outside.dial(A, 9001)).toBe(`a1 ${OUTSIDE}`);
      expect(await outside.dial(A, 9001, UDP)).toBe('refused');
      expect(await outside.dial(A, 9002)).toBe('refused');
      expect(await a.dial('127.0.0.1', 9002)).toBe(`a1 ${GATEWAY_A}`);
      expect(await b.dial(A, 9003)).toBe('refused');
      await early({ timeoutMs: 50 });
      expect(await early()).toBe(`a1 ${OUTSIDE}`);

      onTestFinished(() => agentA.changeView());
      const publish = () => agentA.changeView({ network: { ...agentA.view.network, publishesPorts: true } });
      await publish();
      for (const client of [b, rig.b1, outside]) expect(await client.dial(A, 9003)).toBe('refused');
      const lacking = entry(routeKeys.node('lacking'), NodeRouteSchema, { address: OUTSIDE });
      await agentA.publish(lacking).then(publish);
      expect(await outside.dial(A, 9003)).toBe(`a1 ${OUTSIDE}`);
      await agentA.publish(without(lacking)).then(publish);
      expect(await outside.dial(A, 9003)).toBe('refused');
      await agentA.changeView({
        network: { ...agentA.view.network, publishesPorts: true, outsideRouters: [OUTSIDE] },
      });
      expect(await outside.dial(A, 9003)).toBe(`a1 ${OUTSIDE}`);

      // A node's address may stand for any of its pods, so only the router passes a policy.
      const isolating = entry(routeKeys.policy('default/closed'), PolicyRouteSchema, { podSelector: {}, ingress: {} });
      await agentA.publish(isolating);
      onTestFinished(() => agentA.publish(without(isolating)));
      expect(await outside.dial(A, 9003)).toBe(`a1 ${OUTSIDE}`);
      await agentA.publish(lacking).then(publish);
      expect(await outside.dial(A, 9003)).toBe('refused');
      await agentA.publish(without(lacking));
    });

    test("DNS is silent while the agent is away, and answers only its own pods and peers' gateways", async () => {
      const { a, a1, b, b1 } = rig;
      const lookups = (options = {}) =>
        Promise.all(
          [a1, a].flatMap((client) => [UDP, {}].map((how) => client.dial(NODE_SERVICES, 53, { ...how, ...options }))),
        );
      expect(await lookups(BRIEFLY)).toEqual(['silent', 'silent', 'silent', 'silent']);
      await Promise.all([a.listen(253, 'UDP', GATEWAY_A), a.listen(253, 'TCP', GATEWAY_A)]);
      expect(await lookups()).toEqual([`a ${A1}`, `a ${A1}`, `a ${GATEWAY_A}`, `a ${GATEWAY_A}`]);
      expect(await b.dial(GATEWAY_A, 253, UDP)).toBe(`a ${GATEWAY_B}`);
      expect(await b.dial('10.244.3.1', 253, UDP)).toBe(`a ${GATEWAY_B}`);
      expect(await b1.dial(GATEWAY_A, 253, { ...UDP, ...BRIEFLY })).toBe('silent');
    });

    test("one pod's flood of DNS queries is cut to its rate", async () => {
      const arrived = await countAt(rig.a, 'input', `ip saddr ${A2} udp dport 253`);
      const flood = `const s = dgram.createSocket('udp4').on('error', () => {});
        const send = (left) => (left > 0 ? s.send('?', () => send(left - 1)) : s.close());
        s.connect(53, '${NODE_SERVICES}', () => send(${10 * DNS_QUERIES_PER_SECOND}));`;
      const startMs = performance.now();
      await rig.a2.run([process.execPath, '-e', flood]);
      const seconds = (performance.now() - startMs) / 1000;
      // The first second's worth is a burst.
      expect(await arrived()).toBeGreaterThanOrEqual(DNS_QUERIES_PER_SECOND);
      expect(await arrived()).toBeLessThanOrEqual(DNS_QUERIES_PER_SECOND * (1 + seconds));
    });

    test('api and the router are at the node services address, and no other port of loopback is', async () => {
      const { a, a1 } = rig;
      for (const port of [7400, 7401, 7402]) await a.listen(port, 'TCP', '127.0.0.1');
      const answers = await Promise.all([7400, 7401, 7402].map((port) => a1.dial(NODE_SERVICES, port)));
      expect(answers).toEqual([`a ${A1}`, `a ${A1}`, 'refused']);
    });

    test("a tenant's process on the machine is left to the router", async () => {
      const { ip, routerPort, at } = numbered(14);
      await rig.publish(...at(B1));
      await rig.a.listen(routerPort);
      const script = `process.setuid(${TENANT_USERS.first});
        const dial = ([host, port]) => new Promise((done) => {
          const socket = net.connect(port, host).on('error', (error) => done(error.code));
          socket.on('data', (answer) => done(String(answer))).end('?');
        });
        Promise.all(${JSON.stringify([
          ['127.0.0.1', routerPort],
          [ip, 80],
          [B1, 8080],
        ])}.map(dial)).then((all) => console.log(all.join()));`;
      expect(await rig.a.run([process.execPath, '-e', script])).toBe('a 127.0.0.1,ECONNREFUSED,ECONNREFUSED\n');
    });
  });

  describe('guards', () => {
    test('a pod sends only from its own address, and not to loopback; a neighbour enters only by a translation', async () => {
      const { a, a1, a2, outside, publish } = rig;
      const { ip, routerPort, at } = numbered(15);
      await publish(...at(A1));
      const arrived = await countAt(a1, 'input', 'udp dport 8080');
      const received = await countAt(a, 'input', 'udp dport 8080');
      await a2.run(['sysctl', '-qw', 'net.ipv4.conf.eth0.route_localnet=1']);
      await a2.ip(
        'address add 10.244.3.7/32 dev eth0',
        'address del 127.0.0.1/8 dev lo',
        'route add 127.0.0.1 via 10.244.3.1 dev eth0 onlink',
      );
      await outside.ip(
        'address add 10.244.2.7/32 dev lan',
        ...[A1, GATEWAY_A, ip].map((to) => `route add ${to} via ${A}`),
      );
      const udp = { ...UDP, ...BRIEFLY };
      await Promise.all([
        a2.dial(A1, 8080, { ...udp, from: '10.244.3.7' }),
        a2.dial('127.0.0.1', 8080, { ...udp, from: A2 }),
        ...[A1, GATEWAY_A].map((to) => outside.dial(to, 8080, udp)),
        outside.dial(A, 8080, { ...udp, from: '10.244.2.7' }),
        outside.dial(ip, 80, udp),
      ]);
      expect(await outside.dial(A, routerPort)).toBe('refused');
      expect(await a2.dial(A1, 8080, { ...UDP, from: A2 })).toBe(`a1 ${A2}`);
      expect(await a2.dial(GATEWAY_A, 8080, { ...UDP, from: A2 })).toBe(`a ${A2}`);
      expect([await arrived(), await received()]).toEqual([1, 1]);
      await a2.ip('address del 10.244.3.7/32 dev eth0');
    });

    test("VXLAN comes only from peers' privileged ports, and no Service captures it", async () => {
      const { a, a1, b, b1, outside, container, publish } = rig;
      const otherPorts = [{ protocol: 'UDP', port: 7472, nodePort: 7472 }];
      const forging = numbered(17);
      await publish(
        ...numbered(16, { externalIps: [A, B], otherPorts }).at(A1),
        forging.route,
        endpoint(forging.key, B, { port: 7472 }),
      );
      expect(await a1.dial(B1, 8080)).toBe(`b1 ${A1}`);
      expect(await a1.dial(forging.ip, 80, UDP)).toBe('refused');
      for (const port of [7471, 7472]) expect(await a1.dial(B, port, UDP)).toBe('refused');

      await a.nft(
        `table ip engine { chain out { type nat hook postrouting priority 100; ip saddr ${CONTAINER} masquerade; }; }`,
      );
      onTestFinished(async () => void (await a.nft('delete table ip engine')));
      const received = await countAt(b, 'input', 'udp dport 7472 udp length 9');
      await Promise.all([
        ...[a1, outside, container].map((from) => sendUdp(from, 600, B, 7472)),
        sendUdp(a, 2000, B, 7472),
      ]);
      await sendUdp(a, 600, B, 7472);
      expect(await container.dial(B, 8080)).toBe(`b ${A}`);
      expect(await received()).toBe(1);

      const clamped = await countAt(b1, 'input', 'tcp option maxseg size 1360');
      await a1.dial(B1, 8080);
      await b1.dial(A1, 8080);
      expect(await clamped()).toBe(2);
    });

    test("a UDP flow is never masqueraded to one of the overlay's ports", async () => {
      const low = await countAt(rig.outside, 'input', 'udp dport 8080 udp sport <= 7472');
      expect(await serversOf(() => rig.a1.dial(OUTSIDE, 8080, UDP))).toEqual(['outside']);
      expect(await low()).toBe(0);
    });

    test("a tenant's broadcasts and multicasts do not reach the machine", async () => {
      const { a, a1, a2, agentA } = rig;
      await agentA.changePod(A1, { isTenant: true });
      onTestFinished(() => agentA.changePod(A1, { isTenant: false }));
      const received = await countAt(a, 'input', 'udp dport 8099');
      const script = `const s = dgram.createSocket('udp4').bind(async () => {
        s.setBroadcast(true);
        for (const host of ['255.255.255.255', '192.0.2.255', '224.0.0.1']) await new Promise((done) => s.send('?', 8099, host, done));
        s.close();
      })`;
      await a1.run([process.execPath, '-e', script]);
      expect(await received()).toBe(0);
      await a2.run([process.execPath, '-e', script]);
      await expect.poll(received).toBe(3);
    });

    test('forwarding that Berth turned on serves pods, and no one else', async () => {
      const { a1, outside, agentA } = rig;
      await outside.ip(`route add ${CONTAINER} via ${A}`);
      expect(await a1.dial(OUTSIDE, 8080)).toBe(`outside ${A}`);
      expect(await outside.dial(CONTAINER, 8080, BRIEFLY)).toBe('silent');
      onTestFinished(() => agentA.changeView());
      await agentA.changeView({ ownsForwarding: false });
      expect(await outside.dial(CONTAINER, 8080)).toBe(`container ${OUTSIDE}`);
    });
  });

  describe('beside other programs', () => {
    function maintain(rules: Rig['agentA']['rules']): () => Promise<void> {
      const stopping = new AbortController();
      const running = rules.run(stopping.signal);
      const stop = (): Promise<void> => {
        stopping.abort();
        return running;
      };
      onTestFinished(stop);
      return stop;
    }

    test('an audit finds nothing wrong with a table that has every kind of rule, and a flush is found without one', async () => {
      const machine = await createNamespace('machine');
      onTestFinished(machine.close);
      const table = createTable(machine.nft);
      for (const writer of [createBaseRules(table), createPolicyRules(table)]) writer.viewChanged(rig.agentA.view);
      await table.commit();
      expect(await table.audit()).toBeUndefined();

      const findDamage = createDamageCheck(machine, { audit: async () => undefined });
      expect(await findDamage()).toBeUndefined();
      await machine.nft('flush table inet berth');
      expect(await findDamage()).toBe('it has been emptied');
      await machine.nft('flush ruleset');
      expect(await findDamage()).toBe('it is missing');
    });

    test('the table is repaired after a flush', async () => {
      const { a, a1, agentA, publish } = rig;
      const { ip, at } = numbered(18);
      await publish(...at(B1));
      const repaired = () => expect.poll(() => a1.dial(ip, 80, BRIEFLY)).toBe(`b1 ${A1}`);
      await a.nft('flush table inet berth');
      maintain(agentA.rules);
      await repaired();
      await a.nft('flush ruleset');
      await repaired();
    });

    test('firewalls that appear later admit pods and no more, and are as they were after the removal', async () => {
      const { a, a1, b1, outside, agentA, publish } = rig;
      const { ip, nodePort, at } = numbered(19);
      const onMachine = numbered(20);
      await publish(...at(A1), ...onMachine.at(A));
      const stop = maintain(agentA.rules);
      const firewalls = async () =>
        [
          await a.run(['iptables-nft', '-S']),
          await a.run(['iptables-legacy', '-S']),
          await a.nft('list table inet filter'),
        ].join('');
      const likeDocker =
        '*filter\n:FORWARD DROP\n:DOCKER-USER -\n-A FORWARD -j DOCKER-USER\n-A DOCKER-USER -j RETURN\n';
      const likeUfw = ':ufw-reject -\n-A INPUT -j ufw-reject\n-A ufw-reject -j REJECT\n';
      await a.run(['iptables-nft-restore', '--noflush'], `${likeDocker}${likeUfw}COMMIT\n`);
      await a.run(['iptables-legacy-restore'], `${likeDocker}COMMIT\n`);
      await a.nft(`table inet filter {
        chain input { type filter hook input priority 0; policy drop; }
        chain forward { type filter hook forward priority 0; counter log prefix "no " reject; }
        chain open { type filter hook forward priority 1; tcp dport 25 drop; }
      }`);
      await expect.poll(async () => (await firewalls()).match(/berth-pod-network:services/g)?.length).toBe(5);
      expect(await b1.dial(ip, 80)).toBe(`a1 ${B1}`);
      expect(await a1.dial(OUTSIDE, 8080)).toBe(`outside ${A}`);
      expect(await a1.dial(onMachine.ip, 80)).toBe(`a ${A1}`);
      expect(await a.dial(B1, 8080)).toBe(`b1 ${GATEWAY_A}`);
      expect(await outside.dial(A, nodePort)).toBe(`a1 ${OUTSIDE}`);
      for (const answer of await Promise.all([a1, outside].map((client) => client.dial(A, 8080, BRIEFLY)))) {
        expect(answer).toMatch(/silent|refused/);
      }

      await stop();
      await removeRules(machineOf(a));
      await removeRules(machineOf(a));
      expect(await firewalls()).toContain('-A FORWARD -j DOCKER-USER');
      expect((await firewalls()) + (await a.nft('list ruleset'))).not.toContain('berth');
    });

    test('a firewall that only its owner can change is a problem while it lasts', async () => {
      const machine = await createNamespace('machine');
      onTestFinished(machine.close);
      const owner = spawn('nsenter', [`--net=${machine.path}`, 'nft', '--interactive'], {
        stdio: ['pipe', 'ignore', 'inherit'],
      });
      onTestFinished(() => void owner.kill());
      owner.stdin.write(
        'add table inet owned { flags owner; chain c { type filter hook forward priority 0; policy drop; }; }\n',
      );
      const reports: string[][] = [];
      const rules = createAgent(machine, A).open(reports);
      await rules.commit();
      maintain(rules);
      await expect.poll(() => reports).toEqual([[expect.stringContaining('"inet owned" drops pods\' traffic')]]);
      owner.kill();
      await expect.poll(() => reports.slice(1)).toEqual([[]]);
    });
  });
});
