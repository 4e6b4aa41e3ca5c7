import {
  type DescField,
  type DescMessage,
  type JsonObject,
  type JsonValue,
  ScalarType,
  toJson,
} from '@bufbuild/protobuf';
import { type AnyObject, kindOf } from '../../model/resources/kinds.ts';
import { notationOf } from './decode/scalar.ts';

function isObject(value: JsonValue | undefined): value is JsonObject {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

function isNumeric(descriptor: DescField): boolean {
  const { scalar } = descriptor;
  return scalar === ScalarType.INT64 || scalar === ScalarType.UINT64 || notationOf(descriptor) === 'intOrString';
}

function restyleValue(descriptor: DescField, value: JsonValue): JsonValue {
  if (descriptor.message && isObject(value)) return restyle(descriptor.message, value);
  const isNumber = typeof value === 'string' && isNumeric(descriptor) && /^(0|-?[1-9]\d{0,14})$/.test(value);
  return isNumber ? Number(value) : value;
}

/** Protobuf's JSON differs from Kubernetes' in the numbers it writes as text, and in leaving maps unsorted. */
function restyle(schema: DescMessage, json: JsonObject): JsonObject {
  for (const descriptor of schema.fields) {
    const { jsonName } = descriptor;
    const value = json[jsonName];
    if (value === undefined) continue;
    if (Array.isArray(value)) json[jsonName] = value.map((item) => restyleValue(descriptor, item));
    else if (descriptor.fieldKind === 'map' && isObject(value)) {
      const entries = Object.entries(value).sort(([left], [right]) => (left < right ? -1 : 1));
      json[jsonName] = Object.fromEntries(entries.map(([key, item]) => [key, restyleValue(descriptor, item)]));
    } else json[jsonName] = restyleValue(descriptor, value);
  }
  return json;
}

/** The object as a manifest has it. Reading the result gives the same object. */
export function toManifest(object: AnyObject): JsonObject {
  const { apiVersion, name: kind, schema } = kindOf(object);
  return { apiVersion, kind, ...restyle(schema, toJson(schema, object) as JsonObject) };
}
