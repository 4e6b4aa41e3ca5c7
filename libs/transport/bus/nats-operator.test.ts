import { randomUUID } from 'node:crypto';
import { afterAll, beforeAll, describe, expect, test, vi } from 'vitest';
import { freePort } from '../../../test/support/ports.ts';
import { type SecureNats, startSecureNats } from '../../../test/support/secure-nats.ts';
import { lacks, startServer } from '../../../test/support/servers.ts';
import { closing, testLog as log } from '../../../test/support/services.ts';
import { createKeys } from '../trust/keys.ts';
import { connectControlPlaneBus } from './control-plane-bus.ts';
import { connectNatsBus } from './nats-bus.ts';
import { natsOperatorOf } from './nats-operator.ts';
import { LOCAL_CLUSTER, subjects } from './subjects.ts';

const noNats = await lacks('nats');
const keys = await createKeys();
const operator = natsOperatorOf(keys);
const authority = keys.authority.certificate;
const DAY_MS = 86_400_000;
const EMPTY = new Uint8Array();
const REFUSED = { code: 'Unauthenticated' };

function enrol(name: string) {
  const enrolment = randomUUID();
  return {
    signer: operator.nodeSigner(enrolment),
    connect: async ({ url }: { url: string }, issuedAtMs?: number) =>
      closing(
        await connectNatsBus({ url, log, authority, credential: operator.nodeCredential(name, enrolment, issuedAtMs) }),
      ),
  };
}

const controlPlaneOn = async ({ url }: { url: string }) => closing(await connectControlPlaneBus({ url, keys, log }));

describe.skipIf(noNats)('one server in operator mode', () => {
  let nats: SecureNats;
  beforeAll(async () => {
    nats = await startSecureNats(keys);
  });
  afterAll(() => nats.close());

  test("a node's credential reaches its own subjects, each in one direction, and no other node's", async () => {
    const plane = await controlPlaneOn(nats);
    const enrolled = enrol('a.example');
    await plane.natsAdmin.setNodeSigners(() => [enrolled.signer]);
    const node = await enrolled.connect(nats);
    const topics = ['pods', 'status', 'commands', 'results', 'access', 'usage', 'inbox.1'];
    const all = [
      ...['a.example', 'b'].flatMap((name) => [
        subjects.offer(LOCAL_CLUSTER, name),
        ...topics.map((topic) => subjects.node(name, topic)),
      ]),
      subjects.offer('other', 'a.example'),
      subjects.routes,
      subjects.binds(LOCAL_CLUSTER),
      subjects.changes('secrets'),
      subjects.leader('storage'),
      'berth.inbox.1',
    ];
    const own = (...names: string[]) => names.map((topic) => subjects.node('a.example', topic));

    const fromNode: string[] = [];
    const stop = plane.subscribe('berth.>', ({ subject }) => void fromNode.push(subject));
    await plane.flush();
    for (const subject of all) node.publish(subject, EMPTY);
    await node.flush();
    await plane.flush();
    stop();
    expect(fromNode).toEqual([subjects.offer(LOCAL_CLUSTER, 'a.example'), ...own('status', 'results', 'inbox.1')]);

    const toNode: string[] = [];
    for (const pattern of [...all, '>', 'berth.node.*.pods', 'berth.node.b.>']) {
      node.subscribe(pattern, ({ subject }) => void toNode.push(subject));
    }
    await node.flush();
    for (const subject of all) plane.publish(subject, EMPTY);
    await plane.flush();
    await node.flush();
    expect(toNode).toEqual([...own('pods', 'commands', 'access', 'usage', 'inbox.1'), subjects.routes]);
  });

  test('nobody gets in without a credential of this cluster, or trusts a server of another', async () => {
    const { url } = nats;
    const other = await createKeys();
    const credential = natsOperatorOf(other).controlPlaneCredential();
    await expect(connectNatsBus({ url, log, authority })).rejects.toMatchObject(REFUSED);
    await expect(connectNatsBus({ url, log, authority, credential })).rejects.toMatchObject(REFUSED);
    await expect(connectControlPlaneBus({ url, log, keys: other })).rejects.toThrow(/certificate/);
    const misnamed = url.replace('127.0.0.1', 'localhost');
    await expect(connectControlPlaneBus({ url: misnamed, log, keys })).rejects.toThrow(/does not match/);
  });

  test('a credential outlasts a clock that is a day out, and lapses in a month', async () => {
    const node = enrol('a.'.repeat(126).concat('a'));
    await (await controlPlaneOn(nats)).natsAdmin.setNodeSigners(() => [node.signer]);
    for (const days of [-1, 1]) expect((await node.connect(nats, Date.now() + days * DAY_MS)).isConnected()).toBe(true);
    await expect(node.connect(nats, Date.now() - 31 * DAY_MS)).rejects.toMatchObject(REFUSED);
  });

  test('the list holds ten thousand nodes', async () => {
    const node = enrol('last');
    const others = Array<string>(10_000).fill(enrol('other').signer);
    await (await controlPlaneOn(nats)).natsAdmin.setNodeSigners(() => [...others, node.signer]);
    expect((await node.connect(nats)).isConnected()).toBe(true);
  });

  test('a reload lets no node in until the list is sent again', async () => {
    const plane = await controlPlaneOn(nats);
    const node = enrol('a');
    await plane.natsAdmin.setNodeSigners(() => [node.signer]);
    await nats.reload();
    await expect(node.connect(nats)).rejects.toMatchObject(REFUSED);
    await expect
      .poll(() => plane.natsAdmin.setNodeSigners(() => [node.signer]).then(() => node.connect(nats)))
      .toBeDefined();
  });
});

