import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { freePort } from '../../../test/support/ports.ts';
import { lacks, type Server, startServer } from '../../../test/support/servers.ts';
import { closing, testLog as log } from '../../../test/support/services.ts';
import { type Bus, MESSAGE_MAX_BYTES, mayReplyTo } from './bus.ts';
import { createMemoryBus } from './memory-bus.ts';
import { connectNatsBus } from './nats-bus.ts';
import { decodeToken, encodeToken, nodeOfSubject, subjects } from './subjects.ts';

const noNats = await lacks('nats');
let nats: Server | undefined;
beforeAll(async () => {
  if (!noNats) nats = await startServer('nats');
});
afterAll(() => nats?.close());

const bytes = (text: string) => Buffer.from(text);
const patiently = { timeoutMs: 20_000 };

function listen(bus: Bus, pattern: string) {
  const heard: string[] = [];
  const stop = bus.subscribe(pattern, ({ subject, data }) => void heard.push(`${subject} ${Buffer.from(data)}`));
  return { heard, stop };
}

const buses = {
  memory: async () => closing(createMemoryBus({ log })),
  nats: async () => closing(await connectNatsBus({ url: nats?.url ?? '', log })),
};

for (const [name, open] of Object.entries(buses)) {
  describe.skipIf(name === 'nats' && noNats)(`the ${name} bus`, () => {
    test('every matching subscriber hears a message, in order and never during the publish', async () => {
      const bus = await open();
      const [exact, star, rest, other] = ['a.b', 'a.*', 'a.>', 'a'].map((pattern) => listen(bus, pattern).heard);
      bus.publish('a.b', bytes('1'));
      bus.publish('a.c', bytes('2'));
      bus.publish('a.b.c', bytes('3'));
      expect(rest).toEqual([]);
      await bus.flush();
      expect({ exact, star, rest, other }).toEqual({
        exact: ['a.b 1'],
        star: ['a.b 1', 'a.c 2'],
        rest: ['a.b 1', 'a.c 2', 'a.b.c 3'],
        other: [],
      });
    });

    test('nothing arrives after unsubscribing, even what was already sent', async () => {
      const bus = await open();
      const { heard, stop } = listen(bus, 'a');
      bus.publish('a', bytes('1'));
      stop();
      await bus.flush();
      expect(heard).toEqual([]);
    });

    test('a request gets the first reply', async () => {
      const bus = await open();
      bus.subscribe(subjects.everyNode('echo'), ({ data, respond }) => {
        respond(data);
        respond(bytes('second'));
      });
      expect(Buffer.from(await bus.request(subjects.node('n.1', 'echo'), bytes('hi'), patiently)).toString()).toBe(
        'hi',
      );
    });

    test('nobody listening differs from nobody answering', async () => {
      const bus = await open();
      await expect(bus.request('a', bytes(''), patiently)).rejects.toMatchObject({ code: 'Unavailable' });
      listen(bus, 'a');
      await expect(bus.request('a', bytes(''), { timeoutMs: 20 })).rejects.toMatchObject({ code: 'DeadlineExceeded' });
    });

    test('a handler that fails goes on receiving', async () => {
      const bus = await open();
      let calls = 0;
      bus.subscribe('a', () => {
        if (++calls === 1) throw new Error('malformed');
        return Promise.reject(new Error('malformed'));
      });
      for (const text of ['1', '2', '3']) bus.publish('a', bytes(text));
      await bus.flush();
      expect(calls).toBe(3);
    });

    test('a message of the largest size passes, and a larger one is refused', async () => {
      const bus = await open();
      bus.subscribe('a', ({ data, respond }) => respond(data));
      expect(await bus.request('a', new Uint8Array(MESSAGE_MAX_BYTES), patiently)).toHaveLength(MESSAGE_MAX_BYTES);
      expect(() => bus.publish('a', new Uint8Array(MESSAGE_MAX_BYTES + 1))).toThrow('512 KiB');
    });
  });
}

test.skipIf(noNats)('subscriptions outlive a NATS server that is wiped and started again', async () => {
  const port = await freePort();
  const first = closing(await startServer('nats', { port }));
  const bus = closing(await connectNatsBus({ url: first.url, log }));
  bus.subscribe('a', ({ respond }) => respond(bytes('here')));
  await first.close();
  await expect.poll(bus.isConnected).toBe(false);
  closing(await startServer('nats', { port }));
  await expect.poll(bus.isConnected).toBe(true);
  expect(await bus.request('a', bytes(''), patiently)).toHaveLength(4);
});

test('an unreachable NATS server is named, without its password', async () => {
  const address = `127.0.0.1:${await freePort()}`;
  const failure = await connectNatsBus({ url: `nats://me:hunter2@${address}`, log }).catch((error) => error.message);
  expect(failure).toContain(`cannot reach NATS at ${address}`);
  expect(failure).not.toContain('hunter2');
});

test.each(['n1.example.com', 'a_2e', '*', '>', 'a b', 'ключ'])(
  'the name %j is one token, and comes back whole',
  (name) => {
    expect(encodeToken(name)).toMatch(/^[\w-]+$/);
    expect(decodeToken(encodeToken(name))).toBe(name);
    expect([subjects.offer('c.d', name), subjects.node(name, 'pods')].map(nodeOfSubject)).toEqual([name, name]);
  },
);

test("a request on a node's subject is answered only under that node's subjects", () => {
  const inboxes = ['berth.node.a.inbox.1', 'berth.node.b.inbox.1', 'berth.node.a.pods', 'berth.binds.local', undefined];
  inboxes.push('berth.inbox.1', 'berth.node.a.inbox.>', `berth.node.a.inbox.${'x'.repeat(5_000)}`);
  for (const subject of [subjects.node('a', 'status'), subjects.offer('local', 'a')]) {
    expect(inboxes.filter((inbox) => mayReplyTo(subject, inbox))).toEqual(['berth.node.a.inbox.1']);
  }
});
