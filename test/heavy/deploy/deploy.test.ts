import { once } from 'node:events';
import { mkdir, mkdtemp, readdir, readFile, writeFile } from 'node:fs/promises';
import { connect } from 'node:net';
import { join } from 'node:path';
import { connect as connectTls } from 'node:tls';
import { afterAll, beforeAll, describe, expect, onTestFailed, test, vi } from 'vitest';
import { connectNatsBus } from '../../../libs/transport/bus/nats-bus.ts';
import { environmentFor } from '../../support/cluster.ts';
import { startKubernetes } from '../../support/kubernetes.ts';
import { findOnPath, projectRoot } from '../../support/programs.ts';
import { startServer } from '../../support/servers.ts';
import { closing, testLog as log } from '../../support/services.ts';
import { setManifest } from '../../support/volumes.ts';
import { manifests } from '../containers/cluster.fixture.ts';
import { startDocker } from '../containers/docker.ts';
import type { Engine, Product } from '../containers/engine.ts';
import { notIsolated, run } from '../containers/isolation.ts';
import { type Podman, startPodman } from '../containers/podman.ts';
import { type Compose, composeOnDocker, composeOnPodman } from './compose.ts';
import { buildImages, IMAGES } from './images.ts';
import { createKubelet, type Pod, type Untyped } from './kubelet.ts';
import { podOf, render, SHIPPED, serverPodsOf, writeOverlay } from './manifests.ts';
import { type Cli, cliWith, deployShop, expectShopAt, listed } from './shop.ts';

// One file, so that the image is built once.
const SUBNET = `10.99.${process.env.VITEST_POOL_ID}`;
let podman: Podman;
/** Podman, until Docker takes over at the end. */
let engine: Engine;
let folder: string;

beforeAll(async () => {
  if (notIsolated) return;
  // For the DaemonSet's host paths. These mounts are seen only in the suite's namespace.
  await run(['mount', '-t', 'tmpfs', '--make-shared', 'tmpfs', '/var/lib']);
  folder = await mkdtemp('/var/lib/test-');
  podman = await startPodman();
  engine = podman;
  vi.stubEnv('DOCKER_HOST', `unix://${podman.socket}`);
  vi.stubEnv('TESTCONTAINERS_RYUK_DISABLED', 'true');
  // Or, where this machine is itself a container, it looks for a network of another engine.
  vi.stubEnv('TESTCONTAINERS_HOST_OVERRIDE', '127.0.0.1');
  await buildImages(podman);
});

afterAll(() => engine?.close());

async function printLogs(): Promise<void> {
  for (const line of (await engine.cli('ps', '--all', '--format={{.Names}} {{.Status}}')).split('\n').filter(Boolean)) {
    const logs = await engine.logs(line.split(' ')[0] ?? '').catch(String);
    process.stderr.write(`== ${line}\n${logs.slice(-1500)}\n`);
  }
}

/** As docs/deploy.md says to. `read` gives a file in api's home. */
async function logIn(host: string, read: (file: string) => Promise<string>): Promise<Cli> {
  const berth = cliWith(environmentFor(await mkdtemp(join(folder, 'user-'))));
  await berth(['login', host, '--ca', await read('ca.crt')], await read('admin.token'));
  return berth;
}

const inspect = async (...names: string[]): Promise<Untyped[]> => JSON.parse(await engine.cli('inspect', ...names));

/** The serial number of the certificate that a server shows. NATS greets in the clear first. */
async function serialAt(host: string, port: number, { greets = false } = {}): Promise<string> {
  const socket = connect(port, host);
  await once(socket, greets ? 'data' : 'connect');
  const secured = connectTls({ socket, rejectUnauthorized: false });
  await once(secured, 'secureConnect');
  const { serialNumber } = secured.getPeerCertificate();
  secured.destroy();
  return serialNumber;
}

