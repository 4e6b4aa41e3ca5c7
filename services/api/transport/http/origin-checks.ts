import type { IncomingMessage } from 'node:http';
import { isIP } from 'node:net';
import { quote } from '../../../../libs/basics/text/wording.ts';
import { deny } from '../../auth/credentials.ts';

const parse = (url: string): URL | undefined => (URL.canParse(url) ? new URL(url) : undefined);

/**
 * Refuses a name that someone else may have pointed at this port (DNS rebinding). Over TLS the certificate does that.
 * `ownUrl` is where users are told to go.
 */
export function requireOwnHost({ headers, socket }: IncomingMessage, ownUrl: string): void {
  if ('encrypted' in socket) return;
  const name = parse(`http://${headers.host}`)?.hostname ?? '';
  if (name === 'localhost' || isIP(name.replace(/^\[|\]$/g, '')) || name === parse(ownUrl)?.hostname) return;
  deny(`this port does not answer as ${quote(name)}; use ${ownUrl}, or set --api-http-url`);
}

/** Refuses calls from a page of any other origin, even one that differs only in its port or its name under .localhost. */
export function requireOwnOrigin({ headers }: IncomingMessage, ownUrl: string): void {
  if (headers.origin === undefined) return;
  const origin = parse(headers.origin);
  if (origin && (origin.host === headers.host || origin.origin === parse(ownUrl)?.origin)) return;
  deny('the API takes no calls from pages of other origins');
}
