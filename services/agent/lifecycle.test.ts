import { existsSync } from 'node:fs';
import { readdir, readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { BARE, FOREVER, isAlive, node, pod, sh, startNode } from './agent.fixture.ts';
import { stopLeftoverPods } from './node/leftovers.ts';

const UNTIL_TOLD = 'until [ -e go ]; do sleep 0.02; done';

describe.each([
  ['with all the machine has', {}],
  ['without cgroups, /proc or GNU tools', BARE],
])('%s', (_, flags) => {
  test('a killed process is restarted at once, and its last exit and log are kept', async () => {
    const n = await startNode({ ...flags, restartBackoff: '1h' });
    await n.apply(pod('web', sh(`echo I am $$$$; ${FOREVER}`)));
    const { pid } = await n.ready('web');
    await expect.poll(() => n.logs('web')).toBe(`I am ${pid}\n`);
    process.kill(pid, 'SIGKILL');

    await expect.poll(() => n.container('web')).toMatchObject({ restartCount: 1, ready: true });
    const second = await n.ready('web');
    expect(second.lastState?.terminated).toMatchObject({ exitCode: 137, reason: 'Error' });
    expect(await n.logs('web', { previous: true })).toBe(`I am ${pid}\n`);

    process.kill(second.pid, 'SIGKILL');
    await expect.poll(async () => (await n.container('web'))?.state?.waiting?.reason).toBe('CrashLoopBackOff');
    await n.remove('web');
    await expect.poll(() => readdir(join(n.folder, 'pods'))).toEqual([]);
  });

  test('an adopted pod keeps its process, and stopping it leaves no descendant', async () => {
    const n = await startNode(flags);
    const daemonize = `const child = require('child_process').spawn('sleep', ['600'], { detached: true, stdio: 'ignore' });
      console.log(child.pid); child.unref()`;
    const script = `(trap '' TERM; ${FOREVER}) & echo $!; "$0" -e "$1"; trap 'echo bye >"$2"; exit' TERM; echo set; wait`;
    const farewell = join(n.context.home, 'farewell');
    await n.apply(pod('tree', sh(script, { args: [process.execPath, daemonize, farewell] })));
    const { pid } = await n.ready('tree');
    await expect.poll(() => n.logs('tree')).toContain('set');
    const tree = [pid, ...(await n.logs('tree')).split('\n').slice(0, 2).map(Number)];

    await n.restart();
    await expect.poll(() => n.local('tree').container('main')?.instance?.pid).toBe(pid);
    expect(tree.map(isAlive)).toEqual([true, true, true]);
    expect(await n.container('tree')).toMatchObject({ pid, restartCount: 0, ready: true });

    await n.client.delete(kinds.Pod, 'tree', { namespace: 'default' });
    await expect.poll(() => n.read(farewell)).toBe('bye\n');
    await n.remove('tree', 1);
    expect(tree.map(isAlive)).toEqual([false, false, false]);
  });

  test('after a reboot, whoever has the recorded process ids is left alone', async () => {
    const n = await startNode(flags);
    await n.apply(pod('old', sh(FOREVER)), pod('other', sh(FOREVER)));
    const [old, other] = [await n.ready('old'), await n.ready('other')];
    const [oldRun, otherRun] = ['old', 'other'].map((name) => join(n.local(name).folder, 'process', 'main.0'));
    await n.agent().close();
    process.kill(-Number.parseInt(await readFile(join(oldRun, 'helpers'), 'utf8'), 10), 'SIGKILL');
    await expect.poll(() => isAlive(old.pid)).toBe(false);
    for (const name of ['pid', 'helpers']) await writeFile(join(oldRun, name), await readFile(join(otherRun, name)));

    await n.restart();
    await expect.poll(() => n.container('old')).toMatchObject({ restartCount: 1, ready: true });
    expect((await n.container('old'))?.lastState?.terminated?.reason).toBe('ContainerStatusUnknown');
    await n.remove('old');
    expect(isAlive(other.pid)).toBe(true);
    expect(await n.container('other')).toMatchObject({ pid: other.pid, restartCount: 0 });
  });
});

test('output and the exit code are kept while no agent runs, and an ended pod never runs again', async () => {
  const n = await startNode();
  await n.apply(pod('job', sh(`echo run >>runs; ${UNTIL_TOLD}; echo unseen; exit 7`), { restartPolicy: 'Never' }));
  const { pid } = await n.ready('job');
  const work = join(n.local('job').folder, 'work');
  await n.agent().close();
  await writeFile(join(work, 'go'), '');
  await expect.poll(() => isAlive(pid)).toBe(false);

  await n.restart();
  expect(await n.ended('job')).toMatchObject({
    phase: 'Failed',
    containerStatuses: [{ state: { terminated: { exitCode: 7 } } }],
  });
  await n.restart();
  await n.apply(pod('later', sh(FOREVER)));
  await n.ready('later');
  expect(await n.logs('job')).toBe('unseen\n');
  expect(await n.file('job', 'runs')).toBe('run\n');
});

test('restart policies follow the exit code, and a missing program is named', async () => {
  const n = await startNode({ restartBackoff: '10ms' });
  await n.apply(
    pod('third-time', sh('echo >>tries; [ $(wc -l <tries) -eq 3 ]'), { restartPolicy: 'OnFailure' }),
    pod('always', sh('true')),
    pod('typo', { name: 'main', command: ['no-such-program'] }, { restartPolicy: 'Never' }),
  );
  expect(await n.ended('third-time')).toMatchObject({ phase: 'Succeeded', containerStatuses: [{ restartCount: 2 }] });
  await expect.poll(async () => (await n.container('always'))?.restartCount).toBeGreaterThan(2);
  expect((await n.ended('typo')).containerStatuses[0].state?.terminated).toMatchObject({
    exitCode: 127,
    message: expect.stringContaining('no-such-program'),
  });
  await expect
    .poll(async () => (await readdir(join(n.local('third-time').folder, 'process'))).sort())
    .toEqual(['main.1', 'main.2']);
});

test.each(['stopPods', 'stopLeftoverPods'])(
  'after %s, pods are not failed and the next start runs them again',
  async (how) => {
    const n = await startNode();
    await n.apply(pod('once', sh(FOREVER), { restartPolicy: 'Never' }));
    const { pid, ports } = await n.ready('once');
    if (how === 'stopPods') await n.agent().stopPods();
    await n.agent().close();
    if (how === 'stopLeftoverPods') await stopLeftoverPods(n.context.home, n.context.log);
    expect(isAlive(pid)).toBe(false);
    expect((await n.status('once'))?.phase).not.toBe('Failed');

    await n.restart();
    await expect.poll(async () => [0, pid].includes((await n.container('once'))?.pid ?? 0)).toBe(false);
    expect(await n.ready('once')).toMatchObject({ restartCount: 0, ports });
  },
);

test('init containers run in turn, and a sidecar starts before the main container and stops after it', async () => {
  const n = await startNode();
  const sidecar = sh(`trap 'echo sidecar stopped >>order; exit' TERM; echo sidecar >>order; : >up; sleep 600 & wait`, {
    name: 'side',
    restartPolicy: 'Always',
    startupProbe: { exec: { command: ['test', '-e', 'up'] } },
  });
  const initContainers = [
    sh('sleep 0.05; echo first >>order', { name: 'a' }),
    sidecar,
    sh('echo second >>order', { name: 'b' }),
  ];
  await n.apply(
    pod('staged', sh('echo main >>order'), { initContainers, restartPolicy: 'Never' }),
    pod('stuck', sh(': >ran'), { initContainers: [sh('exit 3', { name: 'a' })], restartPolicy: 'Never' }),
  );
  expect((await n.ended('staged')).phase).toBe('Succeeded');
  expect(await n.file('staged', 'order')).toBe('first\nsidecar\nsecond\nmain\nsidecar stopped\n');
  expect(await n.ended('stuck')).toMatchObject({
    phase: 'Failed',
    initContainerStatuses: [{ state: { terminated: { exitCode: 3 } } }],
  });
  expect(existsSync(join(n.local('stuck').folder, 'work', 'ran'))).toBe(false);
});

test('a pod past its deadline is stopped and fails, also when the deadline is set later', async () => {
  const n = await startNode();
  await n.apply(pod('slow', sh(FOREVER)));
  await n.ready('slow');
  await n.apply(pod('slow', sh(FOREVER), { activeDeadlineSeconds: 1 }));
  const status = await n.ended('slow');
  expect(status).toMatchObject({ phase: 'Failed', reason: 'DeadlineExceeded' });
});

test('a serving pod is reported not ready while it still answers, and a shorter grace period cuts the wait', async () => {
  const n = await startNode({ stopDelay: '1h' });
  const server = node(`require('http').createServer((_, out) => out.end('hi')).listen(process.env.PORT)`, {
    ports: [{ name: 'http', containerPort: 80 }],
    readinessProbe: { httpGet: { port: 'http' } },
  });
  await n.apply(pod('web', server, { terminationGracePeriodSeconds: 3600 }));
  const { pid, ports } = await n.ready('web');
  await n.client.delete(kinds.Pod, 'web', { namespace: 'default' });
  await expect.poll(async () => (await n.container('web'))?.ready).toBe(false);
  expect(await (await fetch(`http://127.0.0.1:${ports[0].hostPort}`)).text()).toBe('hi');
  await n.remove('web', 1);
  expect(isAlive(pid)).toBe(false);
});

test('a new pod under an old name waits until the old one has exited', async () => {
  const n = await startNode();
  const order = join(n.context.home, 'order');
  await n.apply(
    pod('db', sh(`trap 'echo stopping; ${UNTIL_TOLD}; echo old >>${order}; exit' TERM; echo up; sleep 600 & wait`)),
  );
  await expect.poll(() => n.logs('db')).toBe('up\n');
  const old = n.local('db');
  await n.client.delete(kinds.Pod, 'db', { namespace: 'default', force: true });
  await n.apply(pod('db', sh(`echo new >>${order}; ${FOREVER}`)));
  await expect.poll(() => n.agent().local.pods.find('default', 'db')?.uid).toBe((await n.get('db'))?.metadata?.uid);
  await writeFile(join(old.folder, 'work', 'go'), '');
  await expect.poll(() => readFile(order, 'utf8').catch(() => '')).toBe('old\nnew\n');
});
