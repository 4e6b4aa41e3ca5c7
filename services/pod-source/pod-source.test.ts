import { create, fromBinary, type MessageInitShape } from '@bufbuild/protobuf';
import { expect, onTestFinished, test, vi } from 'vitest';
import { BindReplySchema, BindRequestSchema, CapacityService } from '../../gen/berth/internal/v1/binds_pb.ts';
import {
  NodeDescriptionSchema,
  OfferSchema,
  type PodSnapshot,
  PodSnapshotSchema,
  SnapshotService,
  StatusReportSchema,
} from '../../gen/berth/internal/v1/node_pb.ts';
import { NodeSchema } from '../../gen/berth/v1/cluster_pb.ts';
import { toBinary } from '../../libs/basics/codec/codec.ts';
import { REORDER_WINDOW_MS } from '../../libs/model/nodes/offer-cache.ts';
import { deletePod, putPod } from '../../libs/model/pods/pod-operations.ts';
import { isMirror, PODS, type PodRecord } from '../../libs/model/pods/pod-record.ts';
import { assemblePods, createPodCache } from '../../libs/model/pods/pod-table.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { newMetadata } from '../../libs/model/resources/metadata.ts';
import { putObject } from '../../libs/model/resources/object-operations.ts';
import { LOCAL_CLUSTER, subjects } from '../../libs/transport/bus/subjects.ts';
import { createClient } from '../../libs/transport/rpc/client.ts';
import { createLeaderChannel } from '../../libs/transport/rpc/leader-channel.ts';
import { closing, following, settingsWith, startTestServices } from '../../test/support/services.ts';
import { start } from './main.ts';
import { type PodSketch, storedPod } from './pods.fixture.ts';
import { settings } from './settings.ts';

const patiently = { timeoutMs: 20_000 };

/** Nodes n1 and n2 of two CPUs each, and a cordoned n3. The test plays the scheduler and the agents. */
async function setUp(sketches: Record<string, PodSketch>, flags = {}) {
  const { context, bus, store } = await startTestServices();
  const names = ['n1', 'n2', 'n3'];
  await store.commit([
    ...names.map((name) => [
      putObject(create(NodeSchema, { metadata: newMetadata({ name }), spec: { unschedulable: name === 'n3' } })),
    ]),
    ...Object.entries(sketches).map(([name, sketch]) => [putPod(storedPod(name, sketch), 0n)]),
  ]);
  await closing(await start(context, settingsWith(settings, flags))).ready();
  const pods = await following(createPodCache((sink) => store.follow(PODS, sink)));
  const snapshots: PodSnapshot[] = [];
  bus.subscribe(subjects.node('n1', 'pods'), ({ data }) => void snapshots.push(fromBinary(PodSnapshotSchema, data)));
  const description = toBinary(NodeDescriptionSchema, { status: { allocatable: { cpu: '2', pods: '110' } } });
  const offer = (node: string, applied?: PodSnapshot) =>
    bus.publish(
      subjects.offer(LOCAL_CLUSTER, node),
      toBinary(OfferSchema, { description, appliedTerm: applied?.term, appliedRevision: applied?.revision }),
    );
  for (const name of names) offer(name);
  const elect = async (holder: string) =>
    (await store.leases.acquireLease({ lease: 'scheduler-offer', holder, seat: 'test', ttlMs: 60_000 })).term;
  const term = await elect('first');

  async function decide(request: MessageInitShape<typeof BindRequestSchema>, options = patiently) {
    const reply = await bus.request(
      subjects.binds(LOCAL_CLUSTER),
      toBinary(BindRequestSchema, { ...request, term }),
      options,
    );
    return fromBinary(BindReplySchema, reply).refusals.map(({ index, reason }) => `${index}: ${reason}`);
  }
  return {
    store,
    bus,
    snapshots,
    offer,
    elect,
    decide,
    channel: closing(createLeaderChannel(context, 'pod-source')),
    bind: (...pairs: string[]) => decide({ binds: pairs.map(bindOf) }),
    report: (node: string, report: MessageInitShape<typeof StatusReportSchema>) =>
      bus.request(subjects.node(node, 'status'), toBinary(StatusReportSchema, report), patiently),
    pod: (name: string) => pods.catchUp().then(() => pods.pods.get(`default/${name}`)),
    onN1: () => assemblePods(snapshots.at(-1)?.entries ?? []),
  };
}

