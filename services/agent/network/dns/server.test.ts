import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { decode, encode, RECURSION_DESIRED } from 'dns-packet';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { createRandom } from '../../../../chaos/random.ts';
import { silentLogger } from '../../../../libs/basics/process/logger.ts';
import { freePort } from '../../../../test/support/ports.ts';
import { endpoint, service, viewOf } from './dns.fixture.ts';
import { startDnsServer } from './server.ts';
import { frame, readFrames } from './tcp.ts';

const [MACHINE, POD, TENANT, OTHER_TENANT_POD, STRANGER] = [1, 2, 3, 4, 5].map((last) => `127.0.0.${last}`);
const SHOP = 'shop.svc.cluster.local';
const EDNS = { type: 'OPT', name: '.', udpPayloadSize: 4096 };

const queryOf = (name, type = 'A', rest = {}) =>
  encode({ id: 7, flags: RECURSION_DESIRED, questions: [{ name, type }], ...rest });
const dataOf = ({ type, data }) => (type === 'SRV' ? `${data.port} ${data.target}` : String(data));
const answerTo = (message, data, rest = {}) => {
  const { id, questions } = decode(message);
  return encode({ type: 'response', id, questions, answers: [{ name: questions[0].name, type: 'A', data }], ...rest });
};

/** `respond` gives the messages to send back. */
async function startResolver(respond = (message, transport) => [answerTo(message, ANSWERS[transport])]) {
  const port = await freePort();
  const asked = [];
  const udp = createSocket('udp4').on('message', (message, from) => {
    asked.push({ ...decode(message), port: from.port });
    for (const response of respond(message, 'udp')) udp.send(response, from.port, from.address);
  });
  const tcp = createServer(async (socket) => {
    const { value } = await readFrames(
      socket.on('error', () => {}),
      512,
    ).next();
    socket.end(Buffer.concat(respond(value, 'tcp').map(frame)));
  });
  await Promise.all([once(udp.bind(port, MACHINE), 'listening'), once(tcp.listen(port, MACHINE), 'listening')]);
  onTestFinished(() => void [udp.close(), tcp.close()]);
  return { host: MACHINE, port, asked };
}
const ANSWERS = { udp: '192.0.2.17', tcp: '192.0.2.6' };

async function setUp(resolvers = [], limits = {}) {
  const port = await freePort();
  const view = viewOf(MACHINE, '127.0.0.0/24', { [POD]: 'shop', [TENANT]: 'acme', [OTHER_TENANT_POD]: 'acme' });
  const log = { ...silentLogger, debug: vi.fn() };
  const server = await startDnsServer({ view: () => view, log, port, resolvers: async () => resolvers, limits });
  onTestFinished(server.close);

  async function send(messages, from = POD) {
    const socket = createSocket('udp4').bind(0, from);
    for (const message of messages) socket.send(message, port, MACHINE);
    const [response] = await once(socket, 'message');
    socket.close();
    return { ...decode(response), bytes: response.length };
  }
  const summaryOf = ({ rcode, answers }) => (rcode === 'NOERROR' ? answers.map(dataOf).sort() : rcode);
  const dial = (from = POD) => connect({ host: MACHINE, port, localAddress: from }).on('error', () => {});
  async function sendByTcp(messages, from = POD) {
    const socket = dial(from).end(Buffer.concat(messages.map(frame)));
    const responses = [];
    for await (const message of readFrames(socket, 65_535)) responses.push(message);
    return responses;
  }
  return {
    view,
    log,
    send,
    dial,
    sendByTcp,
    look: async (name, type?, from?) => summaryOf(await send([queryOf(name, type)], from)),
    change: (entries, whole = false) => server.routesChanged(view.routes.apply(entries, whole)),
  };
}

const closed = (socket) => new Promise((resolve) => socket.resume().once('close', resolve));

