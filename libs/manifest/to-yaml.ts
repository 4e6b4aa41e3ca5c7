import type { JsonValue } from '@bufbuild/protobuf';
import { Document, visit } from 'yaml';
import { resolvePlain } from './scalars.ts';

/** What a terminal would act on, or a reader take for a line's end, and the library leaves unescaped. */
const UNSAFE = /[\u007f-\u009f\u2028\u2029\u202a-\u202e\u2066-\u2069\ufeff]/g;

/** Escapes those characters in JSON, or in YAML where they are between double quotes. */
export function escapeUnsafe(text: string): string {
  return text.replace(UNSAFE, (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`);
}

/** YAML that reads the same under version 1.1, version 1.2 and kubectl. */
export function toYaml(json: JsonValue): string {
  const document = new Document(json, { compat: 'yaml-1.1', aliasDuplicateObjects: false });
  visit(document, {
    Scalar(_key, scalar) {
      const { value } = scalar;
      if (typeof value !== 'string') return;
      // A block scalar cannot keep every arrangement of blanks at its edges.
      const fragile = value.search(UNSAFE) >= 0 || /^\s|[ \t]\n*$/.test(value);
      if (fragile || resolvePlain(value) !== value) scalar.type = 'QUOTE_DOUBLE';
    },
  });
  return escapeUnsafe(document.toString({ lineWidth: 0, indentSeq: false, doubleQuotedAsJSON: true }));
}