const refer = (name: string) => ({ key: `default/${name}`, uid: name });
const about = (name: string, phase: string, stopped = false) => ({
  namespace: 'default',
  name,
  uid: name,
  status: { phase },
  stopped,
});

function bindOf(pair: string) {
  const [name = '', node] = pair.split('>');
  return { ...refer(name), node };
}

test('binds are refused past what a node has, however they race, and repeating one is harmless', async () => {
  const { bind, pod } = await setUp({ a: {}, b: {}, c: {}, d: {} });
  const answers = await Promise.all([bind('a>n1', 'b>n1', 'c>n1'), bind('d>n1'), bind('a>n1'), bind('a>n2')]);
  const full = 'n1 has too little cpu free';
  expect(answers).toEqual([[`2: ${full}`], [`0: ${full}`], [], ['0: the pod is already bound to n1']]);
  expect([(await pod('b'))?.node, (await pod('c'))?.node]).toEqual(['n1', '']);
});

test('a bind is refused for a taken host port, a cordon, a missing node or a pod that was replaced', async () => {
  const port = { spec: { containers: [{ name: 'main', ports: [{ containerPort: 80, hostPort: 8080 }] }] } };
  const { bind } = await setUp({
    a: port,
    b: port,
    c: {},
    d: {},
    e: { uid: 'newer' },
    f: { spec: { nodeName: 'n3' } },
  });
  expect((await bind('a>n1', 'b>n1', 'c>n3', 'd>n9', 'e>n2', 'f>n3')).sort()).toEqual([
    '1: port 8080/TCP is taken on n1',
    '2: n3 is cordoned',
    '3: there is no node n9',
    '4: the pod is gone',
  ]);
});

test('a gang is bound whole or not at all, and a refused one holds no room', async () => {
  const member = { cpu: '2', spec: { gang: { name: 'g', minMembers: 2 } } };
  const { bind, pod } = await setUp({ a: member, b: member, c: { cpu: '2' } });
  expect(await bind('a>n1', 'b>n3', 'c>n1')).toEqual([
    '0: another pod of its gang was refused: n3 is cordoned',
    '1: n3 is cordoned',
  ]);
  expect([(await pod('a'))?.node, (await pod('c'))?.node]).toEqual(['', 'n1']);
});

test('a gang of 300 is one transaction, and is not bound short of a member', async () => {
  const member = { cpu: '0', spec: { gang: { name: 'g', minMembers: 300 } } };
  const names = Array.from({ length: 301 }, (_, index) => `m${index}`);
  const { bind, pod, store, bus } = await setUp(Object.fromEntries(names.map((name) => [name, member])));
  const description = toBinary(NodeDescriptionSchema, { status: { allocatable: { pods: '500' } } });
  bus.publish(subjects.offer(LOCAL_CLUSTER, 'n1'), toBinary(OfferSchema, { description }));
  const bindings = async () =>
    (await store.list({ collection: PODS, limit: 1_000 })).entries.filter(({ key }) => key.endsWith('#binding'));
  const toN1 = (some: string[]) => some.map((name) => `${name}>n1`);

  await store.write(deletePod(await pod('m299')));
  const refusals = await bind(...toN1(names.slice(0, 300)));
  expect([refusals.length, await bindings()]).toEqual([300, []]);
  expect(refusals).toContain('0: its gang needs 300 members together and would have 299');
  // As for a further member, which the scheduler chose while it counted on the refused ones.
  expect(await bind('m300>n1')).toEqual(['0: its gang needs 300 members together and would have 1']);

  expect(await bind(...toN1(names.filter((name) => name !== 'm299')))).toEqual([]);
  const revisions = (await bindings()).map(({ revision }) => revision);
  expect(revisions).toEqual(Array(300).fill(revisions[0]));
});