function testCompose(product: Product): void {
  let compose: Compose | undefined;
  const up = () => (product === 'docker' ? composeOnDocker(engine) : composeOnPodman(engine));
  let berth: Cli;
  const nameOf = (service: string): string => `berth-${service}-1`;
  afterAll(() => compose?.down({ timeout: 1_000 }));

  test('comes up healthy, and serves the example from both nodes', async () => {
    onTestFailed(printLogs);
    compose = await up();
    berth = await logIn('localhost', (file) =>
      run(['docker-compose', `--project-directory=${projectRoot}`, 'exec', '-T', 'api', 'cat', file]),
    );
    await deployShop(berth, ['node-1', 'node-2']);
    await expectShopAt('127.0.0.1');
  });

  test('publishes on loopback alone, runs nothing as root, and keeps the keys from the nodes', async () => {
    const containers = await inspect(...(await engine.cli('ps', '--all', '--quiet')).split('\n'));
    const bindings = containers.flatMap(({ HostConfig }) => Object.values(HostConfig.PortBindings ?? {}).flat());
    expect(bindings.map((each: Untyped) => `${each.HostIp}:${each.HostPort}`).sort()).toEqual(
      [7400, 7401, 7402, 7443].map((port) => `127.0.0.1:${port}`),
    );
    expect(new Set(containers.map(({ Config }) => Config.User))).toEqual(new Set(['1000:1000']));
    const mounts = containers.find(({ Name }) => Name.endsWith(nameOf('node-1'))).Mounts;
    expect(mounts.map((mount: Untyped) => mount.Name)).toEqual(['berth_node-1']);
    expect(await readdir(mounts[0].Source)).not.toContain('cluster.keys');
    expect(await engine.logs(nameOf('join-tokens'))).toBe('');
  });

  test('NATS and etcd take up a renewed certificate without a restart', async () => {
    onTestFailed(printLogs);
    const servers = await inspect(nameOf('nats'), nameOf('etcd'));
    const [nats, etcd] = servers.map(({ NetworkSettings }) => NetworkSettings.Networks.berth_default.IPAddress);
    const before = [await serialAt(nats, 4222, { greets: true }), await serialAt(etcd, 2379)];
    // They renew when they start, too.
    await engine.cli('restart', nameOf('nats-files'), nameOf('etcd-files'));
    await expect.poll(() => serialAt(nats, 4222, { greets: true }), { interval: 300 }).not.toBe(before[0]);
    await expect.poll(() => serialAt(etcd, 2379), { interval: 300 }).not.toBe(before[1]);
    const startsOf = (containers: Untyped[]) => containers.map(({ State }) => State.StartedAt);
    expect(startsOf(await inspect(nameOf('nats'), nameOf('etcd')))).toEqual(startsOf(servers));
    await expect.poll(() => berth(['logs', 'deployment/worker'])).toMatch(/Order \d+ taken by web-/);
  });

  test('a service that has lost NATS fails its health check', async () => {
    const check = async () => {
      if (product === 'podman') await engine.cli('healthcheck', 'run', nameOf('controller')).catch(() => {});
      const [{ State }] = await inspect(nameOf('controller'));
      return (State.Health ?? State.Healthcheck).Log.at(-1).ExitCode === 0 ? 'passes' : 'fails';
    };
    expect(await check()).toBe('passes');
    await engine.cli('stop', nameOf('nats'));
    await expect.poll(check).toBe('fails');
  });

  test('down and up again keeps the login, the nodes and the pods', async () => {
    onTestFailed(printLogs);
    const uids = async () => (await listed(berth, 'nodes,pods')).map(({ metadata }) => metadata.uid);
    const before = await uids();
    await compose?.down({ removeVolumes: false });
    expect(await engine.cli('ps', '--all', '--quiet')).toBe('');
    compose = await up();
    await expectShopAt('127.0.0.1');
    expect(await uids()).toEqual(before);
  });
}

describe.skipIf(notIsolated)('the image', () => {
  test('has the package and what it needs to run, for a user who is not root', async () => {
    const script = 'id -u; berth --version; cd /opt/berth; ls . node_modules; touch bin/x || echo fixed';
    const flags = ['--rm', '--network=none', '--entrypoint=sh'];
    const lines = (await podman.cli('run', ...flags, IMAGES.berth, '-c', script)).split('\n');
    expect(lines.slice(0, 2)).toEqual(['1000', expect.stringMatching(/^\d+\.\d+\.\d+/)]);
    expect(lines).toEqual(expect.arrayContaining(['dist', 'proto', 'examples', 'lmdb', 'fixed']));
    expect(lines.filter((name) => ['typescript', 'esbuild', 'services', 'test'].includes(name))).toEqual([]);
  });

  // A server on PATH is preferred.
  test.skipIf(findOnPath('nats-server'))("an engine's image of NATS serves the other tests", async () => {
    const { url } = closing(await startServer('nats'));
    expect(await podman.cli('ps', '--format={{.Image}}')).toBe(IMAGES.nats);
    expect(closing(await connectNatsBus({ url, log })).isConnected()).toBe(true);
  });
});

describe.skipIf(notIsolated)('docker-compose.yml on Podman', () => testCompose('podman'));

