import { readFile } from 'node:fs/promises';
import { endianness } from 'node:os';
import { type Cidr, cidrAround } from './ipv4.ts';

const ROUTES_FILE = '/proc/net/route';

function readAddress(hex: string): number {
  return Buffer.from(hex, 'hex')[`readUInt32${endianness()}`]();
}

/** Default routes are left out, and so are the two halves with which a VPN overrides one. */
export function parseRoutedRanges(table: string): Cidr[] {
  return table.split('\n').flatMap((line) => {
    const [, destination, mask] = /^\S+\s+([\dA-F]{8})(?:\s+\S+){5}\s+([\dA-F]{8})\s/.exec(line) ?? [];
    if (destination === undefined || mask === undefined) return [];
    const prefixLength = Math.clz32(~readAddress(mask));
    return prefixLength > 1 ? [cidrAround(readAddress(destination), prefixLength)] : [];
  });
}

/** The destinations in this machine's main IPv4 routing table. Empty except on Linux. */
export async function readRoutedRanges(): Promise<Cidr[]> {
  return process.platform === 'linux' ? parseRoutedRanges(await readFile(ROUTES_FILE, 'utf8')) : [];
}
