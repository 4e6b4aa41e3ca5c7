import { readdirSync } from 'node:fs';
import * as protobuf from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { BatchSchema } from '../../../gen/berth/internal/v1/feed_pb.ts';
import { StatusReportSchema } from '../../../gen/berth/internal/v1/node_pb.ts';
import { CommitRequestSchema } from '../../../gen/berth/internal/v1/storage_pb.ts';
import { BindingSchema, StoredPodSchema } from '../../../gen/berth/internal/v1/stored_pb.ts';
import { ResourceSchema } from '../../../gen/berth/v1/resource_pb.ts';
import { allKinds } from '../../model/resources/kinds.ts';
import { seededRandom } from '../../transport/bus/faulty-bus.fixture.ts';
import { Reader, Writer } from './bytes.ts';
import { fromBinary, toBinary } from './codec.ts';
import { codecOf } from './compile.ts';
import { sameMessage } from './same.ts';

const { ScalarType } = protobuf;
const SCHEMAS = [
  BatchSchema,
  CommitRequestSchema,
  StatusReportSchema,
  StoredPodSchema,
  ResourceSchema,
  ...allKinds.map(({ schema }) => schema),
];

/** With `rare`, also the values that a compiled codec leaves to protobuf-es. */
function sample(schema: protobuf.DescMessage, random: () => number, rare: boolean, depth = 0): Record<string, unknown> {
  const pick = <Item>(common: Item[], others: Item[] = []) =>
    (rare ? [...common, ...others] : common).find((_, index, all) => random() < 1 / (all.length - index));
  function anyValue({ message, enum: choices, scalar }: protobuf.DescField): unknown {
    if (message) return sample(message, random, rare, depth + 1);
    if (choices) return pick(choices.values.map(({ number }) => number));
    if (scalar === ScalarType.STRING)
      return pick(['', 'a', 'ключ 🙂', '\ufffd', 'constructor', 'x'.repeat(127), 'y'.repeat(128)]);
    if (scalar === ScalarType.BYTES) return new Uint8Array(pick([0, 1, 200]) ?? 0).fill(255);
    if (scalar === ScalarType.BOOL) return random() < 0.5;
    if (scalar === ScalarType.UINT64 || scalar === ScalarType.INT64)
      return pick([0n, 128n, 2n ** 48n], [2n ** 52n, 2n ** 62n + 1n]);
    return pick([0, 1, 127, 128, 2 ** 31 - 1], scalar === ScalarType.INT32 ? [-1] : []);
  }
  const init: Record<string, unknown> = {};
  for (const field of schema.fields) {
    const isRare =
      field.message?.typeName.startsWith('google.') ||
      (field.fieldKind === 'list' && field.packed) ||
      field.scalar === ScalarType.DOUBLE;
    if (random() < 0.3 + depth / 10 || (isRare && !rare) || field.message?.typeName === 'google.protobuf.Struct')
      continue;
    if (field.oneof) init[field.oneof.localName] = { case: field.localName, value: anyValue(field) };
    else if (field.fieldKind === 'list') init[field.localName] = [anyValue(field), anyValue(field)];
    else if (field.fieldKind === 'map') init[field.localName] = { '': anyValue(field), é: anyValue(field) };
    else init[field.localName] = anyValue(field);
  }
  return init;
}

function readOrEmpty(schema: protobuf.DescMessage, bytes: Uint8Array) {
  try {
    return fromBinary(schema, bytes);
  } catch {
    return protobuf.create(schema);
  }
}

const hex = (bytes: Uint8Array) => Buffer.from(bytes).toString('hex');

test.each(SCHEMAS.map((schema) => [schema.name, schema] as const))(
  '%s has the bytes and objects that protobuf-es gives it',
  (_name, schema) => {
    const random = seededRandom(1);
    for (let run = 0; run < 20; run++) {
      const rare = run % 2 === 1;
      const init = sample(schema, random, rare);
      const bytes = protobuf.toBinary(schema, protobuf.create(schema, init));
      expect(hex(toBinary(schema, init))).toBe(hex(bytes));
      expect(fromBinary(schema, bytes)).toStrictEqual(protobuf.fromBinary(schema, bytes));
      // Otherwise this would only compare protobuf-es with itself.
      if (!rare) codecOf(schema).write(new Writer(), codecOf(schema).read(new Reader(bytes), bytes.length));
    }
  },
);

