// Fetches a cluster's CA from its API, for a client that knows at most the CA's fingerprint.

import { X509Certificate } from 'node:crypto';
import { once } from 'node:events';
import { connect } from 'node:tls';
import { type BerthError, errnoOf, invalid, messageOf, refuse } from '../../basics/errors/berth-error.ts';
import { ConnectionError } from '../../basics/errors/connection-error.ts';
import { type Endpoint, joinHostPort, parseEndpoints } from '../../basics/net/address.ts';
import { CONTROL_PLANE_NAME, NO_TLS } from './identity.ts';

const FETCH_TIMEOUT_MS = 10_000;

/** "sha256:" and the certificate's digest in hex. */
export function fingerprintOf(certificate: string): string {
  return parseFingerprint(new X509Certificate(certificate).fingerprint256);
}

/** Also takes the digest alone, and OpenSSL's capitals and colons. */
export function parseFingerprint(text: string): string {
  const lowered = text.trim().toLowerCase();
  const digest = lowered.replace(/^sha256:|:/g, '');
  if (/^[\da-f]{64}$/.test(digest)) return `sha256:${digest}`;
  invalid(`expected sha256: and 64 hex digits, got ${JSON.stringify(text)}`);
}

async function presentedAuthority({ host, port }: Endpoint, signal: AbortSignal): Promise<string> {
  const address = joinHostPort(host, port);
  // Nothing is sent on this connection, and the caller decides whether to trust what it shows.
  const socket = connect({ host, port, servername: CONTROL_PLANE_NAME, rejectUnauthorized: false });
  try {
    await once(socket, 'secureConnect', { signal });
    const issuer = socket.getPeerCertificate(true).issuerCertificate;
    if (issuer?.raw) return new X509Certificate(issuer.raw).toString();
  } catch (cause) {
    if (errnoOf(cause)?.startsWith('ERR_SSL_')) {
      throw new ConnectionError('FailedPrecondition', `${address} ${NO_TLS}`, { cause, fault: 'tls' });
    }
    const why = signal.aborted ? 'it did not answer in time' : messageOf(cause);
    const fault = errnoOf(cause) === 'ECONNRESET' ? 'tls' : 'other';
    throw new ConnectionError('Unavailable', `cannot reach Berth at ${address}: ${why}`, { cause, fault });
  } finally {
    socket.on('error', () => {}).destroy();
  }
  refuse(`${address} shows no CA, so it is not Berth's API`);
}

async function firstAccepted(addresses: string, check: (ca: string, from: Endpoint) => void): Promise<string> {
  const stop = new AbortController();
  const timer = setTimeout(() => stop.abort(), FETCH_TIMEOUT_MS);
  try {
    const attempts = parseEndpoints(addresses).map(async (endpoint) => {
      const ca = await presentedAuthority(endpoint, stop.signal);
      check(ca, endpoint);
      return ca;
    });
    return await Promise.any(attempts).catch(({ errors }: { errors: BerthError[] }) => {
      throw errors.find(({ code }) => code !== 'Unavailable') ?? errors[0];
    });
  } finally {
    clearTimeout(timer);
    stop.abort();
  }
}

/** The CA that any of the addresses presents. It is not verified, so the caller or a person must confirm it. */
export function peekAuthority(addresses: string): Promise<string> {
  return firstAccepted(addresses, () => {});
}

/** The cluster's CA, from any of its API's addresses. Fails as Unavailable when trying again may help. */
export async function fetchAuthority(addresses: string, fingerprint: string): Promise<string> {
  const pinned = parseFingerprint(fingerprint);
  return firstAccepted(addresses, (ca, { host, port }) => {
    if (fingerprintOf(ca) === pinned) return;
    refuse(`${joinHostPort(host, port)} is not the expected cluster: its CA is ${fingerprintOf(ca)}, not ${pinned}`);
  });
}
