import { mkdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { temporaryFolder } from '../../test/support/services.ts';
import { enrol, type ServerRequest } from './enrol.ts';

/** A home folder, on a machine whose programs need only be found. */
async function newMachine() {
  const [home, programs] = [await temporaryFolder(), await temporaryFolder()];
  for (const name of ['nats-server', 'etcd']) await writeFile(join(programs, name), '', { mode: 0o755 });
  vi.stubEnv('PATH', programs);
  onTestFinished(() => void vi.unstubAllEnvs());
  const unset = { join: '', nodeName: '', nats: '', store: '', keys: '', restore: '', etcd: false, forceAlone: false };
  const start = (flags: Partial<ServerRequest> = {}) =>
    enrol({ ...unset, home, listen: '127.0.0.1', port: 0, ...flags });
  return { home, start };
}

test('a restart keeps the name, the ports and etcd, and ignores a token', async () => {
  const { start } = await newMachine();
  const first = (await start({ etcd: true, nodeName: 's1' })).state();
  expect(new Set(Object.values(first.ports).filter(Boolean)).size).toBe(5);
  expect((await start({ join: 'long since used' })).state()).toMatchObject(first);
});

test.each<[Partial<ServerRequest>, string]>([
  [{ listen: '127.0.0.2' }, 'known to etcd by --listen 127.0.0.1'],
  [{ nodeName: 's2' }, 'belongs to server s1'],
  [{ store: 'etcd://127.0.0.1:1' }, 'takes no --store'],
])('a member of etcd refuses %j', async (flags, reason) => {
  const { start } = await newMachine();
  await start({ etcd: true, nodeName: 's1' });
  await expect(start(flags)).rejects.toThrow(reason);
});

test('a home that has run on LMDB keeps its node, and takes etcd only with a backup', async () => {
  const { home, start } = await newMachine();
  for (const folder of ['storage', 'agent/node-1']) await mkdir(join(home, folder), { recursive: true });
  await (await start()).update({ standing: 'member' });
  await expect(start({ etcd: true })).rejects.toThrow('--restore FILE');
  expect((await start()).state()).toMatchObject({ name: 'node-1', ports: { etcd: 0, natsRoutes: 0 } });
  expect((await start({ etcd: true, restore: 'a.backup' })).state()).toMatchObject({ standing: 'founding' });
});

test("a home that uses the operator's own NATS and store supervises neither", async () => {
  const { start } = await newMachine();
  const { ports } = (await start({ nats: 'nats://127.0.0.1:1', store: 'etcd://127.0.0.1:1' })).state();
  expect(ports).toMatchObject({ nats: 0, natsRoutes: 0, etcd: 0, etcdPeers: 0 });
});

test('a damaged or newer server.json is refused', async () => {
  const { home, start } = await newMachine();
  for (const [text, reason] of [
    ['{"name":', 'is damaged'],
    ['{"format":2}', 'newer Berth'],
  ] as const) {
    await writeFile(join(home, 'server.json'), text);
    await expect(start()).rejects.toThrow(reason);
  }
});