test('messages are the same when protobuf-es says that they are equal', () => {
  const random = seededRandom(3);
  const verdicts = new Set<boolean>();
  for (let run = 0; run < 400; run++) {
    const schema = SCHEMAS[run % SCHEMAS.length] as protobuf.DescMessage;
    const bytes = toBinary(schema, sample(schema, random, false, 2));
    const flipped = Math.floor(random() * bytes.length * 1.5);
    const [a, b] = [
      fromBinary(schema, bytes),
      readOrEmpty(
        schema,
        bytes.map((byte, at) => (at === flipped ? byte ^ 1 : byte)),
      ),
    ];
    const expected = protobuf.equals(schema, a, b);
    expect([sameMessage(a, b), sameMessage(b, a)]).toEqual([expected, expected]);
    verdicts.add(expected);
  }
  expect(verdicts.size).toBe(2);
});

test('damaged bytes are read, or refused, as protobuf-es does', () => {
  const random = seededRandom(2);
  const outcome = (read: typeof fromBinary, bytes: Uint8Array) => {
    try {
      return read(StoredPodSchema, bytes);
    } catch {
      return 'refused';
    }
  };
  for (let run = 0; run < 300; run++) {
    const whole = toBinary(StoredPodSchema, sample(StoredPodSchema, random, false, 2));
    const at = Math.floor(random() * whole.length);
    const bytes =
      run % 2 === 0 ? whole.slice(0, at) : whole.map((byte, index) => (index === at ? random() * 256 : byte));
    expect(outcome(fromBinary, bytes)).toStrictEqual(outcome(protobuf.fromBinary, bytes));
  }
});

test("a later release's fields survive being read and written", () => {
  const later = Uint8Array.of(...toBinary(BindingSchema, { node: 'n1' }), 0xf8, 0x01, 7);
  expect(hex(toBinary(BindingSchema, fromBinary(BindingSchema, later)))).toBe(hex(later));
});

test.each([16_370, 16_384, 70_000, 2_097_160])('a nested part of about %i bytes gets its length right', (size) => {
  const batch = protobuf.create(BatchSchema, {
    entries: [{ key: 'k', value: new Uint8Array(size).fill(1) }, { key: 'after' }],
  });
  expect(Buffer.compare(toBinary(BatchSchema, batch), protobuf.toBinary(BatchSchema, batch))).toBe(0);
});

test("every one of Berth's schemas compiles", async () => {
  const gen = new URL('../../../gen/', import.meta.url);
  const files = readdirSync(gen, { recursive: true, encoding: 'utf8' }).filter((name) => name.endsWith('_pb.ts'));
  const exported = await Promise.all(files.map((name) => import(new URL(name, gen).pathname)));
  const schemas = exported.flatMap(Object.values).filter((value) => value.kind === 'message');
  expect(schemas.length).toBeGreaterThan(SCHEMAS.length);
  for (const schema of schemas) expect(fromBinary(schema, toBinary(schema, {}))).toStrictEqual(protobuf.create(schema));
});

test('null counts as unset, as it does for protobuf-es', () => {
  const init = { entries: null, term: null } as never;
  expect(toBinary(BatchSchema, init)).toEqual(protobuf.toBinary(BatchSchema, protobuf.create(BatchSchema, init)));
});

test('an error other than a miss is not hidden by a second try with protobuf-es', () => {
  let reads = 0;
  const init = {
    get node(): string {
      if (reads++ === 0) throw new TypeError('a bug');
      return 'n1';
    },
  };
  expect(() => toBinary(BindingSchema, init)).toThrow('a bug');
});

test('bytes are a plain Uint8Array also in a message that has an unknown field', () => {
  const known = toBinary(BatchSchema, { entries: [{ value: Uint8Array.of(1, 2) }] });
  const unknownField = Uint8Array.of(0xf8, 0x07, 1);
  const { entries } = fromBinary(BatchSchema, Buffer.concat([known, unknownField]));
  expect(entries[0].value).toStrictEqual(Uint8Array.of(1, 2));
});
