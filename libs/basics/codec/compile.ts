// Generates the JavaScript that encodes and decodes one schema. One generic loop over any schema's fields would be
// shorter, but it would see objects of every shape, and V8 is several times faster in code that sees only one.
import { create, type DescField, type DescMessage, ScalarType } from '@bufbuild/protobuf';
import { miss, type Reader, type Writer } from './bytes.ts';

const VARINT = 0;
const DELIMITED = 2;
const MAP_KEY_TAG = 8 | DELIMITED;

export interface CompiledCodec {
  write(writer: Writer, message: object): void;
  read(reader: Reader, end: number): object;
}

/** The code for one value, without its tag. */
interface ValueCode {
  readonly wireType: number;
  /** Statements that write `value`. */
  readonly write: string;
  /** An expression that reads a value. */
  readonly read: string;
}

function upTo(max: number, value: number): number {
  return Number.isInteger(value) && value >= 0 && value <= max ? value : miss();
}

function wholeNumber(max: number, type: 'Number' | 'BigInt' | 'Boolean'): ValueCode {
  return {
    wireType: VARINT,
    write: `writer.varint(upTo(${max}, Number(value)));`,
    read: `${type}(upTo(${max}, reader.varint()))`,
  };
}

const INT32 = wholeNumber(2 ** 31 - 1, 'Number');
const INT64 = wholeNumber(Number.MAX_SAFE_INTEGER, 'BigInt');
const UNSUPPORTED: ValueCode = { wireType: DELIMITED, write: 'miss();', read: 'miss()' };
const SCALARS: Partial<Record<ScalarType, ValueCode>> = {
  [ScalarType.BOOL]: wholeNumber(1, 'Boolean'),
  [ScalarType.INT32]: INT32,
  [ScalarType.UINT32]: wholeNumber(2 ** 32 - 1, 'Number'),
  [ScalarType.INT64]: INT64,
  [ScalarType.UINT64]: INT64,
  [ScalarType.BYTES]: {
    wireType: DELIMITED,
    write: 'writer.bytes(value instanceof Uint8Array ? value : miss());',
    read: 'reader.bytes()',
  },
};

/** A variable that outlives a call. It caches a message field's codec, or a string field's last value. */
const memoOf = ({ number }: DescField): string => `memo${number}`;

function valueCodeOf(field: DescField): ValueCode {
  const { message, scalar } = field;
  const memo = memoOf(field);
  if (scalar === ScalarType.STRING) {
    const write = "writer.text(typeof value === 'string' ? value : miss());";
    return { wireType: DELIMITED, write, read: `(${memo} = reader.text(${memo}))` };
  }
  if (message === undefined) return field.enum ? INT32 : (SCALARS[scalar as ScalarType] ?? UNSUPPORTED);
  // Well-known types have shapes of their own in protobuf-es.
  if (message.typeName.startsWith('google.')) return UNSUPPORTED;
  // Compiled on first use, since a schema may contain itself.
  const codec = `(${memo} ??= codecOf(schema.field.${field.localName}.message))`;
  return {
    wireType: DELIMITED,
    write: `const start = writer.open(); ${codec}.write(writer, value ?? miss()); writer.close(start);`,
    read: `${codec}.read(reader, reader.open())`,
  };
}

/** The code for one field of `message`. */
interface FieldCode {
  readonly tag: number;
  /** Writes `value`, which is the field's and is not undefined. */
  readonly write: string;
  /** Statements that read the field, after its tag. */
  readonly read: string;
}

function mapCodeOf(property: string, tag: number, code: ValueCode): FieldCode {
  const valueTag = 16 | code.wireType;
  return {
    tag,
    write: `for (const key of Object.keys(${property})) {
      const value = ${property}[key];
      writer.varint(${tag});
      const entry = writer.open();
      writer.varint(${MAP_KEY_TAG}); writer.text(key);
      writer.varint(${valueTag}); ${code.write}
      writer.close(entry);
    }`,
    read: `const end = reader.open();
      const key = reader.varint() === ${MAP_KEY_TAG} ? reader.text() : miss();
      if (key === '__proto__' || reader.position >= end || reader.varint() !== ${valueTag}) miss();
      ${property}[key] = ${code.read};
      if (reader.position !== end) miss();`,
  };
}

