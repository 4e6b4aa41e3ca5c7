import type { JsonValue } from '@bufbuild/protobuf';
import { definitionOf } from '../../../../libs/decisions/kinds/definitions.ts';
import { toManifest } from '../../../../libs/decisions/manifest/to-manifest.ts';
import { HIDDEN } from '../../../../libs/model/resources/cells.ts';
import { type AnyObject, kindOf } from '../../../../libs/model/resources/kinds.ts';

const VALUE_MAX_LENGTH = 1_000;
const PLAIN_KEY = /^[A-Za-z_][\w-]*$/;

interface FieldChange {
  readonly field: string;
  readonly before: string;
  readonly after: string;
}

function addLeaves(value: JsonValue | undefined, path: string, leaves: Map<string, string>): void {
  if (value === undefined) return;
  if (value === null || typeof value !== 'object' || Object.keys(value).length === 0) {
    leaves.set(path, JSON.stringify(value));
    return;
  }
  for (const [key, item] of Object.entries(value)) {
    const isNamed = !Array.isArray(value);
    const step = isNamed && PLAIN_KEY.test(key) ? `.${key}` : `[${isNamed ? JSON.stringify(key) : key}]`;
    addLeaves(item, path + step, leaves);
  }
}

/** Every value that an apply sets, as JSON, by its path. */
export function appliedFields(object: AnyObject): Map<string, string> {
  const { apiVersion, kind, status, metadata, ...content } = toManifest(object);
  const leaves = new Map<string, string>();
  for (const part of ['labels', 'annotations'] as const) {
    const entries = Object.entries(object.metadata?.[part] ?? {}).sort(([a], [b]) => (a < b ? -1 : 1));
    if (entries.length > 0) addLeaves(Object.fromEntries(entries), `metadata.${part}`, leaves);
  }
  for (const [key, value] of Object.entries(content)) addLeaves(value, key, leaves);
  return leaves;
}

export function fieldChanges(existing: AnyObject, next: AnyObject): FieldChange[] {
  const [before, after] = [appliedFields(existing), appliedFields(next)];
  const { isSecretField } = definitionOf(kindOf(next));
  const show = (field: string, value: string | undefined): string => {
    if (value === undefined) return '';
    if (isSecretField?.(field)) return HIDDEN;
    return value.length > VALUE_MAX_LENGTH ? `(${value.length} characters)` : value;
  };
  return [...new Set([...after.keys(), ...before.keys()])]
    .filter((field) => before.get(field) !== after.get(field))
    .map((field) => ({ field, before: show(field, before.get(field)), after: show(field, after.get(field)) }));
}
