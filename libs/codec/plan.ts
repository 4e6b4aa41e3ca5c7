import { create, type DescField, type DescMessage, ScalarType } from '@bufbuild/protobuf';
import type { Reader, Writer } from './bytes.ts';

const VARINT = 0;
const DELIMITED = 2;
const MAP_KEY_TAG = 8 | DELIMITED;

type Fields = Record<string, unknown>;

/** How one value is written and read, without its tag. */
interface Form {
  readonly wireType: number;
  write(writer: Writer, value: unknown): void;
  read(reader: Reader): unknown;
}

/** A message's fields, worked out once from its descriptor. */
export interface Plan {
  write(writer: Writer, message: Fields): void;
  read(reader: Reader, end: number): Fields;
}

function unusual(): never {
  throw new RangeError('left to protobuf-es');
}

function wholeNumber(max: number, convert: (value: number) => unknown): Form {
  const checked = (value: number): number =>
    Number.isInteger(value) && value >= 0 && value <= max ? value : unusual();
  return {
    wireType: VARINT,
    write: (writer, value) => writer.varint(checked(Number(value))),
    read: (reader) => convert(checked(reader.varint())),
  };
}

const INT32 = wholeNumber(2 ** 31 - 1, Number);
const INT64 = wholeNumber(Number.MAX_SAFE_INTEGER, BigInt);
const TEXT: Form = {
  wireType: DELIMITED,
  write: (writer, value) => writer.text(typeof value === 'string' ? value : unusual()),
  read: (reader) => reader.text(),
};
const UNUSUAL: Form = { wireType: DELIMITED, write: unusual, read: unusual };
const SCALARS: Partial<Record<ScalarType, Form>> = {
  [ScalarType.BOOL]: wholeNumber(1, Boolean),
  [ScalarType.INT32]: INT32,
  [ScalarType.UINT32]: wholeNumber(2 ** 32 - 1, Number),
  [ScalarType.INT64]: INT64,
  [ScalarType.UINT64]: INT64,
  [ScalarType.STRING]: TEXT,
  [ScalarType.BYTES]: {
    wireType: DELIMITED,
    write: (writer, value) => writer.bytes(value instanceof Uint8Array ? value : unusual()),
    read: (reader) => reader.bytes(),
  },
};

function formOf({ message, enum: choices, scalar }: DescField): Form {
  if (message === undefined) return choices ? INT32 : (SCALARS[scalar as ScalarType] ?? UNUSUAL);
  // Well-known types have shapes of their own in protobuf-es.
  if (message.typeName.startsWith('google.')) return UNUSUAL;
  // Made on first use, since a message may hold its own kind.
  let plan: Plan | undefined;
  return {
    wireType: DELIMITED,
    write(writer, value) {
      const start = writer.open();
      plan ??= planOf(message);
      plan.write(writer, value as Fields);
      writer.close(start);
    },
    read(reader) {
      plan ??= planOf(message);
      return plan.read(reader, reader.open());
    },
  };
}

interface Step {
  readonly tag: number;
  /** Given the value under `name`, which is not undefined. */
  write(writer: Writer, value: unknown): void;
  read(reader: Reader, message: Fields): void;
  readonly name: string;
}

function mapStep(name: string, tag: number, form: Form): Step {
  const valueTag = 16 | form.wireType;
  return {
    name,
    tag,
    write(writer, map) {
      for (const key of Object.keys(map as Fields)) {
        writer.varint(tag);
        const start = writer.open();
        writer.varint(MAP_KEY_TAG);
        writer.text(key);
        writer.varint(valueTag);
        form.write(writer, (map as Fields)[key]);
        writer.close(start);
      }
    },
    read(reader, message) {
      const end = reader.open();
      const key = reader.varint() === MAP_KEY_TAG ? reader.text() : unusual();
      if (key === '__proto__' || reader.position >= end || reader.varint() !== valueTag) unusual();
      (message[name] as Fields)[key] = form.read(reader);
      if (reader.position !== end) unusual();
    },
  };
}

function stepOf(field: DescField): Step {
  const { localName: name, number, oneof } = field;
  const form = formOf(field);
  if (field.fieldKind === 'map')
    return mapStep(name, number * 8 + DELIMITED, field.mapKey === ScalarType.STRING ? form : UNUSUAL);
  const tag = number * 8 + form.wireType;
  const write = (writer: Writer, value: unknown): void => {
    writer.varint(tag);
    form.write(writer, value);
  };
  if (field.fieldKind === 'list') {
    // Lists of numbers are packed.
    const writeItem = form.wireType === VARINT ? unusual : write;
    return {
      name,
      tag,
      write(writer, items) {
        for (const item of items as unknown[]) writeItem(writer, item);
      },
      read: (reader, message) => void (message[name] as unknown[]).push(form.read(reader)),
    };
  }
  if (oneof) {
    return {
      name: oneof.localName,
      tag,
      write: (writer, held) => void ((held as Fields).case === name && write(writer, (held as Fields).value)),
      read(reader, message) {
        if ((message[oneof.localName] as Fields).case !== undefined) unusual();
        message[oneof.localName] = { case: name, value: form.read(reader) };
      },
    };
  }
  const isMessage = field.fieldKind === 'message';
  const writesZero = isMessage || field.proto.proto3Optional;
  return {
    name,
    tag,
    write: writesZero ? write : (writer, value) => void (isZero(value) || write(writer, value)),
    read(reader, message) {
      // A message that is given twice is merged.
      if (isMessage && message[name] !== undefined) unusual();
      message[name] = form.read(reader);
    },
  };
}

function isZero(value: unknown): boolean {
  return value === '' || value === 0 || value === false || value === 0n || (value as Uint8Array).length === 0;
}

function makePlan(schema: DescMessage): Plan {
  const steps = schema.fields.toSorted((a, b) => a.number - b.number).map(stepOf);
  const byTag: Step[] = [];
  for (const step of steps) byTag[step.tag] = step;
  const zero: Fields = { ...create(schema) };
  const namesOf = (kind: string): string[] =>
    schema.fields.filter((each) => each.fieldKind === kind).map((each) => each.localName);
  const [lists, maps] = [namesOf('list'), namesOf('map')];
  return {
    write(writer, message) {
      if (message.$unknown !== undefined) unusual();
      for (const step of steps) {
        const value = message[step.name];
        if (value !== undefined) step.write(writer, value);
      }
    },
    read(reader, end) {
      const message = { ...zero };
      for (const name of lists) message[name] = [];
      for (const name of maps) message[name] = {};
      for (const { localName } of schema.oneofs) message[localName] = { case: undefined };
      while (reader.position < end) (byTag[reader.varint()] ?? unusual()).read(reader, message);
      return reader.position === end ? message : unusual();
    },
  };
}

const plans = new Map<DescMessage, Plan>();

export function planOf(schema: DescMessage): Plan {
  const plan = plans.get(schema) ?? makePlan(schema);
  plans.set(schema, plan);
  return plan;
}
