import type { JsonValue } from '@bufbuild/protobuf';
import { Document, visit } from 'yaml';
import { escapeUnsafe } from '../../../basics/text/wording.ts';
import { resolvePlain } from './scalars.ts';

/** YAML that reads the same under version 1.1, version 1.2 and kubectl. */
export function toYaml(json: JsonValue): string {
  const document = new Document(json, { compat: 'yaml-1.1', aliasDuplicateObjects: false });
  visit(document, {
    Scalar(_key, scalar) {
      const { value } = scalar;
      if (typeof value !== 'string') return;
      // A block scalar cannot keep every arrangement of blanks at its edges.
      const fragile = escapeUnsafe(value) !== value || /^\s|[ \t]\n*$/.test(value);
      if (fragile || resolvePlain(value) !== value) scalar.type = 'QUOTE_DOUBLE';
    },
  });
  return escapeUnsafe(document.toString({ lineWidth: 0, indentSeq: false, doubleQuotedAsJSON: true }));
}
