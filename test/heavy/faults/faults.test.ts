import { expect, test } from 'vitest';
import { BindRequestSchema } from '../../../gen/berth/internal/v1/binds_pb.ts';
import { BatchSchema } from '../../../gen/berth/internal/v1/feed_pb.ts';
import { fromBinary } from '../../../libs/basics/codec/codec.ts';
import { homeFiles } from '../../../libs/basics/process/home.ts';
import { birthOf } from '../../../libs/basics/process/process-lock.ts';
import { parseObjects } from '../../../libs/decisions/manifest/read.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { findCondition } from '../../../libs/model/resources/metadata.ts';
import { connectNatsBus } from '../../../libs/transport/bus/nats-bus.ts';
import { LOCAL_CLUSTER, subjects } from '../../../libs/transport/bus/subjects.ts';
import { connectStore } from '../../../libs/transport/store/store.ts';
import { openIdentity } from '../../../libs/transport/trust/identity.ts';
import { readOrCreateKeys, serviceTokenOf } from '../../../libs/transport/trust/keys.ts';
import { deploymentManifest, shell } from '../../support/pods.ts';
import type { Started } from '../../support/processes.ts';
import { closing, createTestContext, testLog } from '../../support/services.ts';
import { readyPids } from '../../support/shop.ts';
import { ELECTED, useServices } from './replicated.fixture.ts';

const services = useServices({ BERTH_NODE_UNKNOWN_AFTER: '3s', BERTH_REPLACE_PODS_AFTER: '3s' });
let pids: Record<string, number> = {};

const webManifest = (replicas: number) =>
  JSON.stringify(deploymentManifest('web', replicas, [shell('exec sleep 600')]));
const scaleTo = (replicas: number) => services.berth(['apply', '-f', '-'], webManifest(replicas));

/** Adds a replica, which takes every service, and checks that it cost no earlier one its process. */
async function expectToGrow(replicas = Object.keys(pids).length + 1): Promise<void> {
  const before = pids;
  const applied = scaleTo(replicas);
  await expect.poll(async () => Object.keys(await readyPids(services))).toHaveLength(replicas);
  pids = await readyPids(services);
  expect(await applied).toMatchObject({ code: 0 });
  expect(pids).toMatchObject(before);
  expect(Object.values(pids).filter((pid) => birthOf(pid))).toHaveLength(replicas);
  expect(await services.client.list(kinds.Pod)).toHaveLength(replicas);
}

/** The terms in which a replica has led, by its log. */
const termsOf = (replica: Started): bigint[] =>
  Array.from(replica.output().matchAll(/"term":(\d+),"msg":"leading"/g), ([, term = '']) => BigInt(term));

async function startStandbys(roles: string[]): Promise<Started[]> {
  const standbys = roles.map((role) => services.serve(role));
  await Promise.all(standbys.map((standby) => standby.waitFor(/ has started/)));
  return standbys;
}

/** Resumes paused leaders, and once they have stepped down, stops their successors so that they lead again. */
async function handBack(formers: Started[], successors: Started[]): Promise<void> {
  const earlier = formers.map((former) => ({ former, seen: former.output().length, terms: termsOf(former).length }));
  for (const former of formers) former.child.kill('SIGCONT');
  for (const { former, seen } of earlier)
    await expect.poll(() => former.output().slice(seen)).toContain('lost the lease');
  await Promise.all(successors.map((successor) => successor.stop('SIGTERM')));
  for (const { former, terms } of earlier) await expect.poll(() => termsOf(former).length).toBeGreaterThan(terms);
}

test('a first replica runs', () => expectToGrow());