test('a deposed scheduler binds nothing', async () => {
  const { decide, elect, pod } = await setUp({ a: {} });
  await elect('second');
  await expect(decide({ binds: [bindOf('a>n1')] }, { timeoutMs: 500 })).rejects.toMatchObject({
    code: 'DeadlineExceeded',
  });
  expect((await pod('a'))?.node).toBe('');
});

test('a node gets its whole set with the overlay, and again only while its heartbeat is behind', async () => {
  const { bind, onN1, offer, snapshots, bus } = await setUp({ b: {}, a: {} }, { envOverlay: 'SITE=east=1' });
  await bind('b>n1');
  await bind('a>n1');
  await expect.poll(() => onN1().map(({ key }) => key)).toEqual(['default/a', 'default/b']);
  expect(onN1()[0]?.spec.containers[0]?.env).toMatchObject([{ name: 'SITE', value: 'east=1' }]);
  const sent = snapshots.length;
  offer('n1', snapshots.at(-1));
  for (let turn = 0; turn < 5; turn++) await bus.flush();
  expect(snapshots).toHaveLength(sent);
  offer('n1', snapshots[0]);
  await expect.poll(() => snapshots.length).toBe(sent + 1);
});

test('a snapshot too large for the bus is signalled, and served over gRPC', async () => {
  const { bind, snapshots, channel } = await setUp({ a: { annotations: { note: 'x'.repeat(600_000) } } });
  await bind('a>n1');
  await expect.poll(() => snapshots.at(-1)).toMatchObject({ oversized: true, entries: [] });
  expect((await createClient(SnapshotService, channel).buildSnapshot({ node: 'n1' })).snapshot?.entries).toHaveLength(
    1,
  );
});

test("only a pod's own node sets its status, an older report does not undo a newer, and a final state stays", async () => {
  const { bind, report, pod, onN1 } = await setUp({ a: {} });
  await bind('a>n1');
  const say = async (node: string, sequence: number, phase: string) => {
    await report(node, { sequence, pods: [about('a', phase)] });
    return (await pod('a'))?.status?.phase;
  };
  const phases = [await say('n1', 2, 'Running'), await say('n1', 1, 'Pending'), await say('n2', 9, 'Failed')];
  expect([...phases, await say('n1', 3, 'Succeeded'), await say('n1', 4, 'Running')]).toEqual([
    ...Array(3).fill('Running'),
    ...Array(2).fill('Succeeded'),
  ]);
  await expect.poll(() => onN1()[0]?.status?.phase).toBe('Succeeded');
});

test('a deleted pod keeps its room until its node confirms the exit', async () => {
  const { bind, report, pod, store } = await setUp({ a: { cpu: '2' }, b: {} });
  await bind('a>n1');
  await store.write(deletePod((await pod('a')) as PodRecord));
  expect(await bind('b>n1')).toHaveLength(1);
  await report('n1', { pods: [about('a', 'Running', true)] });
  expect([await pod('a'), await bind('b>n1')]).toEqual([undefined, []]);
});

test('a waiting pod is given its reason, and a preemption stops its victims', async () => {
  const { bind, decide, pod } = await setUp({ low: { cpu: '2' }, high: {} });
  await bind('low>n1');
  await decide({
    unplaced: [{ pods: [refer('high')], message: 'no room' }],
    preemptions: [{ pod: refer('high'), node: 'n1', victims: [refer('low')] }],
  });
  expect((await pod('high'))?.status).toMatchObject({
    nominatedNodeName: 'n1',
    conditions: [{ status: 'False', message: 'no room' }],
  });
  expect((await pod('low'))?.metadata.deletionTimestamp).not.toBe('');
});

