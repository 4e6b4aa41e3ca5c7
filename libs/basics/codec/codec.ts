// protobuf-es finds each field by reflection, for every message, which takes half of all the time in a burst of pods.
// These functions give the same bytes and objects from code compiled once for each schema. That code handles only the
// common cases. It leaves the rest (unknown fields, negative or huge numbers, malformed input) to protobuf-es.
import * as protobuf from '@bufbuild/protobuf';
import { FastPathMiss, Reader, Writer } from './bytes.ts';
import { codecOf } from './compile.ts';

const writer = new Writer();

export function toBinary<Schema extends protobuf.DescMessage>(
  schema: Schema,
  init: protobuf.MessageInitShape<Schema>,
): Uint8Array {
  try {
    codecOf(schema).write(writer, init);
    return writer.take();
  } catch (error) {
    if (!(error instanceof FastPathMiss)) throw error;
    return protobuf.toBinary(schema, protobuf.create(schema, init));
  } finally {
    writer.reset();
  }
}

export function fromBinary<Schema extends protobuf.DescMessage>(
  schema: Schema,
  bytes: Uint8Array,
): protobuf.MessageShape<Schema> {
  try {
    return codecOf(schema).read(new Reader(bytes), bytes.length) as protobuf.MessageShape<Schema>;
  } catch (error) {
    if (!(error instanceof FastPathMiss)) throw error;
    // Given a Buffer, it would decode bytes as Buffers, and a field's class would depend on the rest of its message.
    return protobuf.fromBinary(schema, new Uint8Array(bytes.buffer, bytes.byteOffset, bytes.length));
  }
}
