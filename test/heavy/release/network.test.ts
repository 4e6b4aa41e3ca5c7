import { chmod, symlink } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { type BerthClient, connect } from '../../../libs/client/berth/client.ts';
import { isReady } from '../../../libs/model/pods/pod-record.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { metaOf } from '../../../libs/model/resources/metadata.ts';
import { BERTH } from '../../support/deployments.ts';
import { run } from '../containers/isolation.ts';
import { type Podman, startPodman } from '../containers/podman.ts';
import { createNetwork, type Machine, type Network, succeed } from '../fleet/machines.ts';
import { apply, eventually, release, runningPods } from './release.ts';
import {
  attemptIn,
  get,
  hostOf,
  IMAGE,
  ingressOf,
  peersOf,
  podOf,
  serviceOf,
  setOf,
  TALKER_PORT,
  type Talker,
  waysTo,
} from './talkers.ts';

const REDIS = '/usr/bin/redis-check-rdb';
const NODES = ['left', 'right', 'behind'];

const talker = (name: string, node: string, runtime: Talker['runtime'], namespace = 'default'): Talker => ({
  name,
  namespace,
  node,
  runtime,
});
// "Old" pods are the release's. The node "behind" is upgraded last.
const oldBox = talker('old-box', 'left', 'container');
const oldProcess = talker('old-process', 'right', 'process');
const lateBox = talker('late-box', 'behind', 'container');
const oldTenants = [talker('old-stall', 'left', 'container', 'shop'), talker('old-till', 'left', 'process', 'shop')];
const leftBox = talker('left-box', 'left', 'container');
const rightBox = talker('right-box', 'right', 'container');
const newTenant = talker('new-till', 'right', 'process', 'shop');
const guarded = talker('guarded', 'behind', 'container');
const lateTenant = talker('late-till', 'behind', 'process', 'shop');
const OLD = [oldBox, oldProcess, lateBox, ...oldTenants];
const NEW = [leftBox, rightBox, newTenant];
const CONFINED = [guarded, lateTenant];
const ALL = [...OLD, ...NEW, ...CONFINED];

/** Each is named after its runtime, and its URL is in the variable of that name. */
const ADDONS = { container: 'left', process: 'right' };
const PLATFORM = [
  { apiVersion: 'berth/v1', kind: 'Plan', metadata: { name: 'usual' }, spec: { default: true } },
  { apiVersion: 'v1', kind: 'Namespace', metadata: { name: 'shop' }, spec: { owner: 'acme' } },
  { apiVersion: 'berth/v1', kind: 'App', metadata: { name: 'store' } },
  ...Object.entries(ADDONS).map(([runtime, node]) => ({
    apiVersion: 'berth/v1',
    kind: 'Addon',
    metadata: { name: runtime },
    spec: {
      type: 'redis',
      runtime,
      ...(runtime === 'container' && { image: 'localhost/redis', version: '7' }),
      storage: { size: '32Mi' },
      nodeSelector: { 'kubernetes.io/hostname': node },
      links: [{ app: 'store', variable: runtime.toUpperCase() }],
    },
  })),
  ...['default', 'shop'].map(peersOf),
  ...ALL.map(serviceOf),
  ...ALL.filter(({ namespace }) => namespace === 'default').map(ingressOf),
];
const POLICY = {
  apiVersion: 'networking.k8s.io/v1',
  kind: 'NetworkPolicy',
  metadata: { name: 'guarded' },
  spec: { podSelector: { matchLabels: { app: 'guarded' } } },
};

