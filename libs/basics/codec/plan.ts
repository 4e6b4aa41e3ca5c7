// A plan is JavaScript that is written for one schema, from its descriptor. One loop over every schema's fields would
// be shorter, but meets objects of all shapes, which V8 reads and builds several times slower than those of one.
import { create, type DescField, type DescMessage, ScalarType } from '@bufbuild/protobuf';
import type { Reader, Writer } from './bytes.ts';

const VARINT = 0;
const DELIMITED = 2;
const MAP_KEY_TAG = 8 | DELIMITED;

export interface Plan {
  write(writer: Writer, message: object): void;
  read(reader: Reader, end: number): object;
}

/** The code for one value, without its tag. */
interface Form {
  readonly wireType: number;
  /** Writes `value`. */
  readonly write: string;
  /** An expression. */
  readonly read: string;
}

function unusual(): never {
  throw new RangeError('left to protobuf-es');
}

function upTo(max: number, value: number): number {
  return Number.isInteger(value) && value >= 0 && value <= max ? value : unusual();
}

function wholeNumber(max: number, type: 'Number' | 'BigInt' | 'Boolean'): Form {
  return {
    wireType: VARINT,
    write: `writer.varint(upTo(${max}, Number(value)));`,
    read: `${type}(upTo(${max}, reader.varint()))`,
  };
}

const INT32 = wholeNumber(2 ** 31 - 1, 'Number');
const INT64 = wholeNumber(Number.MAX_SAFE_INTEGER, 'BigInt');
const UNUSUAL: Form = { wireType: DELIMITED, write: 'unusual();', read: 'unusual()' };
const SCALARS: Partial<Record<ScalarType, Form>> = {
  [ScalarType.BOOL]: wholeNumber(1, 'Boolean'),
  [ScalarType.INT32]: INT32,
  [ScalarType.UINT32]: wholeNumber(2 ** 32 - 1, 'Number'),
  [ScalarType.INT64]: INT64,
  [ScalarType.UINT64]: INT64,
  [ScalarType.BYTES]: {
    wireType: DELIMITED,
    write: 'writer.bytes(value instanceof Uint8Array ? value : unusual());',
    read: 'reader.bytes()',
  },
};

/** Each field has one variable that outlives a call: the plan of its message, or the text it held last. */
const memoOf = ({ number }: DescField): string => `memo${number}`;

function formOf(field: DescField): Form {
  const { message, scalar } = field;
  const memo = memoOf(field);
  if (scalar === ScalarType.STRING) {
    const write = "writer.text(typeof value === 'string' ? value : unusual());";
    return { wireType: DELIMITED, write, read: `(${memo} = reader.text(${memo}))` };
  }
  if (message === undefined) return field.enum ? INT32 : (SCALARS[scalar as ScalarType] ?? UNUSUAL);
  // Well-known types have shapes of their own in protobuf-es.
  if (message.typeName.startsWith('google.')) return UNUSUAL;
  // Made on first use, since a message may hold its own kind.
  const plan = `(${memo} ??= planOf(schema.field.${field.localName}.message))`;
  return {
    wireType: DELIMITED,
    write: `const start = writer.open(); ${plan}.write(writer, value); writer.close(start);`,
    read: `${plan}.read(reader, reader.open())`,
  };
}

/** The code for one field of `message`. */
interface Step {
  readonly tag: number;
  /** Writes `value`, which is the field's and is not undefined. */
  readonly write: string;
  /** Follows the tag. */
  readonly read: string;
}

function mapStep(place: string, tag: number, form: Form): Step {
  const valueTag = 16 | form.wireType;
  return {
    tag,
    write: `for (const key of Object.keys(${place})) {
      const value = ${place}[key];
      writer.varint(${tag});
      const entry = writer.open();
      writer.varint(${MAP_KEY_TAG}); writer.text(key);
      writer.varint(${valueTag}); ${form.write}
      writer.close(entry);
    }`,
    read: `const end = reader.open();
      const key = reader.varint() === ${MAP_KEY_TAG} ? reader.text() : unusual();
      if (key === '__proto__' || reader.position >= end || reader.varint() !== ${valueTag}) unusual();
      ${place}[key] = ${form.read};
      if (reader.position !== end) unusual();`,
  };
}

const placeOf = (field: DescField): string => `message.${(field.oneof ?? field).localName}`;

function stepOf(field: DescField): Step {
  const place = placeOf(field);
  const form = formOf(field);
  if (field.fieldKind === 'map')
    return mapStep(place, field.number * 8 + DELIMITED, field.mapKey === ScalarType.STRING ? form : UNUSUAL);
  const tag = field.number * 8 + form.wireType;
  const write = `writer.varint(${tag}); ${form.write}`;
  if (field.fieldKind === 'list') {
    return {
      tag,
      // Lists of numbers are packed.
      write: `for (const value of ${place}) { ${form.wireType === VARINT ? UNUSUAL.write : write} }`,
      // Most lists have one item, and the first push would make room for seventeen.
      read: `const item = ${form.read}; if (${place}.length === 0) ${place} = [item]; else ${place}.push(item);`,
    };
  }
  if (field.oneof) {
    const name = `'${field.localName}'`;
    return {
      tag,
      write: `if (value.case === ${name}) { const { value } = ${place}; ${write} }`,
      read: `${place} = ${place}.case === undefined ? { case: ${name}, value: ${form.read} } : unusual();`,
    };
  }
  // A message that is given twice is merged.
  if (field.message) return { tag, write, read: `${place} = ${place} === undefined ? ${form.read} : unusual();` };
  const isSet = form.wireType === VARINT ? 'value' : 'value.length !== 0';
  return {
    tag,
    write: field.proto.proto3Optional ? write : `if (${isSet}) { ${write} }`,
    read: `${place} = ${form.read};`,
  };
}

function literalOf(zero: unknown): string {
  if (zero instanceof Uint8Array) return 'NO_BYTES';
  if (typeof zero === 'bigint') return '0n';
  return typeof zero === 'object' && 'case' in (zero ?? {}) ? '{ case: undefined }' : JSON.stringify(zero);
}

function sourceOf(schema: DescMessage): string {
  const fields = schema.fields.toSorted((a, b) => a.number - b.number);
  const steps = fields.map((field) => ({ ...stepOf(field), place: placeOf(field) }));
  const zeros = Object.entries(create(schema)).map(([name, zero]) => `${name}: ${literalOf(zero)}`);
  return `${fields.map((field) => `let ${memoOf(field)};`).join(' ')}
    return {
      write(writer, message) {
        if (message.$unknown !== undefined) unusual();
        ${steps.map(({ place, write }) => `{ const value = ${place}; if (value !== undefined) { ${write} } }`).join('\n')}
      },
      read(reader, end) {
        const message = { ${zeros.join(', ')} };
        while (reader.position < end) {
          switch (reader.varint()) {
            ${steps.map(({ tag, read }) => `case ${tag}: { ${read} break; }`).join('\n')}
            default: unusual();
          }
        }
        return reader.position === end ? message : unusual();
      },
    };`;
}

const plans = new Map<DescMessage, Plan>();
const HELPERS = { planOf, unusual, upTo, NO_BYTES: new Uint8Array() };

/** Only names and numbers from Berth's own schemas go into the code, never anything that was received. */
export function planOf(schema: DescMessage): Plan {
  let plan = plans.get(schema);
  if (plan === undefined) {
    const make = new Function('schema', ...Object.keys(HELPERS), sourceOf(schema));
    plan = make(schema, ...Object.values(HELPERS)) as Plan;
    plans.set(schema, plan);
  }
  return plan;
}
