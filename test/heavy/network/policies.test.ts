import { randomUUID } from 'node:crypto';
import fc from 'fast-check';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { EndpointSchema, NodeRouteSchema, ServiceRouteSchema } from '../../../gen/berth/internal/v1/routes_pb.ts';
import { toBinary } from '../../../libs/basics/codec/codec.ts';
import { routeKeys } from '../../../libs/model/routes/route-table.ts';
import { createNamespace, type Namespace, notIsolated } from './namespaces.ts';
import { anyLabels, anyPolicy, anyPorts, type Flow, isAllowed, NAMESPACES, PORTS, type World } from './policy-model.ts';
import { NODES, OUTSIDE, ROUTER_PORT, startCluster, type Wiring, wire } from './policy-rig.ts';

const SEED = Number(process.env.TEST_SEED ?? 1);
const ROUNDS = 40;
const TENANT = 'green';
const DENY_ALL = { policyTypes: ['Ingress', 'Egress'] };

const namespace = fc.constantFrom(...NAMESPACES);
const anyPod = fc.record({ slot: fc.nat(5), namespace, labels: anyLabels, ports: anyPorts, isNew: fc.boolean() });
const anyChange = fc.oneof(
  {
    weight: 8,
    arbitrary: fc.record({ policy: fc.record({ namespace, name: fc.nat(1), spec: fc.option(anyPolicy) }) }),
  },
  { weight: 6, arbitrary: fc.record({ pod: anyPod }) },
  { weight: 3, arbitrary: fc.record({ namespace: fc.record({ name: namespace, labels: anyLabels }) }) },
  { weight: 1, arbitrary: fc.constant({ failOver: true }) },
);

/** The name of the server that answered, or "refused". */
const answerer = async (client: Namespace, host: string, port: number, options?) =>
  (await client.dial(host, port, options)).split(' ')[0];

/** A Service at 10.96.0.<id>:80 with one endpoint. */
function serve(cluster, key: string, id: number, target: { address: string; port: number }, nodePort = 0): string {
  const clusterIp = `10.96.0.${id}`;
  const ports = [{ port: 80, protocol: 'TCP', nodePort }];
  const targets = [{ protocol: 'TCP', servicePort: 80, ...target }];
  cluster.write(routeKeys.service(key), toBinary(ServiceRouteSchema, { clusterIp, ports, outward: nodePort > 0 }));
  cluster.write(routeKeys.endpoint(key, 'pod'), toBinary(EndpointSchema, { address: target.address, targets }));
  return clusterIp;
}

