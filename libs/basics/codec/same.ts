import type { Message } from '@bufbuild/protobuf';

type Fields = Record<string, unknown>;

function sameFields(a: Fields, b: Fields): boolean {
  // Unknown fields, which come from a later release, are ignored. In a map, "$unknown" is a key like any other.
  const matters = (name: string): boolean => name !== '$unknown' || !Array.isArray(a[name] ?? b[name]);
  for (const name in a) if (!sameValue(a[name], b[name]) && matters(name)) return false;
  for (const name in b) if (b[name] !== undefined && !Object.hasOwn(a, name) && matters(name)) return false;
  return true;
}

function sameValue(a: unknown, b: unknown): boolean {
  if (a === b) return true;
  if (typeof a !== 'object' || typeof b !== 'object' || a === null || b === null) return false;
  if (a instanceof Uint8Array) return b instanceof Uint8Array && Buffer.compare(a, b) === 0;
  if (!Array.isArray(a)) return sameFields(a as Fields, b as Fields);
  return Array.isArray(b) && a.length === b.length && a.every((item, index) => sameValue(item, b[index]));
}

/** Like protobuf-es's `equals`, but it uses no reflection, and skips the parts that both messages share. */
export function sameMessage<Each extends Message>(a: Each, b: Each): boolean {
  return sameValue(a, b);
}
