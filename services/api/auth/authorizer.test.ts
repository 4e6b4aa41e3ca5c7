import { expect, test, vi } from 'vitest';
import { LeaseService } from '../../../gen/berth/v1/lease_service_pb.ts';
import { PodService } from '../../../gen/berth/v1/pod_service_pb.ts';
import { allKinds, kinds } from '../../../libs/model/resources/kinds.ts';
import { ROLES } from '../../../libs/model/tenants/roles.ts';
import { cachesOver } from '../api.fixture.ts';
import { object, startTenants } from '../resources/tenancy/tenancy.fixture.ts';
import { access, WRITE_VERBS } from './access.ts';
import { createAuthorizer } from './authorizer.ts';
import { guardServer } from './guard.ts';

const ADMIN = { role: 'admin', subject: 'ann' };
const ACME = { role: 'tenant', subject: 'ann', scope: { tenant: 'acme', namespaces: [], roles: [] } };

/** Adds one service to a guard, and returns a function that calls it as `caller`. */
function serveGuarded(store, service, needs, handlers) {
  const add = vi.fn();
  const authenticate = async (token) => JSON.parse(token);
  const options = {
    ...createAuthorizer(store, cachesOver(store)),
    authenticate,
    audit: { record() {} },
    recheckMs: 10,
  };
  guardServer({ add }, options).add(service, needs, handlers);
  const [, authenticateCall, guarded] = add.mock.calls[0];
  return async (name, request, caller) =>
    guarded[name](request, {
      caller: await authenticateCall(JSON.stringify(caller)),
      signal: new AbortController().signal,
    });
}

test("an administrator costs no read of the store, and a tenant's batch one for each namespace", async () => {
  const { store } = await startTenants({ roles: ['addon-management'] });
  const [getObject, informer] = [vi.fn(store.getObject), vi.fn(cachesOver(store).informer)];
  const { authorizeAll } = createAuthorizer({ getObject }, { informer });
  const wanted = Array.from({ length: 500 }, (_, n) => access('create', 'addons', { namespace: 'a', name: `${n}` }));
  await authorizeAll(ADMIN, wanted);
  expect([getObject.mock.calls.length, informer.mock.calls.length]).toEqual([0, 0]);
  await authorizeAll(ACME, wanted);
  expect([getObject.mock.calls.length, informer.mock.calls.length]).toEqual([1, 1]);
});

test('only an administrator writes a status, or uses a resource that no rule names', async () => {
  const { store } = await startTenants({ roles: ROLES.slice(2) });
  const { authorize } = createAuthorizer(store);
  for (const resource of [...allKinds.map(({ collection }) => `${collection}/status`), 'pods/new', 'Pod', '*', '']) {
    for (const verb of WRITE_VERBS) {
      await authorize(ADMIN, verb, resource, 'a', 'x');
      for (const caller of [ACME, { role: 'viewer' }, { role: 'node' }, { role: 'join' }]) {
        await expect(authorize(caller, verb, resource, 'a', 'x')).rejects.toMatchObject({ code: 'PermissionDenied' });
      }
    }
  }
});

test('a missing namespace means the default one, except in a list or a watch', async () => {
  const { authorize } = createAuthorizer((await startTenants()).store);
  await authorize(ACME, 'list', 'pods');
  await expect(authorize(ACME, 'get', 'pods')).rejects.toThrow('reaches no namespace "default"');
});

test('a method is not served without its needs, and one that forgets to authorize gives no answer', async () => {
  const handlers = { acquireLease: () => ({}), releaseLease: () => ({}) };
  expect(() => serveGuarded({}, LeaseService, { acquireLease: 'anyUser' }, handlers)).toThrow(
    'ReleaseLease does not say',
  );
  const call = serveGuarded({}, LeaseService, { acquireLease: 'anyUser', releaseLease: 'checkedInside' }, handlers);
  await expect(call('releaseLease', {}, ADMIN)).rejects.toThrow('answered without authorizing');
});

test('an open stream ends when the namespace no longer grants a role that its handler asked for', async () => {
  const { store, admin } = await startTenants({ roles: ['exec-allow'] });
  const needs = Object.fromEntries(PodService.methods.map(({ localName }) => [localName, 'checkedInside']));
  async function* logs(_request, { caller, signal }) {
    await createAuthorizer(store, cachesOver(store)).authorize(caller, 'create', 'pods/exec', 'a', 'p');
    const aborted = new Promise((resolve) => signal.addEventListener('abort', resolve));
    yield {};
    await aborted;
  }
  const stream = await serveGuarded(store, PodService, needs, { logs })('logs', {}, ACME);
  await stream.next();
  await admin.apply([object(kinds.Namespace, 'a', { grant: { roles: [] } })]);
  await expect(stream.next()).rejects.toThrow('exec-allow, which namespace a does not grant');
});
