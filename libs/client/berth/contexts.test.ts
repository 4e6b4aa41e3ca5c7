import { stat, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { afterEach, expect, test, vi } from 'vitest';
import { temporaryFolder, testKeys } from '../../../test/support/services.ts';
import { homeFiles } from '../../basics/process/home.ts';
import { createAuthority } from '../../transport/trust/authority.ts';
import { currentContext, deleteContext, readContext, saveContext, savedContexts, useContext } from './contexts.ts';
import { type ClusterChoice, findCluster, findClusterWithoutContexts } from './find-cluster.ts';

const ca = (await testKeys).authority.certificate;

afterEach(() => void vi.unstubAllEnvs());

/** A cluster runs in it, and it has the contexts "prod", which is current, and "test". */
async function furnishedHome(variables: Record<string, string> = {}): Promise<string> {
  for (const name of ['ADDRESS', 'TOKEN', 'CA', 'CONTEXT']) vi.stubEnv(`BERTH_${name}`, variables[name] ?? '');
  const home = await temporaryFolder();
  await writeFile(homeFiles.address(home), '127.0.0.1:1\n');
  await writeFile(homeFiles.adminToken(home), 'admin\n');
  for (const name of ['prod', 'test']) await saveContext(home, name, { address: `${name}:1`, token: name, ca });
  await useContext(home, 'prod');
  return home;
}

test.each<[ClusterChoice, Record<string, string>, string]>([
  [{}, {}, 'prod:1 prod'],
  [{}, { TOKEN: 'mine' }, 'prod:1 mine'],
  [{}, { CONTEXT: 'test' }, 'test:1 test'],
  [{}, { CONTEXT: 'local' }, '127.0.0.1:1 admin'],
  [{}, { CONTEXT: 'test', ADDRESS: '127.0.0.1:2' }, '127.0.0.1:2 admin'],
  [{}, { ADDRESS: '127.0.0.1:2', TOKEN: 'mine', CA: ca }, 'tls://127.0.0.1:2 mine'],
  [{ context: 'test' }, { ADDRESS: '127.0.0.1:2', TOKEN: 'mine' }, 'test:1 test'],
  [{ context: 'local' }, { ADDRESS: '127.0.0.1:2', TOKEN: 'mine' }, '127.0.0.1:1 admin'],
  [{ address: '127.0.0.1:3' }, { ADDRESS: '127.0.0.1:2' }, '127.0.0.1:3 admin'],
])('precedence %#: %j', async (choice, variables, expected) => {
  const { address, token } = await findCluster({ ...choice, home: await furnishedHome(variables) });
  expect(`${address} ${token}`).toBe(expected);
});

test('an agent does not follow its user to another cluster', async () => {
  const home = await furnishedHome({ CONTEXT: 'test' });
  expect(await findClusterWithoutContexts(home)).toEqual({ address: '127.0.0.1:1', token: 'admin' });
});

test('a context that is missing is an error, and never some other cluster', async () => {
  await expect(findCluster({ home: await furnishedHome({ CONTEXT: 'gone' }) })).rejects.toThrow('no context gone');
});

test('an address beyond loopback needs a CA, which reads the same after an editor has saved it', async () => {
  const choice = { home: await furnishedHome(), address: 'api:1' };
  await expect(findCluster(choice)).rejects.toThrow('set BERTH_CA');
  await expect(findCluster({ ...choice, ca: homeFiles.address(choice.home) })).rejects.toThrow('not a PEM certificate');
  await writeFile(homeFiles.authority(choice.home), `\uFEFF${ca.replaceAll('\n', '\r\n\r\n')}`);
  expect((await findCluster(choice)).ca).toBe(ca);
});

test("the local administrator's token is not sent to a cluster with another CA", async () => {
  const choice = { home: await furnishedHome(), address: 'api:1', ca: (await createAuthority()).certificate };
  await writeFile(homeFiles.authority(choice.home), ca);
  await expect(findCluster(choice)).rejects.toThrow('set BERTH_TOKEN');
  expect((await findCluster({ ...choice, token: 'mine' })).token).toBe('mine');
  expect((await findCluster({ ...choice, ca })).token).toBe('admin');
});

test('contexts are private, and deleting the current one leaves the local cluster current', async () => {
  const home = await furnishedHome();
  expect((await stat(join(home, 'contexts', 'prod.json'))).mode & 0o777).toBe(0o600);
  await deleteContext(home, 'prod');
  expect([await savedContexts(home), await currentContext(home)]).toEqual([['test'], 'local']);
  await expect(useContext(home, 'prod')).rejects.toMatchObject({ code: 'NotFound' });
});

test.each(['', '../x', 'Prod', 'local'])('%j cannot name a context', async (name) => {
  const saving = saveContext(await temporaryFolder(), name, { address: 'a:1', token: 't' });
  await expect(saving).rejects.toMatchObject({ code: 'InvalidArgument' });
});

test.each([
  ['{"version":1,"token":"hush', /^\S+ is damaged; replace it with "berth login --name prod"$/],
  ['{"version":2}', /newer Berth/],
])('a context that cannot be read is refused without being quoted: %s', async (text, message) => {
  const home = await furnishedHome();
  await writeFile(join(home, 'contexts', 'prod.json'), text);
  await expect(readContext(home, 'prod')).rejects.toThrow(message);
});
