import { messageOf } from '../../basics/errors/berth-error.ts';
import { anyOf, quote } from '../../basics/text/wording.ts';
import type { Field } from '../../model/resources/field.ts';
import { parseAmount } from '../../model/resources/quantity.ts';

const INT32_MAX = 2 ** 31 - 1;
const BYTE_RESOURCE = /^(memory|storage|ephemeral-storage|hugepages-.+)$/;

export const IMMUTABLE = 'cannot be changed; delete the object and apply it again';

export function isPresent<Value>(value: Value | undefined, field: Field): value is Value {
  if (value === undefined) field.refuseMissing('is required');
  return value !== undefined;
}

export function checkChoice(value: string, field: Field, choices: readonly string[]): boolean {
  if (choices.includes(value)) return true;
  if (value === '') field.refuseMissing(`is required: ${anyOf(choices)}`);
  else field.refuse(`must be ${anyOf(choices)}, not ${quote(value)}`);
  return false;
}

export function checkOptionalChoice(value: string, field: Field, choices: readonly string[]): void {
  if (value !== '') checkChoice(value, field, choices);
}

export function checkRange(value: number | undefined, field: Field, min: number, max: number = INT32_MAX): void {
  if (value === undefined || (value >= min && value <= max)) return;
  field.refuse(`must be ${max === INT32_MAX ? `at least ${min}` : `from ${min} to ${max}`}, not ${value}`);
}

export function checkPort(port: number, field: Field): void {
  if (port === 0) field.refuseMissing('is required: a port from 1 to 65535');
  else checkRange(port, field, 1, 65_535);
}

/** Exactly one of these fields must be set. */
export function checkOneOf<Holder>(holder: Holder, field: Field, names: readonly (keyof Holder & string)[]): void {
  const given = names.filter((name) => holder[name] !== undefined);
  if (given.length === 0) field.refuseMissing(`needs one of ${anyOf(names)}`);
  if (given.length > 1) field.refuse(`has ${given.join(' and ')}, but may have only one`);
}

/** A function that refuses any value it has been given before. */
export function createUniqueCheck(): (value: string, field: Field) => void {
  const seen = new Set<string>();
  return (value, field) => {
    if (value !== '' && seen.has(value)) field.refuse(`${quote(value)} is used twice`);
    seen.add(value);
  };
}

/** The amount, or undefined if the text was refused. */
export function checkQuantity(resource: string, text: string, field: Field): number | undefined {
  try {
    const amount = parseAmount(resource, text);
    if (amount < 0) {
      field.refuse(`must not be negative, but is ${text}`);
      return undefined;
    }
    // Kubernetes itself prints 2.7Gi as 2899102924800m, so only a tiny amount is taken for a slip.
    if (text.endsWith('m') && amount < 1024 && BYTE_RESOURCE.test(resource)) {
      field.warn(`${text} means thousandths of a byte; did you mean ${text.slice(0, -1)}Mi?`);
    }
    return amount;
  } catch (error) {
    field.refuse(messageOf(error));
    return undefined;
  }
}

/** A count or a percentage: "2" or "25%". Gives the number written, or undefined if the text was refused. */
export function checkShare(text: string, field: Field, { percentMax = 100 } = {}): number | undefined {
  const number = Number.parseInt(text, 10);
  if (!/^\d{1,9}%?$/.test(text)) field.refuse(`must be a whole number or a percentage such as 25%, not ${quote(text)}`);
  else if (text.endsWith('%') && number > percentMax) field.refuse(`must be at most ${percentMax}%, not ${text}`);
  else return number;
  return undefined;
}

export function checkNoNul(text: string, field: Field): void {
  if (text.includes('\0')) field.refuse('must not contain a NUL character');
}

export function checkPath(path: string, field: Field, form: 'absolute' | 'relative' | 'any'): void {
  checkNoNul(path, field);
  if (path === '') field.refuseMissing('is required');
  else if (path.split('/').includes('..')) field.refuse(`${quote(path)} must not contain ".."`);
  else if (form === 'absolute' && !path.startsWith('/')) field.refuse(`${quote(path)} must start with "/"`);
  else if (form === 'relative' && path.startsWith('/')) field.refuse(`${quote(path)} must not start with "/"`);
}
