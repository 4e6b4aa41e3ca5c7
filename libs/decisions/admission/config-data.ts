import type { Field } from '../../model/resources/field.ts';
import { limits } from '../../model/resources/limits.ts';
import { own } from '../../model/resources/metadata.ts';
import { checkName, nameForms } from './names.ts';
import { IMMUTABLE } from './values.ts';

type Data = Readonly<Record<string, string | Uint8Array>>;

export function checkDataKeys(data: Data, field: Field): void {
  for (const key of Object.keys(data)) checkName(key, field.item(key), nameForms.dataKey);
}

export function checkDataSize(field: Field, ...parts: Data[]): void {
  const bytes = parts.flatMap((part) => Object.values(part)).reduce((sum, value) => sum + Buffer.byteLength(value), 0);
  if (bytes > limits.configBytes) field.refuse(`holds ${bytes} bytes; the limit is ${limits.configBytes}`);
}

export function checkDataUnchanged(now: Data, before: Data, field: Field): void {
  const same = Object.keys({ ...now, ...before }).every((key) => {
    const [left, right] = [own(now, key), own(before, key)];
    return left !== undefined && right !== undefined && Buffer.from(left).equals(Buffer.from(right));
  });
  if (!same) field.refuse(`is immutable, so it ${IMMUTABLE}`);
}
