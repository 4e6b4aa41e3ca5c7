import { fromJson, type JsonValue } from '@bufbuild/protobuf';
import { invalid } from '../../basics/errors/berth-error.ts';
import { normalizeText } from '../../basics/text/encoding.ts';
import type { Field } from '../../model/resources/field.ts';
import { type AnyObject, kindOf } from '../../model/resources/kinds.ts';
import { limits } from '../../model/resources/limits.ts';
import { describeBytes } from '../../model/resources/quantity.ts';
import { decodeMessage } from './decode/message.ts';
import { toManifest } from './to-manifest.ts';
import { parseDocuments } from './yaml/parse.ts';
import { isNull, type Mapping, type Tree, textOf } from './yaml/tree.ts';

function treeOf(value: JsonValue): Tree {
  if (Array.isArray(value)) return { shape: 'list', line: 0, items: value.map(treeOf) };
  if (value === null || typeof value !== 'object') return { shape: 'leaf', line: 0, value, text: String(value) };
  const entries = new Map(Object.entries(value).map(([key, item]) => [key, treeOf(item)]));
  return { shape: 'mapping', line: 0, entries };
}

/** As RFC 7386 has it: mappings are merged, null removes a key, and anything else replaces what was there. */
function merge(target: Tree | undefined, patch: Tree): Tree {
  if (patch.shape !== 'mapping') return patch;
  const entries = new Map(target?.shape === 'mapping' ? target.entries : []);
  for (const [key, value] of patch.entries) {
    if (isNull(value)) entries.delete(key);
    else entries.set(key, merge(entries.get(key), value));
  }
  return { ...patch, entries };
}

function parsePatch(text: string): Mapping {
  if (Buffer.byteLength(text) > limits.patchBytes) invalid(`a patch is at most ${describeBytes(limits.patchBytes)}`);
  const { documents, problems } = parseDocuments(normalizeText(text));
  const problem = problems.find(({ warning }) => !warning);
  if (problem) invalid(`line ${problem.line} of the patch: ${problem.message}`);
  const [patch, second] = documents;
  if (patch?.shape === 'mapping' && second === undefined) return patch;
  invalid('a merge patch is one object, such as {"spec": {"replicas": 3}}');
}

/**
 * Reads a merge patch, in JSON or YAML. The function that it returns makes a patched copy of an object, and records at
 * `root` what a manifest with those fields would be told.
 */
export function readMergePatch(text: string): (object: AnyObject, root: Field) => AnyObject {
  const patch = parsePatch(text);
  return (object, root) => {
    const { schema } = kindOf(object);
    const { apiVersion, kind, status: _, ...fields } = toManifest(object);
    const entries = new Map(patch.entries);
    for (const [name, value] of Object.entries({ apiVersion, kind })) {
      if (entries.has(name) && textOf(entries.get(name)) !== value) root.at(name).refuse(`must be ${value}`);
      entries.delete(name);
    }
    if (entries.delete('status')) root.at('status').refuse('cannot be patched; use UpdateStatus');
    return fromJson(schema, decodeMessage(schema, merge(treeOf(fields), { ...patch, entries }), root) ?? {});
  };
}
