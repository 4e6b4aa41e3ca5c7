import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { HttpAddressesSchema } from '../../../gen/berth/internal/v1/apps_pb.ts';
import { FeedService } from '../../../gen/berth/internal/v1/feed_pb.ts';
import { NodeDescriptionSchema, OfferSchema } from '../../../gen/berth/internal/v1/node_pb.ts';
import { DiagnosisService } from '../../../gen/berth/v1/diagnosis_service_pb.ts';
import { PodStatusSchema } from '../../../gen/berth/v1/pod_pb.ts';
import { toBinary } from '../../../libs/basics/codec/codec.ts';
import { HTTP_ADDRESSES } from '../../../libs/model/apps/names.ts';
import { putBinding, putStatus } from '../../../libs/model/pods/pod-operations.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { listAll } from '../../../libs/model/resources/list-all.ts';
import { timestamp } from '../../../libs/model/resources/metadata.ts';
import { SIMULATED_LABELS } from '../../../libs/model/resources/simulated.ts';
import { createRouteTable, ROUTES } from '../../../libs/model/routes/route-table.ts';
import { LOCAL_CLUSTER, subjects } from '../../../libs/transport/bus/subjects.ts';
import { createFeedFollower } from '../../../libs/transport/feed/feed-follower.ts';
import { createClient } from '../../../libs/transport/rpc/client.ts';
import { createLeaderChannel } from '../../../libs/transport/rpc/leader-channel.ts';
import { put } from '../../../libs/transport/store/operations.ts';
import { closing, following } from '../../../test/support/services.ts';
import { objectOf, startController } from '../controller.fixture.ts';

const KEY = Buffer.alloc(32, 7).toString('base64');
const RANGES = { podRange: '10.192.0.0/23', serviceRange: '10.96.0.0/16', subnetPrefixLength: 24 };

