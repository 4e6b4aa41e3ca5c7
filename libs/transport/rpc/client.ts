import type { DescMessage, DescMethod, DescService, MessageInitShape, MessageShape } from '@bufbuild/protobuf';
import type { AnyInit } from './wire.ts';

export const CALL_TIMEOUT_MS = 15_000;

export interface CallOptions {
  /** A unary call has 15 s unless told otherwise. A stream has no deadline unless given one. */
  readonly timeoutMs?: number;
  readonly signal?: AbortSignal;
  /** Overrides the channel's token. */
  readonly token?: string;
  /** Called by a channel that retries, when it resends a call that may already have taken effect. */
  onRepeat?(): void;
}

type Call<Kind, In extends DescMessage, Out extends DescMessage> = Kind extends 'unary'
  ? (request: MessageInitShape<In>, options?: CallOptions) => Promise<MessageShape<Out>>
  : (
      request: Kind extends 'server_streaming' ? MessageInitShape<In> : AsyncIterable<MessageInitShape<In>>,
      options?: CallOptions,
    ) => AsyncIterable<MessageShape<Out>>;

/** A service's methods as functions. They fail with a BerthError. */
export type Client<Service extends DescService> = {
  readonly [Name in keyof Service['method']]: Call<
    Service['method'][Name]['methodKind'],
    Service['method'][Name]['input'],
    Service['method'][Name]['output']
  >;
};

/** A way to reach a server, shared by the clients of its services. */
export interface Channel {
  unary(method: DescMethod, request: AnyInit, options: CallOptions): Promise<unknown>;
  stream(method: DescMethod, request: AnyInit | AsyncIterable<AnyInit>, options: CallOptions): AsyncIterable<unknown>;
  close(): void;
}

export function createClient<Service extends DescService>(service: Service, channel: Channel): Client<Service> {
  const calls = service.methods.map((method) => [
    method.localName,
    (request: AnyInit, options: CallOptions = {}) =>
      method.methodKind === 'unary'
        ? channel.unary(method, request, options)
        : channel.stream(method, request, options),
  ]);
  return Object.fromEntries(calls);
}
