import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { createDeferred, sleep } from '../../basics/async/wait.ts';
import { BerthError } from '../../basics/errors/berth-error.ts';
import { createTaskQueue, type TaskQueueOptions } from './task-queue.ts';

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

function run(handle: TaskQueueOptions['handle'] = () => {}, workers = 1) {
  const calls: { key: string; atMs: number }[] = [];
  const stop = new AbortController();
  const queue = createTaskQueue({
    workers,
    handle(key, signal) {
      calls.push({ key, atMs: performance.now() });
      return handle(key, signal);
    },
  });
  return { queue, calls, keys: () => calls.map(({ key }) => key), stop, ended: queue.start(stop.signal) };
}

const fail = () => Promise.reject(new Error('not yet'));
/** To the nearest 5 ms, since a fake immediate takes up to a millisecond. */
const gapsOf = (calls: { atMs: number }[]) =>
  calls.slice(1).map(({ atMs }, index) => Math.round((atMs - (calls[index]?.atMs ?? 0)) / 5) * 5);

test('a key waits only once, and keys go in order', async () => {
  const { queue, keys } = run();
  for (const key of ['a', 'b', 'a', 'c', 'b']) queue.add(key);
  await vi.runAllTimersAsync();
  expect(keys()).toEqual(['a', 'b', 'c']);
});

test('a key added while it is handled runs once more, afterwards', async () => {
  const { queue, calls, keys } = run(() => sleep(100), 4);
  queue.add('a');
  await vi.advanceTimersByTimeAsync(10);
  queue.add('a');
  queue.add('a');
  await vi.runAllTimersAsync();
  expect([keys(), gapsOf(calls)]).toEqual([['a', 'a'], [100]]);
});

test('no more keys are handled at once than there are workers', async () => {
  const { queue, keys } = run(() => sleep(100), 2);
  for (const key of ['a', 'b', 'c']) queue.add(key);
  await vi.advanceTimersByTimeAsync(50);
  expect([keys(), queue.size()]).toEqual([['a', 'b'], 3]);
});

test('retries wait 5 ms, doubling to 1000 s, and a success resets that', async () => {
  let failing = true;
  const { queue, calls } = run(() => (failing ? fail() : undefined));
  queue.add('a');
  await vi.advanceTimersByTimeAsync(4_000_000);
  expect(gapsOf(calls).slice(0, 4)).toEqual([5, 10, 20, 40]);
  expect(gapsOf(calls).slice(-2)).toEqual([1_000_000, 1_000_000]);
  failing = false;
  await vi.runAllTimersAsync();
  failing = true;
  calls.length = 0;
  queue.add('a');
  await vi.advanceTimersByTimeAsync(10);
  expect(gapsOf(calls)).toEqual([5]);
});

test('however long a store was full, a key is tried again within 10 s', async () => {
  const { queue, calls } = run(() => Promise.reject(new BerthError('ResourceExhausted', 'full')));
  queue.add('a');
  await vi.advanceTimersByTimeAsync(100_000);
  expect(gapsOf(calls).slice(-2)).toEqual([10_000, 10_000]);
});

test('past a burst of 100, all keys together retry ten times a second', async () => {
  const { queue, calls } = run(fail, 500);
  for (let key = 0; key < 500; key++) queue.add(`${key}`);
  await vi.advanceTimersByTimeAsync(2_050);
  expect(calls.length - 500).toBe(120);
});

test('of two delays for a key, the earlier counts', async () => {
  const { queue, keys } = run();
  for (const delayMs of [500, 100, 300]) queue.addAfter('a', delayMs);
  await vi.advanceTimersByTimeAsync(110);
  expect(keys()).toEqual(['a']);
  await vi.runAllTimersAsync();
  expect(keys()).toEqual(['a']);
});

test('stopping finishes the current key, starts no other and leaves no timer', async () => {
  const gate = createDeferred();
  const { queue, keys, stop, ended } = run(() => gate.promise);
  let hasEnded = false;
  void ended.then(() => {
    hasEnded = true;
  });
  queue.add('a');
  queue.add('b');
  queue.addAfter('c', 60_000);
  await vi.advanceTimersByTimeAsync(1);
  stop.abort();
  await vi.advanceTimersByTimeAsync(1);
  expect(hasEnded).toBe(false);
  gate.resolve();
  await vi.advanceTimersByTimeAsync(1);
  expect([hasEnded, keys(), vi.getTimerCount()]).toEqual([true, ['a'], 0]);
});