test('a pod grows in place only into room that is free', async () => {
  const { bind, pod, channel } = await setUp({ a: {}, b: { cpu: '500m' } });
  await bind('a>n1', 'b>n1');
  const grow = async (cpu: string) => {
    const pods = [{ pod: storedPod('a', { cpu }), ifRevision: (await pod('a'))?.entry.revision }];
    const { refusals } = await createClient(CapacityService, channel).resize({ pods });
    return [refusals.length, (await pod('a'))?.spec.containers[0]?.resources?.requests.cpu];
  };
  expect([await grow('1501m'), await grow('1500m')]).toEqual([
    [1, '1'],
    [0, '1500m'],
  ]);
});

test("static pods are mirrored and counted, but a node cannot take another pod's name", async () => {
  const { bind, report, pod } = await setUp({ a: {}, 'taken-n1': {} });
  const staticPod = (name: string) => {
    const { metadata, spec } = storedPod(name, { cpu: '2', uid: 'static' });
    return { metadata, spec };
  };
  await report('n1', { sequence: 1, staticPods: { pods: ['dns-n1', 'dns-n2', 'taken-n1'].map(staticPod) } });
  expect([(await pod('dns-n1'))?.node, await pod('dns-n2'), isMirror((await pod('taken-n1')) as PodRecord)]).toEqual([
    'n1',
    undefined,
    false,
  ]);
  expect(await bind('a>n1')).toHaveLength(1);
  await report('n1', { sequence: 2, staticPods: {} });
  expect(await pod('dns-n1')).toBeUndefined();
});

test('a pod that starts nothing in time is stopped, unless it is getting on or nothing would replace it', async () => {
  const spared = {
    running: { phase: 'Running' },
    pulling: { phase: 'Pending', containerStatuses: [{ state: { waiting: { reason: 'Pulling' } } }] },
    initialised: { phase: 'Pending', initContainerStatuses: [{ state: { terminated: { exitCode: 0 } } }] },
    bare: { phase: 'Pending' },
  };
  const sketches = [...Object.keys(spared), 'stuck'].map((name) => [name, { cpu: '0', owned: name !== 'bare' }]);
  const { bind, report, pod } = await setUp(Object.fromEntries(sketches), { launchTimeout: '2s' });
  for (const [name, status] of Object.entries(spared)) {
    await bind(`${name}>n1`);
    await report('n1', { pods: [{ ...about(name, status.phase), status }] });
  }
  await bind('stuck>n1');
  await expect.poll(async () => (await pod('stuck'))?.metadata.deletionTimestamp).not.toBe('');
  for (const name of Object.keys(spared)) expect((await pod(name))?.metadata.deletionTimestamp, name).toBe('');
});

test('a report is not acknowledged and dropped because its agent restarted with its clock set back', async () => {
  const { bus, bind, report, pod } = await setUp({ web: {} });
  await bind('web>n1');
  await report('n1', { boot: 5_000n, pods: [about('web', 'Running')] });
  const ended = { boot: 1_000n, pods: [about('web', 'Failed')] };
  const early = bus.request(subjects.node('n1', 'status'), toBinary(StatusReportSchema, ended), { timeoutMs: 300 });
  await expect(early).rejects.toMatchObject({ code: 'DeadlineExceeded' });

  const realNow = performance.now.bind(performance);
  const clock = vi.spyOn(performance, 'now').mockImplementation(() => realNow() + REORDER_WINDOW_MS);
  onTestFinished(() => clock.mockRestore());
  await report('n1', ended);
  expect((await pod('web'))?.status?.phase).toBe('Failed');
});

test('a replacement is not bound beside the pod it replaces', async () => {
  const { bind, pod, store } = await setUp({ old: {}, next: {} });
  expect(await bind('old>n1')).toEqual([]);
  const [old, next] = [await pod('old'), await pod('next')];
  await store.write([putPod({ ...next.stored, replaces: old.metadata.uid }, next.entry.revision)]);
  expect(await bind('next>n1')).toEqual(['0: the pod it replaces is still on n1']);
  expect(await bind('next>n2')).toEqual([]);
});

