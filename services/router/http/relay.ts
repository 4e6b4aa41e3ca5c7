// Writes a pod's answer, or the router's own, to the client.
import { type IncomingMessage, type InformationEvent, type ServerResponse, STATUS_CODES } from 'node:http';
import { type Duplex, finished } from 'node:stream';
import { splice } from '../../../libs/model/routes/splice.ts';
import type { PodResponse } from './exchange.ts';
import { endToEndHeaders, type Header, headOf, pairsOf, upgradeHeaders } from './headers.ts';
import type { HttpRefusal } from './host-rules.ts';

const CLOSE: Header = ['Connection', 'close'];

function statusLine({ statusCode, statusMessage = '' }: Pick<IncomingMessage, 'statusCode' | 'statusMessage'>): string {
  return `HTTP/1.1 ${statusCode} ${statusMessage}`;
}

function describe({ reason, location }: HttpRefusal): { headers: Header[]; body: Buffer } {
  const body = Buffer.from(`berth: ${reason}\n`);
  const headers: Header[] = [
    ['Content-Type', 'text/plain; charset=utf-8'],
    ['X-Content-Type-Options', 'nosniff'],
    ['Content-Length', String(body.length)],
  ];
  return { headers: location ? [...headers, ['Location', location]] : headers, body };
}

export function refuse(response: ServerResponse, refusal: HttpRefusal): void {
  const { headers, body } = describe(refusal);
  response.writeHead(refusal.status, STATUS_CODES[refusal.status], headers.flat()).end(body);
}

/** On a connection that Node's server has handed over or given up. */
export function refuseAndClose(client: Duplex, refusal: HttpRefusal): void {
  const { headers, body } = describe(refusal);
  client.write(headOf(`HTTP/1.1 ${refusal.status} ${STATUS_CODES[refusal.status]}`, [...headers, CLOSE]));
  client.end(body, () => client.destroy());
}

export function relayInterim(interim: InformationEvent, request: IncomingMessage, response?: ServerResponse): void {
  if (request.httpVersion === '1.0') return;
  // Node closes the connection after an answer unless it has itself said to continue.
  if (interim.statusCode === 100 && response) response.writeContinue();
  else request.socket.write(headOf(statusLine(interim), pairsOf(interim.rawHeaders)));
}

function endWithTrailers(response: ServerResponse, rawTrailers: readonly string[]): void {
  try {
    response.addTrailers(pairsOf(rawTrailers));
    response.end();
  } catch {
    // Node reads some trailers that it refuses to write.
    response.destroy();
  }
}

export function relay(from: IncomingMessage, to: ServerResponse): void {
  const { statusCode = 502, headers } = from;
  const { httpVersion, method, socket } = to.req;
  const hasLength = headers['content-length'] !== undefined && headers['transfer-encoding'] === undefined;
  const isEmpty = method === 'HEAD' || statusCode === 204 || statusCode === 304;
  const isChunked = !hasLength && !isEmpty && httpVersion !== '1.0';
  const offer = statusCode === 426 ? upgradeHeaders(from).slice(1) : [];
  to.sendDate = false;
  to.writeHead(statusCode, from.statusMessage, [...offer, ...endToEndHeaders(from, isChunked)].flat());
  // An event stream may be silent for long after its headers.
  if (!from.complete && from.readableLength === 0) to.flushHeaders();
  from.pipe(to, { end: false });
  finished(from, (error) => {
    if (!error) return endWithTrailers(to, from.rawTrailers);
    // Breaking the connection is the only way to tell the client that the body is cut short.
    if (hasLength || isChunked || 'encrypted' in socket || socket.destroyed) to.destroy();
    else socket.resetAndDestroy();
  });
}

/** Answers a CONNECT or a request to switch protocols, on the bare connection. */
export function relayTunnel({ response, tunnel }: PodResponse, client: Duplex): void {
  const { statusCode = 502 } = response;
  if (tunnel && statusCode < 300) {
    client.write(headOf(statusLine(response), [...endToEndHeaders(response, false), ...upgradeHeaders(response)]));
    splice(client, tunnel);
    return;
  }
  // Node leaves the body of a refused CONNECT as it came, chunks and all.
  const isChunked = tunnel !== undefined && response.headers['transfer-encoding'] !== undefined;
  const body = tunnel ?? response;
  const headers = [...endToEndHeaders(response, isChunked), ...upgradeHeaders(response).slice(1), CLOSE];
  const hangUp = (): unknown => client.destroy();
  client.write(headOf(statusLine(response), headers));
  finished(body, { writable: false }, (error) => error && hangUp());
  body.pipe(client).on('finish', hangUp);
  client.on('close', () => body.destroy()).resume();
}
