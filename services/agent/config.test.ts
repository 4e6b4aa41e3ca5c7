import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { existsSync } from 'node:fs';
import { mkdir, readFile, rm, stat, symlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { bootId } from '../../libs/basics/process/process-lock.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { temporaryFolder } from '../../test/support/services.ts';
import { BARE, FOREVER, host, node, object, pod, sh, startNode } from './agent.fixture.ts';

const SECRET = `s3cr3t "it's" $HOME \\\n\`second line\``;
const settings = object('ConfigMap', 'settings', { data: { COLOUR: 'teal', constructor: 'kept' } });
const keys = object('Secret', 'keys', { stringData: { token: SECRET } });
const token = { name: 'TOKEN', valueFrom: { secretKeyRef: { name: 'keys', key: 'token' } } };
const PRINT_ENVIRONMENT =
  'console.log(JSON.stringify([process.env, process.argv.slice(1)])); setInterval(() => {}, 1e6)';

describe.each([
  ['with all the machine has', {}],
  ['without cgroups, /proc or GNU tools', BARE],
])('%s', (_, flags) => {
  test('a process gets its variables and none of the agent’s, and no secret shows in any argument', async () => {
    const n = await startNode(flags);
    const container = node(PRINT_ENVIRONMENT, {
      args: ['$(GREETING)', '$(UNKNOWN)', '$$(PORT)', '$(PORT_ADMIN_UI)'],
      ports: [{ containerPort: 80 }, { name: 'admin-ui', containerPort: 81 }],
      resources: { limits: { memory: '256Mi' }, requests: { cpu: '100m' } },
      envFrom: [{ configMapRef: { name: 'settings' } }, { secretRef: { name: 'absent', optional: true } }],
      env: [
        token,
        { name: 'PORT', value: '80' },
        { name: 'EMPTY', value: '' },
        { name: 'WHO', valueFrom: { fieldRef: { fieldPath: 'metadata.name' } } },
        { name: 'MIB', valueFrom: { resourceFieldRef: { resource: 'limits.memory', divisor: '1Mi' } } },
        { name: 'GREETING', value: '$(COLOUR) $(WHO)' },
      ],
    });
    await n.apply(
      settings,
      keys,
      object('Service', 'my-db', { spec: { ports: [{ port: 5432 }] } }),
      pod('app', container),
    );
    const [first, second] = (await n.ready('app')).ports.map(({ hostPort }) => String(hostPort));
    await expect.poll(() => n.logs('app')).toContain(']]');
    const [environment, args] = JSON.parse(await n.logs('app'));
    const service = await n.client.get(kinds.Service, 'my-db', 'default');

    expect(environment).toMatchObject({
      TOKEN: SECRET,
      constructor: 'kept',
      EMPTY: '',
      MIB: '256',
      PORT: first,
      MY_DB_SERVICE_HOST: '127.0.0.1',
      MY_DB_SERVICE_PORT: String(service?.spec?.ports[0].routerPort),
    });
    expect(args).toEqual(['teal app', '$(UNKNOWN)', '$(PORT)', second]);
    expect(process.env.VITEST).toBeDefined();
    expect(Object.keys(environment).filter((name) => /^VITEST|^BERTH_V\d/.test(name))).toEqual([]);
    expect(execFileSync('ps', ['-axww', '-o', 'command'], { maxBuffer: 2 ** 28 }).toString()).not.toContain(
      SECRET.slice(0, 8),
    );
    expect((await stat(n.folder)).mode & 0o077).toBe(0);
  });

  test('volumes are under the working directory and in a variable, and config files follow their source', async () => {
    const n = await startNode({ ...flags, volumeRefresh: '20ms' });
    const shared = join(n.context.home, 'on the host');
    const volumes = [
      { name: 'scratch-space', emptyDir: {} },
      { name: 'fast', emptyDir: { medium: 'Memory' } },
      { name: 'host', hostPath: { path: shared, type: 'DirectoryOrCreate' } },
      { name: 'settings', configMap: { name: 'settings' } },
      { name: 'keys', secret: { secretName: 'keys', items: [{ key: 'token', path: 'deep/token', mode: 0o400 }] } },
      { name: 'self', downwardAPI: { items: [{ path: 'name', fieldRef: { fieldPath: 'metadata.name' } }] } },
    ];
    const volumeMounts = [
      { name: 'scratch-space', mountPath: '/berth-test' },
      { name: 'settings', mountPath: '/berth-test/colour', subPath: 'COLOUR' },
      { name: 'fast', mountPath: '/berth-fast' },
      { name: 'host', mountPath: '/var/berth-test', subPath: 'part/one' },
      ...['settings', 'keys', 'self'].map((name) => ({ name, mountPath: `/etc/berth-${name}` })),
    ];
    const seed = sh('echo seeded >berth-test/seed', { name: 'seed', volumeMounts: volumeMounts.slice(0, 1) });
    const script = `set -e; cat "$BERTH_VOLUME_SCRATCH_SPACE/seed" berth-test/colour etc/berth-self/name etc/berth-keys/deep/token >berth-fast/all
      cp berth-fast/all var/berth-test/all; ls -lL etc/berth-keys/deep/token
      until grep -q plum etc/berth-settings/COLOUR && [ ! -L etc/berth-settings/constructor ]; do sleep 0.02; done`;
    await n.apply(
      settings,
      keys,
      pod('app', sh(script, { volumeMounts }), { volumes, initContainers: [seed], restartPolicy: 'Never' }),
    );
    await expect.poll(() => n.logs('app')).toContain('-r--------');
    expect(await readFile(join(shared, 'part/one/all'), 'utf8')).toBe(`seeded\ntealapp${SECRET}`);

    await n.apply({ ...settings, data: { COLOUR: 'plum' } });
    expect((await n.ended('app')).phase).toBe('Succeeded');

    const { folder } = n.local('app');
    await n.remove('app');
    await expect.poll(() => existsSync(folder)).toBe(false);
    expect(existsSync(join(shared, 'part/one/all'))).toBe(true);
  });
});

test.runIf(host.mountNamespaces)(
  'with a mount namespace, volumes are at their mountPath for the pod alone',
  async () => {
    const n = await startNode();
    const volumes = [
      { name: 'data', emptyDir: {} },
      { name: 'settings', configMap: { name: 'settings' } },
    ];
    const volumeMounts = [
      { name: 'data', mountPath: '/berth test/data' },
      { name: 'settings', mountPath: '/etc/berth-test' },
    ];
    const runAsUser = host.uid || 4321;
    const script = `cat /etc/berth-test/COLOUR >'/berth test/data/copy'; grep -c ^root: /etc/passwd; id -u; cat "$HOME/berth test/data/copy"
    touch /etc/berth-test/new; ${FOREVER}`;
    await n.apply(
      settings,
      pod('plain', sh(script, { volumeMounts }), { volumes }),
      pod('user', sh(script, { volumeMounts }), { volumes, securityContext: { runAsUser } }),
    );
    await expect.poll(() => n.logs('plain')).toMatch(RegExp(`^1\n${host.uid}\nteal.*Read-only file system`));
    await expect.poll(() => n.logs('user')).toMatch(RegExp(`^1\n${runAsUser}\nteal.*Read-only file system`));
    expect(await n.exec('user', ['cat', '/berth test/data/copy'])).toMatchObject({ code: 0, stdout: 'teal' });
    expect(['/berth test', '/etc/berth-test'].filter(existsSync)).toEqual([]);
  },
);

test.runIf(host.envSplit)('a variable whose name no shell accepts still arrives', async () => {
  const n = await startNode();
  const env = ['a.b-c', 'UID', 'OPTIND', "it's #1"].map((name) => ({ name, value: 'x y' }));
  await n.apply(pod('app', node(PRINT_ENVIRONMENT, { env })));
  await expect.poll(() => n.logs('app')).toContain(']]');
  expect(JSON.parse(await n.logs('app'))[0]).toMatchObject(Object.fromEntries(env.map(({ name }) => [name, 'x y'])));
});

test('a pod waits for what it lacks, says what that is, and starts when it comes', async () => {
  const n = await startNode();
  const mounting = (hostPath: object, subPath = '') =>
    [
      sh(FOREVER, { volumeMounts: [{ name: 'v', mountPath: '/berth-test', subPath }] }),
      { volumes: [{ name: 'v', hostPath }] },
    ] as const;
  const disk = join(n.context.home, 'disk');
  await mkdir(disk);
  await symlink('..', join(disk, 'out'));
  await n.apply(
    pod('app', sh(FOREVER, { env: [token] })),
    pod('no-disk', ...mounting({ path: join(disk, 'absent'), type: 'Directory' })),
    pod('strays', ...mounting({ path: disk }, 'out/made')),
  );
  const waiting = (name: string) => async () => (await n.container(name))?.state?.waiting;
  await expect
    .poll(waiting('app'))
    .toMatchObject({ reason: 'CreateContainerConfigError', message: 'Secret "keys" does not exist' });
  await expect
    .poll(waiting('no-disk'))
    .toMatchObject({ reason: 'FailedMount', message: expect.stringContaining('absent does not exist') });
  await expect.poll(waiting('strays')).toMatchObject({ message: expect.stringContaining('leads out of the volume') });
  expect(existsSync(join(n.context.home, 'made'))).toBe(false);

  await n.apply({ ...keys, stringData: { other: 'x' } });
  await expect.poll(waiting('app')).toMatchObject({ message: 'Secret "keys" has no key "token"' });
  await n.apply(keys);
  await n.ready('app');
});

test('a pod whose emptyDir outgrows its sizeLimit is evicted', async () => {
  const n = await startNode({ volumeRefresh: '20ms' });
  const container = sh(`dd if=/dev/zero of=berth-test/big bs=1024 count=200; ${FOREVER}`, {
    volumeMounts: [{ name: 'v', mountPath: '/berth-test' }],
  });
  await n.apply(pod('greedy', container, { volumes: [{ name: 'v', emptyDir: { sizeLimit: '100Ki' } }] }));
  expect(await n.ended('greedy')).toMatchObject({
    reason: 'Evicted',
    message: 'emptyDir "v" holds more than its 100 KiB',
  });
});

test.runIf(existsSync('/dev/shm'))(
  'init containers run again when a reboot has emptied the memory they filled',
  async () => {
    const n = await startNode();
    const volumeMounts = [{ name: 'v', mountPath: '/berth-test' }];
    const initContainers = [sh('echo >>seedings; echo seeded >berth-test/seed', { name: 'seed', volumeMounts })];
    const volumes = [{ name: 'v', emptyDir: { medium: 'Memory' } }];
    await n.apply(pod('app', sh(`cat berth-test/seed; ${FOREVER}`, { volumeMounts }), { initContainers, volumes }));
    await n.ready('app');
    const { folder } = n.local('app');
    await n.agent().stopPods();
    const inMemory = `/dev/shm/berth-${createHash('sha256').update(folder).digest('hex').slice(0, 32)}`;
    await rm(inMemory, { recursive: true });

    await n.restart();
    await expect.poll(() => n.logs('app')).toBe('seeded\n');
    expect(await n.file('app', 'seedings')).toBe('\n\n');
    await n.remove('app');
    await expect.poll(() => existsSync(inMemory)).toBe(false);
  },
);

test.runIf(bootId())('init containers run again after a reboot only if what they wrote was not flushed', async () => {
  const n = await startNode();
  const initContainers = [sh('echo >>seedings', { name: 'seed' })];
  await n.apply(pod('app', sh(`echo >>starts; ${FOREVER}`), { initContainers }));
  await expect.poll(() => n.file('app', 'starts')).toBe('\n');
  const file = join(n.local('app').folder, 'state.json');
  const saved = async () => JSON.parse(await readFile(file, 'utf8'));

  for (const [unflushedInBoot, starts, seedings] of [
    [undefined, 2, 1],
    [bootId(), 3, 1],
    ['an earlier boot', 4, 2],
  ] as const) {
    await expect.poll(saved).not.toHaveProperty('unflushedInBoot');
    await n.agent().stopPods();
    await n.agent().close();
    await writeFile(file, JSON.stringify({ ...(await saved()), unflushedInBoot }));
    await n.restart();
    await expect.poll(() => n.file('app', 'starts')).toHaveLength(starts);
    expect(await n.file('app', 'seedings')).toHaveLength(seedings);
  }
});

test.runIf(bootId())('a pod fails if what its init containers wrote cannot be flushed', async () => {
  const programs = await temporaryFolder();
  await writeFile(join(programs, 'sync'), '#!/bin/sh\necho Input/output error >&2; exit 1', { mode: 0o755 });
  vi.stubEnv('PATH', `${programs}:${process.env.PATH}`);
  onTestFinished(() => void vi.unstubAllEnvs());
  const n = await startNode();
  await n.apply(pod('app', sh(FOREVER), { initContainers: [sh('true', { name: 'seed' })] }));
  await expect.poll(() => n.status('app')).toMatchObject({ phase: 'Failed', reason: 'FlushFailed' });
});

test('a projected volume holds the files of all its sources, the later winning a path', async () => {
  const n = await startNode();
  const sources = [
    { configMap: { name: 'settings' } },
    { configMap: { name: 'absent', optional: true } },
    { secret: { name: 'keys', items: [{ key: 'token', path: 'constructor', mode: 0o400 }] } },
    { downwardAPI: { items: [{ path: 'pod/name', fieldRef: { fieldPath: 'metadata.name' } }] } },
  ];
  const script = 'cd "$BERTH_VOLUME_ALL"; ls -lL COLOUR constructor | cut -c1-10; cat COLOUR constructor pod/name';
  const container = sh(script, { volumeMounts: [{ name: 'all', mountPath: '/berth-all' }] });
  const volumes = [{ name: 'all', projected: { sources, defaultMode: 0o440 } }];
  await n.apply(settings, keys, pod('app', container, { volumes, restartPolicy: 'Never' }));
  await expect.poll(() => n.logs('app')).toBe(`-r--r-----\n-r--------\nteal${SECRET}app`);
});
