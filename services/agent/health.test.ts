import { rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { findCondition } from '../../libs/model/resources/metadata.ts';
import { FOREVER, pod, sh, startNode } from './agent.fixture.ts';

const hasFile = (name: string) => ({
  exec: { command: ['test', '-e', name] },
  periodSeconds: 1,
  failureThreshold: 1,
  timeoutSeconds: 30,
});

test('readiness is noticed without waiting for the period, and losing it restarts nothing', async () => {
  const n = await startNode();
  await n.apply(
    pod('patient', sh(FOREVER, { readinessProbe: { ...hasFile('up'), periodSeconds: 3600 } })),
    pod('fickle', sh(`: >up; ${FOREVER}`, { readinessProbe: hasFile('up') })),
  );
  const why = (name: string) => async () => findCondition((await n.status(name))?.conditions, 'Ready')?.message;
  await expect.poll(why('patient')).toBe('main: readiness probe failed: test exited with code 1');
  await writeFile(join(n.local('patient').folder, 'work', 'up'), '');
  await n.ready('patient');

  const { pid } = await n.ready('fickle');
  await rm(join(n.local('fickle').folder, 'work', 'up'));
  await expect.poll(() => n.container('fickle')).toMatchObject({ ready: false, pid, restartCount: 0 });
});

test("a probe's command is expanded from literal variables and ports, and a hook's is not", async () => {
  const n = await startNode();
  const note = (file: string) => ({
    exec: { command: ['sh', '-c', `echo "$@" >${file}`, 'sh', '$(F)', '$$(F)', '$(NONE)', '[$(POD)]', '$(PORT)'] },
  });
  const env = [
    { name: 'F', value: 'probed' },
    { name: 'POD', valueFrom: { fieldRef: { fieldPath: 'metadata.name' } } },
  ];
  const probes = { startupProbe: { ...note('probed'), timeoutSeconds: 30 }, readinessProbe: hasFile('$(F)') };
  await n.apply(pod('web', sh(FOREVER, { env, ...probes, lifecycle: { postStart: note('hooked') } })));
  const { ports } = await n.ready('web');
  expect(await n.file('web', 'probed')).toBe(`probed $(F) $(NONE) [] ${ports[0].hostPort}\n`);
  expect(await n.file('web', 'hooked')).toBe('$(F) $$(F) $(NONE) [$(POD)] $(PORT)\n');
});

test('a failed liveness probe, startup probe or postStart hook kills the container and says why', async () => {
  const n = await startNode({ restartBackoff: '1h' });
  const once = { restartPolicy: 'Never' };
  await n.apply(
    // It exits with 0 when told to stop, and must be restarted all the same.
    pod('dead', sh("trap 'exit 0' TERM; sleep 600 & wait", { livenessProbe: hasFile('never') }), {
      restartPolicy: 'OnFailure',
    }),
    pod('stillborn', sh(FOREVER, { startupProbe: hasFile('never') }), once),
    pod('hooked', sh(FOREVER, { lifecycle: { postStart: { exec: { command: ['false'] } } } }), once),
    pod(
      'slow',
      sh(FOREVER, { startupProbe: { ...hasFile('never'), failureThreshold: 1000 }, livenessProbe: hasFile('never') }),
    ),
  );
  const cause = async (name: string) => (await n.ended(name)).containerStatuses[0].state?.terminated?.message;
  await expect
    .poll(async () => (await n.container('dead'))?.lastState?.terminated?.message)
    .toMatch(/^liveness probe failed/);
  expect(await cause('stillborn')).toMatch(/^startup probe failed/);
  expect(await cause('hooked')).toBe('postStart hook failed: false exited with code 1');
  await expect
    .poll(() => n.container('slow'))
    .toMatchObject({ started: false, restartCount: 0, state: { running: {} } });
});

test('postStart runs before the pod is ready, and preStop before it is signalled', async () => {
  const n = await startNode();
  const env = [{ name: 'ORDER', value: join(n.context.home, 'order') }];
  const note = (word: string) => ({ exec: { command: ['sh', '-c', `sleep 0.05; echo ${word} >>"$ORDER"`] } });
  const lifecycle = { postStart: note('post'), preStop: note('pre') };
  await n.apply(
    pod('app', sh(`trap 'echo term >>"$ORDER"; exit' TERM; echo up; sleep 600 & wait`, { env, lifecycle })),
  );
  await n.ready('app');
  expect(await n.read(env[0].value)).toBe('post\n');
  await expect.poll(() => n.logs('app')).toBe('up\n');
  await n.remove('app');
  expect(await n.read(env[0].value)).toBe('post\npre\nterm\n');
});
