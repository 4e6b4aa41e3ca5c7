// Decodes a YAML tree against a protobuf schema, and reports each mistake at its field.

import type { DescField, DescMessage, JsonObject, JsonValue } from '@bufbuild/protobuf';
import { ValueSchema } from '@bufbuild/protobuf/wkt';
import { getOrAdd } from '../../../basics/collections/maps.ts';
import { suggestion } from '../../../basics/text/wording.ts';
import { Field } from '../../../model/resources/field.ts';
import { own } from '../../../model/resources/metadata.ts';
import { isEmpty, isNull, type Tree } from '../yaml/tree.ts';
import { unsupportedFields } from './field-support.ts';
import { decodeScalar, notationOf, refuseShape } from './scalar.ts';

const fieldsBySchema = new Map<DescMessage, ReadonlyMap<string, DescField>>();

function fieldsByJsonName(schema: DescMessage): ReadonlyMap<string, DescField> {
  return getOrAdd(fieldsBySchema, schema, () => new Map(schema.fields.map((field) => [field.jsonName, field])));
}

/** For a field that takes any value. */
function decodeFreeForm(tree: Tree, field: Field): JsonValue | undefined {
  if (tree.shape === 'mapping') return refuseShape(tree, field, 'a number, text or a list');
  if (tree.shape === 'list') return tree.items.map((item, index) => decodeFreeForm(item, field.item(index)) ?? null);
  if (Number.isNaN(tree.value)) return tree.text;
  return typeof tree.value === 'bigint' ? Number(tree.value) : tree.value;
}

function decodeOne(descriptor: DescField, tree: Tree, field: Field): JsonValue | undefined {
  if (descriptor.message === undefined) return decodeScalar(descriptor, tree, field);
  if (descriptor.message.typeName === ValueSchema.typeName) return decodeFreeForm(tree, field);
  return decodeMessage(descriptor.message, tree, field);
}

function decodeList(descriptor: DescField, tree: Tree, field: Field): JsonValue | undefined {
  if (tree.shape !== 'list') return refuseShape(tree, field, 'a list', '; start each item with "- "');
  // A refused item leaves a blank in its place, so that later problems name the right index.
  const blank = descriptor.message ? {} : '0';
  return tree.items.map((item, index) => decodeOne(descriptor, item, field.item(index)) ?? blank);
}

function decodeMap(descriptor: DescField, tree: Tree, field: Field): JsonValue | undefined {
  if (tree.shape !== 'mapping') return refuseShape(tree, field, 'a mapping of keys to values');
  const json: JsonObject = {};
  for (const [key, entry] of tree.entries) {
    if (key === '__proto__') field.item(key).refuse('cannot be used as a key');
    else if (!(isNull(entry) && notationOf(descriptor) === 'quantity')) {
      const value = decodeOne(descriptor, entry, field.item(key));
      if (value !== undefined) json[key] = value;
    }
  }
  return json;
}

function decodeField(descriptor: DescField, tree: Tree, field: Field): JsonValue | undefined {
  if (descriptor.fieldKind === 'list') return isEmpty(tree) ? undefined : decodeList(descriptor, tree, field);
  if (descriptor.fieldKind === 'map') return isEmpty(tree) ? undefined : decodeMap(descriptor, tree, field);
  // "{}" is a value of its own: an empty selector matches everything, and a missing one nothing.
  const unset = descriptor.fieldKind === 'message' ? tree.shape !== 'mapping' && isEmpty(tree) : isNull(tree);
  return unset ? undefined : decodeOne(descriptor, tree, field);
}

function isHarmless(tree: Tree, harmless: string | boolean | undefined): boolean {
  if (tree.shape !== 'mapping') return tree.shape === 'leaf' && tree.value === harmless;
  return [...tree.entries].every(([key, value]) => value.shape === 'leaf' && `${key}: ${value.text}` === harmless);
}

function reportUnknown(schema: DescMessage, key: string, tree: Tree, field: Field): void {
  const policies = own(unsupportedFields, schema.name) ?? {};
  const policy = own(policies, key);
  if (policy === undefined) {
    const known = [...fieldsByJsonName(schema).keys(), ...Object.keys(policies)];
    const child = schema.fields.find(({ message }) => message && fieldsByJsonName(message).has(key));
    const hint = suggestion(key, known) || (child ? `; does it belong under ${child.jsonName}?` : '');
    field.refuse(`is not a field${hint}`);
  } else if (!isEmpty(tree) && !isHarmless(tree, policy.harmless)) {
    const isUnsafe = tree.shape === 'leaf' && policy.unsafe?.test(tree.text.toLowerCase());
    if (isUnsafe) field.refuse(`names a private class, but ${policy.reason}; remove it if that is what you want`);
    else if (policy.action === 'warned') field.warn(`is ignored: ${policy.reason}`);
    else if (policy.action === 'refused') field.refuse(`is not supported: ${policy.reason}`);
  }
}

/** The message in protobuf's JSON form. What is wrong is recorded at `field` and left out. */
export function decodeMessage(schema: DescMessage, tree: Tree, field: Field): JsonObject | undefined {
  if (tree.shape !== 'mapping') return refuseShape(tree, field, 'a mapping of fields');
  const fields = fieldsByJsonName(schema);
  const json: JsonObject = {};
  for (const [key, child] of tree.entries) {
    const descriptor = fields.get(key);
    if (descriptor === undefined) {
      reportUnknown(schema, key, child, field.at(key));
      continue;
    }
    // A status is a server's report, in Kubernetes' shape or ours. What fits is kept for simulations to read.
    const isStatus = key === 'status' && descriptor.fieldKind === 'message';
    const value = decodeField(descriptor, child, isStatus ? new Field() : field.at(key));
    if (value !== undefined) json[key] = value;
  }
  return json;
}