// One story: each test goes on from where the last left the fleet.
describe("the release's fleet, moved to the pod network and back", () => {
  let network: Network;
  let [hub, left, right, behind]: Machine[] = [];
  const engines: Record<string, Podman> = {};
  let client: BerthClient;
  let oldClient: BerthClient;
  let pods: Awaited<ReturnType<typeof runningPods>>;

  const berth = (...args: string[]) => succeed(hub.berth(args));
  const runOn = ({ enter }: Machine, script: string) => run([...enter, 'sh', '-ec', script]);
  const flagsOf = ({ name }: Machine) => ['--container-engine', engines[name].socket, '--volume-images', 'off'];
  const statusOf = async (each: Talker) => (await client.get(kinds.Pod, podOf(each), each.namespace))?.status;
  const hostPortOf = async (each: Talker) => (await statusOf(each)).containerStatuses[0].ports[0].hostPort;
  const tracesOn = (machine: Machine) =>
    runOn(machine, '{ ip link; ip route show table all; nft list ruleset; } | grep -E "berth|proto 74" || true');

  /** The address of each pod that is on the pod network, by its name. */
  async function podAddresses(): Promise<Record<string, string>> {
    const joined = (await client.list(kinds.Pod)).filter(({ status }) => status?.onPodNetwork);
    return Object.fromEntries(joined.map((pod) => [metaOf(pod).name, pod.status.podIp]));
  }

  async function upgrade(machine: Machine, podNetwork = 'auto'): Promise<void> {
    await machine.running().stop();
    machine.use(BERTH);
    await machine.start('agent', ...flagsOf(machine), '--pod-network', podNetwork);
  }

  async function replace(name: string, namespace = 'default'): Promise<void> {
    const { uid } = metaOf(await client.get(kinds.Pod, name, namespace));
    await client.delete(kinds.Pod, name, { namespace });
    await eventually(async () => {
      const pod = await client.get(kinds.Pod, name, namespace);
      expect([metaOf(pod).uid === uid, isReady(pod.status)]).toEqual([false, true]);
    });
  }

  const expectKeptOff = (each: Talker) =>
    eventually(async () => {
      const { stdout } = await hub.berth(['why', podOf(each), '-n', each.namespace]);
      expect(stdout).toMatch(/behind.*lacks the pod network/);
    });

  /** Each talker reaches its namespace's talkers and add-ons in every way, and every router serves the Ingresses. */
  async function expectAllToTalk(talkers: readonly Talker[]): Promise<void> {
    async function expectToTalk(from: Talker): Promise<void> {
      const [attempts, answers] = [{}, {}];
      for (const to of talkers.filter(({ namespace }) => namespace === from.namespace)) {
        for (const [way, command] of Object.entries(await waysTo(client, from, to))) {
          const what = `${from.name} to ${to.name} by ${way}`;
          [attempts[what], answers[what]] = [command, to.name];
        }
      }
      for (const addon of from.namespace === 'default' ? Object.keys(ADDONS) : []) {
        const what = `${from.name} to the add-on ${addon}`;
        [attempts[what], answers[what]] = [`redis-cli -u $${addon.toUpperCase()} ping`, 'PONG'];
      }
      await eventually(async () => expect(await attemptIn(client, from, attempts)).toEqual(answers));
    }
    const routed = talkers.filter(({ namespace }) => namespace === 'default');
    const expectToRoute = (router: Machine) =>
      eventually(async () => {
        const pages = await Promise.all(routed.map((each) => router.fetch(hostOf(each))));
        expect(pages, router.name).toEqual(routed.map(({ name }) => `${name}\n`));
      });
    await Promise.all([...talkers.map(expectToTalk), ...[hub, left, right, behind].map(expectToRoute)]);
  }

  beforeAll(async () => {
    network = await createNetwork(9);
    [hub, left, right, behind] = await Promise.all(['hub', ...NODES].map(network.add));
    for (const machine of [hub, left, right, behind]) machine.use(release.berth);
    // Tenants' host processes have their folders below it.
    await chmod(dirname(hub.home), 0o755);
    await symlink(REDIS, join(dirname(hub.home), 'bin', 'redis-server'));
    const programs = { 'redis-server': REDIS, 'redis-check-rdb': REDIS, 'redis-cli': '/usr/bin/redis-cli' };
    await Promise.all([
      hub.serve('--nodes', '0'),
      ...[left, right, behind].map(async ({ name, enter }) => {
        engines[name] = await startPodman(enter);
        await engines[name].makeImage(IMAGE, programs);
      }),
    ]);
    client = await connect({ home: hub.home });
    oldClient = await release.package.connect({ home: hub.home });
  });
  afterAll(async () => {
    for (const each of [client, oldClient]) each?.close();
    await network?.close();
    await Promise.all(Object.values(engines).map((engine) => engine.close()));
  });

  test("the release runs containers, host processes, add-ons and a tenant's pods", async () => {
    const token = await berth('token', 'create', '--join', '--uses', '3');
    await Promise.all([left, right, behind].map((each) => each.start('agent', '--join', token, ...flagsOf(each))));
    await apply(hub, ...PLATFORM);
    await eventually(async () => {
      const { data } = await client.get(kinds.Secret, 'store-config');
      expect(Object.keys(data)).toEqual(expect.arrayContaining(['CONTAINER', 'PROCESS']));
    });
    await apply(hub, ...OLD.map(setOf));
    await expectAllToTalk(OLD);
    pods = await runningPods(oldClient);
  });

  test('an upgrade leaves them on host ports, and doctor recommends the pod network', async () => {
    await hub.running().stop();
    hub.use(BERTH);
    await hub.serve('--nodes', '0');
    await Promise.all([upgrade(left), upgrade(right)]);
    await expectAllToTalk(OLD);
    const outcomes = (await apply(hub, ...PLATFORM, ...OLD.map(setOf))).split('\n');
    expect(outcomes.filter((line) => / (created|configured)$/.test(line))).toEqual([]);
    expect((await hub.berth(['doctor'])).stdout).toContain('run "berth network enable"');
    expect(await client.list(kinds.Network)).toEqual([]);
    expect([await tracesOn(left), await tracesOn(right)]).toEqual(['', '']);
    expect(await runningPods(oldClient)).toEqual(pods);
  });

  test('"network enable" names the nodes between which UDP is blocked, and leaves nothing behind', async () => {
    const chain = `chain input { type filter hook input priority 0; ip saddr ${left.address} meta l4proto udp drop; }`;
    await runOn(right, `nft 'table ip blocked { ${chain}; }'`);
    const { code, stderr } = await hub.berth(['network', 'enable']);
    expect([code, stderr]).toEqual([1, expect.stringMatching(/left.* right.*\n.*UDP/s)]);
    await eventually(async () => {
      expect([await tracesOn(left), await tracesOn(right)]).toEqual(['', '']);
      expect((await client.list(kinds.Node)).filter(({ spec }) => spec?.podCidr)).toEqual([]);
    });
    expect(await client.list(kinds.Network)).toEqual([]);
    expect((await client.get(kinds.Service, oldBox.name)).spec.clusterIp).toBe('');
    await runOn(right, 'nft delete table ip blocked');
  });

  test('once UDP passes it succeeds, gives Services addresses, and restarts no pod', async () => {
    const { code, stderr } = await hub.berth(['network', 'enable']);
    expect([code, stderr]).toEqual([0, expect.stringContaining('behind stays on host ports')]);
    await eventually(async () => {
      for (const { spec } of await client.list(kinds.Service)) expect(spec.clusterIp).toMatch(/^(10\.96\.|None$)/);
    });
    expect(await runningPods(oldClient)).toEqual(pods);
  });

  test("old and new pods reach each other, and so do the release's agent and a server without a node", async () => {
    await apply(hub, ...NEW.map(setOf));
    expect(Object.keys(await podAddresses()).sort()).toEqual(NEW.map(podOf).sort());
    await expectAllToTalk([...OLD, ...NEW]);
    expect(await runningPods(oldClient)).toMatchObject(pods);
  });

  test("add-ons' URLs hold when the add-ons move to the pod network", async () => {
    const names = (await client.list(kinds.Pod)).map((pod) => metaOf(pod).name);
    const addons = names.filter((name) => !ALL.map(podOf).includes(name));
    expect(addons).toHaveLength(2);
    await Promise.all(addons.map((name) => replace(name)));
    expect(Object.keys(await podAddresses())).toEqual(expect.arrayContaining(addons));
    await expectAllToTalk([...OLD, ...NEW]);
    pods = await runningPods(oldClient);
  });

  test('a published port is open to the nodes and routers that lack the pod network, and to no other machine', async () => {
    const address = `${left.address}:${await hostPortOf(leftBox)}`;
    for (const machine of [hub, behind]) expect(await runOn(machine, get(address))).toBe(leftBox.name);
    await expect(run(['sh', '-c', get(address)])).rejects.toThrow('Connection refused');
  });

  test("a tenant's old pods do not reach another namespace's new ones", async () => {
    const attempts = {};
    for (const [each, machine] of [
      [leftBox, left],
      [rightBox, right],
    ] as const) {
      const { clusterIp, ports } = (await client.get(kinds.Service, each.name)).spec;
      Object.assign(attempts, {
        [`${each.name} by address`]: get(`${(await statusOf(each)).podIp}:${TALKER_PORT}`),
        [`${each.name} by ClusterIP`]: get(clusterIp),
        [`${each.name} by name`]: get(`${each.name}.default`),
        [`${each.name} by router port`]: get(`127.0.0.1:${ports[0].routerPort}`),
        [`${each.name} by .localhost name`]: get('127.0.0.1:7401', `${each.name}.localhost`),
        [`${each.name} by published port`]: get(`${machine.address}:${await hostPortOf(each)}`),
      });
    }
    const reachedFrom = async (from: Talker) =>
      Object.entries(await attemptIn(client, from, attempts, 2)).flatMap(([what, answer]) => (answer ? what : []));
    const [administrator, ...tenants] = await Promise.all([oldProcess, ...oldTenants].map(reachedFrom));
    // A host process has no names, and another node's published ports are closed to a machine with the pod network.
    const closed = /by name$|^left-box by published port$/;
    expect(administrator).toEqual(Object.keys(attempts).filter((what) => !closed.test(what)));
    expect(tenants).toEqual([[], []]);
  });

  test("pods that must be confined are kept off the release's agent", async () => {
    const input = JSON.stringify({ apiVersion: 'v1', kind: 'List', items: [POLICY, ...CONFINED.map(setOf)] });
    await succeed(hub.berth(['apply', '-f', '-'], { input }));
    await Promise.all(CONFINED.map(expectKeptOff));
  });

  test('and off one with "--pod-network off", which still reaches every pod', async () => {
    await upgrade(behind, 'off');
    await expectAllToTalk([...OLD, ...NEW]);
    await Promise.all(CONFINED.map(expectKeptOff));
  });

  test('they start when it gains the network, and ports close when the last router has it', async () => {
    const address = `${left.address}:${await hostPortOf(leftBox)}`;
    await upgrade(behind);
    await eventually(async () =>
      expect(Object.keys(await podAddresses())).toEqual(expect.arrayContaining(CONFINED.map(podOf))),
    );
    expect(await runOn(hub, get(address))).toBe(leftBox.name);
    await hub.running().stop();
    await hub.serve('--pod-network', 'auto', '--volume-images', 'off');
    await eventually(async () => {
      expect(await hostPortOf(leftBox)).toBe(0);
      await expect(runOn(hub, get(address))).rejects.toThrow('Connection refused');
    });
    await expectAllToTalk([...OLD, ...NEW, lateTenant]);
    expect(await runningPods(oldClient)).toMatchObject(pods);
  });

  test("a backup restores with its pods' addresses", async () => {
    const file = join(dirname(hub.home), 'network.backup');
    const addresses = await podAddresses();
    pods = await runningPods(oldClient);
    await berth('backup', file);
    await hub.running().stop();
    await berth('restore', file, '--replace');
    await hub.serve('--pod-network', 'auto', '--volume-images', 'off');
    await eventually(() => berth('restore', '--release'));
    await expectAllToTalk([...OLD, ...NEW, lateTenant]);
    expect([await podAddresses(), await runningPods(oldClient)]).toEqual([addresses, pods]);
  });

  test('after "network disable" all still talk, and the network goes with its last pod', async () => {
    await berth('network', 'disable');
    await client.delete(kinds.NetworkPolicy, POLICY.metadata.name);
    await replace(podOf(leftBox));
    expect(await podAddresses()).not.toHaveProperty(podOf(leftBox));
    await expectAllToTalk(ALL);

    const joined = (await client.list(kinds.Pod)).filter(({ status }) => status?.onPodNetwork).map(metaOf);
    await Promise.all(joined.map(({ name, namespace }) => replace(name, namespace)));
    const machines = [hub, left, right, behind];
    await eventually(async () => expect((await Promise.all(machines.map(tracesOn))).join('')).toBe(''));
    await expectAllToTalk(ALL);
  });
});
