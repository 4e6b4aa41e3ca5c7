import { type DescField, getOption, type JsonValue, ScalarType } from '@bufbuild/protobuf';
import { int_or_string, quantity } from '../../../../gen/berth/v1/meta_pb.ts';
import { getOrAdd } from '../../../basics/collections/maps.ts';
import type { Field } from '../../../model/resources/field.ts';
import type { Leaf, Tree } from '../yaml/tree.ts';

export type Notation = 'plain' | 'quantity' | 'intOrString';

const INT32: readonly [bigint, bigint] = [-(2n ** 31n), 2n ** 31n - 1n];
const RANGES = new Map<ScalarType, readonly [bigint, bigint]>([
  [ScalarType.UINT32, [0n, 2n ** 32n - 1n]],
  [ScalarType.INT64, [-(2n ** 63n), 2n ** 63n - 1n]],
  [ScalarType.UINT64, [0n, 2n ** 64n - 1n]],
]);

const notations = new Map<DescField, Notation>();

export function notationOf(descriptor: DescField): Notation {
  return getOrAdd(notations, descriptor, () => {
    if (getOption(descriptor, quantity)) return 'quantity';
    return getOption(descriptor, int_or_string) ? 'intOrString' : 'plain';
  });
}

/** Names the type and never the value, which may be a secret. */
export function refuseShape(tree: Tree, field: Field, expected: string, advice = ''): undefined {
  const leafTypes = { string: 'text', boolean: 'a boolean', bigint: 'a number', number: 'a number', object: 'empty' };
  const found = tree.shape === 'leaf' ? leafTypes[typeof tree.value as keyof typeof leafTypes] : `a ${tree.shape}`;
  field.refuse(`must be ${expected}, but is ${found}${advice}`);
  return undefined;
}

function wholeNumberOf({ value }: Leaf): bigint | undefined {
  if (typeof value === 'number' && Number.isInteger(value)) return BigInt(value);
  return typeof value === 'bigint' ? value : undefined;
}

function decodeText(leaf: Leaf, field: Field, notation: Notation): string | undefined {
  const { value, text } = leaf;
  if (typeof value === 'string') return notation === 'quantity' ? value.trim() : value;
  if (notation === 'quantity') return typeof value === 'bigint' ? String(value) : text.replaceAll('_', '');
  if (notation === 'intOrString') return wholeNumberOf(leaf)?.toString() ?? text;
  return refuseShape(leaf, field, 'text', '; put it in quotes');
}

function decodeBase64(leaf: Leaf, field: Field): string | undefined {
  const text = leaf.text.replace(/[\r\n]/g, '');
  if (text.length % 4 === 0 && /^[A-Za-z0-9+/]*={0,2}$/.test(text)) return text;
  field.refuse("is not base64; encode it, or put plain text in a Secret's stringData or a ConfigMap's data");
  return undefined;
}

function decodeInteger(leaf: Leaf, field: Field, [min, max]: readonly [bigint, bigint]): string | undefined {
  const number = wholeNumberOf(leaf);
  if (number !== undefined && number >= min && number <= max) return String(number);
  if (number !== undefined || typeof leaf.value === 'number') {
    field.refuse(`${leaf.text} is ${number === undefined ? 'not a whole number' : 'out of range'}`);
    return undefined;
  }
  return refuseShape(leaf, field, 'a whole number', /^-?\d+$/.test(leaf.text) ? '; remove the quotes' : '');
}

/** The value in protobuf's JSON form, or undefined if it was refused. */
export function decodeScalar(descriptor: DescField, tree: Tree, field: Field): JsonValue | undefined {
  if (tree.shape !== 'leaf') return refuseShape(tree, field, 'a single value');
  const { value, text } = tree;
  if (descriptor.enum) {
    const names = descriptor.enum.values.map(({ name }) => name);
    if (names.includes(text)) return text;
    field.refuse(`must be one of ${names.join(', ')}`);
    return undefined;
  }
  switch (descriptor.scalar) {
    case ScalarType.STRING:
      return value === null ? '' : decodeText(tree, field, notationOf(descriptor));
    case ScalarType.BYTES:
      return value === null ? '' : decodeBase64(tree, field);
    case ScalarType.BOOL:
      if (typeof value === 'boolean') return value;
      return refuseShape(tree, field, 'true or false', /^(true|false)$/.test(text) ? '; remove the quotes' : '');
    case ScalarType.DOUBLE:
    case ScalarType.FLOAT:
      return ['number', 'bigint'].includes(typeof value) ? Number(value) : refuseShape(tree, field, 'a number');
    default:
      return decodeInteger(tree, field, RANGES.get(descriptor.scalar ?? ScalarType.INT32) ?? INT32);
  }
}
