import { expect, test } from 'vitest';
import { SessionService } from '../../../gen/berth/v1/session_service_pb.ts';
import { WorkloadService } from '../../../gen/berth/v1/workload_service_pb.ts';
import { allKinds, kinds } from '../../../libs/model/resources/kinds.ts';
import { createClient } from '../../../libs/transport/rpc/client.ts';
import { object, startTenants } from '../resources/tenancy/tenancy.fixture.ts';
import { newToken, putCredential, readCredential } from './credentials.ts';

const denied = { code: 'PermissionDenied' };

test('a viewer reads each kind but Secrets, in every namespace, and writes none', async () => {
  const { admin, issueViewer } = await startTenants();
  await admin.apply([object(kinds.Secret, 'a/s'), object(kinds.ConfigMap, 'a/c'), object(kinds.ConfigMap, 'b/c')]);
  const viewer = await issueViewer();
  const isAllowed = (call) => call.then(() => true).catch((error) => error.code !== 'PermissionDenied');
  const allowedKinds = async (call) => {
    const results = await Promise.all(allKinds.map((kind) => isAllowed(call(kind))));
    return allKinds.filter((_, index) => results[index]).map(({ name }) => name);
  };
  const readable = allKinds.map(({ name }) => name).filter((name) => name !== 'Secret');

  expect(await allowedKinds((kind) => viewer.list(kind))).toEqual(readable);
  expect(await allowedKinds((kind) => viewer.get(kind, 's', 'a'))).toEqual(readable);
  expect(await allowedKinds((kind) => viewer.apply([object(kind, 'a/a')], { dryRun: true }))).toEqual([]);
  expect(await allowedKinds((kind) => viewer.delete(kind, 'a', { namespace: 'a' }))).toEqual([]);
  expect(await viewer.list(kinds.ConfigMap)).toHaveLength(2);
  for (const kind of ['Secret', 'secrets', 'SECRET']) {
    await expect(viewer.resources.watch({ kind })[Symbol.asyncIterator]().next()).rejects.toMatchObject(denied);
  }
  // The refusal tells neither whether the Secret exists nor whether a guess at its content was right.
  for (const key of ['a/s', 'a/missing']) {
    await expect(viewer.apply([object(kinds.Secret, key)], { dryRun: true })).rejects.toThrow('may not write secrets;');
  }
  const drain = createClient(WorkloadService, viewer.channel).drain({ node: 'n1', cordon: true, plan: true });
  await expect(drain).rejects.toMatchObject(denied);
});

test("a viewer's get, list and watch of an Operation leave out its input and its commands", async () => {
  const { admin, issueViewer } = await startTenants();
  const call = { name: 'file', data: { content: 'hunter2' } };
  const step = {
    name: 's',
    before: [{ exec: ['hunter2'] }],
    commands: [{ script: 'hunter2' }],
    after: [{ template: call }],
  };
  const spec = { nodeSelector: {}, input: 'hunter2', steps: [step, { name: 't', commands: [{ handler: call }] }] };
  await admin.apply([object(kinds.Operation, 'o', spec, { annotations: { copy: 'hunter2' } })]);
  async function readBy(client) {
    const { value } = await client.watch(kinds.Operation)[Symbol.asyncIterator]().next();
    const views = [value.changes[0].object, await client.get(kinds.Operation, 'o'), await client.list(kinds.Operation)];
    return views.map((each) => JSON.stringify(each).split('hunter2').length - 1);
  }
  expect(await readBy(await issueViewer())).toEqual([0, 0, 0]);
  expect(await readBy(admin)).toEqual([6, 6, 6]);
});

test('a viewer is told who sent a command to a node, but not the command', async () => {
  const { admin, issueViewer } = await startTenants();
  const message = 'ann sent to n1: run the script "login: hunter2"';
  await admin.apply([{ ...object(kinds.Event, 'sent'), reason: 'CommandSent', message }]);
  const viewer = await issueViewer();
  const seen = [await viewer.get(kinds.Event, 'sent'), ...(await viewer.list(kinds.Event))];
  expect(seen.map((event) => event.message)).toEqual(Array(2).fill('ann sent to n1: (hidden)'));
  expect((await admin.get(kinds.Event, 'sent')).message).toBe(message);
});

test("a viewer's session and sign-in link are a viewer's, and its watch ends with its token", async () => {
  const { tokens, issueViewer } = await startTenants();
  const viewer = await issueViewer();
  const sessions = createClient(SessionService, viewer.channel);
  const code = new URL((await sessions.createSignInLink({})).url).hash.replace('#code=', '');
  const { token } = await sessions.startSession({}, { token: code });
  await viewer.resources.list({ kind: 'Node' }, { token });
  await expect(viewer.resources.list({ kind: 'Secret' }, { token })).rejects.toMatchObject(denied);

  async function watchUntilCut() {
    for await (const { synced } of viewer.watch(kinds.Node)) if (synced) await tokens.revokeToken({ id: viewer.id });
  }
  await expect(watchUntilCut()).rejects.toThrow('revoked');
});

// Every release authenticates only the roles that it knows, so this is what keeps an older replica from admitting a viewer.
test('a viewer is stored under a role of its own, and a role that is not known is refused', async () => {
  const { store, tokens, admin, issueViewer } = await startTenants();
  const { id } = await issueViewer();
  expect([id.split('/')[0], (await readCredential(store, id)).credential.role]).toEqual(['viewer', 'viewer']);
  const token = newToken('auditor/1');
  await store.write([putCredential(token, { role: 'auditor', subject: 'ann' })]);
  await expect(admin.resources.list({ kind: 'Pod' }, { token })).rejects.toMatchObject({ code: 'Unauthenticated' });
  const notViewer = tokens.createToken({ subject: 'ann', access: { case: 'viewer', value: false } });
  await expect(notViewer).rejects.toMatchObject({ code: 'InvalidArgument' });
});
