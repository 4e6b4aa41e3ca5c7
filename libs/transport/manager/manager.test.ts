import { expect, onTestFinished, test, vi } from 'vitest';
import { closing, startTestServices } from '../../../test/support/services.ts';
import { createDeferred, sleep, untilAborted } from '../../basics/async/wait.ts';
import { BerthError } from '../../basics/errors/berth-error.ts';
import { put } from '../store/operations.ts';
import type { LeaseClient } from './election.ts';
import { createManager, type ManagerOptions } from './manager.ts';
import type { Cache, Term } from './term.ts';

function running(options: ManagerOptions) {
  const manager = closing(createManager(options));
  manager.run();
  return manager;
}

function useFakeTimers() {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
}

const noting = (steps: string[], step: string) => (signal: AbortSignal) => {
  steps.push(step);
  return untilAborted(signal);
};

const cacheNoting = (steps: string[], name: string): Cache => ({
  run: noting(steps, `${name} runs`),
  catchUp: async () => void steps.push(`${name} caught up`),
});

test('making and preparing a manager starts nothing, and a bad election is refused', async () => {
  const setup = vi.fn();
  const leases = { acquireLease: vi.fn(), releaseLease: vi.fn() };
  const manager = createManager({ setup, election: { leases, lease: 'job' } });
  manager.prepare();
  await manager.close();
  expect([setup.mock.calls, leases.acquireLease.mock.calls]).toEqual([[], []]);
  expect(createManager({ setup }).identity).not.toBe(manager.identity);
  expect(createManager({ setup, election: { leases, lease: '' } }).prepare).toThrow('name of a lease');
  expect(createManager({ setup, election: { leases, lease: 'job', ttlMs: 1 } }).prepare).toThrow('100 ms');
});

test('a term starts caches, then loops, then runnables; what is added later starts at once', async () => {
  const steps: string[] = [];
  const terms: Term[] = [];
  await running({
    caches: [cacheNoting(steps, 'standby')],
    setup(term) {
      terms.push(term);
      steps.push('setup');
      term.addRunnable('runnable', { start: noting(steps, 'runnable') });
      term.addWorkerLoop('loop', 60_000, () => void steps.push('loop'));
      term.addCache(cacheNoting(steps, 'cache'));
    },
  }).leading();
  terms[0]?.addRunnable('late', noting(steps, 'late'));
  expect(steps).toEqual([
    'standby runs',
    'standby caught up',
    'setup',
    'cache runs',
    'cache caught up',
    'loop',
    'runnable',
    'late',
  ]);
});

test('a worker loop runs at once, then a period after each run ends, also after a throw', async () => {
  useFakeTimers();
  const startsMs: Record<string, number[]> = { slow: [], zero: [] };
  const originMs = performance.now();
  running({
    setup(term) {
      term.addWorkerLoop('slow', 500, async (signal) => {
        startsMs.slow?.push(performance.now() - originMs);
        await sleep(300, signal);
        throw new Error('try again');
      });
      term.addWorkerLoop('zero', 0, () => void startsMs.zero?.push(performance.now() - originMs));
    },
  });
  await vi.advanceTimersByTimeAsync(2_100);
  expect(startsMs).toEqual({ slow: [0, 800, 1_600], zero: [0, 1_000, 2_000] });
});

test('a failed runnable is restarted with back-off, and shows in health until it has lasted', async () => {
  useFakeTimers();
  let starts = 0;
  const manager = running({
    setup: (term) =>
      term.addRunnable('pump', (signal) => (++starts < 3 ? Promise.reject(new Error('dry')) : untilAborted(signal))),
  });
  await vi.advanceTimersByTimeAsync(299);
  expect([starts, manager.health().problems]).toEqual([2, ['pump failed: dry']]);
  await vi.advanceTimersByTimeAsync(11_000);
  expect([starts, manager.health()]).toEqual([3, { leading: true, standby: false, problems: [] }]);
});

test('a failed setup starts nothing and gives the lease to another', async () => {
  const { store } = await startTestServices();
  const election = { leases: store.leases, lease: 'job', ttlMs: 60_000 };
  const steps: string[] = [];
  const broken = running({
    election,
    setup(term) {
      term.addRunnable('half', noting(steps, 'half built'));
      throw new Error('no config');
    },
  });
  await expect
    .poll(() => broken.health())
    .toEqual({ leading: false, standby: false, problems: ['setup failed: no config'] });
  const take = () => store.leases.acquireLease({ lease: 'job', holder: 'other', ttlMs: 60_000 });
  await expect.poll(async () => (await take()).acquired).toBe(true);
  expect(steps).toEqual([]);
});

test('a leader that is cut off stops, is fenced, and drains before it leads again', async () => {
  const { store } = await startTestServices();
  let cutOff = false;
  const reach = <Result>(call: () => Promise<Result>) =>
    cutOff ? Promise.reject(new BerthError('Unavailable', 'cut off')) : call();
  const flaky: LeaseClient = {
    acquireLease: (request) => reach(() => store.leases.acquireLease(request)),
    releaseLease: (request) => reach(() => store.leases.releaseLease(request)),
  };
  const terms: Term[] = [];
  const drained = createDeferred();
  const campaign = (leases: LeaseClient, drain: Promise<void>) =>
    running({
      election: { leases, lease: 'job', ttlMs: 1_500 },
      setup(term) {
        terms.push(term);
        term.addRunnable('work', (signal) => untilAborted(signal).then(() => drain));
      },
    });
  const first = campaign(flaky, drained.promise);
  await first.leading();
  const second = campaign(store.leases, Promise.resolve());

  cutOff = true;
  await second.leading();
  expect([terms[0]?.signal.aborted, first.health().leading]).toEqual([true, false]);
  const late = store.write([put({ collection: 'things', key: 'a' }, Buffer.of())], terms[0]?.fence);
  await expect(late).rejects.toMatchObject({ code: 'FailedPrecondition' });

  cutOff = false;
  await second.close();
  const termsBeforeDrain = terms.length;
  drained.resolve();
  await expect.poll(() => terms.length).toBe(termsBeforeDrain + 1);
  expect(first.health().leading).toBe(true);
  expect(terms.every((term, index) => term.id > (terms[index - 1]?.id ?? 0n))).toBe(true);
});

test('close is bounded, releases the lease, closes cluster clients, and is safe twice', async () => {
  const { store } = await startTestServices();
  const manager = running({
    election: { leases: store.leases, lease: 'job', ttlMs: 60_000 },
    closeTimeoutMs: 20,
    setup: (term) => term.addRunnable('stuck', () => new Promise(() => {})),
  });
  const closed: string[] = [];
  for (const name of ['replaced', 'kept']) manager.clusters.add('prod', { close: () => void closed.push(name) });
  manager.clusters.remove('unknown');
  expect([closed, manager.clusters.get('unknown')]).toEqual([['replaced'], undefined]);
  await manager.leading();
  await Promise.all([manager.close(), manager.close()]);
  expect(closed).toEqual(['replaced', 'kept']);
  expect(await store.leases.acquireLease({ lease: 'job', holder: 'next', ttlMs: 100 })).toMatchObject({
    acquired: true,
  });
});
