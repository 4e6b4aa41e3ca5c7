import type { Message } from '@bufbuild/protobuf';

type Fields = Record<string, unknown>;

function sameFields(a: Fields, b: Fields): boolean {
  // A later release's fields are no reason to write. In a map, that name is a key like any other.
  const counts = (name: string): boolean => name !== '$unknown' || !Array.isArray(a[name] ?? b[name]);
  for (const name in a) if (!sameValue(a[name], b[name]) && counts(name)) return false;
  for (const name in b) if (b[name] !== undefined && !Object.hasOwn(a, name) && counts(name)) return false;
  return true;
}

function sameValue(a: unknown, b: unknown): boolean {
  if (a === b) return true;
  if (typeof a !== 'object' || typeof b !== 'object' || a === null || b === null) return false;
  if (a instanceof Uint8Array) return b instanceof Uint8Array && Buffer.compare(a, b) === 0;
  if (!Array.isArray(a)) return sameFields(a as Fields, b as Fields);
  return Array.isArray(b) && a.length === b.length && a.every((item, index) => sameValue(item, b[index]));
}

/** As protobuf-es's `equals`, but without reflection, and it does not look into parts that the two share. */
export function sameMessage<Each extends Message>(a: Each, b: Each): boolean {
  return sameValue(a, b);
}
