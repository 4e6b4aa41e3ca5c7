// The Channel that speaks gRPC to one address, or to several replicas.

import { type ChannelCredentials, connectivityState, credentials, Client as GrpcClient, Metadata } from '@grpc/grpc-js';
import { createScope, settlesWithin } from '../../basics/async/wait.ts';
import { BerthError, refuse } from '../../basics/errors/berth-error.ts';
import { ConnectionError } from '../../basics/errors/connection-error.ts';
import { type Endpoint, formatEndpoint, joinHostPort, parseEndpoints } from '../../basics/net/address.ts';
import { CONTROL_PLANE_NAME, type Identity } from '../trust/identity.ts';
import { CALL_TIMEOUT_MS, type CallOptions, type Channel } from './client.ts';
import { failOver, type Subchannel } from './failover.ts';
import { fromStatus } from './status.ts';
import { mutualCredentials } from './tls.ts';
import { type AnyInit, CHANNEL_OPTIONS, definitionOf, pump } from './wire.ts';

function isStream(request: AnyInit | AsyncIterable<AnyInit>): request is AsyncIterable<AnyInit> {
  return Symbol.asyncIterator in request;
}

/** The cluster's CA certificate in PEM, or a function that finds it when it is first needed. */
export type AuthoritySource = string | (() => Promise<string>);

export interface ChannelOptions {
  /** See Endpoint. Several, with commas between, are replicas to fail over among. */
  readonly address: string;
  readonly token: string;
  /** TLS needs this or `identity`. With it, loopback uses TLS too, since any local user could hold the port. */
  readonly ca?: AuthoritySource;
  /** For a call from one control-plane service to another. */
  readonly identity?: Identity;
}

type SubchannelOptions = ChannelOptions & { readonly ca?: string };

function credentialsFor(endpoint: Endpoint, { ca, identity }: SubchannelOptions): ChannelCredentials {
  if (!endpoint.secure) return credentials.createInsecure();
  if (identity) return mutualCredentials(identity);
  if (ca) return credentials.createSsl(Buffer.from(ca));
  refuse(`${formatEndpoint(endpoint)} needs TLS, and no CA is known to check it by`);
}

/** Connects on first use, and again whenever the connection is lost. */
export function createChannel(options: ChannelOptions): Channel {
  const { ca } = options;
  const endpoints = parseEndpoints(options.address);
  if (typeof ca === 'function') return deferChannel(ca, (found) => createChannel({ ...options, ca: found }));
  const subchannels = endpoints.map((each) =>
    createSubchannel(ca ? { ...each, secure: true } : each, { ...options, ca }),
  );
  return subchannels.length === 1 ? (subchannels[0] as Subchannel) : failOver(subchannels);
}

/** A channel that opens once its CA is found. If the search fails, that call fails and the next call searches again. */
function deferChannel(findAuthority: () => Promise<string>, open: (ca: string) => Channel): Channel {
  let channel: Channel | undefined;
  let closed = false;

  async function opened({ timeoutMs = CALL_TIMEOUT_MS }: CallOptions): Promise<Channel> {
    if (channel) return channel;
    const finding = findAuthority();
    if (!(await settlesWithin(timeoutMs, finding))) {
      throw new ConnectionError('DeadlineExceeded', 'Deadline exceeded', { fault: 'timeout' });
    }
    const ca = await finding;
    if (closed) throw new BerthError('Cancelled', 'the call was cancelled');
    channel ??= open(ca);
    return channel;
  }

  return {
    unary: async (method, request, options) => (await opened(options)).unary(method, request, options),
    async *stream(method, request, options) {
      yield* (await opened(options)).stream(method, request, options);
    },
    close() {
      closed = true;
      channel?.close();
    },
  };
}

