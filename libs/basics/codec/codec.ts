// protobuf-es works out each field anew, by reflection, for every message, which was half of all the time in a burst
// of pods. These give the same bytes and objects from a plan made once for each schema. A plan knows only the common
// cases, and throws at the rest (unknown fields, negative or huge numbers, malformed input), which protobuf-es then takes.
import * as protobuf from '@bufbuild/protobuf';
import { Reader, Writer } from './bytes.ts';
import { planOf } from './plan.ts';

const writer = new Writer();

export function toBinary<Schema extends protobuf.DescMessage>(
  schema: Schema,
  init: protobuf.MessageInitShape<Schema>,
): Uint8Array {
  try {
    planOf(schema).write(writer, init);
    return writer.take();
  } catch {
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
    return planOf(schema).read(new Reader(bytes), bytes.length) as protobuf.MessageShape<Schema>;
  } catch {
    return protobuf.fromBinary(schema, bytes);
  }
}
