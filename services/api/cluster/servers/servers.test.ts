import { expect, onTestFinished, test, vi } from 'vitest';
import { ServerJoinService } from '../../../../gen/berth/internal/v1/servers_pb.ts';
import { ServerService } from '../../../../gen/berth/v1/server_service_pb.ts';
import { TokenService } from '../../../../gen/berth/v1/token_service_pb.ts';
import { BerthError } from '../../../../libs/basics/errors/berth-error.ts';
import { packageVersion } from '../../../../libs/basics/process/version.ts';
import { connect } from '../../../../libs/client/berth/client.ts';
import { createClient } from '../../../../libs/transport/rpc/client.ts';
import { type LocalServer, listServers, putServer } from '../../../../libs/transport/service/servers.ts';
import { CREDENTIALS } from '../../../../libs/transport/store/operations.ts';
import { parseJoinToken } from '../../../../libs/transport/trust/join-token.ts';
import { closing, settingsWith, startTestServices } from '../../../../test/support/services.ts';
import { start } from '../../main.ts';
import { settings } from '../../settings.ts';

const ports = { api: 7400, nats: 7422, natsRoutes: 7423, etcd: 7479, etcdPeers: 7480 };
const s2 = { name: 's2', host: '127.0.0.2', ports, version: packageVersion() };

/** The real api and storage, as a server with no etcd under it. */
async function startServer(
  own: Partial<LocalServer> = {},
  earlier: readonly (typeof s2)[] = [],
  services = startTestServices(),
) {
  const { context, store } = await services;
  for (const each of earlier) await store.write([putServer(each)]);
  const idle = {
    isFounding: () => false,
    wasAdmitted: () => false,
    updatePeers: async () => {},
    removeMember: async () => {},
  };
  const server = { name: 's1', host: '127.0.0.1', ports, alone: false, ...idle, ...own };
  const api = closing(await start({ ...context, server }, settingsWith(settings, { port: '0' })));
  await api.ready();
  const { channel } = closing(await connect({ home: context.home, address: api.address }));
  const servers = createClient(ServerService, channel);
  return {
    channel,
    servers,
    keys: context.keys,
    states: async () => (await servers.listServers({})).servers.map(({ name, state }) => `${name} ${state}`),
    invite: async (lifetimeSeconds = 60) =>
      parseJoinToken((await servers.createServerToken({ lifetimeSeconds })).token).bearer,
    join: (token: string | undefined, newcomer: Partial<typeof s2> = {}) =>
      createClient(ServerJoinService, channel).joinServer({ server: { ...s2, ...newcomer } }, { token }),
  };
}

test('of servers that race with one token, one gets the keys', async () => {
  const { invite, join, states, keys } = await startServer();
  const token = await invite();
  const outcomes = await Promise.allSettled([join(token), join(token, { name: 's3', host: '127.0.0.3' })]);
  const given = outcomes.flatMap((outcome) => (outcome.status === 'fulfilled' ? [JSON.parse(outcome.value.keys)] : []));
  expect(given).toEqual([keys]);
  expect(await states()).toEqual(['s1 Up', expect.stringMatching(/^s[23] Joining$/)]);
  await expect(join(token, { name: 's4', host: '127.0.0.4' })).rejects.toThrow('has been used or revoked');
});

test('a join that is refused says why, and does not spend the token', async () => {
  const { invite, join } = await startServer();
  const token = await invite();
  for (const [newcomer, reason] of [
    [{ version: '99.0.0' }, `server s2 runs Berth 99.0.0 and server s1 runs Berth ${packageVersion()}`],
    [{ name: 's1' }, 'there is a server named s1'],
    [{ name: 'a,b=c' }, 'name: '],
    [{ host: 'a"b' }, 'host: must be an IP address'],
    [{ host: '127.0.0.1' }, 'server s1 has that address'],
    [{ ports: { ...ports, etcd: 0 } }, 'the other servers take no --store'],
  ] as const) {
    await expect(join(token, newcomer)).rejects.toThrow(reason);
  }
  expect((await join(token)).peers).toMatchObject([{ name: 's1' }]);
});

test("only a server's token joins, until it expires or is revoked, and it opens nothing else", async () => {
  const { invite, join, servers, channel } = await startServer();
  const [token, revoked] = [await invite(), await invite()];
  await expect(join(undefined)).rejects.toThrow("that token is not a server's");
  await expect(join(token.replace(/:.*/, ':wrong'))).rejects.toMatchObject({ code: 'Unauthenticated' });
  await expect(servers.createServerToken({ lifetimeSeconds: 60 }, { token })).rejects.toThrow(/token/);
  await expect(invite(86_401)).rejects.toThrow('from 1s to 24h');
  await createClient(TokenService, channel).revokeToken({ id: revoked.split(':')[0] });
  await expect(join(revoked)).rejects.toThrow('has been used or revoked');

  const later = vi.spyOn(Date, 'now').mockReturnValue(Date.now() + 61_000);
  onTestFinished(() => later.mockRestore());
  await expect(join(token)).rejects.toThrow('expired');
});

test('a server on LMDB invites nobody', async () => {
  await expect((await startServer({ alone: true })).invite()).rejects.toThrow('keeps its state in LMDB');
});

test('a server too far from the others does not start, unless it founds a cluster from their backup', async () => {
  const ahead = [{ ...s2, version: '99.0.0' }];
  await expect(startServer({}, ahead)).rejects.toThrow('at most one minor version apart');
  expect(await (await startServer({ isFounding: () => true }, ahead)).states()).toEqual(['s1 Up']);
});

test('a server stays listed until etcd has let it go', async () => {
  const removeMember = vi
    .fn<LocalServer['removeMember']>()
    .mockRejectedValueOnce(new BerthError('FailedPrecondition', 'no majority'));
  const { servers, states } = await startServer({ removeMember }, [s2]);
  await expect(servers.removeServer({ name: 's1', force: true })).rejects.toThrow('cannot remove itself');
  await expect(servers.removeServer({ name: 's9' })).rejects.toMatchObject({ code: 'NotFound' });
  await expect(servers.removeServer({ name: 's2' })).rejects.toThrow('no majority');
  expect(await states()).toEqual(['s1 Up', 's2 Down']);
  await servers.removeServer({ name: 's2' });
  expect(await states()).toEqual(['s1 Up']);
});

test('a server that was removed while it was down gets back neither its place nor its token', async () => {
  const services = startTestServices();
  const updatePeers = vi.fn(async () => {});
  await expect(startServer({ wasAdmitted: () => true, updatePeers }, [s2], services)).rejects.toThrow('s1 was removed');
  const { store } = await services;
  expect(updatePeers).toHaveBeenCalledWith([expect.objectContaining({ name: 's2' })]);
  expect(await listServers(store)).toHaveLength(1);
  expect((await store.list({ collection: CREDENTIALS })).entries).toEqual([]);

  const listed = await startServer({ wasAdmitted: () => true }, [{ ...s2, name: 's1' }]);
  expect(await listed.states()).toEqual(['s1 Up']);
});
