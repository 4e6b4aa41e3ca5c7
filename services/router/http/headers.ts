import type { IncomingMessage } from 'node:http';

export type Header = [name: string, value: string];

const HOP_BY_HOP = new Set(['connection', 'keep-alive', 'proxy-connection', 'te', 'transfer-encoding', 'upgrade']);

/** The router trusts no client about where a request came from. Some servers read "_" as "-". */
const SET_BY_ROUTER =
  /^(host|forwarded|x[-_]real[-_]ip|x[-_]forwarded[-_](for|host|port|proto|protocol|scheme|server|ssl))$/;

/** Node sends any other method with an empty chunked body, which simple servers cannot read. */
const SENT_WITHOUT_BODY = new Set(['GET', 'HEAD', 'DELETE', 'OPTIONS', 'TRACE', 'CONNECT']);

/** From Node's flat list of names and values. */
export function pairsOf(raw: readonly string[]): Header[] {
  const pairs: Header[] = [];
  for (let index = 0; index < raw.length; index += 2) pairs.push([raw[index] ?? '', raw[index + 1] ?? '']);
  return pairs;
}

export function hasBody({ headers }: IncomingMessage): boolean {
  return headers['transfer-encoding'] !== undefined || Number(headers['content-length'] ?? 0) > 0;
}

/** Of the transfer codings, Node undoes only the chunks. */
function compressionsIn(coding = ''): string[] {
  return coding.split(/\s*,\s*/).filter((name) => !/^(|chunked|identity)$/i.test(name));
}

/** A message's headers, without those that concern only one connection. `isChunked` is how it will be sent on. */
export function endToEndHeaders({ headers, rawHeaders }: IncomingMessage, isChunked: boolean): Header[] {
  const listed = new Set(headers.connection?.split(',').map((name) => name.trim().toLowerCase()));
  const kept = pairsOf(rawHeaders).filter(([name]) => {
    const lower = name.toLowerCase();
    if (lower === 'trailer') return isChunked;
    return !HOP_BY_HOP.has(lower) && !listed.has(lower) && lower !== 'content-length';
  });
  const { 'content-length': length, 'transfer-encoding': coding } = headers;
  // The length comes last, because Node recodes a Content-Disposition that follows it.
  if (isChunked) kept.push(['Transfer-Encoding', [...compressionsIn(coding), 'chunked'].join(', ')]);
  else if (length !== undefined && coding === undefined) kept.push(['Content-Length', length]);
  return kept;
}

/** The offer of, or the switch to, another protocol. */
export function upgradeHeaders({ headers: { upgrade } }: IncomingMessage): Header[] {
  if (upgrade === undefined) return [];
  return [
    ['Connection', 'Upgrade'],
    ['Upgrade', upgrade],
  ];
}

/** What a pod is sent. `authority` is the host as the client wrote it, with its port. */
export function forwardedHeaders(request: IncomingMessage, authority: string): Header[] {
  const { socket, headers, method = '' } = request;
  const client = (socket.remoteAddress ?? '').replace(/^::ffff:/, '');
  const isChunked = headers['transfer-encoding'] !== undefined;
  const forwarded: Header[] = [
    ['Host', authority],
    ...endToEndHeaders(request, isChunked).filter(([name]) => !SET_BY_ROUTER.test(name.toLowerCase())),
    ['X-Forwarded-For', client],
    ['X-Forwarded-Host', authority],
    ['X-Forwarded-Port', String(socket.localPort)],
    ['X-Forwarded-Proto', 'encrypted' in socket ? 'https' : 'http'],
    ['X-Real-IP', client],
  ];
  if (/\btrailers\b/i.test(String(headers.te))) forwarded.push(['TE', 'trailers']);
  if (!isChunked && headers['content-length'] === undefined && !SENT_WITHOUT_BODY.has(method)) {
    forwarded.push(['Content-Length', '0']);
  }
  return forwarded;
}

/** A message's first line and headers, for writing to a bare connection. */
export function headOf(firstLine: string, headers: readonly Header[]): Buffer {
  const lines = headers.map(([name, value]) => `${name}: ${value}\r\n`);
  return Buffer.from(`${firstLine}\r\n${lines.join('')}\r\n`, 'latin1');
}
