import { type Cidr, contains, parseCidr } from '../../basics/net/ipv4.ts';

export interface SpecialRange {
  readonly name: string;
  readonly range: Cidr;
}

/** Addresses that name no one machine on a network. The last range holds Berth's aliases. */
export const SPECIAL_RANGES: readonly SpecialRange[] = Object.entries({
  unspecified: '0.0.0.0/8',
  loopback: '127.0.0.0/8',
  'link-local': '169.254.0.0/16',
  multicast: '224.0.0.0/4',
  reserved: '240.0.0.0/4',
}).map(([name, range]) => ({ name, range: parseCidr(range) }));

/** The name of the special range that holds the address, if any does. */
export function specialRangeOf(address: string): string | undefined {
  return SPECIAL_RANGES.find(({ range }) => contains(range, address))?.name;
}