function createSubchannel(endpoint: Endpoint, channel: SubchannelOptions): Subchannel {
  // Without "dns:", a host named "unix" would be read as a scheme.
  const target = `dns:${joinHostPort(endpoint.host, endpoint.port)}`;
  const client = new GrpcClient(target, credentialsFor(endpoint, channel), {
    ...CHANNEL_OPTIONS,
    ...(endpoint.secure && { 'grpc.ssl_target_name_override': CONTROL_PLANE_NAME }),
    // A restarted container may come back at another address, and the default is to look again only after 30 s.
    'grpc.dns_min_time_between_resolutions_ms': 1_000,
    'grpc.service_config_disable_resolution': 1,
    'grpc.enable_retries': 0,
    'grpc.enable_http_proxy': 0,
    // A shared pool would hand a new channel the back-off of a closed one.
    'grpc.use_local_subchannel_pool': 1,
    'grpc.initial_reconnect_backoff_ms': 100,
    'grpc.max_reconnect_backoff_ms': 1_000,
  });
  let closed = false;

  function prepare(options: CallOptions): Metadata {
    if (closed || options.signal?.aborted) throw new BerthError('Cancelled', 'the call was cancelled');
    const metadata = new Metadata();
    metadata.set('authorization', `Bearer ${options.token ?? channel.token}`);
    return metadata;
  }

  const stateOf = (connect: boolean): connectivityState => client.getChannel().getConnectivityState(connect);
  const staysUntil = (state: connectivityState, deadline: number): Promise<unknown> =>
    new Promise((wake) => client.getChannel().watchConnectivityState(state, deadline, wake));

  return {
    isConnected: () => stateOf(false) === connectivityState.READY,
    async connect(timeoutMs) {
      const deadline = Date.now() + timeoutMs;
      for (let state = stateOf(true); state !== connectivityState.READY; state = stateOf(true)) {
        if (closed || state === connectivityState.TRANSIENT_FAILURE || (await staysUntil(state, deadline))) {
          throw new BerthError('Unavailable', `cannot connect to ${formatEndpoint(endpoint)}`);
        }
      }
    },

    unary: (method, request, options) =>
      new Promise((resolve, reject) => {
        const { path, requestSerialize: write, responseDeserialize: read } = definitionOf(method);
        const deadline = Date.now() + (options.timeoutMs ?? CALL_TIMEOUT_MS);
        const cancel = (): void => call.cancel();
        const metadata = prepare(options);
        const call = client.makeUnaryRequest(path, write, read, request, metadata, { deadline }, (error, reply) => {
          options.signal?.removeEventListener('abort', cancel);
          if (error) reject(fromStatus(error, endpoint));
          else resolve(reply);
        });
        options.signal?.addEventListener('abort', cancel);
      }),

    async *stream(method, request, options) {
      const { path, requestSerialize: write, responseDeserialize: read } = definitionOf(method);
      const metadata = prepare(options);
      const limits = options.timeoutMs === undefined ? {} : { deadline: Date.now() + options.timeoutMs };
      const scope = createScope(options.signal);
      // On the wire, a call with one request is a stream of one.
      const call = client.makeBidiStreamRequest(path, write, read, metadata, limits);
      scope.signal.addEventListener('abort', () => call.cancel());
      // The error is thrown only after the earlier messages are read. The stream's own iterator would discard them.
      let failure: unknown;
      call.on('error', (error) => {
        failure ??= fromStatus(error, endpoint);
      });
      const ended = new Promise((resolve) => call.once('status', resolve));
      if (isStream(request)) {
        pump(request, call, scope.signal).then(
          () => call.end(),
          (error) => {
            failure ??= error;
            scope.abort();
          },
        );
      } else call.end(request);

      let wake = (): void => {};
      let drained = false;
      call.on('readable', () => wake());
      call.on('end', () => {
        drained = true;
        wake();
      });
      try {
        while (!drained) {
          const message: unknown = call.read();
          if (message !== null) yield message;
          else {
            await new Promise<void>((resolve) => {
              wake = resolve;
            });
          }
        }
        await ended;
        if (failure !== undefined) throw failure;
      } finally {
        scope.abort();
      }
    },

    close() {
      closed = true;
      client.close();
    },
  };
}