describe.skipIf(notIsolated)('deploy/kubernetes', () => {
  test("Kubernetes' API server accepts it, and each component, with no warning", async () => {
    const kubernetes = closing(await startKubernetes());
    const strictly = [
      `--kubeconfig=${await kubernetes.kubeconfig()}`,
      `--cache-dir=${folder}/kubectl`,
      '--warnings-as-errors',
    ];
    const apply = (path: string, ...flags: string[]) =>
      run(['kubectl', ...strictly, 'apply', '--server-side', '--validate=strict', ...flags, '--kustomize', path]);
    expect((await apply(SHIPPED)).split('\n')).toHaveLength((await render(SHIPPED)).length);

    // A claim's access mode cannot be changed, and nothing runs here.
    await kubernetes.admin.call('DELETE', '/api/v1/namespaces/berth/persistentvolumeclaims/api');
    expect(await apply(await writeOverlay(folder, '.', ['host-access', 'replicated-api']))).toContain('daemonset');

    const refusal = (operation: object) =>
      writeOverlay(folder, 'base', [], {
        patches: [{ target: { name: 'storage', kind: 'Deployment' }, patch: JSON.stringify([operation]) }],
      }).then((overlay) => apply(overlay, '--dry-run=server'));
    await expect(refusal({ op: 'add', path: '/spec/replica', value: 1 })).rejects.toThrow(/spec\.replica/);
    await expect(refusal({ op: 'add', path: '/spec/template/spec/hostPID', value: true })).rejects.toThrow(
      /PodSecurity/,
    );
  });

  describe('booted on Podman', () => {
    let kubelet: ReturnType<typeof createKubelet>;
    let berth: Cli;
    let servers: Pod[];
    let confined: Pod;
    let privileged: Pod;
    const secret = (namespace: string, name: string, stringData: object) => ({
      kind: 'Secret',
      metadata: { namespace, name },
      stringData,
    });
    afterAll(() => kubelet?.remove([confined, privileged, ...servers], 0));

    test('every probe passes, and the example is served from both kinds of agent', async () => {
      onTestFailed(printLogs);
      const objects = await render(SHIPPED);
      const agentIn = (rendered: Untyped[]) => rendered.find(({ kind }) => kind === 'DaemonSet');
      const withHostAccess = await render(await writeOverlay(folder, '.', ['host-access']));
      confined = podOf(agentIn(objects), { name: 'agent-a', node: 'a', ip: `${SUBNET}.200` });
      privileged = podOf(agentIn(withHostAccess), { name: 'agent-b', node: 'b', ip: `${SUBNET}.1` });
      servers = serverPodsOf(objects, SUBNET);
      kubelet = createKubelet({ podman, folder, objects, pods: [...servers, confined, privileged] });

      const keys = join(folder, 'cluster.keys');
      await cliWith(environmentFor(folder))(['provision', 'keys', keys]);
      objects.push(secret('berth', 'keys', { 'cluster.keys': await readFile(keys, 'utf8') }));
      // Kubernetes would start them all at once, and again if they gave up waiting, which only takes longer.
      const isService = ({ labels }: Pod): boolean => labels['app.kubernetes.io/component'] === 'control-plane';
      await Promise.all(servers.filter((pod) => !isService(pod)).map(kubelet.start));
      await Promise.all(servers.filter(isService).map(kubelet.start));

      const inApi = (...command: string[]) => podman.cli('exec', 'api-0.berth', ...command);
      objects.push(
        secret('berth-nodes', 'join', { token: await inApi('berth', 'token', 'create', '--join', '--uses', '2') }),
      );
      await mkdir('/run/podman', { recursive: true });
      await writeFile('/run/podman/podman.sock', '');
      await run(['mount', '--bind', podman.socket, '/run/podman/podman.sock']);
      await Promise.all([confined, privileged].map(kubelet.start));

      berth = await logIn(servers.find(({ name }) => name === 'api-0')?.ip ?? '', (file) => inApi('cat', file));
      await deployShop(berth, ['a', 'b']);
      await expectShopAt(confined.ip);
    });

    test("with host access, a pod from an image has a volume and Services' names, and outlasts its agent", async () => {
      onTestFailed(printLogs);
      const script = 'echo kept > /data/note; trap exit TERM; sleep 600 & wait';
      const keeper = setManifest('keeper', { name: 'main', image: IMAGES.nats, command: ['sh', '-c', script] });
      await berth(['apply', '-f', '-', '--wait', '--timeout', '60s'], manifests(keeper));
      const inKeeper = (command: string) => berth(['exec', 'keeper-0', '--', 'sh', '-c', command]);
      const look = 'cat /data/note; grep " /data " /proc/mounts; wget -qO- http://web';
      const seen = /^kept\n\/dev\/loop\d+ \/data ext4 .*\nWelcome to the shop/;
      expect(await inKeeper(look)).toMatch(seen);

      const containers = () => podman.cli('ps', '--filter=label=berth.pod.name=keeper-0', '--format={{.ID}} {{.Pid}}');
      const before = await containers();
      expect(before.split('\n')).toHaveLength(2);
      await kubelet.remove([privileged], 30);
      await kubelet.start(privileged);
      await expect.poll(() => inKeeper(look)).toMatch(seen);
      expect(await containers()).toBe(before);
      await expectShopAt(privileged.ip);
    });
  });
});

// Last, since Docker's firewall rules would be in Podman's way.
describe.skipIf(notIsolated)('docker-compose.yml on Docker, for a member of its group', () => {
  beforeAll(async () => {
    const archive = join(folder, 'images.tar');
    await podman.cli('save', '--multi-image-archive', `--output=${archive}`, IMAGES.berth, IMAGES.nats, IMAGES.etcd);
    await podman.close();
    engine = await startDocker([], { liveRestore: false });
    await engine.cli('load', `--input=${archive}`);
    vi.stubEnv('DOCKER_HOST', `unix://${engine.socket}`);
  });
  testCompose('docker');
});
