import assert from 'node:assert';
import { createServer, type Socket } from 'node:net';
import type { DescMessage, DescMethod, DescService, MessageInitShape, MessageShape } from '@bufbuild/protobuf';
import {
  logVerbosity,
  type Metadata,
  Server,
  ServerCredentials,
  type ServerDuplexStream,
  type ServerUnaryCall,
  type StatusObject,
  type sendUnaryData,
  setLogVerbosity,
  type UntypedHandleCall,
} from '@grpc/grpc-js';
import { HealthImplementation } from 'grpc-health-check';
import { createInFlight } from '../../basics/async/in-flight.ts';
import { createScope, settlesWithin } from '../../basics/async/wait.ts';
import { BerthError, ERROR_CODES } from '../../basics/errors/berth-error.ts';
import { failureOf } from '../../basics/errors/failure.ts';
import { metrics } from '../../basics/metrics/metrics.ts';
import { countBy } from '../../basics/metrics/polled-gauge.ts';
import { formatEndpoint, isLoopback } from '../../basics/net/address.ts';
import { type Listener, listen } from '../../basics/net/listeners.ts';
import type { Logger } from '../../basics/process/logger.ts';
import { expiryMsOf } from '../trust/expiry.ts';
import type { Identity } from '../trust/identity.ts';
import type { OptionalTls } from '../trust/optional-tls.ts';
import { RenewingServerCredentials } from './tls.ts';
import { type AnyInit, CHANNEL_OPTIONS, definitionOf, pump } from './wire.ts';

const CLOSE_GRACE_MS = 1_000;
const HEALTH_PERIOD_MS = 1_000;

export interface CallContext<Caller> {
  readonly caller: Caller;
  /** Aborts when the caller goes away, its deadline passes or the server closes. */
  readonly signal: AbortSignal;
  /** The caller's IP address. */
  readonly peer?: string;
}

type Handler<Kind, In extends DescMessage, Out extends DescMessage, Caller> = (
  request: Kind extends 'bidi_streaming' ? AsyncIterable<MessageShape<In>> : MessageShape<In>,
  context: CallContext<Caller>,
) => Kind extends 'unary'
  ? MessageInitShape<Out> | Promise<MessageInitShape<Out>>
  : AsyncIterable<MessageInitShape<Out>>;

/** A BerthError that a handler throws reaches the caller with its code and message. */
export type Handlers<Service extends DescService, Caller = unknown> = {
  readonly [Name in keyof Service['method']]: Handler<
    Service['method'][Name]['methodKind'],
    Service['method'][Name]['input'],
    Service['method'][Name]['output'],
    Caller
  >;
};

/** Returns the holder of a token, or throws to refuse the call. */
export type Authenticate<Caller> = (
  token: string,
  call?: { readonly method: DescMethod; readonly peer?: string },
) => Caller | Promise<Caller>;

export interface RpcServer {
  add<Service extends DescService, Caller>(
    service: Service,
    authenticate: Authenticate<Caller>,
    handlers: Handlers<Service, Caller>,
  ): void;
  /** Lets tools such as grpcurl discover the services added so far whose names start with `prefix`. */
  reflect(prefix: string): Promise<void>;
  /** Port 0 picks a free one. Resolves to the address that callers are to use. */
  listen(host: string, port: number): Promise<string>;
  /** The standard gRPC health service answers SERVING while this finds no problem. */
  reportHealth(health: () => { readonly problems: readonly string[] }): void;
  /** Takes no more calls, and resolves when those under way have ended. Streams that `isEndless` are cut off at once. */
  drain(isEndless: (method: DescMethod, request: unknown) => boolean): Promise<void>;
  close(): Promise<void>;
}

type AnyHandler = (request: unknown, context: CallContext<unknown>) => unknown;

/** Where a control-plane process listens, and how it secures its ports. */
export interface ServingConfig {
  /** The address or name by which others reach the process. */
  readonly host: string;
  /** The address to listen on, if it differs from `host`. */
  readonly listenHost?: string;
  /** Missing in a process that holds the whole control plane, on loopback. */
  readonly identity?: Identity;
  /** True on loopback without --tls, where the API's ports accept plain connections too. */
  readonly allowsPlain?: boolean;
}

function tokenOf(metadata: Metadata): string {
  return /^Bearer (.+)$/i.exec(String(metadata.get('authorization')[0] ?? ''))?.[1] ?? '';
}

const labelOf = (method: DescMethod): string => `${method.parent.typeName}/${method.name}`;
const shuttingDown = (): BerthError => new BerthError('Unavailable', 'the server is shutting down');

function peerOf(call: { getPeer(): string }): string {
  return call.getPeer().replace(/^::ffff:|:\d+$/g, '');
}

