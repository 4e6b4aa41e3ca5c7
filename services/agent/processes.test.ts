import { randomUUID } from 'node:crypto';
import { existsSync } from 'node:fs';
import { readdir, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { BARE, FOREVER, host, isAlive, node, pod, sh, startNode } from './agent.fixture.ts';
import { childOf, createCgroup, limitFiles, removeCgroup, setLimits } from './runtimes/process/cgroups.ts';
import { readEntry } from './runtimes/process/entry.ts';

function untilTestEnds(): AbortSignal {
  const scope = new AbortController();
  onTestFinished(() => scope.abort());
  return scope.signal;
}

function collect(stream: NodeJS.ReadableStream): () => string {
  let text = '';
  stream.on('data', (chunk) => {
    text += chunk;
  });
  return () => text;
}

test('50 MiB without a newline stays within two log files while a follower stalls', async () => {
  const n = await startNode({ podLogSize: '1Mi' });
  const script =
    'echo first; until [ -e go ]; do sleep 0.02; done; dd if=/dev/zero bs=65536 count=800 2>/dev/null; printf last';
  await n.apply(pod('loud', sh(script), { restartPolicy: 'Never' }));
  await n.ready('loud');
  const { runtime, run } = n.local('loud').container('main') ?? {};
  const follower = run && runtime?.logs(run, { follow: true, signal: untilTestEnds() })[Symbol.asyncIterator]();
  expect(String((await follower?.next())?.value)).toBe('first\n');
  void n.exec('loud', ['touch', 'go']);
  expect((await n.ended('loud')).phase).toBe('Succeeded');

  const folder = join(n.local('loud').folder, 'process', 'main.0');
  const files = (await readdir(folder)).filter((name) => name.startsWith('log.'));
  expect(files).toHaveLength(2);
  for (const name of files) expect((await stat(join(folder, name))).size).toBeLessThanOrEqual(2 ** 20);
  const rest: Uint8Array[] = [];
  for (let step = await follower?.next(); step?.done === false; step = await follower?.next()) rest.push(step.value);
  expect(Buffer.concat(rest).length).toBeLessThanOrEqual(3 * 2 ** 20);
  expect(Buffer.concat(rest).subarray(-4).toString()).toBe('last');
});

test('no line is lost where one log file ends, and a tail counts lines across both', async () => {
  const n = await startNode({ podLogSize: '64Ki' });
  const lines = Array.from({ length: 15_000 }, (_, index) => `${index + 1}\n`);
  await n.apply(pod('count', sh('seq 14999; echo 15000 >/dev/stderr'), { restartPolicy: 'Never' }));
  await n.ended('count');
  expect(existsSync(join(n.local('count').folder, 'process', 'main.0', 'log.1'))).toBe(true);
  for (const tailLines of [0, 1, 14_000, 99_999]) {
    expect(await n.logs('count', { tailLines })).toBe(lines.slice(Math.max(0, lines.length - tailLines)).join(''));
  }
});

describe.each([
  ['with all the machine has', {}],
  ['without cgroups, /proc or GNU tools', BARE],
])('%s', (_, flags) => {
  test('an adopted process can be entered, signalled and measured', async () => {
    const n = await startNode(flags);
    const script = `const held = Buffer.alloc(64 << 20, 1); process.on('SIGINT', () => console.log('interrupted', held.length));
      setInterval(() => {}, 1e6); console.log('up')`;
    await n.apply(pod('app', node(script, { env: [{ name: 'WORD', value: 'hello' }] })));
    await expect.poll(() => n.logs('app')).toBe('up\n');
    await n.restart();
    await expect.poll(() => n.local('app').container('main')?.instance).toBeDefined();

    expect(await n.exec('app', ['sh', '-c', 'echo $WORD; cat >&2; exit 4'], 'typed')).toEqual({
      code: 4,
      stdout: 'hello\n',
      stderr: 'typed',
    });
    await n.instance('app').signal('SIGINT');
    await expect.poll(() => n.logs('app')).toContain('interrupted');
    const { memoryBytes } = await n.instance('app').usage();
    expect(memoryBytes).toBeGreaterThan(64 * 2 ** 20);
    expect(memoryBytes).toBeLessThan(256 * 2 ** 20);

    const abandoned = new AbortController();
    const session = await n
      .instance('app')
      .exec(['sh', '-c', 'sleep 600 & echo $!; wait'], { signal: abandoned.signal });
    const output = collect(session.stdout);
    await expect.poll(output).toMatch(/\n/);
    abandoned.abort();
    await expect.poll(() => isAlive(Number(output()))).toBe(false);
  });
});

test('a command can have a terminal that follows the window’s size', async () => {
  const n = await startNode();
  await n.apply(pod('app', sh(FOREVER)));
  await n.ready('app');
  const script =
    'stty size; until [ "$(stty size)" = "50 132" ]; do sleep 0.02; done; read word; echo "got $word"; exit 3';
  const options = { stdin: true, terminal: { columns: 100, rows: 30 }, signal: untilTestEnds() };
  const session = await n.instance('app').exec(['sh', '-c', script], options);
  const output = collect(session.stdout);
  await expect.poll(output).toContain('30 100');
  session.resize({ columns: 132, rows: 50 });
  session.stdin?.write('word\n');
  expect(await session.exitCode).toBe(3);
  await expect.poll(output).toContain('got word\r\n');
});

test.each([false, true])('attach reaches the main process’s input and output (tty: %s)', async (tty) => {
  const n = await startNode();
  const script = 'echo before; read word; [ -t 0 ] && echo "terminal $word" || echo "pipe $word"; exit 5';
  await n.apply(pod('app', sh(script, { stdin: true, tty }), { restartPolicy: 'Never' }));
  await n.ready('app');
  await expect.poll(() => n.logs('app')).toContain('before');
  const session = await n.instance('app').attach({ stdin: true, signal: untilTestEnds() });
  const output = collect(session.stdout);
  session.stdin?.write('word\n');
  expect(await session.exitCode).toBe(5);
  await expect.poll(output).toContain(tty ? 'terminal word' : 'pipe word');
  expect(output()).not.toContain('before');
});

test.runIf(host.cgroupParent)('limits are enforced, change without a restart, and leave no cgroup behind', async () => {
  const n = await startNode();
  const sized = (memory: string) => pod('app', sh(FOREVER, { resources: { limits: { memory, cpu: '250m' } } }));
  const greedy = node('Buffer.alloc(256 << 20, 1)', { resources: { limits: { memory: '32Mi' } } });
  await n.apply(sized('32Mi'), pod('greedy', greedy, { restartPolicy: 'Never' }));
  expect((await n.ended('greedy')).containerStatuses[0].state?.terminated).toMatchObject({
    exitCode: 137,
    reason: 'OOMKilled',
  });

  const { pid } = await n.ready('app');
  const cgroup = (await readEntry(join(n.local('app').folder, 'process', 'main.0')))?.cgroup ?? expect.unreachable();
  await n.apply(sized('64Mi'));
  await expect.poll(() => n.container('app')).toMatchObject({ pid, resources: { limits: { memory: '64Mi' } } });
  const files = limitFiles(cgroup, { memoryLimitBytes: 64 * 2 ** 20, cpuLimitMilli: 250, cpuRequestMilli: 250 });
  for (const [path, value] of files) expect(await n.read(path)).toBe(`${value}\n`);
  await n.remove('app');
  expect(files.filter(([path]) => existsSync(join(path, '../..')))).toEqual([]);
});

test.runIf(host.uid === 0 && host.setpriv)('a securityContext sets the user, groups and capabilities', async () => {
  const n = await startNode();
  const securityContext = {
    allowPrivilegeEscalation: false,
    capabilities: { drop: ['ALL'], add: ['NET_BIND_SERVICE'] },
  };
  const container = sh("id -u; id -G; grep -E 'CapEff|CapBnd|NoNewPrivs' /proc/self/status; echo >mine", {
    securityContext,
  });
  await n.apply(
    pod('app', container, { restartPolicy: 'Never', securityContext: { runAsUser: 4321, runAsGroup: 7, fsGroup: 9 } }),
  );
  expect((await n.ended('app')).phase).toBe('Succeeded');
  expect(await n.logs('app')).toBe('4321\n7 9\nCapEff:\t0000000000000400\nCapBnd:\t0000000000000400\nNoNewPrivs:\t1\n');
});

test('a mode that an init container narrows outlasts fsGroup, through restarts of the agent and the container', async () => {
  const n = await startNode();
  const volumeMounts = [{ name: 'keys', mountPath: '/keys' }];
  const key = '"$BERTH_VOLUME_KEYS/key"';
  await n.apply(
    pod('app', sh(`ls -l ${key} | cut -c-10; ${FOREVER}`, { volumeMounts }), {
      initContainers: [sh(`: >${key}; chmod 600 ${key}`, { name: 'init', volumeMounts })],
      volumes: [{ name: 'keys', emptyDir: {} }],
      securityContext: { fsGroup: process.getgid?.() },
    }),
  );
  await expect.poll(() => n.logs('app')).toBe('-rw-------\n');
  await n.restart();
  await expect.poll(() => n.local('app').container('main')?.instance).toBeDefined();
  await n.instance('app').stop(0);
  await expect.poll(async () => (await n.container('app'))?.restartCount).toBe(1);
  await expect.poll(() => n.logs('app')).toBe('-rw-------\n');
});

test('a node says what it cannot enforce, and refuses a securityContext it cannot honour', async () => {
  const n = await startNode(BARE);
  await n.apply(pod('app', sh(FOREVER, { securityContext: { allowPrivilegeEscalation: false } })));
  expect(await n.ended('app')).toMatchObject({
    reason: 'UnsupportedSecurityContext',
    message: expect.stringContaining('setpriv'),
  });
  expect((await n.offerOf('n1')).status.limitations.join()).toMatch(
    /limits of host processes are not enforced.*not at mountPath/,
  );
});

test.runIf(host.cgroupParent?.cpu)('a CPU limit above the one the agent runs under is no error', async () => {
  const outer = childOf(host.cgroupParent ?? expect.unreachable(), randomUUID());
  const inner = childOf(outer, 'inner');
  onTestFinished(async () => void (await removeCgroup(inner).then(() => removeCgroup(outer))));
  const limit = (cpuLimitMilli: number) => ({ cpuRequestMilli: 0, cpuLimitMilli, memoryLimitBytes: 0 });
  await createCgroup(outer);
  await createCgroup(inner);
  await setLimits(outer, limit(500));
  await expect(setLimits(inner, limit(2_000))).resolves.toBeUndefined();
});