const propertyOf = (field: DescField): string => `message.${(field.oneof ?? field).localName}`;

function fieldCodeOf(field: DescField): FieldCode {
  const property = propertyOf(field);
  const code = valueCodeOf(field);
  if (field.fieldKind === 'map')
    return mapCodeOf(property, field.number * 8 + DELIMITED, field.mapKey === ScalarType.STRING ? code : UNSUPPORTED);
  const tag = field.number * 8 + code.wireType;
  const write = `writer.varint(${tag}); ${code.write}`;
  if (field.fieldKind === 'list') {
    return {
      tag,
      // Lists of numbers are packed.
      write: `for (const value of ${property}) { ${code.wireType === VARINT ? UNSUPPORTED.write : write} }`,
      // Most lists have one item, and the first push would allocate seventeen slots.
      read: `const item = ${code.read}; if (${property}.length === 0) ${property} = [item]; else ${property}.push(item);`,
    };
  }
  if (field.oneof) {
    const name = `'${field.localName}'`;
    return {
      tag,
      write: `if (value.case === ${name}) { const { value } = ${property}; ${write} }`,
      read: `${property} = ${property}.case === undefined ? { case: ${name}, value: ${code.read} } : miss();`,
    };
  }
  // A message that occurs twice must be merged, which protobuf-es does.
  if (field.message) return { tag, write, read: `${property} = ${property} === undefined ? ${code.read} : miss();` };
  const isSet = code.wireType === VARINT ? 'value' : 'value.length !== 0';
  return {
    tag,
    write: field.proto.proto3Optional ? write : `if (${isSet}) { ${write} }`,
    read: `${property} = ${code.read};`,
  };
}

function literalOf(zero: unknown): string {
  if (zero instanceof Uint8Array) return 'NO_BYTES';
  if (typeof zero === 'bigint') return '0n';
  return typeof zero === 'object' && 'case' in (zero ?? {}) ? '{ case: undefined }' : JSON.stringify(zero);
}

function sourceOf(schema: DescMessage): string {
  const fields = schema.fields.toSorted((a, b) => a.number - b.number);
  const codes = fields.map((field) => ({ ...fieldCodeOf(field), property: propertyOf(field) }));
  const zeros = Object.entries(create(schema)).map(([name, zero]) => `${name}: ${literalOf(zero)}`);
  return `${fields.map((field) => `let ${memoOf(field)};`).join(' ')}
    return {
      write(writer, message) {
        if (message.$unknown !== undefined) miss();
        ${codes.map(({ property, write }) => `{ const value = ${property}; if (value !== undefined && value !== null) { ${write} } }`).join('\n')}
      },
      read(reader, end) {
        const message = { ${zeros.join(', ')} };
        while (reader.position < end) {
          switch (reader.varint()) {
            ${codes.map(({ tag, read }) => `case ${tag}: { ${read} break; }`).join('\n')}
            default: miss();
          }
        }
        return reader.position === end ? message : miss();
      },
    };`;
}

const codecs = new Map<DescMessage, CompiledCodec>();
const HELPERS = { codecOf, miss, upTo, NO_BYTES: new Uint8Array() };

/** Only names and numbers from Berth's own schemas go into the code, never anything that was received. */
function compile(schema: DescMessage): CompiledCodec {
  try {
    return new Function('schema', ...Object.keys(HELPERS), sourceOf(schema))(schema, ...Object.values(HELPERS));
  } catch (error) {
    // Node was started with --disallow-code-generation-from-strings.
    if (error instanceof EvalError) return { write: miss, read: miss };
    throw error;
  }
}

export function codecOf(schema: DescMessage): CompiledCodec {
  let codec = codecs.get(schema);
  if (codec === undefined) {
    codec = compile(schema);
    codecs.set(schema, codec);
  }
  return codec;
}
