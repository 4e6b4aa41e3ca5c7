import { once } from 'node:events';
import { isIP } from 'node:net';
import { connect } from 'node:tls';
import { BerthError } from '../../libs/basics/errors/berth-error.ts';
import { isLoopback, parseEndpoints } from '../../libs/basics/net/address.ts';
import type { ClusterAccess } from '../../libs/client/berth/contexts.ts';
import { findCluster } from '../../libs/client/berth/find-cluster.ts';
import { proveAuthority } from '../../libs/client/berth/proof.ts';

const PROBE_TIMEOUT_MS = 3_000;

/** A URL of the API's HTTP port that works from this machine. */
interface HttpEndpoint {
  readonly url: string;
  /** The CA that verifies it. Missing for a plain proxy beyond loopback, and for a proxy with its own certificate. */
  readonly ca?: string;
}

/** Whose certificate a port presents. "misnamed" is the cluster's, but for another host name. */
type ProbeResult = 'ours' | 'misnamed' | 'foreign' | 'unreachable';

async function probe({ hostname, port }: URL, ca: string): Promise<ProbeResult> {
  const host = hostname.replace(/^\[|\]$/g, '');
  const servername = isIP(host) ? undefined : host;
  // Nothing is sent on this connection.
  const socket = connect({ host, port: Number(port || 443), servername, ca, rejectUnauthorized: false });
  try {
    await once(socket, 'secureConnect', { signal: AbortSignal.timeout(PROBE_TIMEOUT_MS) });
    if (socket.authorized) return 'ours';
    return String(socket.authorizationError) === 'ERR_TLS_CERT_ALTNAME_INVALID' ? 'misnamed' : 'foreign';
  } catch {
    return 'unreachable';
  } finally {
    socket.on('error', () => {}).destroy();
  }
}

/** Any user can listen on a loopback port, so the port is used only if it presents the cluster's certificate. */
async function secureLoopback(plainUrl: string, ca: string): Promise<HttpEndpoint> {
  const url = plainUrl.replace('http:', 'https:');
  if ((await probe(new URL(url), ca)) === 'ours') return { url, ca };
  const advice = "is the API's HTTP port reachable there, and not behind a plain proxy?";
  throw new BerthError('Unavailable', `${new URL(plainUrl).origin} does not show the cluster's certificate; ${advice}`);
}

/**
 * The API advertises the name that its nodes use, which may not resolve here, as with a container's name. In that case
 * the same port is tried on the hosts through which this client reaches the API.
 */
export async function findHttpEndpoint(url: string, given?: ClusterAccess): Promise<HttpEndpoint> {
  const access = given ?? (await findCluster({}));
  const { address } = access;
  const ca = access.ca ?? (await proveAuthority(access));
  if (!url.startsWith('https:')) return isLoopback(new URL(url).hostname) ? secureLoopback(url, ca) : { url };
  const advertised = await probe(new URL(url), ca);
  if (advertised === 'ours') return { url, ca };

  const alternatives = await Promise.all(
    parseEndpoints(address).map(async ({ host }) => {
      const other = Object.assign(new URL(url), { hostname: host.includes(':') ? `[${host}]` : host });
      return { host, url: other.href, result: await probe(other, ca) };
    }),
  );
  const usable = alternatives.find(({ result }) => result === 'ours');
  if (usable) return { url: usable.url, ca };
  if (advertised === 'foreign') return { url };
  const misnamed = alternatives.find(({ result }) => result === 'misnamed');
  const advice = misnamed ? `start it with --tls-name ${misnamed.host}` : 'see its --api-http-url';
  console.error(`warning: the API cannot be reached from here at ${new URL(url).origin}; ${advice}`);
  return { url, ca };
}
