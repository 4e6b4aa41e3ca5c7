import type { IncomingMessage, InformationEvent, Server, ServerOptions, ServerResponse } from 'node:http';
import { Socket } from 'node:net';
import { finished } from 'node:stream';
import type { ServiceRoute } from '../../../gen/berth/internal/v1/routes_pb.ts';
import { messageOf } from '../../../libs/basics/errors/berth-error.ts';
import type { TrafficSource } from '../../../libs/model/routes/backends.ts';
import { HEAD_MAX_BYTES, type PodResponse } from './exchange.ts';
import { forwardedHeaders, hasBody, upgradeHeaders } from './headers.ts';
import type { HttpRefusal, RequestLine, ServiceBackend } from './host-rules.ts';
import { refuse, refuseAndClose, relay, relayInterim, relayTunnel } from './relay.ts';
import { declineUpgrade, rereadOddRequests } from './reread.ts';
import type { Traffic } from './traffic.ts';
import type { Upstream } from './upstream.ts';

/** An upload may take as long as it needs; only its headers must be prompt. */
export const SERVER_OPTIONS: ServerOptions = {
  requestTimeout: 0,
  headersTimeout: 60_000,
  keepAliveTimeout: 75_000,
  maxHeaderSize: HEAD_MAX_BYTES,
  requireHostHeader: false,
  keepAlive: true,
  keepAliveInitialDelay: 60_000,
};

/** A client that has closed its sending side looks the same as one that has left, until it is sent something. */
const HALF_CLOSED_SILENCE_MS = 30_000;
/** Upgrades to these protocols would carry further requests past the Ingress's rules. */
const HTTP_CARRIERS = /(^|,)\s*(h2c?|http|tls)\b/i;

const NOT_FOR_TENANT: HttpRefusal = {
  status: 403,
  reason:
    "a tenant's pod reaches only the Services of its own namespace, and by this name only if it has no NetworkPolicy",
};

export interface HttpProxyOptions {
  choose(request: RequestLine): ServiceBackend | HttpRefusal;
  /** Whether a Service's own name exists for the client. */
  sees(client: Socket, service: ServiceRoute): boolean;
  /** How the client reaches a Service by that name. Undefined if it may not. */
  admit(client: Socket, service: ServiceRoute): Promise<TrafficSource | undefined>;
  httpsPort(): number | undefined;
  readonly upstream: Upstream;
  readonly traffic: Traffic;
}

/** A request may name its host in the request line, which then wins over the header. */
function targetOf({ method, url = '', headers }: IncomingMessage): { authority: string; path: string } {
  if (method === 'CONNECT' && !url.startsWith('/')) return { authority: url, path: url };
  const [, authority, rest = ''] = /^https?:\/\/([^/?]*)\/?(.*)$/i.exec(url) ?? [];
  return authority === undefined ? { authority: headers.host ?? '', path: url } : { authority, path: `/${rest}` };
}

/** A client that lies about a proxy in front exposes only its own request. */
function cameOverTls({ socket, headers }: IncomingMessage): boolean {
  return 'encrypted' in socket || headers['x-forwarded-proto'] === 'https';
}

/** Node closes once the last answer is written. With a body still arriving, that resets the client before it reads. */
function closeOnlyAfterBody(request: IncomingMessage): void {
  const { socket } = request;
  socket.destroySoon = () => {
    socket.setTimeout(HALF_CLOSED_SILENCE_MS).end();
    finished(request, () => Socket.prototype.destroySoon.call(socket));
  };
}

/** Makes `server` send each request, and each tunnel, to a ready pod. */
export function proxyHttp<Served extends Server>(
  server: Served,
  { choose, sees, admit, httpsPort, upstream, traffic }: HttpProxyOptions,
): Served {
  const noteRequest = rereadOddRequests(server);

  /** Without `response`, the request is for a tunnel. */
  async function send(incoming: IncomingMessage, response?: ServerResponse): Promise<PodResponse | HttpRefusal> {
    const { authority, path } = targetOf(incoming);
    const host = authority.toLowerCase().replace(/\.?(:\d*)?$/, '');
    // "*" and the target of a CONNECT are for the host as a whole.
    const resource = path.startsWith('/') ? path : '/';
    const { socket } = incoming;
    const backend = choose({ host, path: resource.split('?', 1)[0] ?? '', sees: (service) => sees(socket, service) });
    if ('reason' in backend) return backend;
    const source = backend.named ? await admit(socket, backend.named) : 'ingress';
    if (source === undefined) return NOT_FOR_TENANT;
    if (backend.httpsOnly && !cameOverTls(incoming)) {
      // A client that named no port came by port 80, and so has 443 too.
      const port = /:\d+$/.test(authority) && httpsPort() ? `:${httpsPort()}` : '';
      return { status: 308, reason: 'this is served only over HTTPS', location: `https://${host}${port}${resource}` };
    }
    const headers = [...forwardedHeaders(incoming, authority), ...(response ? [] : upgradeHeaders(incoming))];
    const inform = (interim: InformationEvent): void => relayInterim(interim, incoming, response);
    return upstream.send({ incoming, backend, path, headers, inform }, source);
  }

  async function serve(request: IncomingMessage, response: ServerResponse): Promise<void> {
    traffic.track(response);
    if (hasBody(request)) closeOnlyAfterBody(request);
    try {
      const outcome = await send(request, response);
      if ('reason' in outcome) refuse(response, outcome);
      else if (outcome.tunnel) {
        outcome.tunnel.destroy();
        refuse(response, { status: 502, reason: 'the pod switched protocols unasked' });
      } else {
        response.once('close', () => outcome.response.complete || outcome.response.destroy());
        relay(outcome.response, response);
      }
    } catch (error) {
      // Node reads some messages that it refuses to write, such as one with the status 000.
      if (response.headersSent) response.destroy();
      else refuse(response, { status: 502, reason: `cannot pass the message on: ${messageOf(error)}` });
    }
  }

  function onRequest(request: IncomingMessage, response: ServerResponse): void {
    noteRequest(request, response);
    // Pipelined requests are served in order: each gets the socket only when the previous one has been answered.
    if (response.socket === null) response.once('socket', () => serve(request, response));
    else if (response.socket.writable) void serve(request, response);
    else response.destroy();
  }

  async function onTunnel(request: IncomingMessage, client: Socket, rest: Buffer): Promise<void> {
    const { upgrade } = request.headers;
    // Node does not read the body of a request that it hands over.
    if (request.method !== 'CONNECT' && (HTTP_CARRIERS.test(upgrade ?? '') || hasBody(request))) {
      return declineUpgrade(server, request, rest);
    }
    noteRequest(request);
    client.on('error', () => client.destroy()).unshift(rest);
    try {
      const outcome = await send(request);
      if ('reason' in outcome) refuseAndClose(client, outcome);
      else relayTunnel(outcome, client);
    } catch {
      client.destroy();
    }
  }

  function onConnection(socket: Socket): void {
    socket.allowHalfOpen = true;
    socket.setDefaultEncoding('latin1').once('end', () => socket.setTimeout(HALF_CLOSED_SILENCE_MS));
  }

  server.maxHeadersCount = 0;
  // Without this, Node drops the answer to a client that has finished sending.
  Object.assign(server, { httpAllowHalfOpen: true });
  // The pod decides what comes of an Expect header.
  for (const event of ['request', 'checkContinue', 'checkExpectation']) server.on(event, onRequest);
  for (const event of ['upgrade', 'connect']) server.on(event, onTunnel);
  return server.on('setSecureContext' in server ? 'secureConnection' : 'connection', onConnection);
}
