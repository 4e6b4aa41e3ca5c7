import { type IncomingMessage, type Server, type ServerOptions, type ServerResponse, STATUS_CODES } from 'node:http';
import type { Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import { messageOf } from '../../libs/errors/berth-error.ts';
import { isFromThisMachine } from '../../libs/routes/listeners.ts';
import { splice } from '../../libs/routes/splice.ts';
import { endToEndHeaders, forwardedHeaders, responseHead } from './headers.ts';
import type { Backend, Refusal, RequestLine } from './host-rules.ts';
import type { Traffic } from './traffic.ts';
import type { Answer, Outgoing, Upstream } from './upstream.ts';

/** An upload may take as long as it needs; only its headers must be prompt. */
export const SERVER_OPTIONS: ServerOptions = { requestTimeout: 0, headersTimeout: 60_000, keepAliveTimeout: 75_000 };

export interface HttpProxyOptions {
  choose(request: RequestLine): Backend | Refusal;
  /** Whether a client on this machine may reach a Service that does not face outward. */
  admits(client: Socket, service: string): Promise<boolean>;
  readonly upstream: Upstream;
  readonly traffic: Traffic;
}

/** A request may name its host in the request line, which then wins over the header. */
function targetOf({ url = '', headers }: IncomingMessage): { authority: string; path: string } {
  const [, authority, rest = ''] = /^https?:\/\/([^/?]*)\/?(.*)$/i.exec(url) ?? [];
  return authority === undefined ? { authority: headers.host ?? '', path: url } : { authority, path: `/${rest}` };
}

function describe({ reason }: Refusal): { headers: string[]; body: Buffer } {
  const body = Buffer.from(`berth: ${reason}\n`);
  const type = ['Content-Type', 'text/plain; charset=utf-8', 'X-Content-Type-Options', 'nosniff'];
  return { headers: [...type, 'Content-Length', String(body.length)], body };
}

function refuse(response: ServerResponse, refusal: Refusal): void {
  const { headers, body } = describe(refusal);
  response.writeHead(refusal.status, STATUS_CODES[refusal.status], headers).end(body);
}

function relay(from: IncomingMessage, to: ServerResponse): void {
  to.writeHead(from.statusCode ?? 502, from.statusMessage, endToEndHeaders(from));
  // An event stream may be silent for long after its headers.
  if (from.headers['content-length'] === undefined) to.flushHeaders();
  // Breaking the connection is the only way to tell the client that the body is cut short.
  from.on('error', () => to.destroy()).pipe(to);
}

/** Answers a request to switch protocols, on the bare connection. */
function relayUpgrade(outcome: Answer | Refusal, client: Duplex): void {
  const hangUp = (): unknown => client.destroy();
  if ('reason' in outcome) {
    const { headers, body } = describe(outcome);
    client.write(responseHead(outcome.status, STATUS_CODES[outcome.status] ?? '', [...headers, 'Connection', 'close']));
    client.end(body, hangUp);
    return;
  }
  const { response, upgraded } = outcome;
  const next = upgraded
    ? ['Connection', 'Upgrade', 'Upgrade', response.headers.upgrade ?? '']
    : ['Connection', 'close'];
  const headers = [...endToEndHeaders(response), ...next];
  client.write(responseHead(response.statusCode ?? 502, response.statusMessage ?? '', headers));
  if (upgraded) splice(client, upgraded);
  else response.on('error', hangUp).pipe(client).on('finish', hangUp);
}

/** Has `server` read the request again as a plain one. Node hands over the connection at any Upgrade header. */
function declineUpgrade(server: Server, request: IncomingMessage, head: Buffer): void {
  const { method, url, httpVersion, rawHeaders, socket } = request;
  const lines = rawHeaders.flatMap((name, index) =>
    index % 2 === 1 || name.toLowerCase() === 'upgrade' ? [] : [`${name}: ${rawHeaders[index + 1]}\r\n`],
  );
  const again = Buffer.from(`${method} ${url} HTTP/${httpVersion}\r\n${lines.join('')}\r\n`, 'latin1');
  socket.unshift(Buffer.concat([again, head]));
  server.emit('encrypted' in socket ? 'secureConnection' : 'connection', socket);
}

/** Makes `server` send each request, and each WebSocket, to a ready pod. */
export function proxyHttp<Served extends Server>(
  server: Served,
  { choose, admits, upstream, traffic }: HttpProxyOptions,
): Served {
  async function send(
    incoming: IncomingMessage,
    client: Outgoing['client'],
    extraHeaders: string[] = [],
  ): Promise<Answer | Refusal> {
    const { authority, path } = targetOf(incoming);
    const backend = choose({
      host: authority.toLowerCase().replace(/\.?(:\d*)?$/, ''),
      path: path.split('?', 1)[0] ?? '',
      fromThisMachine: isFromThisMachine(incoming.socket),
    });
    if ('reason' in backend) return backend;
    if (backend.inward && !(await admits(incoming.socket, backend.service))) {
      return { status: 403, reason: "a tenant's pod reaches only the Services of its own namespace" };
    }
    const headers = [...forwardedHeaders(incoming, authority), ...extraHeaders];
    return upstream.send({ incoming, backend, path, headers, client });
  }

  server.on('request', async (request, response) => {
    traffic.track(response);
    try {
      const outcome = await send(request, response);
      if ('reason' in outcome) refuse(response, outcome);
      else if (outcome.upgraded) {
        outcome.upgraded.destroy();
        refuse(response, { status: 502, reason: 'the pod switched protocols unasked' });
      } else relay(outcome.response, response);
    } catch (error) {
      // Node reads some messages that it refuses to write, such as one with the status 000.
      if (response.headersSent) response.destroy();
      else refuse(response, { status: 502, reason: `cannot pass the message on: ${messageOf(error)}` });
    }
  });

  server.on('upgrade', async (request, client, head) => {
    // Any other protocol, such as h2c, would carry further requests past the Ingress's rules.
    if (request.headers.upgrade?.toLowerCase() !== 'websocket') return declineUpgrade(server, request, head);
    client.on('error', () => client.destroy()).unshift(head);
    try {
      relayUpgrade(await send(request, client, ['Connection', 'Upgrade', 'Upgrade', 'websocket']), client);
    } catch {
      client.destroy();
    }
  });
  return server;
}
