import { expect, test } from 'vitest';
import { createKeyedLimiter, createLimiter } from './limiter.ts';
import { createDeferred } from './wait.ts';

test('work starts in order, never during the call, and goes on after a failure', async () => {
  const oneAtATime = createLimiter(1);
  const started: string[] = [];
  const failed = oneAtATime(async () => {
    started.push('first');
    throw new Error('broken');
  });
  const next = oneAtATime(async () => started.push('second'));
  expect(started).toEqual([]);
  await expect(failed).rejects.toThrow('broken');
  await next;
  expect(started).toEqual(['first', 'second']);
});

test('work waits only for work of its own key, and idle waits for all of it', async () => {
  const limiter = createKeyedLimiter(1);
  const slow = createDeferred();
  const done: string[] = [];
  void limiter.run('a', () => slow.promise);
  void limiter.run('a', async () => done.push('a'));
  const idle = limiter.idle().then(() => done.push('idle'));
  await limiter.run('b', async () => done.push('b'));
  expect(done).toEqual(['b']);
  slow.resolve();
  await idle;
  expect(done).toEqual(['b', 'a', 'idle']);
});