test.skipIf(noNats)('of three servers, each cuts off a node that leaves the list, and a wiped one too', async () => {
  const routes = await Promise.all([1, 2, 3].map(async () => `127.0.0.1:${await freePort()}`));
  const start = async (listen: string, port?: number) =>
    closing(await startSecureNats(keys, { port, cluster: { listen, routes } }));
  const [first, second, third] = (await Promise.all(routes.map((listen) => start(listen)))) as [
    SecureNats,
    SecureNats,
    SecureNats,
  ];
  const plane = await controlPlaneOn(first);
  const [kept, deleted, successor] = [enrol('a'), enrol('b'), enrol('b')];
  const admit = (node: typeof kept, server: SecureNats, listed: (typeof kept)[]) =>
    vi.waitFor(
      () => plane.natsAdmin.setNodeSigners(() => listed.map(({ signer }) => signer)).then(() => node.connect(server)),
      20_000,
    );

  const keptBus = await admit(kept, third, [kept, deleted]);
  const deletedBuses = [await admit(deleted, second, [kept, deleted]), await admit(deleted, third, [kept, deleted])];
  await admit(successor, second, [kept, successor]);
  await expect.poll(() => deletedBuses.map((bus) => bus.isConnected())).toEqual([false, false]);
  expect(keptBus.isConnected()).toBe(true);

  await third.close();
  const wiped = await start(routes[2] ?? '', third.port);
  for (const node of [kept, deleted]) await expect(node.connect(wiped)).rejects.toMatchObject(REFUSED);
  await admit(kept, wiped, [kept, successor]);
  await expect(deleted.connect(wiped)).rejects.toMatchObject(REFUSED);
  expect(deletedBuses.map((bus) => bus.isConnected())).toEqual([false, false]);
});

test.skipIf(noNats)("the control plane waits for a NATS of the user's own, and uses its password", async () => {
  const port = await freePort();
  const url = `nats://me:p%40ss@127.0.0.1:${port}`;
  const waitUntil = new Promise(() => {});
  const connecting = connectControlPlaneBus({ url, keys, log, waitUntil });
  closing(await startServer('nats', { port, args: ['--user', 'me', '--pass', 'p@ss'] }));
  const bus = closing(await connecting);
  expect([bus.isConnected(), bus.natsAdmin.checksCredentials()]).toEqual([true, false]);
  const wrong = connectControlPlaneBus({ url: url.replace('%40', 'a'), keys, log, waitUntil });
  await expect(wrong).rejects.toMatchObject(REFUSED);
});
