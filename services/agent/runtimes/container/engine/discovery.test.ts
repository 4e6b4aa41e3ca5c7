import { once } from 'node:events';
import { mkdir, writeFile } from 'node:fs/promises';
import { createServer } from 'node:http';
import { release } from 'node:os';
import { dirname, join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { temporaryFolder } from '../../../../../test/support/services.ts';
import { findEngine } from './discovery.ts';

const DOCKER = { Version: '27.1.0', Arch: 'arm64', KernelVersion: '6.10.0-linuxkit' };
const PODMAN = { Version: '4.3.1' };

/** A made-up machine: every path that discovery tries is inside one temporary folder. */
async function machine() {
  const root = await temporaryFolder();
  return {
    root,
    find: (setting = 'auto', more = {}) =>
      findEngine(setting, { HOME: root, XDG_RUNTIME_DIR: join(root, 'x'), ...more }, root),
    async serve(path: string, reply: unknown) {
      const socket = join(root, path);
      await mkdir(dirname(socket), { recursive: true });
      const server = createServer((_request, response) =>
        response
          .writeHead(200, reply === PODMAN ? { 'Libpod-Api-Version': PODMAN.Version } : {})
          .end(JSON.stringify(reply)),
      );
      await once(server.listen(socket), 'listening');
      onTestFinished(() => void server.close());
      return socket;
    },
  };
}

test.each([
  ['Docker', 'var/run/docker.sock', DOCKER, 'docker'],
  ['Docker Desktop on macOS', '.docker/run/docker.sock', DOCKER, 'docker'],
  ['Docker Desktop on Linux', '.docker/desktop/docker.sock', DOCKER, 'docker'],
  ['Podman', 'run/podman/podman.sock', PODMAN, 'podman'],
  ['rootless Podman', 'x/podman/podman.sock', PODMAN, 'podman'],
])('%s is found', async (_name, path, reply, product) => {
  const { serve, find } = await machine();
  const socket = await serve(path, reply);
  expect((await find()).engine).toMatchObject({ socket, product, version: reply.Version });
});

test('an engine in a virtual machine is told from one on this kernel', async () => {
  const { serve, find } = await machine();
  expect((await find(await serve('a.sock', DOCKER))).engine).toMatchObject({
    architecture: 'arm64',
    sharesKernel: false,
  });
  const local = await find(await serve('b.sock', { ...DOCKER, KernelVersion: release() }));
  expect(local.engine?.sharesKernel).toBe(process.platform === 'linux');
});

test.skipIf(process.platform !== 'linux')(
  'a desktop engine on WSL 2 is not local, though it has this kernel',
  async () => {
    const { serve, find } = await machine();
    const desktop = { ...DOCKER, KernelVersion: release(), OperatingSystem: 'Docker Desktop' };
    const { engine } = await find(await serve('a.sock', desktop));
    expect(engine).toMatchObject({ sharesKernel: false, runsHostPrograms: true });
    const podman = await find(await serve('wsl/podman-sockets/podman-machine-default/podman-root.sock', PODMAN));
    expect(podman.engine).toMatchObject({ sharesKernel: false });
  },
);

test('a machine without an engine has none, and no complaint', async () => {
  expect(await (await machine()).find()).toEqual({ engine: undefined, problems: [] });
});

test('the setting wins over DOCKER_HOST, and DOCKER_HOST over the usual places', async () => {
  const { serve, find } = await machine();
  await serve('var/run/docker.sock', DOCKER);
  const [variable, setting] = [await serve('a.sock', DOCKER), await serve('b.sock', DOCKER)];
  const environment = { DOCKER_HOST: `unix://${variable}` };
  expect((await find('auto', environment)).engine?.socket).toBe(variable);
  expect((await find(setting, environment)).engine?.socket).toBe(setting);
  expect((await find('off', environment)).engine).toBeUndefined();
});

test('a dead socket is reported only if no engine is found after it', async () => {
  const { root, serve, find } = await machine();
  await mkdir(join(root, 'x'));
  await writeFile(join(root, 'x/docker.sock'), '');
  expect((await find()).problems).toEqual([expect.stringContaining('x/docker.sock')]);
  const socket = await serve('x/podman/podman.sock', PODMAN);
  expect(await find()).toMatchObject({ engine: { socket }, problems: [] });
});

test('an engine that was named and cannot be used is refused with the reason', async () => {
  const { root, serve, find } = await machine();
  await expect(find(join(root, 'missing.sock'))).rejects.toThrow(/missing.sock.*ENOENT/);
  await expect(find(await serve('other.sock', 'hello'))).rejects.toThrow('does not speak the Docker API');
  await expect(find('tcp://engine.invalid:2375')).rejects.toThrow('only a unix socket');
});