describe.skipIf(notIsolated)('policies in the kernel', () => {
  let wiring: Wiring;
  beforeAll(async () => {
    wiring = await wire();
    const { outside, slots, machines } = wiring;
    await Promise.all([
      ...PORTS.flatMap(({ port, protocol }) => [
        ...slots.map((slot) => slot.listen(port, protocol)),
        ...OUTSIDE.map((address) => outside.listen(port, protocol, address)),
      ]),
      ...machines.flatMap((machine) => [22, 80, 443, ROUTER_PORT, 10_001, 10_002].map((port) => machine.listen(port))),
    ]);
  });
  afterAll(() => wiring?.close());

  test(`through random changes, they allow exactly what the model does (seed ${SEED})`, async () => {
    const { slots, outside } = wiring;
    const cluster = startCluster(wiring);
    const world: World = { namespaces: new Map(), policies: new Map(), pods: new Map() };
    const names: string[] = [];
    const hostPortOf = (slot: number, port: number): number => 20_000 + 10 * slot + port;
    /** Pods that were replaced. The controller hears of their end a round after it has heard of their successors. */
    const ended: string[] = [];
    let podCount = 0;

    const changes = {
      failOver: cluster.failOver,
      namespace({ name, labels }) {
        world.namespaces.set(name, { labels, isTenant: name === TENANT });
        cluster.controller.namespace(name, { labels, owner: name === TENANT ? 'acme' : '' });
      },
      policy({ namespace, name, spec }) {
        const key = `${namespace}/p${name}`;
        if (spec) world.policies.set(key, spec);
        else world.policies.delete(key);
        cluster.controller.policy(key, structuredClone(spec ?? undefined));
      },
      pod({ slot, isNew, labels, ports, ...wanted }) {
        if (isNew) names[slot] = `${wanted.namespace}/pod${podCount++}`;
        const [namespace] = names[slot].split('/');
        world.pods.set(slots[slot].address, { namespace, labels, ports });
        // Fixed host ports let the outside in.
        const declared = PORTS.map(({ protocol, port }, index) => ({
          name: ports.find((each) => each.protocol === protocol && each.port === port)?.name ?? '',
          ...{ protocol, podPort: port, hostPort: hostPortOf(slot, index), hostIp: '', fixed: true },
        }));
        const report = cluster.run(slots[slot], names[slot], {
          labels,
          ports: declared,
          isTenant: namespace === TENANT,
        });
        ended.push(...report());
      },
    };

    // UDP sockets stay open. A port that was used again would continue a flow that an earlier round allowed.
    const optionsFor = (protocol) => ({ protocol, flow: protocol === 'UDP' ? randomUUID() : undefined });
    const probes: (Flow & { dial(): Promise<string> })[] = PORTS.flatMap(({ protocol, port }, index) =>
      slots.flatMap(({ address, machine, dial }, slot) => [
        ...[...slots.map((other) => other.address), ...OUTSIDE]
          .filter((to) => to !== address)
          .map((to) => ({ from: address, to, protocol, port, dial: () => dial(to, port, optionsFor(protocol)) })),
        ...OUTSIDE.map((from) => ({
          ...{ from, to: address, protocol, port },
          dial: () => outside.dial(NODES[machine], hostPortOf(slot, index), { ...optionsFor(protocol), from }),
        })),
      ]),
    );

    for (const name of NAMESPACES) changes.namespace({ name, labels: {} });
    for (const [slot, pod] of fc.sample(anyPod, { seed: SEED, numRuns: 6 }).entries())
      changes.pod({ ...pod, slot, isNew: true });
    const rounds = fc.sample(fc.array(anyChange, { minLength: 2, maxLength: 5 }), {
      seed: SEED,
      numRuns: ROUNDS,
      unbiased: true,
    });
    let allowed = 0;
    for (const [number, round] of rounds.entries()) {
      for (const key of ended.splice(0)) cluster.controller.pod(key);
      for (const [kind, change] of round.flatMap(Object.entries)) changes[kind](change);
      await cluster.commit();
      const answers = await Promise.all(probes.map(({ dial }) => dial()));
      const wrong = probes.flatMap(({ dial: _, ...flow }, index) => {
        const isRight = isAllowed(world, flow) ? answers[index].includes(' ') : answers[index] === 'refused';
        return isRight ? [] : { ...flow, answer: answers[index] };
      });
      const state = JSON.stringify(Object.values(world).map(Object.fromEntries));
      expect(wrong, `round ${number}: ${state}`).toEqual([]);
      allowed += answers.filter((answer) => answer !== 'refused').length;
    }
    expect(allowed / (ROUNDS * probes.length)).toBeGreaterThan(0.2);
    expect(allowed / (ROUNDS * probes.length)).toBeLessThan(0.8);
    // A change that nft refused would have been mended by replacing the table.
    for (const { scripts } of cluster.agents) expect(scripts.slice(1).join()).not.toContain('delete table');
  });

  test('an isolated pod is still reached by every node, and by itself through a Service', async () => {
    const { slots, machines, outside } = wiring;
    const cluster = startCluster(wiring);
    cluster.controller.policy('a/closed', DENY_ALL);
    cluster.run(slots[0], 'a/web')();
    const clusterIp = serve(cluster, 'a/web', 20, { address: slots[0].address, port: 81 }, 30_080);
    await cluster.commit();
    expect(await machines[0].dial(slots[0].address, 81)).toBe('pod0 10.64.0.1');
    expect(await machines[1].dial(clusterIp, 80)).toBe('pod0 10.64.1.1');
    expect(await answerer(slots[0], clusterIp, 80)).toBe('pod0');
    // The second node forwards this from its subnet's first address.
    for (const node of NODES) expect(await outside.dial(node, 30_080)).toBe('refused');
    cluster.controller.policy('a/closed');
    await cluster.commit();
    expect(await outside.dial(NODES[1], 30_080)).toBe('pod0 10.64.1.0');
  });

  test('a local pod counts before its status arrives, and inherits nothing with its address', async () => {
    const [db, client, , remote] = wiring.slots;
    const cluster = startCluster(wiring);
    const web = { labels: { app: 'web' } };
    const peer = { podSelector: { matchLabels: web.labels }, namespaceSelector: { matchLabels: { team: 'x' } } };
    cluster.controller.namespace('a', { labels: { team: 'x' } });
    cluster.controller.policy('a/db', { podSelector: { matchLabels: { app: 'db' } }, ingress: [{ from: [peer] }] });
    cluster.run(db, 'a/db', { labels: { app: 'db' } })();
    const report = cluster.run(client, 'a/web', web);
    await cluster.commit();
    expect(await answerer(client, db.address, 81)).toBe('pod0');
    report();
    cluster.run(client, 'a/other');
    await cluster.commit();
    expect(await answerer(client, db.address, 81)).toBe('refused');

    // A new peer costs one element, and a machine on which the policy selects no pod has none of it.
    cluster.run(remote, 'a/web2', web)();
    await cluster.commit();
    expect(cluster.agents[0].scripts.at(-1)).toMatch(/^add element inet berth peers-\w+ \{ 10.64.1.2 \}\n$/);
    expect(cluster.agents[1].scripts.join()).not.toMatch(/policy-ingress|berth peers-/);
  });

  test('an egress rule that selects a pod on host ports allows its endpoint, and no other port of its node', async () => {
    const [client] = wiring.slots;
    const cluster = startCluster(wiring);
    const ports = [5432, 9187].map((containerPort, index) => ({ containerPort, hostPort: 10_001 + index }));
    cluster.controller.pod('a/db', { node: 'n1', hostIp: NODES[1], ports });
    cluster.run(client, 'a/web')();
    const clusterIp = serve(cluster, 'a/db', 20, { address: NODES[1], port: 10_001 });
    for (const to of [[{ podSelector: {} }], []]) {
      cluster.controller.policy('a/web', { egress: [{ to, ports: [{ port: '5432' }] }] });
      await cluster.commit();
      expect(await answerer(client, clusterIp, 80)).toBe('m1');
      expect(await answerer(client, NODES[1], 10_002)).toBe('refused');
    }
  });

  test("a tenant's pod reaches only its namespace, what faces outward and the outside, whatever its policies allow", async () => {
    const { slots, machines, outside } = wiring;
    const [tenant, sibling, admin, farSibling, stranger] = slots;
    const containers = await createNamespace('container');
    onTestFinished(containers.close);
    const bridges = ['docker0', 'podman1', 'cni-podman0', 'br-0a1b'];
    await machines[0].ip(
      'address add 203.0.113.1 dev lo',
      ...bridges.flatMap((bridge, index) => [
        `link add ${bridge} up type veth peer name eth${index} netns ${containers.id}`,
        `address add 172.17.${index}.1/24 dev ${bridge}`,
      ]),
    );
    await containers.ip(
      ...bridges.flatMap((_, n) => [`link set eth${n} up`, `address add 172.17.${n}.2/24 dev eth${n}`]),
    );
    const second = '203.0.113.2';
    await machines[1].ip(`address add ${second} dev lo`);
    await outside.ip('address add 169.254.77.7 dev lo', `route add ${second} via ${NODES[1]}`);
    await Promise.all([containers.listen(81), outside.listen(81, 'TCP', '169.254.77.7')]);

    const cluster = startCluster(wiring);
    for (const name of ['a', 'b']) cluster.controller.namespace(name, { owner: name });
    cluster.controller.policy('a/open', { policyTypes: ['Egress'], egress: [{}] });
    // The controller never hears of the first two, so the default holds by the agent's word alone.
    cluster.run(tenant, 'a/tenant', { isTenant: true });
    cluster.run(sibling, 'a/sibling', { isTenant: true });
    cluster.run(farSibling, 'a/far', { isTenant: true })();
    cluster.run(stranger, 'b/stranger', { isTenant: true })();
    const fixed = { name: '', protocol: 'TCP', podPort: 81, hostPort: 8081, hostIp: '', fixed: true };
    cluster.run(admin, 'default/admin', { ports: [fixed] })();
    cluster.write(routeKeys.node('laptop'), toBinary(NodeRouteSchema, { address: '127.0.0.1' }));
    const far = { address: NODES[1], otherAddresses: [second], routerPorts: [ROUTER_PORT] };
    cluster.write(routeKeys.node('n1'), toBinary(NodeRouteSchema, far));
    let id = 20;
    const service = (key, address, port, nodePort?) => [serve(cluster, key, id++, { address, port }, nodePort), 80];

    const allowed = {
      'its own pod here': [sibling.address, 81],
      'its own pod elsewhere': [farSibling.address, 81],
      'its own Service': service('a/new', farSibling.address, 81),
      'its own pod on host ports': service('a/old', NODES[1], 10_001),
      'its own pod on loopback': service('a/laptop', '127.0.0.1', 10_001),
      'a node port': [NODES[1], 30_080],
      'a fixed host port': [NODES[0], 8081],
      "its node's router": ['10.96.0.10', ROUTER_PORT],
      "another node's router": [NODES[1], ROUTER_PORT],
      'port 80 of its node': [NODES[0], 80],
      'port 443 of another node': [NODES[1], 443],
      "port 443 at a node's second address": [second, 443],
      'a node port there': [second, 30_080],
      'the outside': [OUTSIDE[0], 81],
    };
    const refused = {
      "another tenant's pod": [stranger.address, 81],
      "an administrator's pod": [admin.address, 81],
      "another's Service": service('b/new', stranger.address, 81, 30_080),
      "another's pod on host ports": service('b/old', NODES[1], 10_002),
      "its own endpoint at another's address": service('a/stale', stranger.address, 82),
      'loopback, even at port 80': service('b/laptop', '127.0.0.1', 80),
      'its gateway': ['10.64.0.1', 80],
      "another node's gateway": ['10.64.1.1', 80],
      'another port of its node': [NODES[0], 22],
      'another port of another node': [NODES[1], 22],
      "another port at a node's second address": [second, 22],
      'another address of its machine': ['203.0.113.1', 80],
      'a link-local address': ['169.254.77.7', 81],
      ...Object.fromEntries(bridges.map((bridge, index) => [bridge, [`172.17.${index}.2`, 81]])),
    };
    await cluster.commit();
    async function refusedTo(client: Namespace): Promise<string[]> {
      const targets = Object.entries({ ...allowed, ...refused });
      const answers = await Promise.all(targets.map(([, [host, port]]) => client.dial(host, port)));
      expect(answers).not.toContain('silent');
      return targets.filter((_, index) => answers[index] === 'refused').map(([name]) => name);
    }
    expect(await refusedTo(admin)).toEqual([]);
    expect(await refusedTo(tenant)).toEqual(Object.keys(refused));

    cluster.controller.policy('a/open', { policyTypes: ['Egress'], egress: [{ to: [{ podSelector: {} }] }] });
    await cluster.commit();
    expect(await answerer(tenant, farSibling.address, 81)).toBe('pod3');
    expect(await answerer(tenant, OUTSIDE[0], 81)).toBe('refused');
  });
});
