import { createReadStream } from 'node:fs';
import { fromBinary } from '@bufbuild/protobuf';
import { expect, test, vi } from 'vitest';
import { NodeService } from '../../../gen/berth/internal/v1/node_pb.ts';
import { DialRequestSchema, PodAccessService } from '../../../gen/berth/internal/v1/pod_access_pb.ts';
import { createScope, untilAborted } from '../../../libs/basics/async/wait.ts';
import type { Bus } from '../../../libs/transport/bus/bus.ts';
import { subjects } from '../../../libs/transport/bus/subjects.ts';
import { createClient } from '../../../libs/transport/rpc/client.ts';
import { FOREVER, isAlive, node, pod, sh, startNode } from '../agent.fixture.ts';
import { all, anotherReplica, logsOf, startExec } from './access.fixture.ts';

const MIB = 1024 * 1024;

async function withPod(...options: Parameters<typeof startNode>) {
  const n = await startNode(...options);
  await n.apply(pod('web', sh(`echo hello; ${FOREVER}`)));
  await n.ready('web');
  await expect.poll(() => n.logs('web')).toBe('hello\n');
  return n;
}

/** Resolves once a count has stopped growing, to where it stopped. */
async function plateauOf(count: () => number | Promise<number>) {
  let last = -1;
  const isLevel = async () => {
    const before = last;
    last = await count();
    return last > 0 && last === before;
  };
  await expect.poll(isLevel, { interval: 300 }).toBe(true);
  return last;
}

test('a command runs once though dial requests are lost and repeated, and none of it crosses the bus', async () => {
  const heard = new Set<string>();
  const unreliable = (bus: Bus): Bus => ({
    ...bus,
    subscribe: (pattern, handler) =>
      bus.subscribe(pattern, async (message) => {
        if (!pattern.endsWith('.access')) return handler(message);
        const { sessionId } = fromBinary(DialRequestSchema, message.data);
        if (!heard.has(sessionId)) return void heard.add(sessionId);
        await Promise.all([handler(message), handler(message)]);
        await handler(message);
      }),
  });
  const n = await withPod({}, unreliable);
  let traffic = '';
  n.context.bus.subscribe('berth.>', ({ data }) => {
    traffic += Buffer.from(data).toString();
  });

  for (const lines of [1, 2]) {
    const { done } = startExec(n.client, 'web', ['sh', '-c', 'echo private >>runs; cat runs']);
    expect(await done).toEqual({ code: 0, stdout: 'private\n'.repeat(lines), stderr: '' });
  }
  expect(traffic).toContain([...heard][0]);
  expect(traffic).not.toContain('private');
});

test('the agent calls back the replica that asked, which bounds its sessions and frees them', async () => {
  const n = await withPod();
  const client = await anotherReplica(n.context, { maxSessions: '1' });
  const follower = client.logs('web', { follow: true })[Symbol.asyncIterator]();
  expect(Buffer.from((await follower.next()).value).toString()).toBe('hello\n');
  await expect(logsOf(client, 'web')).rejects.toMatchObject({ code: 'ResourceExhausted' });
  await follower.return?.();
  await expect.poll(() => logsOf(client, 'web').then(String)).toBe('hello\n');
});

test("a session goes only to its pod's node, once, and a silent node is named", async () => {
  const n = await withPod();
  await n.agent().close();
  const { tokens } = await createClient(NodeService, n.client.channel).join({
    nodes: [{ name: 'n1' }, { name: 'n2' }],
  });
  let issued = '';
  n.context.bus.subscribe(subjects.node('n1', 'access'), ({ data }) => {
    issued = fromBinary(DialRequestSchema, data).sessionId;
  });
  async function* saying(value: string) {
    yield { event: { case: 'sessionId' as const, value } };
  }
  const answer = (id: string, token?: string) =>
    all(createClient(PodAccessService, n.client.channel).answer(saying(id), { token }));

  const reading = logsOf(n.client, 'web').catch((error) => error.message);
  await expect.poll(() => issued).not.toBe('');
  await expect(answer(issued, tokens[1])).rejects.toMatchObject({ code: 'NotFound' });
  await expect(answer(issued)).rejects.toMatchObject({ code: 'PermissionDenied' });
  await expect(answer('another', tokens[0])).rejects.toMatchObject({ code: 'NotFound' });
  expect((await answer(issued, tokens[0]))[0]?.event).toMatchObject({ case: 'task', value: { name: 'web' } });
  await expect(answer(issued, tokens[0])).rejects.toMatchObject({ code: 'NotFound' });
  expect(await reading).toBe('the connection to node n1 was lost');
  const asNode = n.client.pods.logs({ name: 'web' }, { token: tokens[0] });
  await expect(all(asNode)).rejects.toMatchObject({ code: 'PermissionDenied' });

  const impatient = await anotherReplica(n.context, { nodeAnswerTimeout: '200ms' });
  await expect(logsOf(impatient, 'web')).rejects.toThrow('node n1 did not answer within 0.2 s');
});

