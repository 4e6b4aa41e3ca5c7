import { expect, onTestFinished, test, vi } from 'vitest';
import { startJsonApi } from '../transport/json/json.fixture.ts';

async function startSessions() {
  const api = await startJsonApi();
  const as = (token: string, method: string, body = {}) => api.call(method, body, { token });
  return {
    ...api,
    as,
    codeFor: async (token: string) => (await as(token, 'SessionService/CreateSignInLink')).url.split('#code=')[1],
    start: (token: string) => as(token, 'SessionService/StartSession'),
    statusOf: async (token: string) => (await as(token, 'TokenService/GetIdentity')).status,
  };
}

test('a link starts one session and does nothing else', async () => {
  const { as, codeFor, start, statusOf, adminToken } = await startSessions();
  const code = await codeFor(adminToken);
  expect(code).not.toContain(adminToken.split(':')[1]);
  expect(await statusOf(code)).toBe(401);
  expect((await as(code, 'SessionService/CreateSignInLink')).status).toBe(403);
  expect((await start(code.replace(/:.*/, ':guess'))).status).toBe(401);
  const rivals = await Promise.all([start(code), start(code), start(code)]);
  expect(rivals.map(({ status }) => status).sort()).toEqual([200, 401, 401]);
});

test("a session has its token's roles, cannot prolong itself, and ends with sign-out or with the token", async () => {
  const { as, codeFor, start, statusOf, acme, tokens } = await startSessions();
  const { token } = await start(await codeFor(acme.token));
  const { token: pasted } = await start(acme.token);
  expect(await as(token, 'TokenService/GetIdentity')).toMatchObject({
    info: { id: acme.id, scope: { tenant: 'acme' } },
  });
  expect((await as(token, 'ResourceService/List', { kind: 'Pod', namespace: 'a' })).status).toBe(200);
  expect((await as(token, 'ResourceService/List', { kind: 'Pod', namespace: 'b' })).status).toBe(403);
  expect((await start(token)).status).toBe(403);
  expect((await as(token, 'SessionService/CreateSignInLink')).status).toBe(403);
  expect((await as(acme.token, 'SessionService/EndSession')).status).toBe(409);

  await as(token, 'SessionService/EndSession');
  expect(await Promise.all([token, pasted, acme.token].map(statusOf))).toEqual([401, 200, 200]);
  const unused = await codeFor(acme.token);
  await tokens.revokeToken({ id: acme.id });
  expect([await statusOf(pasted), (await start(unused)).status]).toEqual([401, 401]);
});

test('links and sessions expire, and do not pile up', async () => {
  const { codeFor, start, statusOf, adminToken, acme, store } = await startSessions();
  const stored = async () => (await store.list({ collection: 'credentials', prefix: 'session/', limit: 99 })).entries;
  let token = '';
  for (let count = 0; count < 34; count++) ({ token } = await start(adminToken));
  expect(await stored()).toHaveLength(32);
  const code = await codeFor(adminToken);

  vi.useFakeTimers({ toFake: ['Date'], now: Date.now() + 121_000 });
  onTestFinished(() => void vi.useRealTimers());
  expect([(await start(code)).status, await statusOf(token)]).toEqual([401, 200]);
  vi.setSystemTime(Date.now() + 12 * 3_600_000);
  expect(await statusOf(token)).toBe(401);
  await start(acme.token);
  expect(await stored()).toHaveLength(1);
});
