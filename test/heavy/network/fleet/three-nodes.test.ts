import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test, vi } from 'vitest';
import { parseCidr } from '../../../../libs/basics/net/ipv4.ts';
import { type BerthClient, connect } from '../../../../libs/client/berth/client.ts';
import { forwardingAddressOf, gatewayOf } from '../../../../libs/model/network/addresses.ts';
import { isReady } from '../../../../libs/model/pods/pod-record.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { startExec } from '../../../../services/agent/access/access.fixture.ts';
import { projectRoot } from '../../../support/programs.ts';
import { manifests } from '../../containers/cluster.fixture.ts';
import { PRODUCT } from '../../containers/engine.ts';
import { notIsolated, succeed } from '../../fleet/machines.ts';
import { CLUSTERS, type Clustered } from './clusters.ts';
import { IMAGES, provideImage } from './images.ts';
import { createLan, type Lan, type Node } from './nodes.ts';
import { linesOf, STREAMS, streamPods } from './streams.ts';

const SUBNET = 8;
/** Where the tests themselves are, outside the cluster. */
const OUTSIDE = `10.78.${SUBNET}.1`;
const NODE_PORTS = { cluster: 30080, local: 30081 };
/** Each try runs a program in a container. */
const PATIENTLY = { timeout: 180_000, interval: 500 };
const REFUSED = /Connection refused/;

const fixture = (name: string): string => join(projectRoot, 'test/heavy/network/fleet', `${name}.yaml`);
const example = (name: string): string => join(projectRoot, 'examples', `${name}.yaml`);
const get = (address: string): string => `timeout 10 wget -qO- http://${address} 2>&1 || true`;

