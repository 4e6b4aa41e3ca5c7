import { isIPv4 } from 'node:net';

/** A block of IPv4 addresses. Addresses are counted as unsigned numbers. */
export interface Cidr {
  readonly first: number;
  readonly size: number;
  readonly prefixLength: number;
}

/** `address` must be valid. */
export function addressToNumber(address: string): number {
  return address.split('.').reduce((number, octet) => number * 256 + Number(octet), 0);
}

export function numberToAddress(number: number): string {
  return [24, 16, 8, 0].map((shift) => (number >>> shift) & 255).join('.');
}

/** The block of that length which holds the address. */
export function cidrAround(address: number, prefixLength: number): Cidr {
  const size = 2 ** (32 - prefixLength);
  return { first: address - (address % size), size, prefixLength };
}

/** Reads "10.0.0.0/8". As in Kubernetes, bits beyond the prefix are cleared. Undefined for any other text. */
export function tryParseCidr(text: string): Cidr | undefined {
  const [, address = '', length] = /^([\d.]+)\/(\d|[12]\d|3[0-2])$/.exec(text) ?? [];
  return isIPv4(address) ? cidrAround(addressToNumber(address), Number(length)) : undefined;
}

/** For text that has been checked. */
export function parseCidr(text: string): Cidr {
  const cidr = tryParseCidr(text);
  if (cidr === undefined) throw new Error(`${JSON.stringify(text)} is not an IPv4 range`);
  return cidr;
}

export function formatCidr({ first, prefixLength }: Cidr): string {
  return `${numberToAddress(first)}/${prefixLength}`;
}

export function addressAt({ first }: Cidr, offset: number): string {
  return numberToAddress(first + offset);
}

/** False for anything that is not an IPv4 address. */
export function contains({ first, size }: Cidr, address: string): boolean {
  if (!isIPv4(address)) return false;
  const number = addressToNumber(address);
  return number >= first && number < first + size;
}

export function overlaps(a: Cidr, b: Cidr): boolean {
  return a.first < b.first + b.size && b.first < a.first + a.size;
}
