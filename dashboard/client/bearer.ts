// Keeps tokens from a program that takes Berth's port while a page is open. See services/api/auth/nonce.ts.
import { base64Encode } from '@bufbuild/protobuf/wire';
import { BerthError } from '../../libs/basics/errors/berth-error.ts';

/** Browsers count no other plain origin as secure. */
const IS_PLAIN_LOOPBACK = location.protocol === 'http:' && isSecureContext;

const utf8 = new TextEncoder();

/** The id of the listener that served this page. */
let ownListener: string | undefined;

async function fetchNonce(signal?: AbortSignal): Promise<string> {
  const { nonce } = await (await fetch('nonce', { signal, cache: 'no-store' })).json();
  const [listener] = nonce.split(' ');
  ownListener ??= listener;
  if (listener !== ownListener) throw new BerthError('Unavailable', 'another program has taken this port');
  return nonce;
}

// Learns the listener at once. A failure is ignored here, since the first call fetches a nonce again and reports it.
if (IS_PLAIN_LOOPBACK) fetchNonce().catch(() => {});

/** The token, with its secret masked by a nonce if the connection is plain loopback. */
export async function bearerFor(token: string, signal: AbortSignal): Promise<string> {
  if (!IS_PLAIN_LOOPBACK) return token;
  const salt = utf8.encode(await fetchNonce(signal));
  const secretAt = token.lastIndexOf(':') + 1;
  const secret = utf8.encode(token.slice(secretAt));
  const hash = await crypto.subtle.digest('SHA-256', secret);
  const key = await crypto.subtle.importKey('raw', hash, 'HKDF', false, ['deriveBits']);
  const method = { name: 'HKDF', hash: 'SHA-256', salt, info: new Uint8Array() };
  const pad = new Uint8Array(await crypto.subtle.deriveBits(method, key, 8 * secret.length));
  const masked = secret.map((byte, index) => byte ^ (pad[index] ?? 0));
  return token.slice(0, secretAt) + base64Encode(masked, 'url');
}