test('a reader that stalls holds back the command, and other sessions go on', async () => {
  const n = await withPod();
  const script = 'while head -c 1048576 /dev/zero; do printf x >>written; done';
  async function* start() {
    yield { event: { case: 'start' as const, value: { name: 'web', command: ['sh', '-c', script] } } };
  }
  const reader = n.client.pods.exec(start())[Symbol.asyncIterator]();
  await reader.next();
  const writtenMib = async () => (await n.file('web', 'written')).length;
  const stalledAt = await plateauOf(writtenMib);
  expect(stalledAt).toBeLessThan(16);
  expect(String(await logsOf(n.client, 'web'))).toBe('hello\n');

  for (let pieces = 0; pieces < 300; pieces++) await reader.next();
  await expect.poll(writtenMib).toBeGreaterThan(stalledAt);
  await reader.return?.();
});

test('a command that ignores its input holds back the sender, and still dies when the caller leaves', async () => {
  const n = await withPod();
  const exec = startExec(n.client, 'web', ['sh', '-c', `echo $$; ${FOREVER}`], { stdin: true });
  let sent = 0;
  void (async () => {
    for (; sent < 64 * MIB; sent += MIB / 16) await exec.send('stdin', Buffer.alloc(MIB / 16));
  })();
  await expect.poll(() => exec.seen.stdout).toMatch(/^\d+\n$/);
  expect(await plateauOf(() => sent)).toBeLessThan(16 * MIB);
  const pid = Number(exec.seen.stdout);
  expect(isAlive(pid)).toBe(true);
  exec.cancel();
  await expect.poll(() => isAlive(pid)).toBe(false);
});

test("a terminal starts at the caller's size and follows it", async () => {
  const n = await withPod();
  const script = 'stty size; until [ "$(stty size)" = "50 132" ]; do sleep 0.02; done; read -r word; exit $word';
  const exec = startExec(n.client, 'web', ['sh', '-c', script], { stdin: true, terminal: { columns: 100, rows: 30 } });
  await expect.poll(() => exec.seen.stdout).toContain('30 100');
  await exec.send('resize', { columns: 132, rows: 50 });
  await exec.send('stdin', Buffer.from('9\r'));
  expect((await exec.done)?.code).toBe(9);
});

test('a session that loses its agent fails, and bad requests are refused by cause', async () => {
  const n = await withPod();
  await expect(startExec(n.client, 'web', []).done).rejects.toThrow('no command');
  await expect(startExec(n.client, 'web', ['a\0b']).done).rejects.toThrow('NUL');
  await expect(startExec(n.client, 'web', ['sh'], { terminal: {} }).done).rejects.toThrow('not 0 by 0');
  await expect(startExec(n.client, 'nobody', ['sh']).done).rejects.toMatchObject({ code: 'NotFound' });
  const twice = startExec(n.client, 'web', ['cat'], { stdin: true });
  await twice.send('start', { name: 'web', command: ['cat'] });
  await expect(twice.done).rejects.toMatchObject({ code: 'InvalidArgument' });

  const exec = startExec(n.client, 'web', ['sh', '-c', `echo up; ${FOREVER}`]);
  await expect.poll(() => exec.seen.stdout).toBe('up\n');
  await n.agent().close();
  await expect(exec.done).rejects.toThrow('the connection to node n1 was lost');
});

test('an error of the operating system ends a session as Internal, which callers may retry', async () => {
  const n = await withPod();
  const runtime = n.local('web').container('main')?.runtime ?? expect.unreachable();
  vi.spyOn(runtime, 'logs').mockImplementationOnce(() => createReadStream(n.folder));
  const failure = { code: 'Internal', message: expect.stringContaining('EISDIR') };
  await expect(logsOf(n.client, 'web')).rejects.toMatchObject(failure);
  expect(String(await logsOf(n.client, 'web'))).toBe('hello\n');
});

test('a node refuses sessions past its limit, and takes more once some end', async () => {
  const n = await startNode();
  const server = `require('net').createServer((socket) => socket.on('error', () => {}))
    .listen(process.env.PORT, () => console.log('up'))`;
  await n.apply(pod('web', node(server)));
  await expect.poll(() => n.logs('web')).toBe('up\n');
  const scope = createScope();
  const { client } = n;
  async function* start() {
    yield { event: { case: 'start' as const, value: { name: 'web', port: '80' } } };
    await untilAborted(scope.signal);
  }
  const open = () => client.pods.portForward(start(), { signal: scope.signal })[Symbol.asyncIterator]().next();
  for (let opened = 0; opened < 256; opened += 32) await Promise.all(Array.from({ length: 32 }, open));
  await expect(logsOf(client, 'web')).rejects.toThrow('node n1 has 256 sessions open');
  scope.abort();
  await expect.poll(() => logsOf(client, 'web').then(String)).toBe('up\n');
});
