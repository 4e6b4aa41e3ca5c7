import { isIP } from 'node:net';
import { ServerJoinService, type StoredServer } from '../../../../gen/berth/internal/v1/servers_pb.ts';
import { BerthError, invalid, refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { overTls } from '../../../../libs/basics/net/address.ts';
import { checkName, nameForms } from '../../../../libs/decisions/admission/names.ts';
import { Field } from '../../../../libs/model/resources/field.ts';
import { timestamp } from '../../../../libs/model/resources/metadata.ts';
import {
  addressOf,
  type LocalServer,
  listServers,
  putServer,
  SERVERS_MAX,
  serverInfoOf,
} from '../../../../libs/transport/service/servers.ts';
import type { ServiceContext } from '../../../../libs/transport/service/service.ts';
import { CREDENTIALS, remove } from '../../../../libs/transport/store/operations.ts';
import type { Store } from '../../../../libs/transport/store/store.ts';
import { formatJoinToken } from '../../../../libs/transport/trust/join-token.ts';
import { fingerprintOf } from '../../../../libs/transport/trust/pinning.ts';
import { access } from '../../auth/access.ts';
import {
  type Caller,
  deny,
  findCredential,
  newCredentialKey,
  newToken,
  putCredential,
  readCredential,
} from '../../auth/credentials.ts';
import type { Needs } from '../../auth/guard.ts';
import type { Api } from '../../context.ts';
import { clusterIdOf } from '../../resources/first-start.ts';
import { checkServerSkew } from './membership.ts';

const TOKEN_LIFETIME_MAX_SECONDS = 86_400;
const ANOTHER = '"berth server token" makes one';

function requireJoinable(own: LocalServer | undefined): LocalServer {
  if (!own) refuse('servers can join only a cluster that "berth up --listen" runs');
  if (own.alone) refuse(`server ${own.name} keeps its state in LMDB, which cannot be shared; move it to etcd first`);
  return own;
}

export async function createServerToken(
  store: Store,
  context: ServiceContext,
  lifetimeSeconds: number,
): Promise<string> {
  const own = requireJoinable(context.server);
  if (lifetimeSeconds < 1 || lifetimeSeconds > TOKEN_LIFETIME_MAX_SECONDS) {
    invalid("a server's token lasts from 1s to 24h");
  }
  const token = newToken(newCredentialKey('server'));
  const times = { creationTimestamp: timestamp(), expiryTimestamp: timestamp(Date.now() + lifetimeSeconds * 1000) };
  await store.write([putCredential(token, { role: 'server', subject: 'servers', join: { uses: 1 }, ...times })]);
  const fingerprint = fingerprintOf(context.keys.authority.certificate);
  return formatJoinToken({ addresses: overTls(addressOf(own, 'api')), fingerprint, bearer: token });
}

function checkNewcomer(newcomer: StoredServer, own: LocalServer, others: readonly StoredServer[]): void {
  const { name, host, ports } = newcomer;
  const root = new Field();
  checkName(name, root.at('name'), nameForms.subdomain);
  if (isIP(host) === 0) root.at('host').refuse('must be an IP address');
  if (!ports?.api) root.at('ports').refuse("must include the API's");
  const [problem] = root.problems;
  if (problem) invalid(`${problem.field}: ${problem.message}`);

  checkServerSkew(newcomer, others);
  for (const [program, flag] of [
    ['nats', '--nats'],
    ['etcd', '--store'],
  ] as const) {
    const isSupervised = Boolean(own.ports?.[program]);
    if (Boolean(ports?.[program]) === isSupervised) continue;
    refuse(isSupervised ? `the other servers take no ${flag}` : `give it the same ${flag} as the other servers`);
  }
  if (others.some((other) => other.name === name)) {
    refuse(`there is a server named ${name}; "berth server remove" it, or give this one another --node-name`);
  }
  const sameAddress = others.find((other) => addressOf(other, 'api') === addressOf(newcomer, 'api'));
  if (sameAddress) refuse(`server ${sameAddress.name} has that address; "berth server remove" it first`);
  if (others.length >= SERVERS_MAX) refuse(`a cluster has at most ${SERVERS_MAX} servers`);
}

/** No other authenticator accepts a server's token, so it is good for nothing but joining. */
async function holderOfServerToken(store: Store, token: string): Promise<Caller> {
  if (!token.startsWith('server/')) deny(`that token is not a server's; ${ANOTHER}`);
  const found = await findCredential(store, token);
  if (!found) throw new BerthError('Unauthenticated', `the token has been used or revoked; ${ANOTHER}`);
  const { subject, expiryTimestamp } = found.credential;
  if (Date.parse(expiryTimestamp) > Date.now()) return { role: 'join', subject, tokenId: found.key };
  throw new BerthError('Unauthenticated', `the token expired at ${expiryTimestamp}; ${ANOTHER}`);
}

export function serveServerJoins({ server, store, log }: Api, context: ServiceContext): void {
  const forNewcomers = server.authenticatedBy((token) => holderOfServerToken(store, token));
  const needs: Needs<typeof ServerJoinService> = { joinServer: access('create', 'joins') };
  forNewcomers.add(ServerJoinService, needs, {
    async joinServer({ server: newcomer }, { caller }) {
      if (!newcomer) invalid('server: is required');
      const peers = await listServers(store);
      checkNewcomer(newcomer, requireJoinable(context.server), peers);
      const clusterId = await clusterIdOf(store);
      const unspent = await readCredential(store, caller.tokenId);
      const spend = remove({ collection: CREDENTIALS, key: caller.tokenId, ifRevision: unspent?.revision });
      const record = { ...serverInfoOf(newcomer), version: newcomer.version, joining: true };
      // If two servers race with one token or for one name, the second fails these preconditions.
      const [result] = unspent ? await store.commit([[spend, putServer(record, 0n)]]) : [];
      if (!result?.revision) throw new BerthError('Aborted', 'another server has just used this token, or this name');
      log.warn({ server: newcomer.name, host: newcomer.host, token: caller.tokenId }, 'a server was given the keys');
      return { keys: JSON.stringify(context.keys), clusterId, peers: peers.filter(({ joining }) => !joining) };
    },
  });
}
