import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { HookOrderSchema } from '../../../gen/berth/internal/v1/backup_hooks_pb.ts';
import { FOREVER, pod, sh, startNode } from '../agent.fixture.ts';
import { createHookRunner } from './backup-hooks.ts';

test('each hook runs once in its pod, the after-hook last, and by itself if the controller falls silent', async () => {
  const { apply, ready, agent, local, file } = await startNode();
  await apply(pod('db', sh(FOREVER)));
  await ready('db');
  const newRunner = () => createHookRunner(agent().local, new AbortController().signal);
  const run = newRunner();
  const hook = (script: string, timeoutSeconds = 60) => ({
    container: 'main',
    command: ['sh', '-c', script],
    timeoutSeconds,
  });
  function orderFor(backup: string, before: object, more: object = {}) {
    const where = { backup, namespace: 'default', pod: 'db', podUid: local('db').uid, silenceMilliseconds: 60_000 };
    const order = create(HookOrderSchema, { ...where, before, after: hook(`echo ${backup} after >> log`), ...more });
    return { before: order, after: { ...order, isAfter: true } };
  }
  const ended = (order, failure: unknown) => expect.poll(() => run(order)).toEqual({ done: true, failure });

  const a = orderFor('a', hook('echo a before >> log; echo locked >&2; exit 3'));
  await Promise.all([a.before, a.before].map((order) => ended(order, 'exited with code 3: locked')));
  expect(await newRunner()(a.before)).toEqual({ done: true, failure: 'exited with code 3: locked' });
  await ended(a.after, '');
  await ended(a.after, '');

  const b = orderFor('b', hook('echo b before >> log; exec sleep 600'));
  const c = orderFor('c', hook('echo waiting; exec sleep 600', 1));
  await Promise.all([ended(c.before, 'did not end within 1 s: waiting'), run(b.before)]);
  expect((await newRunner()(b.before)).failure).toContain('the agent stopped while it ran');
  await ended(b.after, '');

  const d = orderFor('d', hook('true'), { silenceMilliseconds: 50 });
  await run(d.before);
  await expect.poll(() => file('db', 'log')).toBe('a before\na after\nb before\nb after\nd after\n');
  await ended(d.before, expect.stringContaining('was undone'));
  await expect(run({ ...a.before, podUid: 'another' })).rejects.toThrow('is not on this node');
});
