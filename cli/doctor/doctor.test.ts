import { chmod, writeFile } from 'node:fs/promises';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { homeFiles } from '../../libs/basics/process/home.ts';
import type { DoctorFinding } from '../../libs/transport/service/doctor-findings.ts';
import { createKeys } from '../../libs/transport/trust/keys.ts';
import { start as startApi } from '../../services/api/main.ts';
import { settings } from '../../services/api/settings.ts';
import { listening } from '../../services/router/router.fixture.ts';
import { freePort } from '../../test/support/ports.ts';
import { closing, settingsWith, startTestServices, temporaryFolder } from '../../test/support/services.ts';
import { testIdentity } from '../../test/support/tls.ts';
import { checkCluster } from './cluster.ts';
import { checkEngine, checkHome, checkNode, checkPorts, checkPrograms, spaceFinding } from './machine.ts';

const lines = (findings: readonly DoctorFinding[]) =>
  findings.map(({ status, check, message }) => `${status} ${check}: ${message}`).join('\n');

async function clusterAt(home: string, variables = {}, timeoutMs = 20_000) {
  for (const [name, value] of Object.entries<string>({ BERTH_HOME: home, ...variables })) vi.stubEnv(name, value);
  return lines((await checkCluster(home, timeoutMs)).findings);
}

beforeEach(() => {
  for (const name of Object.keys(process.env)) if (name.startsWith('BERTH_')) vi.stubEnv(name, undefined);
});
afterEach(() => void vi.unstubAllEnvs());

test("this machine's faults are named with their fix", async () => {
  const home = await temporaryFolder();
  expect(lines([...(await checkHome(home)), ...(await checkHome(join(home, 'new')))])).toMatch(/^ok .*\nok /);
  await writeFile(homeFiles.keys(home), '');
  await Promise.all([chmod(home, 0o755), chmod(homeFiles.keys(home), 0o644)]);
  expect(await checkHome(home)).toMatchObject([
    { status: 'warning', fix: `chmod 700 ${home}` },
    { status: 'failure', fix: `chmod 600 ${homeFiles.keys(home)}` },
  ]);
  expect(lines(await checkHome(join(homeFiles.keys(home), 'home')))).toMatch(/^failure .* is not a folder/);

  const { port } = await listening(createServer());
  expect(lines(await checkPorts([0, port]))).toMatch(new RegExp(`^failure .*:${port}: another program`));
  expect([checkNode('18.20.1').status, checkNode('22.1.0').status]).toEqual(['failure', 'ok']);
  expect([0.05, 3, 50].map((gib) => spaceFinding(home, gib * 2 ** 30, 100 * 2 ** 30).status)).toEqual([
    'failure',
    'warning',
    'ok',
  ]);
  expect((await checkEngine(join(home, 'engine.sock'), {})).status).toBe('failure');
});

test('a missing program is a note, and a broken one a warning', async () => {
  const folder = await temporaryFolder();
  await writeFile(join(folder, 'etcd'), '#!/bin/sh\necho "bad ELF" >&2; exit 1', { mode: 0o755 });
  const found = lines(await checkPrograms({ PATH: folder }));
  expect(found).toContain('note git: not installed');
  expect(found).toContain('warning etcd: it does not run: bad ELF');
});

test('no cluster is a note; one that is down, or silent, is a failure', async () => {
  const home = await temporaryFolder();
  expect(await clusterAt(home)).toBe('note api: no cluster is set up here');
  const at = (port: number) => ({ BERTH_ADDRESS: `127.0.0.1:${port}`, BERTH_TOKEN: 'a:b' });
  expect(await clusterAt(home, at(await freePort()))).toMatch(/^failure api: .* nothing listens there/);
  expect(await clusterAt(home, at((await listening(createServer())).port), 100)).toMatch(/^failure api: .* in time/);
});

test('missing leaders, a wrong token and a wrong authority are told apart', async () => {
  const { context } = await startTestServices({ identity: await testIdentity() });
  await closing(await startApi(context, settingsWith(settings, { port: '0' }))).ready();
  const found = await clusterAt(context.home);
  expect(found).toMatch(/^ok api: .* over TLS\nok token: admin/);
  expect(found).toContain('ok store: takes writes');
  expect(found).toContain('failure leaders: scheduler-offer has no leader');
  expect(found).not.toContain('storage has no leader');
  expect(await clusterAt(context.home, { BERTH_TOKEN: 'a:b' })).toMatch(/^failure token: the token is wrong/);
  const stranger = (await createKeys()).authority.certificate;
  expect(await clusterAt(context.home, { BERTH_CA: stranger })).toMatch(/^failure tls: /);
});
