import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { Etcd3 } from 'etcd3';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { createAuthority, issueCertificate, type KeyPair } from '../../../../libs/transport/trust/authority.ts';
import { createKeys } from '../../../../libs/transport/trust/keys.ts';
import { freePort } from '../../../../test/support/ports.ts';
import { lacks, startServer } from '../../../../test/support/servers.ts';
import { closing, createTestContext, temporaryFolder, testKeys, testLog } from '../../../../test/support/services.ts';
import { KEY_CHECK } from '../../contract.fixture.ts';
import { openHead } from '../../leases/head.ts';
import type { StoreSettings } from '../../settings.ts';
import { accessFor } from '../access.ts';
import type { Backend } from '../backend.ts';
import { diagnoseStore, meterBackend } from '../metered.ts';
import { openBackend } from '../open.ts';
import { connectEtcd } from './connection.ts';
import { behindStrictEtcd } from './strict-etcd.fixture.ts';

const DAY_MS = 86_400_000;
const key = Buffer.from('/berth/head');

const open = async (settings: StoreSettings) => closing(await openBackend(settings, await createTestContext()));
const adminOf = (url: string) => closing(new Etcd3({ hosts: url.replace('etcd:', 'http:') }));

async function write(backend: Backend, bytes = 1): Promise<boolean> {
  const writes = new Map([['things/a', Buffer.alloc(bytes)]]);
  return backend.commit(await backend.readHead(), Buffer.from(`${Math.random()}`), writes);
}

async function fill(backend: Backend): Promise<never> {
  for (;;) await write(backend, 500_000);
}

async function filesFrom(authority: KeyPair, name = '127.0.0.1') {
  const folder = await temporaryFolder();
  const pair = await issueCertificate(authority, { commonName: 'test', names: [name], lifetimeMs: DAY_MS });
  const files = { storeCa: join(folder, 'ca'), storeCert: join(folder, 'cert'), storeKey: join(folder, 'key') };
  await writeFile(files.storeCa, `\uFEFF${authority.certificate.replaceAll('\n', '\r\n')}`);
  await writeFile(files.storeCert, pair.certificate);
  await writeFile(files.storeKey, pair.key);
  await writeFile(`${files.storeCa}.plain`, authority.certificate);
  return files;
}

async function startSecureEtcd(authority: KeyPair, name?: string): Promise<string> {
  const [port, files] = [await freePort(), await filesFrom(authority, name)];
  const args = [
    `--listen-client-urls=https://127.0.0.1:${port}`,
    `--cert-file=${files.storeCert}`,
    `--key-file=${files.storeKey}`,
    `--trusted-ca-file=${files.storeCa}.plain`,
    '--client-cert-auth',
  ];
  return closing(await startServer('etcd', { port, args })).url.replace('etcd:', 'etcds:');
}

test.for<[Partial<StoreSettings>, string]>([
  [{ store: 'redis://a:1' }, 'a store address looks like'],
  [{ store: 'etcd://me:word@a:1' }, '--store-user'],
  [{ storeCert: 'a' }, 'go together'],
  [{ storeUser: 'a' }, 'go together'],
  [{ store: 'etcd://127.0.0.1:1', storeCa: 'a' }, 'write etcds://'],
  [{ storeCa: '/no/such' }, '--store-ca: there is no file /no/such'],
  [{ storeCa: 'package.json' }, 'is not in PEM'],
])('%j is refused before anything is dialled', async ([settings, message]) => {
  await expect(open({ store: 'etcds://127.0.0.1:1', ...settings })).rejects.toThrow(message);
});

test('the certificate that storage issues itself is replaced long before it ends', async () => {
  const { identity } = accessFor({ store: 'etcds://127.0.0.1:1' }, await testKeys);
  const first = await identity?.();
  expect(await identity?.()).toEqual(first);
  vi.useFakeTimers({ toFake: ['Date'], now: Date.now() + 2 * DAY_MS });
  onTestFinished(() => void vi.useRealTimers());
  expect((await identity?.())?.certificate).not.toBe(first?.certificate);
});

test('every call to members that are down tries them all, and fails with the real reason', async () => {
  const store = `etcd://127.0.0.1:${await freePort()},127.0.0.1:${await freePort()}`;
  const { ask } = closing(await connectEtcd(accessFor({ store }, await testKeys), testLog));
  for (let round = 0; round < 3; round++) {
    const asked = new Set<Etcd3>();
    const answer = ask((member) => {
      asked.add(member);
      return member.kv.range({ key });
    });
    await expect(answer).rejects.toThrow('ECONNREFUSED');
    expect(asked.size).toBe(2);
  }
});

