import { type RemoveServerRequest, type Server, ServerService } from '../../../../gen/berth/v1/server_service_pb.ts';
import { sleep } from '../../../../libs/basics/async/wait.ts';
import { BerthError, hasCode, refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { quote } from '../../../../libs/basics/text/wording.ts';
import { addressOf, isServerUp, listServers } from '../../../../libs/transport/service/servers.ts';
import type { ServiceContext } from '../../../../libs/transport/service/service.ts';
import { access } from '../../auth/access.ts';
import type { Needs } from '../../auth/guard.ts';
import type { Api } from '../../context.ts';
import { editReplicaUrls } from '../../platform/replication/addresses.ts';
import { serverRemoval } from './membership.ts';
import { createServerToken, serveServerJoins } from './server-join.ts';

const WRITE_RETRY_MS = 250;

export async function describeServers({ bus, store }: Api): Promise<Omit<Server, '$typeName'>[]> {
  const described = (await listServers(store)).map(async (server) => ({
    name: server.name,
    address: addressOf(server, 'api'),
    version: server.version,
    state: server.joining ? 'Joining' : (await isServerUp(bus, server.name)) ? 'Up' : 'Down',
  }));
  return Promise.all(described);
}

async function removeServer(api: Api, context: ServiceContext, request: RemoveServerRequest, signal: AbortSignal) {
  const { server: own, identity } = context;
  const { name, force } = request;
  const server = (await listServers(api.store)).find((each) => each.name === name);
  if (!server) throw new BerthError('NotFound', `there is no server ${quote(name)}; see "berth server list"`);
  if (!own) refuse('this API replica is no server; ask one that "berth up --listen" runs');
  if (own.name === name) refuse(`${name} cannot remove itself; run this against another server`);
  if (!force && (await isServerUp(api.bus, name))) refuse(`${name} is up; stop it first, or add --force`);
  // Leave etcd first. Every member of etcd then stays listed, and a removal that fails half way can be run again.
  await own.removeMember(server);
  // If that server led storage, another replica has to take over first.
  for (let removed = false; !removed; ) {
    removed = await api.store.write(serverRemoval(server)).then(Boolean, async (error) => {
      if (signal.aborted || !hasCode(error, 'Unavailable', 'DeadlineExceeded')) throw error;
      await sleep(WRITE_RETRY_MS, signal);
      return false;
    });
  }
  // Pods must not wait for a replica that will not be back.
  await editReplicaUrls(api.store, identity?.ca, (urls) => urls.filter((url) => url !== server.httpUrl));
}

export function serveServers(api: Api, context: ServiceContext): void {
  const { store, log } = api;
  serveServerJoins(api, context);
  const needs: Needs<typeof ServerService> = {
    listServers: access('list', 'servers'),
    createServerToken: access('create', 'tokens'),
    removeServer: (server) => access('delete', 'servers', server),
  };
  api.server.add(ServerService, needs, {
    listServers: async () => ({ servers: await describeServers(api) }),
    createServerToken: async ({ lifetimeSeconds }) => ({
      token: await createServerToken(store, context, lifetimeSeconds),
    }),
    async removeServer(request, { caller, signal }) {
      await removeServer(api, context, request, signal);
      log.warn({ server: request.name, by: caller.subject }, 'server removed');
      return {};
    },
  });
}
