import { once } from 'node:events';
import { createServer, type IncomingMessage, type Server, type ServerResponse } from 'node:http';
import { createServer as createSecureServer } from 'node:https';
import type { AddressInfo, Socket } from 'node:net';
import { createInFlight } from '../../../../libs/basics/async/in-flight.ts';
import { createScope } from '../../../../libs/basics/async/wait.ts';
import { BerthError, type ErrorCode, errnoOf, messageOf } from '../../../../libs/basics/errors/berth-error.ts';
import { joinHostPort } from '../../../../libs/basics/net/address.ts';
import type { Logger } from '../../../../libs/basics/process/logger.ts';
import type { ServingConfig } from '../../../../libs/transport/rpc/server.ts';
import { serverOptionsOf } from '../../../../libs/transport/trust/identity.ts';
import type { OptionalTls } from '../../../../libs/transport/trust/optional-tls.ts';

/** For a request's body to arrive. An answer, such as a build's output, may take longer. */
const REQUEST_TIMEOUT_MS = 15 * 60_000;

export const STATUS_BY_CODE: Partial<Record<ErrorCode, number>> = {
  InvalidArgument: 400,
  Unauthenticated: 401,
  PermissionDenied: 403,
  NotFound: 404,
  AlreadyExists: 409,
  Aborted: 409,
  FailedPrecondition: 409,
  OutOfRange: 413,
  ResourceExhausted: 429,
  Unimplemented: 501,
  Unavailable: 503,
  DeadlineExceeded: 504,
};

export interface Exchange {
  readonly request: IncomingMessage;
  readonly response: ServerResponse;
  /** The route's named groups, as they are in the URL. */
  readonly params: Readonly<Record<string, string | undefined>>;
  readonly query: URLSearchParams;
  /** A Bearer token or a Basic password. Empty when there is neither. */
  readonly token: string;
  /** Aborts when the answer is over, or the client has gone. */
  readonly signal: AbortSignal;
  /** The client's IP address. */
  readonly peer: string | undefined;
  /** Tells a shutdown not to wait for this answer. */
  markEndless(): void;
}

/** A BerthError that it throws becomes a status and a line of plain text. */
type HttpHandler = (exchange: Exchange) => Promise<void>;

/** api's HTTP port: the dashboard, JSON calls, git, uploads and webhooks. */
export interface HttpServer {
  /** The first route whose method and path match takes the request. */
  route(method: string, path: RegExp, handler: HttpHandler): void;
  listen(host: string, port: number): Promise<void>;
  /** "https://host:port", or http on loopback, once it listens. */
  url(): string;
  /** The same for Berth's own clients, which have the CA and so use https on loopback too. */
  secureUrl(): string;
  /** Takes no more connections, and resolves when no request is under way. */
  drain(): Promise<void>;
  close(): Promise<void>;
}

function tokenOf({ headers }: IncomingMessage): string {
  const [, scheme = '', value = ''] = /^(\w+) +(\S+)$/.exec(headers.authorization ?? '') ?? [];
  if (scheme.toLowerCase() === 'bearer') return value;
  const pair = scheme.toLowerCase() === 'basic' ? Buffer.from(value, 'base64').toString() : '';
  return pair.slice(pair.indexOf(':') + 1);
}

export function reply(response: ServerResponse, body: string | object, status = 200): void {
  const plain = typeof body === 'string';
  response.writeHead(status, { 'content-type': plain ? 'text/plain; charset=utf-8' : 'application/json' });
  response.end(`${plain ? body : JSON.stringify(body)}\n`);
}

/** Passes each of the server's connections through `optionalTls` first, which decrypts it if it is TLS. */
function acceptTlsToo(server: Server, optionalTls: OptionalTls): void {
  const [readHttp] = server.listeners('connection');
  server.removeAllListeners('connection').on('connection', (socket) =>
    optionalTls.accept(socket, 'http/1.1', (readable) => {
      readHttp?.call(server, readable);
      readable.resume();
    }),
  );
}

export function createHttpServer(
  { log, listenHost, identity }: Omit<ServingConfig, 'host'> & { log: Logger },
  optionalTls?: OptionalTls,
): HttpServer {
  const routes: { method: string; path: RegExp; handler: HttpHandler }[] = [];
  const requests = createInFlight();
  let url = '';

  async function dispatch(request: IncomingMessage, response: ServerResponse, signal: AbortSignal): Promise<void> {
    const [pathname = '', search] = (request.url ?? '').split('?');
    const route = routes.find(({ method, path }) => method === request.method && path.test(pathname));
    if (route === undefined) throw new BerthError('NotFound', 'there is nothing at this path');
    const params = route.path.exec(pathname)?.groups ?? {};
    const drainable = createScope(signal);
    requests.begin();
    drainable.signal.addEventListener('abort', requests.end);
    await route.handler({
      request,
      response,
      params,
      query: new URLSearchParams(search),
      token: tokenOf(request),
      signal,
      peer: request.socket.remoteAddress?.replace(/^::ffff:/, ''),
      markEndless: () => drainable.abort(),
    });
  }

  function serve(request: IncomingMessage, response: ServerResponse): void {
    const scope = createScope();
    response.on('close', () => scope.abort());
    response.setHeader('x-content-type-options', 'nosniff');
    dispatch(request, response, scope.signal).catch((err) => {
      const expected = err instanceof BerthError;
      if (!expected && !scope.signal.aborted) log.error({ err }, 'an HTTP request failed');
      if (response.headersSent) return void response.destroy();
      const status = (expected && STATUS_BY_CODE[err.code]) || 500;
      if (status === 401) response.setHeader('www-authenticate', 'Basic realm="Berth"');
      // A client that is still sending reads the answer only after its whole body has been consumed.
      request.resume();
      reply(response, expected ? err.message : "internal error; see the API's log", status);
    });
  }

  const limits = { requestTimeout: REQUEST_TIMEOUT_MS };
  const secure = identity && createSecureServer({ ...limits, ...serverOptionsOf(identity) }, serve);
  const stopRenewing = identity?.onRenewal(() => secure?.setSecureContext(serverOptionsOf(identity)));
  const server = secure ?? createServer(limits, serve);
  if (optionalTls) acceptTlsToo(server, optionalTls);
  // closeAllConnections would miss those that are still shaking hands.
  const sockets = new Set<Socket>();
  server.on('connection', (socket: Socket) => sockets.add(socket.once('close', () => sockets.delete(socket))));

  return {
    route: (method, path, handler) => void routes.push({ method, path, handler }),
    url: () => url,
    secureUrl: () => (optionalTls ? url.replace('http:', 'https:') : url),
    async listen(host, port) {
      await once(server.listen(port, listenHost ?? host), 'listening').catch((cause) => {
        const why = errnoOf(cause) === 'EADDRINUSE' ? 'the port is in use; see --api-http-port' : messageOf(cause);
        throw new BerthError('Unavailable', `cannot listen on ${listenHost ?? host}:${port}: ${why}`, { cause });
      });
      url = `${secure ? 'https' : 'http'}://${joinHostPort(host, (server.address() as AddressInfo).port)}`;
    },
    drain() {
      server.close();
      return requests.idle();
    },
    async close() {
      stopRenewing?.();
      const closed = new Promise((resolve) => server.close(resolve));
      for (const socket of sockets) socket.destroy();
      await closed;
    },
  };
}