// One story: each test goes on from where the last left the fleet.
describe.skipIf(notIsolated)(`three nodes on ${PRODUCT}`, () => {
  let lan: Lan;
  let nodes: Node[];
  let [n1, n2, n3]: Node[] = [];
  let client: BerthClient;
  let rejoined: Promise<void>;

  const berth = (...args: string[]) => succeed(n1.berth(args));
  const apply = (...files: string[]) => berth('apply', '--wait', ...files.flatMap((file) => ['-f', file]));
  const addressOf = async (pod: string) => (await client.get(kinds.Pod, pod)).status.podIp;
  const subnetOf = async ({ name }: Node) => parseCidr((await client.get(kinds.Node, name)).spec.podCidr);
  const membersOf = ({ name }: Clustered) => client.list(kinds.Pod, { labelSelector: `app=${name}` });
  const start = (node: Node) => (node === n1 ? node.serve() : node.start('agent'));

  async function inClient(script: string): Promise<string> {
    const { code, stdout, stderr } = await startExec(client, 'client', ['sh', '-ec', script]).done;
    if (code !== 0) throw new Error(`${script}\nended with ${code}: ${stdout}${stderr}`);
    return stdout.trim();
  }

  /** Through the engine, so it needs no server. */
  async function inPod({ engine }: Node, pod: string, script: string): Promise<string> {
    return engine.cli(
      'exec',
      await engine.cli('ps', '-q', '--filter', `label=berth.container=${pod}`),
      'sh',
      '-c',
      script,
    );
  }

  beforeAll(async () => {
    lan = await createLan(SUBNET);
    nodes = await Promise.all(['n1', 'n2', 'n3'].map(lan.add));
    [n1, n2, n3] = nodes;
    const provide = (name: keyof typeof IMAGES, ...to: Node[]) =>
      provideImage(
        lan.folder,
        IMAGES[name],
        to.map(({ engine }) => engine),
      );
    async function form(): Promise<void> {
      await n1.serve();
      const [, first] = await n1.running().waitFor(/^ +berth agent --join (\S+)\n/m);
      const joinWith = async (node: Node, token: string | Promise<string>) =>
        node.start('agent', '--join', await token);
      await Promise.all([joinWith(n2, first), joinWith(n3, berth('token', 'create', '--join'))]);
    }
    await Promise.all([
      form(),
      ...(['redis', 'etcd', 'nats'] as const).map((name) => provide(name, ...nodes)),
      provide('tools', n1, n2),
      provide('postgres', n2),
      provide('busybox', n3),
    ]);
    client = await connect({ home: n1.home });
    await apply(fixture('servers'), ...CLUSTERS.map(({ name }) => example(name)));
  });
  afterAll(async () => {
    client?.close();
    await lan?.close();
  });

  /** Every member knows every other at its pod's present address. Resolves to their host names. */
  async function expectFormed(cluster: Clustered): Promise<string[]> {
    const hosts = Array.from({ length: cluster.size }, (_, index) => `${cluster.name}-${index}.${cluster.name}`);
    for (const host of hosts) {
      await vi.waitFor(async () => {
        const pods = (await membersOf(cluster)).filter(({ status }) => isReady(status));
        expect(pods).toHaveLength(cluster.size);
        const addresses = pods.map(({ status }) => status.podIp).sort();
        expect((await cluster.members(inClient, host)).sort(), host).toEqual(addresses);
      }, PATIENTLY);
    }
    return hosts;
  }

  async function expectCarried(cluster: Clustered, value: string, from: string, to: string): Promise<void> {
    await vi.waitFor(() => cluster.write(inClient, from, value), PATIENTLY);
    await expect.poll(() => cluster.read(inClient, to), PATIENTLY).toBe(value);
  }

  test('Redis Cluster, etcd and NATS form across the nodes', async () => {
    await Promise.all(
      CLUSTERS.map(async (cluster) => {
        const [first, second] = await expectFormed(cluster);
        expect(new Set((await membersOf(cluster)).map(({ spec }) => spec.nodeName)).size).toBe(3);
        await expectCarried(cluster, 'before', first, second);
      }),
    );
  });

  test('"network status" and "doctor" say that the nodes are joined by VXLAN', async () => {
    const [status, doctor] = await Promise.all([berth('network', 'status'), n1.berth(['doctor'])]);
    for (const { name } of nodes) expect(status).toMatch(new RegExp(`^${name} +Ready +\\S+ +VXLAN .* 1500 `, 'm'));
    expect(status).toContain('15 on the pod network, 0 still on host ports');
    expect(status).not.toContain('cannot');
    expect(doctor.stdout).toMatch(/VXLAN, which is not encrypted, on n1, n2(,| and) n3/);
  });

  test('a drain moves a member of each to another node and address, and what was written is still there', async () => {
    const before = await Promise.all(CLUSTERS.map(membersOf));
    await berth('node', 'drain', 'n3', '--timeout', '5m');
    await Promise.all(
      CLUSTERS.map(async (cluster, index) => {
        const hosts = await expectFormed(cluster);
        const moved = before[index].filter(({ spec }) => spec.nodeName === 'n3');
        for (const { metadata, status } of moved) {
          expect(await addressOf(metadata.name)).not.toBe(status.podIp);
          await expect.poll(() => cluster.read(inClient, `${metadata.name}.${cluster.name}`), PATIENTLY).toBe('before');
        }
        const host = `${moved[0].metadata.name}.${cluster.name}`;
        await expectCarried(
          cluster,
          'after',
          host,
          hosts.find((each) => each !== host),
        );
      }),
    );
    await client.patch(kinds.Node, 'n3', { spec: { unschedulable: false } });
  });

  test('a node port answers on every node, or under the Local policy only where the pod is, which sees the client', async () => {
    const seenThrough = async ({ address }: Node, port: number) => (await fetch(`http://${address}:${port}`)).text();
    for (const port of Object.values(NODE_PORTS)) await expect.poll(() => seenThrough(n2, port)).toBe(OUTSIDE);
    for (const node of [n1, n3]) {
      const forwarder = forwardingAddressOf(await subnetOf(node));
      await expect.poll(() => seenThrough(node, NODE_PORTS.cluster)).toBe(forwarder);
      await expect(seenThrough(node, NODE_PORTS.local)).rejects.toMatchObject({ cause: { code: 'ECONNREFUSED' } });
    }
  });

  test("every node's router reaches the pod, as its gateway", async () => {
    for (const node of nodes) {
      const gateway = gatewayOf(await subnetOf(node));
      await expect.poll(() => node.fetch('web.localhost')).toBe(gateway);
    }
  });

  /** The pod on n3 is reached by `client` alone, reaches `web` alone, and was refused at its first packet. */
  async function expectGuarded(address: string): Promise<void> {
    const dials = `${get('web')}; echo; ${get('postgres:5432')}`;
    const [allowed, forbidden, outgoing] = await Promise.all([
      inPod(n1, 'client', get(address)),
      inPod(n2, 'web', get(address)),
      inPod(n3, 'guarded', dials),
    ]);
    expect(allowed).toMatch(/^nc: .*Connection refused$/);
    expect(forbidden).toMatch(/^wget: .*Connection refused$/);
    expect(outgoing.split('\n')).toEqual([address, expect.stringMatching(REFUSED)]);
  }

  test("a policy in the same file as its pod is in force before the pod's first packet", async () => {
    await apply(fixture('guarded'));
    await expectGuarded(await addressOf('guarded'));
  });

  describe('a psql session, a UDP stream and a host process on a router port', () => {
    beforeAll(() => succeed(n1.berth(['apply', '--wait', '-f', '-'], { input: manifests(...streamPods(lan.folder)) })));

    /** Each stream gets ten more answers, has missed none since its first, and has had them all from one backend. */
    async function expectFlowing(): Promise<void> {
      for (const stream of STREAMS) await vi.waitFor(() => linesOf(lan.folder, stream), PATIENTLY);
      await Promise.all(
        STREAMS.map(async (stream) => {
          const wanted = (await linesOf(lan.folder, stream)).length + 10;
          await expect.poll(() => linesOf(lan.folder, stream), { message: stream }).toHaveProperty([wanted]);
          const lines = await linesOf(lan.folder, stream);
          expect(lines, stream).toEqual(lines.map((_, index) => lines[0].replace(/^1\b/, `${index + 1}`)));
        }),
      );
    }

    test.for(['SIGTERM', 'SIGKILL'] as const)('lose nothing when the server and every agent get %s', async (signal) => {
      const runs = async () =>
        (await client.list(kinds.Pod)).map(({ status }) => [status.podIp, status.containerStatuses[0].restartCount]);
      const before = await runs();
      await expectFlowing();
      await Promise.all(nodes.map((node) => node.running().stop(signal)));
      await expectFlowing();
      await Promise.all(nodes.map(start));
      for (const pod of ['client', 'web', 'guarded']) {
        await expect.poll(() => startExec(client, pod, ['true']).done, PATIENTLY).toMatchObject({ code: 0 });
      }
      await expectFlowing();
      expect(await runs()).toEqual(before);
    });
  });

  test('a node that reboots while the server is away restores its network from disk', async () => {
    const [address, webAddress] = await Promise.all(['guarded', 'web'].map(addressOf));
    await n1.running().stop();
    await n3.reboot();
    expect(await n3.sh('ip -o link; nft list ruleset')).not.toContain('berth');

    // It says that it is ready only once a server has answered.
    rejoined = start(n3);
    rejoined.catch(() => {});
    await expect.poll(() => inPod(n3, 'guarded', 'pidof httpd >/dev/null && hostname -i'), PATIENTLY).toBe(address);
    await expectGuarded(address);
    expect(await inPod(n3, 'guarded', get(`${webAddress}:8080`))).toBe(address);
  });

  test('rules that are flushed come back, with the server still away', async () => {
    const address = await inPod(n3, 'guarded', 'hostname -i');
    await n3.sh('nft flush ruleset');
    await expect.poll(() => n3.sh('nft list tables')).toContain('table inet berth');
    await expectGuarded(address);
  });

  test('when the server is back, the rebooted pod is ready at the address that it had', async () => {
    const address = await inPod(n3, 'guarded', 'hostname -i');
    await Promise.all([start(n1), rejoined]);
    await expect
      .poll(async () => (await client.get(kinds.Pod, 'guarded')).status)
      .toMatchObject({ podIp: address, containerStatuses: [{ ready: true, restartCount: 1 }] });
  });

  test.runIf(PRODUCT === 'docker')(
    "all of this passed Docker's FORWARD chain, which still drops the rest",
    async () => {
      for (const node of [n1, n2]) {
        expect(await node.sh('iptables -S FORWARD')).toMatch(/^-P FORWARD DROP$.*berth-pod-network:/ms);
      }
    },
  );

  test('"berth down" leaves no link, route, table or tagged rule, whether Berth runs or not', async () => {
    await n2.running().stop('SIGKILL');
    await Promise.all(
      nodes.map(async (node) => {
        const state = () => node.sh('ip -o link; ip route show table all; nft list ruleset; iptables-save');
        const own = /berth|10\.(192|96)\./;
        expect(await state()).toMatch(own);
        await succeed(node.berth(['down']));
        expect(await state()).not.toMatch(own);
        expect(await node.engine.cli('ps', '--quiet')).toBe('');
      }),
    );
  });
});