// Other systems have only one loopback address, and the clients differ by theirs.
describe.runIf(process.platform === 'linux')('the DNS server', () => {
  test("has the records of Kubernetes' specification, and forwards none of the cluster's names", async () => {
    const resolver = await startResolver();
    const { look } = await setUp([resolver]);
    const members = [`6432 db-0.db.${SHOP}`, `6432 db-1.db.${SHOP}`, `7432 10-244-1-3.db.${SHOP}`];
    const expected = {
      'dns-version.cluster.local TXT': ['1.1.0'],
      [`web.${SHOP} A`]: ['10.96.0.20'],
      [`web.${SHOP} ANY`]: ['10.96.0.20'],
      [`_http._tcp.web.${SHOP} SRV`]: [`80 web.${SHOP}`],
      [`_stats._udp.web.${SHOP} SRV`]: [`8125 web.${SHOP}`],
      '20.0.96.10.in-addr.arpa PTR': [`web.${SHOP}`],
      [`db.${SHOP} A`]: ['10.244.1.2', '10.244.1.3', '240.0.0.7'],
      [`db-1.db.${SHOP} A`]: ['240.0.0.7'],
      [`10-244-1-3.db.${SHOP} A`]: ['10.244.1.3'],
      [`_sql._tcp.db.${SHOP} SRV`]: members,
      [`db.${SHOP} SRV`]: members,
      [`peers.${SHOP} SRV`]: [`0 10-244-1-2.peers.${SHOP}`],
      '2.1.244.10.in-addr.arpa PTR': [`db-0.db.${SHOP}`],
      '3.1.244.10.in-addr.arpa PTR': [`10-244-1-3.db.${SHOP}`],
      '7.0.0.240.in-addr.arpa PTR': [`db-1.db.${SHOP}`],
      [`alias.${SHOP} A`]: ['10.96.0.20', `web.${SHOP}`],
      [`outside.${SHOP} CNAME`]: ['www.example'],
      [`loop.${SHOP} A`]: 'SERVFAIL',
      '10-1-2-3.shop.pod.cluster.local A': ['10.1.2.3'],
      'cluster.local AXFR': 'REFUSED',
    };
    const empty = [
      `web.${SHOP}`,
      `_tcp.db.${SHOP}`,
      SHOP,
      'svc.cluster.local',
      'cluster.local',
      '1.244.10.in-addr.arpa',
    ];
    const missing = [
      ...['nothing', 'empty', 'db-9.db', 'x.db-0.db', '_udp.db', '_http._udp.web', 'x.alias'].map(
        (it) => `${it}.${SHOP}`,
      ),
      ...['nowhere.svc', 'example.com', '10-1-2-256.shop.pod', 'x.dns-version'].map((it) => `${it}.cluster.local`),
      ...['9.1.244.10', '99.0.96.10', '1.1.1.241', 'x.20.0.96.10', '020.0.96.10'].map((it) => `${it}.in-addr.arpa`),
    ];
    for (const name of empty) expected[`${name} AAAA`] = [];
    for (const name of missing) expected[`${name} A`] = 'NXDOMAIN';
    const found = {};
    for (const question of Object.keys(expected)) found[question] = await look(...question.split(' '));
    expect(found).toEqual(expected);
    expect(resolver.asked).toEqual([]);
  });

  test("keeps the question's case, adds addresses to SRV and an SOA to no answer, and varies the order", async () => {
    const { send } = await setUp();
    const name = 'Web.SHOP.svc.Cluster.Local';
    const answers = [{ name, ttl: 5, data: '10.96.0.20' }];
    expect(await send([queryOf(name)])).toMatchObject({ id: 7, flag_aa: true, flag_ra: true, answers });
    const { additionals } = await send([queryOf(`_sql._tcp.db.${SHOP}`, 'SRV')]);
    expect(additionals.map(({ name, data }) => `${name} ${data}`)).toContain(`db-1.db.${SHOP} 240.0.0.7`);
    const authorities = [{ name: 'cluster.local', type: 'SOA', ttl: 5, data: { minimum: 5 } }];
    expect(await send([queryOf(`nothing.${SHOP}`)])).toMatchObject({ authorities });
    expect(await send([queryOf(`web.${SHOP}`, 'AAAA')])).toMatchObject({ authorities });
    const order = async () => (await send([queryOf(`many.${SHOP}`)])).answers.map(dataOf);
    expect(await order()).not.toEqual(await order());
  });

  test('follows changes to the routes, and a whole new table', async () => {
    const { look, change } = await setUp();
    const state = () =>
      Promise.all([look(`db-0.db.${SHOP}`), ...[2, 8].map((last) => look(`${last}.1.244.10.in-addr.arpa`, 'PTR'))]);
    expect(await state()).toEqual([['10.244.1.2'], [`db-0.db.${SHOP}`], 'NXDOMAIN']);
    change([endpoint('shop/db', 'db-0', '10.244.1.8', { hostname: 'db-0' })]);
    expect(await state()).toEqual([['10.244.1.8'], [`10-244-1-2.peers.${SHOP}`], [`db-0.db.${SHOP}`]]);
    change([service('new/web', { clusterIp: '10.96.0.20' })], true);
    expect([...(await state()), await look(SHOP)]).toEqual(Array(4).fill('NXDOMAIN'));
    expect(await look('20.0.96.10.in-addr.arpa', 'PTR')).toEqual(['web.new.svc.cluster.local']);
  });

  test("shows a tenant's pod only its own namespace, and a stranger nothing", async () => {
    const { look, send, view } = await setUp([await startResolver()]);
    expect(await look('app.acme.svc.cluster.local', 'A', TENANT)).toEqual(['10.96.0.30']);
    expect(await look('30.0.96.10.in-addr.arpa', 'PTR', TENANT)).toEqual(['app.acme.svc.cluster.local']);
    expect(await look('www.example', 'A', TENANT)).toEqual([ANSWERS.udp]);
    for (const name of [`web.${SHOP}`, SHOP, '20.0.96.10.in-addr.arpa', 'other.acme.svc.cluster.local']) {
      expect([name, await look(name, 'A', TENANT)]).toEqual([name, 'NXDOMAIN']);
      expect(await look(name, 'A', MACHINE)).toBeInstanceOf(Array);
    }
    const padded = queryOf('www.example', 'A', { additionals: [{ ...EDNS, options: [{ code: 12, length: 8000 }] }] });
    expect(await send([padded], STRANGER)).toMatchObject({ id: 7, rcode: 'REFUSED', bytes: 40 });
    view.pods.delete(POD);
    expect(await look(`web.${SHOP}`)).toBe('REFUSED');
    view.pods.set('next', { uid: 'next', address: POD, namespace: 'acme', isTenant: true });
    expect(await look(`web.${SHOP}`)).toBe('NXDOMAIN');
  });

  test("truncates to the client's size, and sends everything by TCP", async () => {
    const { send, sendByTcp } = await setUp();
    const sizeOf = ({ flag_tc, answers, bytes }) => [flag_tc, answers.length, bytes];
    const many = (edns?) => queryOf(`many.${SHOP}`, 'A', { additionals: edns ? [{ ...EDNS, ...edns }] : [] });
    expect(sizeOf(await send([many()]))).toEqual([true, 29, 509]);
    expect(sizeOf(await send([many({ udpPayloadSize: 700 })]))).toEqual([true, 40, 696]);
    expect(sizeOf(await send([many({})]))).toEqual([true, 73, 1224]);
    expect((await send([many({ ednsVersion: 1 })])).additionals).toMatchObject([{ extendedRcode: 1, ednsVersion: 0 }]);
    const responses = await sendByTcp(Array(40).fill(many()));
    expect(responses.map((message) => decode(message).answers.length)).toEqual(Array(40).fill(100));
  });

  test('forwards by the same transport, with ids and ports of its own, and follows an ExternalName', async () => {
    const resolver = await startResolver();
    const { look, send, sendByTcp } = await setUp([resolver]);
    for (let count = 0; count < 4; count++) expect(await send([queryOf('www.example')])).toMatchObject({ id: 7 });
    for (const key of ['id', 'port']) expect(new Set(resolver.asked.map((each) => each[key])).size).toBeGreaterThan(2);
    expect(decode((await sendByTcp([queryOf('www.example')]))[0]).answers.map(dataOf)).toEqual([ANSWERS.tcp]);
    expect(await look(`outside.${SHOP}`)).toEqual([ANSWERS.udp, 'www.example']);
    expect(await look('1.2.0.192.in-addr.arpa')).toEqual([ANSWERS.udp]);
  });

  test('takes only a response to the question that it asked', async () => {
    const resolver = await startResolver((message) => [
      Buffer.from('junk'),
      message,
      answerTo(message, '192.0.2.66', { id: decode(message).id ^ 1 }),
      answerTo(message, '192.0.2.66', { questions: [{ name: 'other.example', type: 'A' }] }),
      answerTo(message, '192.0.2.66', { questions: [{ name: 'www.example', type: 'MX' }] }),
      answerTo(message, '192.0.2.66', { questions: [] }),
      answerTo(message, '192.0.2.1'),
    ]);
    expect(await (await setUp([resolver])).look('www.example')).toEqual(['192.0.2.1']);
  });

  test('passes over resolvers that are closed, refuse or stay silent, and then asks the silent one last', async () => {
    const silent = await startResolver(() => []);
    const refusing = await startResolver((message) => [answerTo(message, '192.0.2.66', { flags: 5 })]);
    const working = await startResolver();
    const atOnce = await setUp([{ host: MACHINE, port: await freePort() }, refusing, working], { failoverMs: 60_000 });
    expect(await atOnce.look('www.example')).toEqual([ANSWERS.udp]);
    const { look } = await setUp([silent, working], { failoverMs: 200 });
    expect([await look('www.example'), await look('www.example')]).toEqual([[ANSWERS.udp], [ANSWERS.udp]]);
    expect(silent.asked).toHaveLength(1);
    expect(await (await setUp([silent], { forwardTimeoutMs: 10 })).look('www.example')).toBe('SERVFAIL');
    expect(await (await setUp([refusing])).look('www.example')).toBe('SERVFAIL');
  });

  test('lets no tenant take the others’ share of forwarding or of connections', async () => {
    const isSlow = (message) => decode(message).questions[0].name === 'slow.example';
    const resolver = await startResolver((message) => (isSlow(message) ? [] : [answerTo(message, '192.0.2.1')]));
    const limits = { forwardedMax: 10, connectionsMax: 5, failoverMs: 60_000, forwardTimeoutMs: 60_000 };
    const { send, look, dial, sendByTcp } = await setUp([resolver], limits);
    expect(await send(Array(20).fill(queryOf('slow.example')), TENANT)).toMatchObject({ rcode: 'SERVFAIL' });
    expect(await look('www.example', 'A', OTHER_TENANT_POD)).toBe('SERVFAIL');
    expect(await look('app.acme.svc.cluster.local', 'A', TENANT)).toEqual(['10.96.0.30']);
    for (let count = 0; count < 12; count++) expect(await look('www.example')).toEqual(['192.0.2.1']);
    await once(dial(TENANT), 'connect');
    await closed(dial(OTHER_TENANT_POD));
    expect(await sendByTcp([queryOf(SHOP)])).toHaveLength(1);
  });

  test('closes a connection that drips bytes, or announces a huge query', async () => {
    const dripping = (await setUp([], { connectionIdleMs: 50 })).dial();
    dripping.write(Buffer.from([15, 0]));
    const drip = setInterval(() => dripping.write('x'), 20);
    await closed(dripping).finally(() => clearInterval(drip));
    const huge = (await setUp([], { connectionIdleMs: 600_000 })).dial();
    huge.write(Buffer.from([255, 255]));
    await closed(huge);
    expect([dripping.bytesRead, huge.bytesRead]).toEqual([0, 0]);
  });

  test('answers no response or fragment, and calls a pointer loop malformed', async () => {
    const { send } = await setUp();
    const loop = Buffer.concat([queryOf(SHOP).subarray(0, 12), Buffer.from([0xc0, 12, 0, 1, 0, 1])]);
    const ignored = [Buffer.alloc(11), queryOf(SHOP, 'A', { type: 'response', id: 8 })];
    expect(await send([...ignored, loop])).toMatchObject({ id: 7, rcode: 'FORMERR' });
    expect(await send([queryOf(SHOP, 'A', { flags: 5 << 11 })])).toMatchObject({ rcode: 'NOTIMP' });
  });

  const seed = Number(process.env.TEST_FUZZ || 1);
  test(`gives every damaged query one response, and meets no error (seed ${seed})`, async () => {
    const { sendByTcp, log } = await setUp();
    const { below, pick } = createRandom(seed, 'queries');
    const names = [
      `_sql._tcp.db.${SHOP}`,
      `alias.${SHOP}`,
      '2.1.244.10.in-addr.arpa',
      '1-2-3-4.shop.pod.cluster.local',
    ];
    const samples = names.flatMap((name) =>
      ['A', 'SRV', 'PTR'].map((type) => queryOf(name, type, { additionals: [EDNS] })),
    );
    const messages = Array.from({ length: 1000 * seed }, (_, id) => {
      const sample = Buffer.from(pick(samples));
      for (let count = below(4); count >= 0; count--) sample[below(sample.length)] = pick([0, 0x2e, 0xc0, below(256)]);
      sample.writeUInt16BE(id % 2 ** 16);
      sample[2] &= 0x7f;
      return below(4) === 0 ? sample.subarray(0, 12 + below(sample.length)) : sample;
    });
    const responses = await sendByTcp(messages);
    const idsOf = (list) => list.map((message) => message.readUInt16BE(0)).sort();
    expect(idsOf(responses)).toEqual(idsOf(messages));
    const codes = new Set(responses.map((message) => decode(message).rcode));
    expect([...codes].sort()).toEqual(['FORMERR', 'NOERROR', 'NOTIMP', 'NXDOMAIN', 'REFUSED', 'SERVFAIL']);
    expect(log.debug).not.toHaveBeenCalled();
  });
});
