import { expect, test } from 'vitest';
import { UsageReportSchema } from '../../../gen/berth/internal/v1/pod_access_pb.ts';
import { closing, testLog } from '../../../test/support/services.ts';
import { toBinary } from '../../basics/codec/codec.ts';
import { createMemoryBus } from '../../transport/bus/memory-bus.ts';
import { nodeOfSubject, subjects } from '../../transport/bus/subjects.ts';
import { readNodeUsage, readPodUsage } from './usage.ts';

const on = (node: string, uid: string) => ({ node, metadata: { uid } });
const using = (uid: string, ...cpus: number[]) => ({
  uid,
  containers: cpus.map((cpuMilli, index) => ({ name: `c${index}`, usage: { cpuMilli, memoryBytes: 10 } })),
});

test("a lost request is repeated, and only a node's own pods count", async () => {
  const bus = closing(createMemoryBus({ log: testLog }));
  let asked = 0;
  bus.subscribe(subjects.node('a.example', 'usage'), (message) => {
    const pods = [using('mine', 100, 20, Number.NaN), using('theirs', 999)];
    if (++asked > 2) message.respond(toBinary(UsageReportSchema, { pods }));
  });
  bus.subscribe(subjects.node('silent', 'usage'), () => {});
  const pods = [on('a.example', 'mine'), on('silent', 'theirs'), on('absent', 'other'), on('', 'pending')];

  const found = await readPodUsage(bus, pods, { attemptTimeoutMs: 20 });
  expect([...found]).toMatchObject([['mine', { cpuMilli: 120, memoryBytes: 30 }]]);
});

test('no more nodes are asked at once than allowed', async () => {
  const bus = closing(createMemoryBus({ log: testLog }));
  const waiting = new Set<string>();
  let most = 0;
  bus.subscribe(subjects.everyNode('usage'), async (message) => {
    most = Math.max(most, waiting.add(nodeOfSubject(message.subject)).size);
    await new Promise(setImmediate);
    waiting.delete(nodeOfSubject(message.subject));
    message.respond(toBinary(UsageReportSchema, { machine: { cpuMilli: 5 } }));
  });
  const nodes = Array.from({ length: 50 }, (_, index) => `n${index}`);

  expect((await readNodeUsage(bus, nodes, { concurrency: 4 })).size).toBe(50);
  expect(most).toBeGreaterThan(1);
  expect(most).toBeLessThanOrEqual(4);
});
