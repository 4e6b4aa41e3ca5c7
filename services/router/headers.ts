import type { IncomingMessage } from 'node:http';

const HOP_BY_HOP = new Set([
  'connection',
  'keep-alive',
  'proxy-authenticate',
  'proxy-authorization',
  'proxy-connection',
  'te',
  'trailer',
  'transfer-encoding',
  'upgrade',
]);

/** The router answers Expect itself, and believes no client about where a request came from. */
const SET_BY_ROUTER = /^(host|expect|forwarded|x[-_]real[-_]ip|x[-_]forwarded[-_].*)$/;

/** A message's headers as a flat list of names and values, without those that concern only one connection. */
export function endToEndHeaders(message: IncomingMessage, alsoDrop?: RegExp): string[] {
  const listed = new Set(message.headers.connection?.split(',').map((name) => name.trim().toLowerCase()));
  const kept: string[] = [];
  for (let index = 0; index < message.rawHeaders.length; index += 2) {
    const name = message.rawHeaders[index] ?? '';
    const lower = name.toLowerCase();
    // Without its length, a body would be read as the next request.
    if (HOP_BY_HOP.has(lower) || (listed.has(lower) && lower !== 'content-length')) continue;
    if (!alsoDrop?.test(lower)) kept.push(name, message.rawHeaders[index + 1] ?? '');
  }
  return kept;
}

/** What a pod is sent. `authority` is the host as the client wrote it, with its port. */
export function forwardedHeaders(request: IncomingMessage, authority: string): string[] {
  const { socket } = request;
  const client = (socket.remoteAddress ?? '').replace(/^::ffff:/, '');
  const coding = request.headers['transfer-encoding'];
  const bodiless = coding === undefined && request.headers['content-length'] === undefined;
  return [
    ['Host', authority],
    endToEndHeaders(request, SET_BY_ROUTER),
    coding === undefined ? [] : ['Transfer-Encoding', coding],
    // Node would otherwise send an empty chunked body, which simple servers cannot read.
    bodiless && ['POST', 'PUT', 'PATCH'].includes(request.method ?? '') ? ['Content-Length', '0'] : [],
    ['X-Forwarded-For', client],
    ['X-Forwarded-Host', authority],
    ['X-Forwarded-Port', String(socket.localPort)],
    ['X-Forwarded-Proto', 'encrypted' in socket ? 'https' : 'http'],
    ['X-Real-IP', client],
  ].flat();
}

/** The start of a response, for a connection that Node's server has handed over. */
export function responseHead(status: number, statusText: string, headers: readonly string[]): Buffer {
  const lines = headers.map((text, index) => (index % 2 === 0 ? `${text}: ` : `${text}\r\n`));
  return Buffer.from(`HTTP/1.1 ${status} ${statusText}\r\n${lines.join('')}\r\n`, 'latin1');
}
