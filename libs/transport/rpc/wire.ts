// What the gRPC client and server share: channel options, serializers and flow control.
import type { DescMessage, DescMethod, MessageInitShape } from '@bufbuild/protobuf';
import type { ChannelOptions, MethodDefinition } from '@grpc/grpc-js';
import { fromBinary, toBinary } from '../../basics/codec/codec.ts';

const RPC_MESSAGE_MAX_BYTES = 32 * 1024 * 1024;

export const CHANNEL_OPTIONS: ChannelOptions = {
  'grpc.max_receive_message_length': RPC_MESSAGE_MAX_BYTES,
  'grpc.keepalive_time_ms': 20_000,
  'grpc.keepalive_timeout_ms': 10_000,
  'grpc.enable_channelz': 0,
};

export type AnyInit = MessageInitShape<DescMessage>;

function serializer(schema: DescMessage): (init: AnyInit) => Buffer {
  return (init) => {
    const bytes = toBinary(schema, init);
    return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength);
  };
}

/** Describes a protobuf-es method to grpc-js. */
export function definitionOf(method: DescMethod): MethodDefinition<AnyInit, AnyInit> {
  return {
    path: `/${method.parent.typeName}/${method.name}`,
    requestStream: method.methodKind === 'bidi_streaming' || method.methodKind === 'client_streaming',
    responseStream: method.methodKind === 'bidi_streaming' || method.methodKind === 'server_streaming',
    requestSerialize: serializer(method.input),
    requestDeserialize: (bytes) => fromBinary(method.input, bytes),
    responseSerialize: serializer(method.output),
    responseDeserialize: (bytes) => fromBinary(method.output, bytes),
  };
}

interface Sink {
  write(message: AnyInit): boolean;
  once(event: 'drain', listener: () => void): unknown;
}

/** Writes each message, no faster than the other side reads. */
export async function pump(messages: AsyncIterable<AnyInit>, sink: Sink, signal: AbortSignal): Promise<void> {
  for await (const message of messages) {
    if (signal.aborted) return;
    if (sink.write(message)) continue;
    await new Promise<void>((resolve) => {
      const resume = (): void => {
        signal.removeEventListener('abort', resume);
        resolve();
      };
      sink.once('drain', resume);
      signal.addEventListener('abort', resume);
    });
  }
}
