import { create } from '@bufbuild/protobuf';
import { expect, onTestFinished, test, vi } from 'vitest';
import { AppService } from '../../../gen/berth/v1/app_service_pb.ts';
import { AuditService } from '../../../gen/berth/v1/audit_service_pb.ts';
import { OperationService } from '../../../gen/berth/v1/operation_service_pb.ts';
import { WorkloadService } from '../../../gen/berth/v1/workload_service_pb.ts';
import { BerthError } from '../../../libs/basics/errors/berth-error.ts';
import { type BerthClient, connect } from '../../../libs/client/berth/client.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { createClient } from '../../../libs/transport/rpc/client.ts';
import type { Store } from '../../../libs/transport/store/store.ts';
import { formatJoinToken } from '../../../libs/transport/trust/join-token.ts';
import { closing, startTestServices, testLog } from '../../../test/support/services.ts';
import { configMap } from '../api.fixture.ts';
import { newToken } from '../auth/credentials.ts';
import { object, startTenants } from '../resources/tenancy/tenancy.fixture.ts';
import { createAuditLog } from './audit-log.ts';
import { REFUSALS_PER_SOURCE } from './refusal-limit.ts';
import { createCallAuditor } from './rpc-auditor.ts';
import { SEGMENT_BYTES, storedEntries } from './segments.ts';

async function readLog({ channel }: BerthClient, request = {}) {
  const found = [];
  for await (const { entries } of createClient(AuditService, channel).readAuditLog(request)) found.push(...entries);
  return found;
}

async function stored(store: Store) {
  const found = [];
  for await (const entries of storedEntries(store)) found.push(...entries);
  return found;
}

const event = (name: string, rest = {}) => ({
  atMs: Date.now(),
  actor: undefined,
  source: '127.0.0.1',
  action: 'test',
  objects: [name],
  outcome: 'Ok',
  ...rest,
});

test('changes, reads of Secrets and refusals are recorded, over gRPC and JSON, with no secret', async () => {
  const { admin, acme, api, tokens, store } = await startTenants();
  const apps = createClient(AppService, admin.channel);
  const secret = (name: string) =>
    create(kinds.Secret.schema, { metadata: { name, namespace: 'a' }, stringData: { key: 'hunter2' } });
  const setUp = (await readLog(admin)).length;

  await acme.apply([secret('db'), object(kinds.App, 'a/shop', {})]);
  await acme.get(kinds.Secret, 'db', 'a');
  await acme.list(kinds.ConfigMap);
  await admin.list(kinds.Secret);
  await expect(acme.apply([secret('NOT A NAME')])).rejects.toThrow();
  await expect(acme.list(kinds.Pod, { namespace: 'b' })).rejects.toThrow();
  await expect(readLog(acme)).rejects.toThrow("administrator's token");
  await apps.setConfig({ namespace: 'a', app: 'shop', set: [{ name: 'KEY', value: 'hunter2' }] });
  const { url } = await apps
    .locateApp({ namespace: 'a', app: 'shop' })
    .then(({ gitUrl }) => ({ url: new URL(gitUrl).origin }));
  for (const token of [acme.token, `${acme.token}x`]) {
    await fetch(`${url}/berth.v1.ResourceService/Delete`, {
      method: 'POST',
      headers: { authorization: `Bearer ${token}`, 'content-type': 'application/json' },
      body: JSON.stringify({ names: [{ kind: 'secret', namespace: 'a', name: 'db' }] }),
    });
  }
  await admin.get(kinds.Secret, acme.token).catch(() => {});
  await tokens.revokeToken({ id: acme.id });
  const revoked = closing(await connect({ address: api.address, token: acme.token }));
  await expect(revoked.list(kinds.Pod)).rejects.toThrow('revoked');

  const entries = (await readLog(admin)).slice(setUp);
  expect(
    entries.map((each) => [each.subject, each.role, each.action, each.outcome, ...each.objects].join(' ')),
  ).toEqual([
    'someone tenant ResourceService.Apply Ok Secret/a/db App/a/shop',
    'someone tenant ResourceService.Get Ok Secret/a/db',
    'admin admin ResourceService.List Ok Secret/*/*',
    'someone tenant ResourceService.Apply InvalidArgument Secret/a/NOT A NAME',
    'someone tenant ResourceService.List PermissionDenied Pod/b/*',
    'someone tenant AuditService.ReadAuditLog PermissionDenied',
    'admin admin AppService.SetConfig Ok App/a/shop',
    'someone tenant ResourceService.Delete Ok Secret/a/db',
    '  ResourceService.Delete Unauthenticated',
    `admin admin ResourceService.Get NotFound Secret/default/${acme.id}:…`,
    `admin admin TokenService.RevokeToken Ok Token/${acme.id}`,
    '  ProofService.Prove Unauthenticated',
  ]);
  expect(new Set(entries.map(({ source }) => source))).toEqual(new Set(['127.0.0.1']));
  const everything = JSON.stringify(await stored(store));
  for (const hidden of ['hunter2', acme.token.split(':')[1]]) expect(everything).not.toContain(hidden);

  expect(await readLog(admin, { subject: 'someone', onlyRefused: true })).toHaveLength(2);
  expect(await readLog(admin, { search: 'secret/A/DB', limit: 1 })).toMatchObject([
    { action: 'ResourceService.Delete' },
  ]);
  await admin.apply(Array.from({ length: 90 }, (_, index) => configMap(`many-${index}`)));
  expect((await readLog(admin, { search: 'many-' })).flatMap(({ objects }) => objects)).toHaveLength(90);
});