test("a node that offers an unreadable amount holds up no other node's binds", async () => {
  const { bus, bind } = await setUp({ a: {}, b: {} });
  const description = toBinary(NodeDescriptionSchema, { status: { allocatable: { cpu: 'lots', pods: '110' } } });
  bus.publish(subjects.offer(LOCAL_CLUSTER, 'n1'), toBinary(OfferSchema, { description }));
  expect(await bind('a>n1', 'b>n2')).toEqual(['0: n1 has too little cpu free']);
});

test("a flood of reports from one node does not crowd out another's", async () => {
  const { bus, bind, report, pod } = await setUp({ a: {} });
  await bind('a>n2');
  for (let count = 0; count < 20_000; count++) bus.publish(subjects.node('n1', 'status'), new Uint8Array());
  await report('n2', { pods: [about('a', 'Running')] });
  expect((await pod('a'))?.status?.phase).toBe('Running');
});

test('what no router could dial is left out of a status', async () => {
  const { bind, report, pod } = await setUp({ a: {} });
  await bind('a>n1');
  const ports = [{ hostPort: 65_536 }, { hostPort: 8080 }, { hostPort: -1 }];
  const status = { podIp: '10.0.0.1 db\n10.0.0.2', containerStatuses: [{ ports }] };
  await report('n1', { pods: [{ ...about('a', ''), status }] });
  expect((await pod('a'))?.status).toMatchObject({ podIp: '', containerStatuses: [{ ports: [{ hostPort: 8080 }] }] });
});

test("a static pod cannot take another pod's uid, by which the scheduler counts room", async () => {
  const { report, pod } = await setUp({ a: {} });
  const { metadata, spec } = storedPod('dns-n1', { uid: 'a' });
  await report('n1', { staticPods: { pods: [{ metadata, spec }] } });
  expect(await pod('dns-n1')).toBeUndefined();
});

test("a pod's address on the pod network is taken only from its own node's subnet", async () => {
  const { store, bind, report, pod } = await setUp({ a: {}, b: {} });
  await bind('a>n1', 'b>n1');
  const at = (name: string, podIp: string) => ({
    ...about(name, ''),
    status: { podIp, onPodNetwork: true, containerStatuses: [{ ports: [{ podPort: 80 }, { podPort: 70_000 }] }] },
  });
  const pods = [at('a', '10.192.0.2'), at('b', '10.192.1.2')];
  // Without a Network the node will never get a subnet, so the report is taken at once.
  await report('n1', { pods });
  const withoutAddress = (await pod('a'))?.status;
  expect(withoutAddress).toMatchObject({ podIp: '', onPodNetwork: false });

  // With one it has no subnet yet, as after a restore, so it is left to report again.
  const spec = { podRange: '10.192.0.0/16', subnetPrefixLength: 24 };
  const network = create(kinds.Network.schema, { metadata: newMetadata({ name: 'default' }), spec });
  await store.write([putObject(network)]);
  report('n1', { pods: pods.map((each) => ({ ...each, status: { ...each.status, message: 'new' } })) }).catch(() => {});
  await report('n2', {});
  expect((await pod('a'))?.status).toEqual(withoutAddress);

  const node = await store.getObject(kinds.Node, 'n1');
  await store.write([putObject({ ...node, spec: { ...node.spec, podCidr: '10.192.0.0/24' } })]);
  await report('n1', { pods });
  const shown = (podIp: string, podPort: number) => ({
    podIp,
    onPodNetwork: podIp !== '',
    containerStatuses: [{ ports: [{ podPort }] }],
  });
  expect((await pod('a'))?.status).toMatchObject(shown('10.192.0.2', 80));
  expect((await pod('b'))?.status).toMatchObject(shown('', 0));
});