describe.skipIf(await lacks('etcd'))('etcd', () => {
  test("over TLS each end must show a certificate of the cluster's authority", async () => {
    const store = await startSecureEtcd((await testKeys).authority);
    const warn = vi.spyOn(process, 'emitWarning');
    onTestFinished(() => warn.mockRestore());
    expect(await write(await open({ store }))).toBe(true);
    expect(warn).not.toHaveBeenCalled();
    const { storeCa, ...strangersPair } = await filesFrom(await createAuthority());
    await expect(open({ store, storeCa })).rejects.toThrow(/cannot reach etcd.*certificate/s);
    await expect(open({ store, ...strangersPair })).rejects.toThrow('cannot reach etcd');
  });

  test('the certificate must be for the IP address that was dialled', async () => {
    const store = await startSecureEtcd((await testKeys).authority, 'etcd.invalid');
    await expect(open({ store })).rejects.toThrow("IP: 127.0.0.1 is not in the cert's list");
  });

  test("the user's own certificate files are used, and read again when they change", async () => {
    const authority = await createAuthority();
    const store = await startSecureEtcd(authority);
    const [good, bad] = [await filesFrom(authority), await filesFrom(await createAuthority())];
    await expect(open({ store, ...good, storeKey: bad.storeKey })).rejects.toThrow('is not the key of');

    const access = accessFor({ store, ...bad, storeCa: good.storeCa }, await createKeys());
    const { client } = closing(await connectEtcd(access, testLog, 200));
    await expect(client().kv.range({ key })).rejects.toThrow();
    const renewed = await issueCertificate(authority, { commonName: 'new', names: ['new'], lifetimeMs: DAY_MS });
    await writeFile(bad.storeCert, renewed.certificate);
    await writeFile(bad.storeKey, renewed.key);
    await expect.poll(async () => (await client().kv.range({ key })).count).toBe('0');
  });

  test('a user who may write only under the prefix is enough, and a wrong password is named', async () => {
    const { url: store } = closing(await startServer('etcd', { args: ['--bcrypt-cost=4'] }));
    const admin = adminOf(store);
    await (await admin.user('root').create('root word')).addRole(await admin.role('root').create());
    const role = await admin.role('berth').create();
    await role.grant({ permission: 'Readwrite', range: admin.range({ prefix: '/berth/' }) });
    await (await admin.user('berth').create('a word')).addRole(role);
    await admin.auth.authEnable();
    expect(await write(await open({ store, storeUser: 'berth', storePassword: 'a word' }))).toBe(true);
    await expect(open({ store, storeUser: 'berth', storePassword: 'guess' })).rejects.toThrow('check --store-user');
    await expect(open({ store })).rejects.toThrow('check --store-user');
  });

  test('history is discarded as it grows', async () => {
    const { url: store } = closing(await startServer('etcd'));
    const backend = await open({ store });
    for (let count = 0; count < 33; count++) await write(backend, 2 ** 20);
    const admin = adminOf(store);
    await expect.poll(() => admin.kv.range({ key, revision: 2 }).catch(String)).toContain('has been compacted');
  });

  test("a full etcd is emptied of history without a hand, but not while it holds someone else's keys", async () => {
    const { url: store } = closing(await startServer('etcd', { args: [`--quota-backend-bytes=${4 * 2 ** 20}`] }));
    const [backend, admin] = [await open({ store }), adminOf(store)];
    await admin.put('/registry/theirs').value('1');
    await expect(fill(backend)).rejects.toThrow(/is full; run "etcdctl compact"/);
    expect(await backend.isFull()).toBe(true);
    expect((await admin.kv.range({ key, revision: 3 })).count).toBe('1');

    await admin.delete().key('/registry/theirs');
    await expect(write(backend)).rejects.toThrow('is full; Berth is discarding its history');
    await expect.poll(() => write(backend).catch(String)).toBe(true);
    expect(Number((await admin.maintenance.status()).dbSize)).toBeLessThan(2 * 2 ** 20);
    expect(await backend.isFull()).toBe(false);
  });

  test('a user who may not compact is refused at the start, unless someone else is known to', async () => {
    const { url } = closing(await startServer('etcd'));
    const [{ url: store }, admin] = [await behindStrictEtcd(url), adminOf(url)];
    const refusal = /does not let Berth's user compact it.*root role.*--store-compaction never/;
    await expect(open({ store })).rejects.toThrow(refusal);
    await expect(open({ store, storeCompaction: 'always' })).rejects.toThrow(refusal);
    expect(await write(await open({ store, storeCompaction: 'never' }))).toBe(true);

    const { header } = await admin.put('/registry/theirs').value('1');
    await expect(open({ store })).rejects.toThrow(refusal);
    await admin.kv.compact({ revision: header.revision });
    expect(await write(await open({ store }))).toBe(true);
  });

  test('with such a user a standby takes over, and waits only while etcd is full', async () => {
    const { url } = closing(await startServer('etcd', { args: [`--quota-backend-bytes=${4 * 2 ** 20}`] }));
    const settings = { store: (await behindStrictEtcd(url)).url, storeCompaction: 'never' } as const;
    const [leader, standby] = [await open(settings), await open(settings)];
    await (await openHead(leader, 100, KEY_CHECK)).leases.acquireLease({ holder: 'a/1' });
    const { leases } = await openHead(standby, 100, KEY_CHECK);
    await expect.poll(async () => (await leases.acquireLease({ holder: 'b/1' })).acquired).toBe(true);
    await expect(fill(leader)).rejects.toThrow('is full; run "etcdctl compact"');
    expect(await standby.isFull()).toBe(true);
  });

  test('doctor tells of an etcd that stops letting Berth compact, and of one that nobody compacts', async () => {
    const { url } = closing(await startServer('etcd'));
    const relay = Object.assign(await behindStrictEtcd(url), { isStrict: false });
    const [denied, trusting] = [await open({ store: relay.url }), await open({ store: url, storeCompaction: 'never' })];
    relay.isStrict = true;
    async function findingsAfterUse(backend: Backend) {
      for (let count = 0; count < 8; count++) await write(backend, 2 ** 20);
      return diagnoseStore(meterBackend(backend)).map(({ message }) => message.split(',')[0]);
    }
    await expect.poll(() => findingsAfterUse(denied)).toEqual(["etcd does not let Berth's user compact it"]);

    for (let round = 0; round < 5; round++) expect(await findingsAfterUse(trusting)).toEqual([]);
    const realNow = performance.now.bind(performance);
    const clock = vi.spyOn(performance, 'now').mockImplementation(() => realNow() + DAY_MS);
    onTestFinished(() => clock.mockRestore());
    await expect.poll(() => findingsAfterUse(trusting)).toEqual(['nothing has compacted etcd for a day']);
  });
});
