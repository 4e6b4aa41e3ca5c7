// Over plain HTTP a page cannot tell Berth from a program that has taken its port. So, as in SCRAM, it masks a token's
// secret with a pad made from the secret's hash and a nonce. Only the process that made the nonce accepts the result.
import { hkdfSync, randomUUID } from 'node:crypto';
import { type HttpServer, reply } from '../transport/http/server.ts';

/** The nonce begins with the listener's URL, so that a page can refuse one relayed from a Berth on another port. */
export function createNonce(listenerUrl: () => string): () => string {
  const random = randomUUID();
  return () => `${listenerUrl()} ${random}`;
}

export function unmask(masked: string, secretHash: Uint8Array, nonce: string): string {
  const bytes = Buffer.from(masked, 'base64url');
  const pad = Buffer.from(hkdfSync('sha256', secretHash, nonce, '', Math.max(1, bytes.length)));
  return bytes.map((byte, index) => byte ^ (pad[index] ?? 0)).toString();
}

export function addNonceRoute(http: HttpServer, nonce: () => string): void {
  http.route('GET', /^\/nonce$/, async ({ response }) => reply(response, { nonce: nonce() }));
}