test('replicas share one bound, and what is rotated out is the oldest', async () => {
  const { store } = await startTestServices();
  const [busy, quiet] = [0, 1].map(() => closing(createAuditLog({ store, log: testLog, maxBytes: 8 * SEGMENT_BYTES })));
  quiet.record(event('old'));
  await quiet.flush();
  for (let index = 0; index < 600; index++) busy.record(event(`${index}`, { detail: 'x'.repeat(300) }));
  await busy.flush();
  quiet.record(event('new'));
  await quiet.flush();

  const { entries: segments } = await store.list({ collection: 'audit', prefix: 'segment/' });
  expect(segments).toHaveLength(8);
  expect(Math.max(...segments.map(({ value }) => value.length))).toBeLessThanOrEqual(SEGMENT_BYTES);
  const names = (await stored(store)).map(({ objects }) => objects[0]);
  const kept = names.length - 1;
  expect(kept).toBeGreaterThan(250);
  expect(names).toEqual([...Array.from({ length: kept }, (_, index) => `${600 - kept + index}`), 'new']);
});

test('a write of unknown outcome loses and repeats nothing, and what is never stored is logged', async () => {
  const { store } = await startTestServices();
  let fault: 'lands' | 'full' | undefined = 'lands';
  const write: Store['write'] = async (transaction) => {
    const revision = fault === 'full' ? 0n : await store.write(transaction);
    if (fault) throw new BerthError('Unavailable', 'no answer');
    return revision;
  };
  const logged = [];
  const log = Object.assign(testLog.child({}), { warn: ({ audit }) => logged.push(...audit.objects) });
  const audit = createAuditLog({ store: { ...store, write }, log, maxBytes: 2 ** 20 });
  for (const [name, next] of [
    ['first', undefined],
    ['second', 'full'],
    ['third', 'full'],
  ] as const) {
    audit.record(event(name));
    await audit.flush();
    fault = next;
  }
  await audit.close();
  expect([(await stored(store)).flatMap(({ objects }) => objects), logged]).toEqual([['first', 'second'], ['third']]);
});

test("a flood of refusals is counted, and does not hide another address's", async () => {
  const { store } = await startTestServices();
  const audit = createAuditLog({ store, log: testLog, maxBytes: 2 ** 20 });
  for (let index = 0; index < 1_000; index++) audit.record(event('flood', { outcome: 'Unauthenticated' }));
  audit.record(event('other', { outcome: 'Unauthenticated', source: '127.0.0.2' }));
  await audit.close();
  expect((await stored(store)).map(({ objects, detail }) => objects[0] ?? detail)).toEqual([
    ...Array(REFUSALS_PER_SOURCE).fill('flood'),
    'other',
    '990 more refusals were not recorded',
  ]);
});

test('a join token that is given as a name is not kept', async () => {
  const { store } = await startTestServices();
  const audit = createAuditLog({ store, log: testLog, maxBytes: 2 ** 20 });
  const token = formatJoinToken({ addresses: 'a:1', fingerprint: 'ab'.repeat(32), bearer: newToken('join/1') });
  audit.record(event(`Token/${token}`));
  await audit.close();
  expect(await stored(store)).toMatchObject([{ objects: [`Token/berth1.…${token.slice(-9)}`] }]);
});

test("following a step's log is one entry in ten minutes for each reader and step", async () => {
  const { store } = await startTestServices();
  const audit = createAuditLog({ store, log: testLog, maxBytes: 2 ** 20 });
  const auditor = createCallAuditor({ audit, authenticate: vi.fn() });
  const handler = auditor.handler(OperationService.method.readStepLog, () => ({}));
  const read = (subject: string, step: string, offset = 0) =>
    handler({ operation: 'o', node: 'n', step, offset }, { caller: { role: 'admin', subject, tokenId: subject } });
  for (let offset = 0; offset < 5; offset++) await read('ann', 'one', offset);
  await read('bob', 'one');
  await read('ann', 'two');
  const later = vi.spyOn(performance, 'now').mockReturnValue(performance.now() + 601_000);
  onTestFinished(() => later.mockRestore());
  await read('ann', 'one');
  later.mockRestore();
  await audit.close();
  expect((await stored(store)).map(({ subject, detail }) => `${subject} ${detail}`)).toEqual([
    'ann step one',
    'bob step one',
    'ann step two',
    'ann step one',
  ]);
});

test('a drain that also asks for its plan is recorded, and only a dry run is not', async () => {
  const { store } = await startTestServices();
  const audit = createAuditLog({ store, log: testLog, maxBytes: 2 ** 20 });
  const drain = createCallAuditor({ audit, authenticate: vi.fn() }).handler(WorkloadService.method.drain, () => ({}));
  const context = { caller: { role: 'admin', subject: 'ann', tokenId: 'admin/1' } };
  await drain({ node: 'previewed', plan: true, dryRun: true }, context);
  await drain({ node: 'drained', plan: true, cordon: true }, context);
  await audit.close();
  expect((await stored(store)).flatMap(({ objects }) => objects)).toEqual(['Node/drained']);
});
