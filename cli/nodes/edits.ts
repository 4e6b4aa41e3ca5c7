import { create } from '@bufbuild/protobuf';
import { type Taint, TaintSchema } from '../../gen/berth/v1/scheduling_pb.ts';

/** "key=value" sets and "key-" removes, which leaves `value` undefined. */
export interface KeyEdit {
  readonly key: string;
  readonly value: string | undefined;
}

/** With `remove`, an empty effect matches any. */
interface TaintChange {
  readonly taint: Taint;
  readonly remove: boolean;
}

/** Tells an edit from a node's name, which has no "=" or ":" and does not end in "-". */
export function isChange(word: string): boolean {
  return /[=:]|-$/.test(word);
}

/** Checks only the form. The API validates the key and the value. */
export function parseKeyEdit(word: string): KeyEdit | undefined {
  const [, key, value] = /^([A-Za-z0-9][^=]*?)(?:=(.*)|-)$/s.exec(word) ?? [];
  return key === undefined ? undefined : { key, value };
}

/** Reads kubectl's forms: "key=value:Effect" or "key:Effect" to add, and either, or "key", with "-" to remove. */
export function parseTaintChange(word: string): TaintChange | undefined {
  const remove = word.endsWith('-');
  const [, key, value, effect] = /^([^=:]+)(?:=([^:]*))?(?::([^:]+))?$/.exec(remove ? word.slice(0, -1) : word) ?? [];
  if (key === undefined || (!remove && effect === undefined)) return undefined;
  return { taint: create(TaintSchema, { key, value, effect }), remove };
}

export function applyKeyEdits(
  map: Readonly<Record<string, string>>,
  changes: readonly KeyEdit[],
): Record<string, string> {
  const entries = new Map(Object.entries(map));
  for (const { key, value } of changes) {
    if (value === undefined) entries.delete(key);
    else entries.set(key, value);
  }
  return Object.fromEntries(entries);
}

/** A new taint replaces one with the same key and effect. */
export function changeTaints(taints: readonly Taint[], changes: readonly TaintChange[]): Taint[] {
  let result = [...taints];
  for (const { taint, remove } of changes) {
    const isSame = ({ key, effect }: Taint): boolean =>
      key === taint.key && (effect === taint.effect || taint.effect === '');
    if (remove) result = result.filter((each) => !isSame(each));
    else result = result.some(isSame) ? result.map((each) => (isSame(each) ? taint : each)) : [...result, taint];
  }
  return result;
}