test("nodes get subnets, and the routes and doctor follow the network's state", async () => {
  const { context, bus, store, pods, fleet, apply, get, remove } = await startController({ nodes: 0 });
  const channel = closing(createLeaderChannel(context, 'controller'));
  const routes = createRouteTable();
  const feed = { feed: ROUTES, subject: subjects.routes, client: createClient(FeedService, channel) };
  await following(createFeedFollower({ ...feed, bus, log: context.log, sink: routes.apply }));
  const subnets = () => Object.fromEntries([...routes.nodes].map(([name, { subnet }]) => [name, subnet]));

  async function doctor() {
    const { findings } = await createClient(DiagnosisService, channel).diagnose({});
    const own = findings.filter(({ check }) => check === 'network' || check === 'confinement');
    return own.map(({ status, message }) => `${status}: ${message}`);
  }
  async function join(name: string, address: string, network?: object, { labels = {}, runtimes = [] } = {}) {
    if (!(await get(kinds.Node, name))) await apply(objectOf(kinds.Node, name, { spec: {} }, { labels }));
    const status = { nodeInfo: {}, addresses: [{ address }], network, runtimes };
    const description = toBinary(NodeDescriptionSchema, { status });
    bus.publish(subjects.offer(LOCAL_CLUSTER, name), toBinary(OfferSchema, { description }));
    await expect.poll(async () => (await get(kinds.Node, name)).status?.runtimes).toEqual(runtimes);
  }

  await join('sim', '', undefined, { labels: SIMULATED_LABELS, runtimes: ['pod-network'] });
  const otherAddresses = ['198.51.100.1', '10.192.0.2', '1.2.3.4 }'];
  await join('a', '192.0.2.1', { wireguardKey: KEY, mtu: 1500, routerPorts: [80, 70_000], otherAddresses });
  expect(await doctor()).toEqual([expect.stringMatching(/^warning: the cluster has no pod network/)]);
  await apply(objectOf(kinds.Network, 'default', { spec: RANGES }));
  await expect.poll(subnets).toEqual({ a: '10.192.0.0/24' });
  expect(routes.nodes.get('a')).toMatchObject({ wireguardKey: KEY, mtu: 1500, routerPorts: [80] });
  expect(routes.nodes.get('a').otherAddresses).toEqual(['198.51.100.1']);
  expect(routes.network()).toMatchObject({ ...RANGES, mode: 'Enabled', inUse: false, publishesPorts: false });
  expect((await get(kinds.Network, 'default')).status.offered).toBe(false);

  const forged = { wireguardKey: `${KEY}\nEndpoint = x`, mtu: 1, unreachable: ['a', 'sim'], problems: ['no table'] };
  await join('b', '192.0.2.2', forged, { runtimes: ['pod-network'] });
  await expect.poll(() => routes.nodes.get('b')).toMatchObject({ subnet: '10.192.1.0/24', wireguardKey: '', mtu: 0 });
  await expect.poll(async () => (await get(kinds.Network, 'default')).status.offered).toBe(true);
  await join('c', '192.0.2.3', {});
  await expect.poll(() => routes.network().publishesPorts).toBe(true);

  fleet.places = false;
  await apply(objectOf(kinds.NetworkPolicy, 'all', { spec: { podSelector: {} } }));
  const spec = { containers: [{ name: 'main', image: 'a' }] };
  const { metadata } = await apply(objectOf(kinds.Pod, 'p', { spec }, { labels: { app: 'web' } }));
  async function report(status: object) {
    await pods.catchUp();
    await store.write([
      putStatus(pods.pods.get('default/p'), create(PodStatusSchema, { phase: 'Running', ...status })),
    ]);
  }
  await report({});
  await store.write([putBinding(metadata, 'a', timestamp())]);
  await expect
    .poll(doctor)
    .toEqual([
      'failure: the pod range 10.192.0.0/23 has 2 subnets, for 3 nodes',
      'failure: b cannot reach a',
      'ok: WireGuard on 1 node',
      'warning: VXLAN, which is not encrypted, on b: it has no WireGuard key',
      'warning: host ports on c: it has not been given a subnet',
      'failure: b: no table',
      expect.stringMatching(/^warning: no NetworkPolicy is enforced .* host ports: default.p$/),
    ]);
  await apply(objectOf(kinds.NetworkPolicy, 'all', { spec: { podSelector: { matchLabels: { app: 'db' } } } }));
  await expect.poll(doctor).toContainEqual(expect.stringMatching(/^warning: .* count as their nodes.*: default.p$/));
  await report({ onPodNetwork: true, podIp: '10.192.0.2' });
  await expect.poll(() => routes.network().inUse).toBe(true);

  await remove(kinds.Node, 'b');
  await expect.poll(subnets).toEqual({ a: '10.192.0.0/24', c: '10.192.1.0/24' });
  expect(routes.network().publishesPorts).toBe(false);
  const web = { selector: { app: 'web' }, ports: [{ port: 80 }], publishNotReadyAddresses: true };
  await apply(objectOf(kinds.Service, 'web', { spec: web }));
  await expect.poll(() => routes.endpointsOf('default/web').size).toBe(1);
  const warnings = async () =>
    (await listAll(store, kinds.Event))
      .filter(({ reason }) => reason === 'PortNotDeclared')
      .map(({ message }) => message);
  expect(await warnings()).toEqual([]);
  await join('claims-a-pod', '10.192.0.2', { lacking: 'not root' });
  await join('old', '192.0.2.4');
  await expect.poll(subnets).toEqual({ a: '10.192.0.0/24', c: '10.192.1.0/24', old: '' });
  expect(routes.network().publishesPorts).toBe(true);
  await expect.poll(warnings).toEqual([expect.stringMatching(/port 80, so machines without the pod network/)]);
  expect(await doctor()).toContainEqual(expect.stringMatching(/^failure: .* reach claims-a-pod .* 10.192.0.0.23$/));

  const urls = ['https://192.0.2.9:7402', 'https://localhost', 'http://[fd00::1]:7402'];
  await store.write([put(HTTP_ADDRESSES, toBinary(HttpAddressesSchema, { urls }))]);
  await expect.poll(routes.apiAddresses).toEqual(['127.0.0.1:443', '192.0.2.9:7402']);

  await report({ onPodNetwork: true, phase: 'Succeeded' });
  await apply(objectOf(kinds.Network, 'default', { spec: { ...RANGES, podRange: '10.32.0.0/23' } }));
  await expect.poll(subnets).toMatchObject({ a: '10.32.0.0/24', c: '10.32.1.0/24', old: '' });
  expect(routes.network().inUse).toBe(false);

  await join('c', '192.0.2.3', { wireguardKey: KEY });
  await expect.poll(subnets).toMatchObject({ a: '10.32.0.0/24', c: '' });
  await join('a', '192.0.2.1', {});
  await expect.poll(() => routes.nodes.get('c')).toMatchObject({ subnet: '10.32.1.0/24', wireguardKey: KEY });

  const ports = [{ port: 53, protocol: 'UDP' }];
  await apply(objectOf(kinds.Service, 'dns', { spec: { ports, externalIPs: ['192.0.2.53'] } }));
  await expect.poll(() => routes.network().inUse).toBe(true);
  await remove(kinds.Network, 'default');
  await expect.poll(async () => (await get(kinds.Node, 'a')).spec.podCidr).toBe('');
  await expect.poll(() => [routes.network(), subnets()]).toEqual([undefined, {}]);
});