test('a leader that was paused in mid-placement cannot write late, and stops no newer pod when it leads again', async () => {
  const roles = ['pod-source', 'scheduler-offer', 'controller'];
  const formers = roles.map(services.first);
  const [source, scheduler] = formers as [Started, Started];
  const bus = closing(await connectNatsBus({ url: services.natsUrl(), log: testLog }));
  const keys = await readOrCreateKeys(homeFiles.keys(services.home));
  const identity = closing(await openIdentity(keys, { names: [], lifetimeMs: 3_600_000, log: testLog }));
  const store = closing(connectStore(await createTestContext({ bus, identity, serviceToken: serviceTokenOf(keys) })));
  let binds = 0;
  bus.subscribe(subjects.binds(LOCAL_CLUSTER), ({ data }) => {
    binds += fromBinary(BindRequestSchema, data).binds.length;
  });
  let podsFed = 0;
  bus.subscribe(subjects.pods(LOCAL_CLUSTER), ({ data }) => {
    podsFed += fromBinary(BatchSchema, data).entries.length;
  });
  await bus.flush();

  // The second pod's bind is decided and sent, and is waiting unread in the paused pod-source's socket.
  const scaled = parseObjects(webManifest(2));
  scheduler.child.kill('SIGSTOP');
  // Not through the CLI, whose start could cost the paused scheduler its lease.
  await services.client.apply(scaled);
  await expect.poll(() => podsFed).toBeGreaterThan(0);
  source.child.kill('SIGSTOP');
  scheduler.child.kill('SIGCONT');
  await expect.poll(() => binds).toBeGreaterThan(0);
  for (const former of formers) former.child.kill('SIGSTOP');

  const successors = await startStandbys(roles);
  await expectToGrow(3);
  for (const [index, lease] of roles.entries()) {
    const write = (replica?: Started) => store.write([], { lease, term: termsOf(replica as Started).at(-1) ?? 0n });
    await expect(write(formers[index])).rejects.toThrow(`the ${lease} lease has moved on`);
    await write(successors[index]);
  }
  await handBack(formers, successors);
  await expectToGrow();
});

test('a paused storage leader is replaced, and disturbs no pod when it leads again', async () => {
  const former = services.first('storage');
  const successors = await startStandbys(['storage']);
  former.child.kill('SIGSTOP');
  await expectToGrow();
  await handBack([former], successors);
  await expectToGrow();
});

test('work goes on after NATS is restarted', async () => {
  await services.restart('nats', () => services.first('controller').waitFor(/NATS is unreachable/));
  await expectToGrow();
});

test('work goes on after etcd was away for longer than every lease', async () => {
  const controller = services.first('controller');
  const seen = controller.output().length;
  await services.restart('etcd', () => expect.poll(() => controller.output().slice(seen)).toContain('lost the lease'));
  await expectToGrow();
});

test("a silent node's pods are replaced, and it stops them when it returns", async () => {
  const podsOn = async (node: string) =>
    (await services.client.list(kinds.Pod)).filter(({ spec }) => spec?.nodeName === node);
  const stranded = (await podsOn('node-2')).map(({ metadata }) => pids[metadata?.name ?? ''] as number);
  expect(stranded).not.toEqual([]);
  services.first('node-2').child.kill('SIGSTOP');
  await expect.poll(() => podsOn('node-2')).toEqual([]);
  expect(await podsOn('node-1')).toHaveLength(Object.keys(pids).length);
  expect((await services.berth(['get', 'nodes'])).stdout).toMatch(/^node-2 +Unknown \(for \d+s\)/m);

  services.first('node-2').child.kill('SIGCONT');
  await expect.poll(() => stranded.filter((pid) => birthOf(pid))).toEqual([]);
  const readiness = async () =>
    (await services.client.list(kinds.Node)).map(({ status }) => findCondition(status?.conditions, 'Ready')?.status);
  await expect.poll(readiness).toEqual(['True', 'True']);
});

test("stepping the agent's clock and then the servers' evicts no pod, makes no second leader, and draws a warning", async () => {
  pids = await readyPids(services);
  const standbys = await startStandbys(['storage', 'scheduler-offer']);
  const eventsAbout = async (reason: string) =>
    (await services.client.list(kinds.Event))
      .filter((event) => event.reason === reason)
      .map(({ involvedObject }) => involvedObject?.name);

  await services.setClock('node-1', -1);
  await expect.poll(() => eventsAbout('ClockSkew')).toEqual(['node-1']);
  // The warning waits for as long as a lost node does, so by then any timeout on the wall clock has had its chance.
  await Promise.all(['api', ...ELECTED].map((role) => services.setClock(role, 24)));
  await expect.poll(() => eventsAbout('ClockSkew')).toContain('node-2');

  expect(standbys.flatMap(termsOf)).toEqual([]);
  expect(await eventsAbout('NodeNotReady')).not.toContain('node-1');
  await expectToGrow();
});

test('an agent that restarts with its clock set back is still heard', async () => {
  // On a busy machine the restart outlasts the short wait, and the node's pods would rightly be replaced.
  await services.first('controller').stop('SIGTERM');
  await services.serve('controller', { BERTH_REPLACE_PODS_AFTER: '5m' }).waitFor(/ is ready/);
  await services.first('node-1').stop('SIGTERM');
  await services.serve('node-1').waitFor(/ is ready/);
  await services.berth(['node', 'cordon', 'node-2']);
  await expectToGrow();
});