/** Under TLS, callers must present a certificate from the cluster's CA, unless the server is the public API. */
export function createRpcServer(
  { log, listenHost, identity }: Omit<ServingConfig, 'host'> & { log: Logger },
  { isPublic = false, optionalTls }: { isPublic?: boolean; optionalTls?: OptionalTls } = {},
): RpcServer {
  // grpc-js prints some failures that it also returns.
  if (process.env.GRPC_VERBOSITY === undefined) setLogVerbosity(logVerbosity.NONE);
  const server = new Server(CHANNEL_OPTIONS);
  const closing = createScope();
  const added: DescService[] = [];
  const calls = createInFlight();
  const streams = new Set<{ method: DescMethod; request: unknown; scope: AbortController }>();
  let listener: Listener | undefined;
  let stopped: Promise<unknown> | undefined;
  const health = new HealthImplementation({ '': 'SERVING' });
  health.addToServer(server);
  metrics.certificateExpiry.report(closing.signal, () =>
    identity ? [[expiryMsOf(identity.current().certificate) / 1000, 'control-plane']] : [],
  );
  metrics.streams.report(closing.signal, () => countBy(streams, ({ method }) => labelOf(method), []));

  function toStatus(method: DescMethod, error: unknown): Partial<StatusObject> {
    const isExpected = error instanceof BerthError;
    if (!isExpected) log.error({ err: error, method: method.name }, 'call failed');
    // Callers take FailedPrecondition as final, so here an error of the operating system stays Internal.
    const { code, message } = failureOf(error, isExpected ? error.code : 'Internal');
    return { code, details: message };
  }

  function adapt(method: DescMethod, authenticate: Authenticate<unknown>, handler: AnyHandler): UntypedHandleCall {
    const label = labelOf(method);
    function finish(scope: AbortController, { code = 0 }: Partial<StatusObject> = {}): void {
      metrics.calls.inc({ method: label, code: scope.signal.reason === 'cancelled' ? 'Cancelled' : ERROR_CODES[code] });
      scope.abort('answered');
      calls.end();
    }

    if (method.methodKind === 'unary') {
      return async (call: ServerUnaryCall<unknown, unknown>, respond: sendUnaryData<unknown>) => {
        const scope = createScope(closing.signal);
        call.on('cancelled', () => scope.abort('cancelled'));
        const startedAtMs = performance.now();
        const peer = peerOf(call);
        let failure: Partial<StatusObject> | undefined;
        calls.begin();
        try {
          const caller = await authenticate(tokenOf(call.metadata), { method, peer });
          respond(null, await handler(call.request, { caller, peer, signal: scope.signal }));
        } catch (error) {
          failure = toStatus(method, error);
          respond(failure);
        } finally {
          metrics.callSeconds.observe({ method: label }, (performance.now() - startedAtMs) / 1000);
          finish(scope, failure);
        }
      };
    }
    return async (call: ServerDuplexStream<unknown, AnyInit> & { request?: unknown }) => {
      const scope = createScope(closing.signal);
      call.on('cancelled', () => scope.abort('cancelled'));
      const peer = peerOf(call);
      const stream = { method, request: call.request, scope };
      let failure: Partial<StatusObject> | undefined;
      streams.add(stream);
      calls.begin();
      try {
        const caller = await authenticate(tokenOf(call.metadata), { method, peer });
        // The default iterator would destroy the whole call once the requests end.
        const input =
          method.methodKind === 'server_streaming' ? call.request : call.iterator({ destroyOnReturn: false });
        const replies = handler(input, { caller, peer, signal: scope.signal }) as AsyncIterable<AnyInit>;
        await pump(replies, call, scope.signal);
        if (stopped && scope.signal.aborted) throw shuttingDown();
        call.end();
      } catch (error) {
        if (call.cancelled) return;
        // Whatever the handler throws when it is cut off, the caller should try another replica.
        failure = toStatus(method, stopped && scope.signal.aborted ? shuttingDown() : error);
        call.emit('error', failure);
      } finally {
        streams.delete(stream);
        finish(scope, failure);
      }
    };
  }

  /** Node listens, and grpc-js is handed the connections, since its own listener loses the errno of a failure. */
  function createAcceptor(): (socket: Socket) => void {
    const credentials =
      identity && !optionalTls
        ? new RenewingServerCredentials(identity, { mutual: !isPublic, signal: closing.signal })
        : ServerCredentials.createInsecure();
    const { injectConnection } = server.createConnectionInjector(credentials);
    const serve = (socket: Socket): unknown => (stopped ? socket.destroy() : injectConnection(socket));
    return optionalTls ? (socket) => optionalTls.accept(socket, 'h2', serve) : serve;
  }

  function stopAccepting(): Promise<unknown> {
    listener?.stopListening();
    stopped ??= new Promise((resolve) => server.tryShutdown(resolve));
    return stopped;
  }

  return {
    add(service, authenticate, handlers) {
      added.push(service);
      const byName = handlers as Readonly<Record<string, AnyHandler>>;
      const each = <Value>(make: (method: DescMethod) => Value): Record<string, Value> =>
        Object.fromEntries(service.methods.map((method) => [method.localName, make(method)]));
      server.addService(
        each(definitionOf),
        each((method) => adapt(method, authenticate, byName[method.localName] as AnyHandler)),
      );
    },
    async reflect(prefix) {
      const services = added.filter((service) => service.typeName.startsWith(prefix));
      (await import('./reflection.ts')).addReflection(server, services);
    },
    async listen(host, port) {
      const own = listenHost ?? host;
      assert(identity || isLoopback(own), `${own} would be served without TLS`);
      const accept = createAcceptor();
      listener = await listen(() => createServer({ noDelay: true }, accept), [own], port);
      return formatEndpoint({ host, port: listener.port, secure: identity !== undefined });
    },
    reportHealth(check) {
      const report = (): void => health.setStatus('', check().problems.length === 0 ? 'SERVING' : 'NOT_SERVING');
      const timer = setInterval(report, HEALTH_PERIOD_MS).unref();
      closing.signal.addEventListener('abort', () => clearInterval(timer));
    },
    drain(isEndless) {
      void stopAccepting();
      for (const { method, request, scope } of streams) if (isEndless(method, request)) scope.abort();
      return calls.idle();
    },
    async close() {
      closing.abort();
      await settlesWithin(CLOSE_GRACE_MS, stopAccepting());
      server.forceShutdown();
      listener?.close();
    },
  };
}
