import { create, fromBinary } from '@bufbuild/protobuf';
import { expect, onTestFinished, test, vi } from 'vitest';
import { BindReplySchema, type BindRequest, BindRequestSchema } from '../../gen/berth/internal/v1/binds_pb.ts';
import { NodeDescriptionSchema, OfferSchema } from '../../gen/berth/internal/v1/node_pb.ts';
import { NodeSchema } from '../../gen/berth/v1/cluster_pb.ts';
import { ClusterService } from '../../gen/berth/v1/cluster_service_pb.ts';
import { toBinary } from '../../libs/basics/codec/codec.ts';
import { BerthError } from '../../libs/basics/errors/berth-error.ts';
import { whyUnplaced } from '../../libs/model/pods/pod-marks.ts';
import { putPod, removePod } from '../../libs/model/pods/pod-operations.ts';
import { isTerminating, PODS } from '../../libs/model/pods/pod-record.ts';
import { createPodCache } from '../../libs/model/pods/pod-table.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { newMetadata, timestamp } from '../../libs/model/resources/metadata.ts';
import { putObject, removeObject } from '../../libs/model/resources/object-operations.ts';
import type { Bus } from '../../libs/transport/bus/bus.ts';
import { LOCAL_CLUSTER, subjects } from '../../libs/transport/bus/subjects.ts';
import { createClient } from '../../libs/transport/rpc/client.ts';
import { createLeaderChannel } from '../../libs/transport/rpc/leader-channel.ts';
import { closing, following, settingsWith, startTestServices } from '../../test/support/services.ts';
import * as podSource from '../pod-source/main.ts';
import { storedPod } from '../pod-source/pods.fixture.ts';
import { settings as podSourceSettings } from '../pod-source/settings.ts';
import { start } from './main.ts';
import { createOfferPool } from './scheduling/offer-pool.ts';
import { settings } from './settings.ts';

const offerOf = (cpu: string) =>
  toBinary(OfferSchema, {
    description: toBinary(NodeDescriptionSchema, {
      status: { allocatable: { cpu, pods: '110' }, runtimes: ['process'] },
    }),
  });

type Meddle = (request: BindRequest, send: () => Promise<Uint8Array>) => Promise<Uint8Array>;

/** Real storage and pod-source, and nodes of two CPUs. `meddle` stands between the scheduler and pod-source. */
async function setUp(names: string[], { flags = {}, meddle }: { flags?: object; meddle?: Meddle } = {}) {
  const { context, bus, store } = await startTestServices();
  await store.commit(names.map((name) => [putObject(create(NodeSchema, { metadata: newMetadata({ name }) }))]));
  await closing(await podSource.start(context, settingsWith(podSourceSettings))).ready();
  const offering = new Set(names);
  const heartbeat = setInterval(() => {
    for (const name of offering) bus.publish(subjects.offer(LOCAL_CLUSTER, name), offerOf('2'));
  }, 20);
  onTestFinished(() => clearInterval(heartbeat));

  const requests: BindRequest[] = [];
  const request: Bus['request'] = (subject, data, options) => {
    const send = () => bus.request(subject, data, options);
    if (subject !== subjects.binds(LOCAL_CLUSTER)) return send();
    requests.push(fromBinary(BindRequestSchema, data));
    return meddle ? meddle(requests.at(-1), send) : send();
  };
  const startReplica = async () =>
    closing(
      await start({ ...context, bus: { ...bus, request } }, settingsWith(settings, { reasonRefresh: '0', ...flags })),
    );
  const leader = await startReplica();
  const channel = closing(createLeaderChannel(context, 'scheduler-offer'));
  const questions = createClient(ClusterService, channel);
  const usable = async () => (await questions.listOffers({})).offers.filter(({ expired }) => !expired);
  await expect.poll(usable).toHaveLength(names.length);

  const pods = await following(createPodCache((sink) => store.follow(PODS, sink)));
  const pod = (name: string) => pods.pods.get(`default/${name}`);
  return {
    ...{ store, leader, startReplica, offering, requests, questions, usable, pod },
    async markReady(name: string, status: string) {
      const node = await store.getObject(kinds.Node, name);
      await store.write([
        putObject(create(NodeSchema, { metadata: node.metadata, status: { conditions: [{ type: 'Ready', status }] } })),
      ]);
    },
    add: (...stored) => store.write(stored.map((each) => putPod(each, 0n))),
    remove: (name: string) => store.write(removePod(pod(name))),
    /** The pod's node, or why it has none. */
    fate: (name: string) => () => pod(name) && (pod(name).node || whyUnplaced(pod(name))),
  };
}

test('a pod that does not fit is told why once, and is placed when room appears', async () => {
  const { add, remove, fate, requests, questions } = await setUp(['n1']);
  await add(storedPod('first', { cpu: '1500m' }), storedPod('second'), storedPod('small', { cpu: '100m' }));
  await expect.poll(fate('second')).toBe('0 of 1 node fits: 1 with too little cpu');
  await expect.poll(fate('small')).toBe('n1');
  expect((await questions.listOffers({})).offers).toMatchObject([{ node: 'n1', free: { cpu: '400m' }, pods: 2 }]);
  expect((await questions.why({ name: 'second' })).nearest).toMatchObject([{ shortfall: { cpu: '600m' } }]);

  await remove('first');
  await expect.poll(fate('second')).toBe('n1');
  expect(requests.flatMap(({ unplaced }) => unplaced)).toHaveLength(1);
});

