import { invalid } from '../../basics/errors/berth-error.ts';

const QUANTITY = /^([+-]?)(\d*)(?:\.(\d*))?(?:([KMGTPE]i)|([numkMGTPE])|[eE]([+-]?\d{1,3}))?$/;
const QUANTITY_MAX_LENGTH = 64;
const BINARY_SUFFIXES = ['Ki', 'Mi', 'Gi', 'Ti', 'Pi', 'Ei'];
const POWERS_OF_TEN = Array.from({ length: 16 }, (_, power) => Number(`1e${power}`));
const DECIMAL_EXPONENTS: Readonly<Record<string, number>> = {
  n: -9,
  u: -6,
  m: -3,
  k: 3,
  M: 6,
  G: 9,
  T: 12,
  P: 15,
  E: 18,
};

/** The quantity times 10^`scale`, rounded away from zero as Kubernetes does. It is exact. */
function scaled(text: string, scale: number): number {
  const match = text.length <= QUANTITY_MAX_LENGTH ? QUANTITY.exec(text) : null;
  const [, sign, whole = '', fraction = '', binary, decimal, exponent] = match ?? [];
  if (whole + fraction === '') {
    const shown = JSON.stringify(text.slice(0, QUANTITY_MAX_LENGTH));
    invalid(`${shown} is not a quantity; write one such as 250m, 2, 512Mi or 1G`);
  }
  const kibis = BINARY_SUFFIXES.indexOf(binary ?? '') + 1;
  const power = scale - fraction.length + (DECIMAL_EXPONENTS[decimal ?? ''] ?? Number(exponent ?? 0));
  // A product of whole numbers is exact if it is a safe integer, and is much faster than BigInt.
  const product = Number(whole + fraction) * 1024 ** kibis * (POWERS_OF_TEN[power] ?? Number.NaN);
  if (sign === '' && Number.isSafeInteger(product)) return product;
  const digits = BigInt(whole + fraction) * 1024n ** BigInt(kibis);
  const factor = 10n ** BigInt(Math.abs(power));
  const value = power >= 0 ? digits * factor : (digits + factor - 1n) / factor;
  if (value > Number.MAX_SAFE_INTEGER) invalid(`${text} is too large`);
  return Number(sign === '-' ? -value : value);
}

/** In whole units, such as bytes. */
export function parseQuantity(text: string): number {
  return scaled(text, 0);
}

/** In thousandths, as CPU is counted. */
export function parseMilli(text: string): number {
  return scaled(text, 3);
}

/** The amount of a named resource: thousandths of a core for "cpu", whole units for the rest. */
export function parseAmount(resource: string, text: string): number {
  return resource === 'cpu' ? parseMilli(text) : parseQuantity(text);
}

/** The shortest exact quantity. */
export function formatBytes(bytes: number): string {
  const index = BINARY_SUFFIXES.findLastIndex((_, each) => bytes !== 0 && bytes % 1024 ** (each + 1) === 0);
  return `${bytes / 1024 ** (index + 1)}${BINARY_SUFFIXES[index] ?? ''}`;
}

export function formatMilli(milli: number): string {
  return milli % 1000 === 0 ? String(milli / 1000) : `${milli}m`;
}

/** Rounded for people to read: "1.5 GiB". */
export function describeBytes(bytes: number): string {
  const index = BINARY_SUFFIXES.findLastIndex((_, each) => bytes >= 1024 ** (each + 1));
  return `${Number((bytes / 1024 ** (index + 1)).toFixed(1))} ${BINARY_SUFFIXES[index] ?? ''}B`;
}
