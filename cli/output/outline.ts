import type { JsonObject, JsonValue } from '@bufbuild/protobuf';
import { printable } from '../../libs/basics/text/wording.ts';
import { type Cell, formatTable } from './table.ts';

const INDENT = '  ';
const TABLE_COLUMNS_MAX = 6;

type Nested = JsonObject | JsonValue[];

function isNested(value: JsonValue): value is Nested {
  return typeof value === 'object' && value !== null;
}

/** Whether the value takes lines of its own under its name. */
function isBlock(value: JsonValue): boolean {
  if (Array.isArray(value)) return value.some(isNested);
  return isNested(value) ? Object.keys(value).length > 0 : String(value).includes('\n');
}

function inline(value: JsonValue | undefined): string {
  if (value === undefined) return '';
  if (!Array.isArray(value)) return isNested(value) ? '{}' : String(value);
  return value.map((item) => (/^[^\s"]+$/.test(inline(item)) ? inline(item) : JSON.stringify(item))).join(' ');
}

export function indented(lines: readonly string[]): string[] {
  return lines.map((line) => `${INDENT}${line}`.trimEnd());
}

export function tableLines(header: readonly string[], rows: readonly (readonly Cell[])[]): string[] {
  return formatTable(header, rows).split('\n').slice(0, -1);
}

/** Small, flat records become a table. Other items are listed one after another. */
function listLines(items: readonly JsonValue[]): string[] {
  const records = items.filter((item): item is JsonObject => isNested(item) && !Array.isArray(item));
  const keys = [...new Set(records.flatMap((record) => Object.keys(record)))];
  const flat = records.every((record) => Object.values(record).every((value) => !isBlock(value)));
  if (items.length > 1 && records.length === items.length && flat && keys.length <= TABLE_COLUMNS_MAX) {
    const rows = records.map((record) => keys.map((key) => inline(record[key])));
    return tableLines(keys, rows);
  }
  return items.flatMap((item) => outline(item).map((line, index) => `${index === 0 ? '- ' : INDENT}${line}`));
}

/** Formats JSON for people to read, with values aligned after their names and control characters escaped. */
export function outline(value: JsonValue): string[] {
  if (!isBlock(value)) return [printable(inline(value))];
  if (Array.isArray(value)) return listLines(value);
  if (!isNested(value)) return String(value).trimEnd().replaceAll('\t', INDENT).split(/\r?\n/).map(printable);
  const entries = Object.entries(value);
  const width = entries.reduce((most, [key, child]) => Math.max(most, isBlock(child) ? 0 : key.length), 0);
  return entries.flatMap(([key, child]) => {
    if (isBlock(child)) return [`${printable(key)}:`, ...indented(outline(child))];
    return printable(`${`${key}:`.padEnd(width + 1)}  ${inline(child)}`).trimEnd();
  });
}
