import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { ConditionSchema } from '../../../gen/berth/v1/meta_pb.ts';
import { isReady } from '../../../libs/model/pods/pod-record.ts';
import { FOREVER, host, pod, sh, startNode } from '../agent.fixture.ts';

const once = { restartPolicy: 'Never' };

test('a host process leaves a message, stops on its own signal, waits for its gate, and is refused sysctls', async () => {
  const n = await startNode();
  const trapping = 'trap \'echo usr1 >"$BERTH_TERMINATION_LOG"; exit\' USR1; echo set >trap; while :; do sleep 1; done';
  const chosen = { terminationMessagePath: '/end/log', securityContext: host.uid === 0 ? { runAsUser: 1234 } : {} };
  await n.apply(
    pod('gated', sh(trapping, { lifecycle: { stopSignal: 'SIGUSR1' } }), { readinessGates: [{ conditionType: 'lb' }] }),
    pod('chosen', sh('echo done >/end/log', chosen), once),
    pod('logged', sh('echo oops; exit 3', { terminationMessagePolicy: 'FallbackToLogsOnError' }), once),
    pod('tuned', sh(FOREVER), { securityContext: { sysctls: [{ name: 'net.core.somaxconn', value: '9' }] } }),
  );
  const messageOf = async (name: string) => (await n.ended(name)).containerStatuses[0].state?.terminated?.message;
  expect(await messageOf('logged')).toBe('oops');
  if (host.mountNamespaces) expect(await messageOf('chosen')).toBe('done');
  else expect((await n.ended('chosen')).message).toContain('needs mount namespaces');
  expect((await n.ended('tuned')).message).toContain('net.core.somaxconn needs an image');

  const readyReason = async () => (await n.status('gated'))?.conditions.find(({ type }) => type === 'Ready')?.reason;
  await expect.poll(readyReason).toBe('ReadinessGatesNotReady');
  const gated = await n.get('gated');
  const conditions = [create(ConditionSchema, { type: 'lb', status: 'True' })];
  await n.client.updateStatus({ ...gated, status: { ...gated.status, conditions } });
  expect(isReady(await n.status('gated'))).toBe(true);

  await expect.poll(() => n.file('gated', 'trap')).toBe('set\n');
  await n.instance('gated').stop(60_000);
  await expect.poll(() => n.container('gated')).toMatchObject({ restartCount: 1, ready: true });
  expect((await n.container('gated')).lastState.terminated.message).toBe('usr1');
  expect(isReady(await n.status('gated'))).toBe(true);
});