test('a pod that waits for the pod network is placed once its policy is gone', async () => {
  const { store, add, fate } = await setUp(['n1']);
  const metadata = newMetadata({ namespace: 'default', name: 'lock' });
  await store.write([putObject(create(kinds.NetworkPolicy.schema, { metadata, spec: { podSelector: {} } }))]);
  const addon = storedPod('db');
  addon.metadata.labels = { 'berth/addon': 'db' };
  await add(addon);
  await expect.poll(fate('db')).toMatch(/^0 of 1 node fits: 1 without the pod network/);
  await store.write([removeObject(await store.getObject(kinds.NetworkPolicy, 'default/lock'))]);
  await expect.poll(fate('db')).toBe('n1');
});

test('an unanswered bind stays charged and is sent again', async () => {
  let isLosing = true;
  const meddle: Meddle = ({ binds }, send) =>
    isLosing && binds.length > 0 ? Promise.reject(new BerthError('DeadlineExceeded', 'lost')) : send();
  const { add, fate } = await setUp(['n1'], { meddle });
  await add(storedPod('first', { cpu: '2' }), storedPod('second'));
  await expect.poll(fate('second')).toMatch(/too little cpu/);
  isLosing = false;
  await expect.poll(fate('first')).toBe('n1');
});

test('a refused bind is uncharged, explained and tried again', async () => {
  let isMisled = true;
  const meddle: Meddle = ({ binds }, send) =>
    isMisled && binds.length > 0
      ? Promise.resolve(toBinary(BindReplySchema, { refusals: [{ index: 0, reason: 'n1 is full' }] }))
      : send();
  const { add, fate } = await setUp(['n1'], { meddle });
  await add(storedPod('web', { cpu: '2' }));
  await expect.poll(fate('web')).toBe('the bind to n1 was refused: n1 is full');
  isMisled = false;
  await expect.poll(fate('web')).toBe('n1');
});

test('nothing is placed on a node that the controller has found silent, however fresh its offer seems', async () => {
  const { add, fate, markReady } = await setUp(['n1']);
  await markReady('n1', 'Unknown');
  await add(storedPod('web'));
  await expect.poll(fate('web')).toMatch(/^0 of 1 node fits/);
  await markReady('n1', 'True');
  await expect.poll(fate('web')).toBe('n1');
});

test('nothing is placed on a silent node until it offers again', async () => {
  const { add, fate, offering, usable } = await setUp(['n1'], { flags: { offerLifetime: '200ms' } });
  offering.clear();
  await expect.poll(usable).toEqual([]);
  await add(storedPod('web'));
  await expect.poll(fate('web')).toMatch(/1 not making offers/);
  offering.add('n1');
  await expect.poll(fate('web')).toBe('n1');
});

test('an offer does not age while the bus is cut off', async () => {
  const { bus } = await startTestServices();
  let isConnected = false;
  const asked = vi.fn(() => isConnected);
  const pool = await following(
    createOfferPool({ bus: { ...bus, isConnected: asked }, cluster: 'local', lifetimeMs: 20 }),
  );
  bus.publish(subjects.offer('local', 'n1'), offerOf('2'));
  await expect.poll(() => asked.mock.calls.length).toBeGreaterThan(50);
  expect(pool.usable('n1')).toBeDefined();
  isConnected = true;
  await expect.poll(() => pool.usable('n1')).toBeUndefined();
});

test('a gated pod waits, and one held to a node goes elsewhere once the hold ends', async () => {
  const { add, fate } = await setUp(['n1']);
  const held = { ...storedPod('held'), requiredNode: 'gone', requiredUntil: timestamp(Date.now() + 300) };
  await add(storedPod('gated', { spec: { schedulingGates: [{ name: 'review' }] } }), held);
  await expect.poll(fate('held')).toBe('n1');
  await expect.poll(fate('gated')).toBe('held by scheduling gates: review');
});

test('a new leader finishes a preemption without stopping anything more', async () => {
  const { add, remove, fate, pod, leader, startReplica, questions } = await setUp(['n1', 'n2']);
  await add(storedPod('low-a', { cpu: '2' }), storedPod('low-b', { cpu: '2' }));
  await expect.poll(fate('low-b')).toBe('n2');
  await startReplica();
  await add(storedPod('top', { cpu: '2', spec: { priority: 5 } }));
  await expect.poll(fate('top')).toBe('waiting for pods of lower priority to stop on n1');
  expect(pod('top').status.nominatedNodeName).toBe('n1');

  await leader.close();
  await expect.poll(async () => (await questions.why({ name: 'top' })).message).toMatch(/to stop on n1/);
  expect(['low-a', 'low-b'].map((name) => isTerminating(pod(name)))).toEqual([true, false]);
  await remove('low-a');
  await expect.poll(fate('top')).toBe('n1');
});

test('a scheduler that has just started stops nothing until it has heard every node', async () => {
  const { add, fate, pod, leader, startReplica, offering } = await setUp(['n1', 'n2']);
  await add(storedPod('low', { cpu: '2' }));
  await expect.poll(fate('low')).toBe('n1');
  await leader.close();
  offering.delete('n2');
  await add(storedPod('top', { cpu: '2', spec: { priority: 5 } }));
  await startReplica();
  await expect.poll(fate('top')).toMatch(/1 with too little cpu/);
  offering.add('n2');
  await expect.poll(fate('top')).toBe('n2');
  expect(isTerminating(pod('low'))).toBe(false);
});

test("a gang's binds travel in one request", async () => {
  const { add, fate, requests } = await setUp(['n1', 'n2']);
  const member = (name: string) => storedPod(name, { cpu: '2', spec: { gang: { name: 'mpi', minMembers: 2 } } });
  await add(member('a'));
  await expect.poll(fate('a')).toMatch(/needs 2 members/);
  await add(member('b'));
  await expect.poll(fate('b')).toBe('n2');
  expect(requests.map(({ binds }) => binds.length).filter(Boolean)).toEqual([2]);
});
