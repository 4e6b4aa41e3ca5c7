import { once } from 'node:events';
import { isIP } from 'node:net';
import { connect } from 'node:tls';
import { findCluster } from '../../libs/client/client.ts';
import { parseEndpoints } from '../../libs/rpc/address.ts';

const PROBE_TIMEOUT_MS = 3_000;

/** A URL of the API's HTTP port that works from this machine. */
interface HttpSide {
  readonly url: string;
  /** The CA to check it by. Missing for plain HTTP, and for a proxy that has a certificate of its own. */
  readonly ca?: string;
}

type Finding = 'ours' | 'misnamed' | 'foreign' | 'unreachable';

async function probe({ hostname, port }: URL, ca: string): Promise<Finding> {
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

/**
 * The API names itself as its nodes know it, which may mean nothing here, as with a container's name. Then the same
 * port is tried on the hosts by which this client reaches the API.
 */
export async function findHttpSide(url: string, access?: { address: string; ca?: string }): Promise<HttpSide> {
  const { address, ca } = access ?? (await findCluster({}));
  if (ca === undefined || !url.startsWith('https:')) return { url };
  const advertised = await probe(new URL(url), ca);
  if (advertised === 'ours') return { url, ca };

  const alternatives = await Promise.all(
    parseEndpoints(address).map(async ({ host }) => {
      const other = Object.assign(new URL(url), { hostname: host.includes(':') ? `[${host}]` : host });
      return { host, url: other.href, finding: await probe(other, ca) };
    }),
  );
  const usable = alternatives.find(({ finding }) => finding === 'ours');
  if (usable) return { url: usable.url, ca };
  if (advertised === 'foreign') return { url };
  const misnamed = alternatives.find(({ finding }) => finding === 'misnamed');
  const advice = misnamed ? `start it with --tls-name ${misnamed.host}` : 'see its --api-http-url';
  console.error(`warning: the API cannot be reached from here at ${new URL(url).origin}; ${advice}`);
  return { url, ca };
}
