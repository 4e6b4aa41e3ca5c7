import { checkServerIdentity, type ConnectionOptions as TlsOptions } from 'node:tls';
import { type ConnectionOptions, connect, ErrorCode, type NatsConnection, NatsError } from 'nats';
import { BerthError, errnoOf, messageOf } from '../../basics/errors/berth-error.ts';
import type { NatsServer } from './nats-address.ts';
import { signNonce } from './nats-jwt.ts';

const DIAL_TIMEOUT_MS = 5_000;
/** A frozen server is abandoned within 4 s. Several pings must fail, so that one local stall is not blamed on it. */
const PING_INTERVAL_MS = 1_000;
const UNANSWERED_PINGS_MAX = 3;
const UNTRUSTED = /^(UNABLE_TO_(VERIFY|GET)_|SELF_SIGNED_|DEPTH_ZERO_|CERT_SIGNATURE_)/;

/** For a server in operator mode. */
export interface BusCredential {
  readonly jwt: string;
  readonly seed: string;
}

export interface BusIdentity {
  /** The cluster's authority, in PEM. It is trusted beside the system's. */
  readonly authority?: string;
  /** Presented to a server that asks for one, unless the address has a password. */
  readonly credential?: BusCredential;
}

export interface Dialled {
  readonly connection: NatsConnection;
  readonly usedCredential: boolean;
}

/** Node cannot add one authority to the system's, so each is tried in turn. Undefined lets the server choose TLS. */
function tlsOptionsToTry({ tls, hostname, advertisedBy }: NatsServer, authority?: string): (TlsOptions | undefined)[] {
  // The client passes on no name for an IP address, and Node would then expect "localhost".
  const system: TlsOptions = {
    checkServerIdentity: (_name, certificate) =>
      checkServerIdentity(hostname, certificate) && checkServerIdentity(advertisedBy ?? hostname, certificate),
  };
  const cluster = authority ? [{ ...system, ca: authority }] : [];
  return tls ? [...cluster, system] : [undefined, ...cluster];
}

function dialError({ address }: NatsServer, cause: unknown): BerthError {
  if (cause instanceof NatsError && cause.isAuthError()) {
    return new BerthError('Unauthenticated', `NATS at ${address} refused the credential`, { cause });
  }
  // TLS is the only option that Berth asks for and a server may lack.
  const lacksTls = cause instanceof NatsError && cause.code === ErrorCode.ServerOptionNotAvailable;
  const reason = lacksTls ? 'it does not offer TLS' : messageOf(cause);
  return new BerthError('Unavailable', `cannot reach NATS at ${address}: ${reason}`, { cause });
}

/** Opens one connection to one server, without reconnecting. A refused credential fails as Unauthenticated. */
export async function dialNats(server: NatsServer, { authority, credential }: BusIdentity): Promise<Dialled> {
  const { address, user, password } = server;
  let usedCredential = false;
  const authenticator: ConnectionOptions['authenticator'] = (nonce) => {
    if (!nonce || !credential) return undefined;
    usedCredential = true;
    return { jwt: credential.jwt, ...signNonce(credential.seed, nonce) };
  };

  let failure: unknown;
  for (const tls of tlsOptionsToTry(server, authority)) {
    try {
      const connection = await connect({
        servers: address,
        ...(password ? { user, pass: password } : user ? { token: user } : { authenticator }),
        ...(tls && { tls: tls as ConnectionOptions['tls'] }),
        timeout: DIAL_TIMEOUT_MS,
        // The client library times its reconnects by the wall clock, and would stall if that clock stepped back.
        reconnect: false,
        ignoreClusterUpdates: true,
        // The library's own lookup skips /etc/hosts, and first waits half a minute for a name server that is down.
        resolve: false,
        pingInterval: PING_INTERVAL_MS,
        maxPingOut: UNANSWERED_PINGS_MAX,
        noAsyncTraces: true,
      });
      return { connection, usedCredential };
    } catch (cause) {
      failure = cause;
      if (!UNTRUSTED.test(errnoOf(cause) ?? '')) break;
    }
  }
  throw dialError(server, failure);
}
