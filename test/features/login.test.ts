import { readFile, stat, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { saveContext, useContext } from '../../libs/client/berth/contexts.ts';
import { findCluster } from '../../libs/client/berth/find-cluster.ts';
import { fingerprintOf } from '../../libs/transport/trust/pinning.ts';
import { serverSaying, startCheckout } from '../support/apps.ts';
import { environmentFor, runBerth, useCluster } from '../support/cluster.ts';
import { expectRun } from '../support/outcomes.ts';
import { temporaryFolder } from '../support/services.ts';

const cluster = useCluster({ env: { BERTH_TLS: 'true', BERTH_STOP_DELAY: '0' } });

test('from a machine with nothing on it, a user logs in to a TLS cluster, and pushes and uploads an app', async () => {
  const { address, token, ca = '' } = await findCluster({ home: cluster().home });
  const home = await temporaryFolder();
  const env = environmentFor(home);
  const login = (input: string, ...args: string[]) =>
    runBerth(env, ['login', address, '--name', 'prod', ...args], input);

  const [unconfirmed, refused] = await Promise.all([login(token), login('admin/a:b', '--ca', fingerprintOf(ca))]);
  expect(unconfirmed).toMatchObject({ code: 1, stderr: expect.stringContaining(`shows the CA ${fingerprintOf(ca)}`) });
  expect(refused).toMatchObject({ code: 1, stderr: expect.stringContaining('token') });
  await expect(stat(join(home, 'contexts'))).rejects.toThrow('ENOENT');
  expect(await login(`\uFEFF${token}\r\n`, '--ca', fingerprintOf(ca))).toMatchObject({ code: 0, stderr: '' });

  const here = await startCheckout({ home, env });
  await expectRun(here.berth('app', 'create', 'hello'), 0);
  expect(await readFile(join(here.folder, '.git', 'config'), 'utf8')).not.toContain(token);
  // The remote keeps to its own cluster, whichever is current.
  await saveContext(home, 'other', { address: '127.0.0.1:1', token: 'for another cluster' });
  await useContext(home, 'other');
  const files = { 'package.json': '{}', Procfile: 'web: node a.cjs', 'a.cjs': serverSaying('pushed') };
  await expectRun(here.push(files), 0, 'Deployed v1', 'To https://');
  expect((await cluster().fetch('hello-default.localhost')).body).toContain('pushed');

  await writeFile(join(here.folder, 'a.cjs'), serverSaying('uploaded'));
  await expectRun(here.berth('--context', 'prod', 'app', 'deploy'), 0, 'Deployed v2');
});
