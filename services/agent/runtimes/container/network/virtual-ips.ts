import { createHash } from 'node:crypto';

/** 240.0.0.0/5 is reserved, so no real network is hidden by it. */
const FIRST = 240 * 2 ** 24;
const COUNT = 2 ** 27;
export const ADDRESS_RANGE = '240.0.0.0/5';

export function formatAddress(address: number): string {
  return [24, 16, 8, 0].map((shift) => (address >>> shift) & 255).join('.');
}

/** The address that a name has inside this node's containers. */
export type VirtualIpOf = (name: string) => string;

/**
 * Programs cache what they have resolved, so a name's address must survive a restart of the agent. It is a hash of the
 * name. Only the second name in a collision depends on the order of the calls.
 */
export function createVirtualIps(): VirtualIpOf {
  const owners = new Map<number, string>();
  return (name) => {
    let offset = createHash('sha256').update(name).digest().readUInt32BE() % COUNT;
    while ((owners.get(offset) ?? name) !== name) offset = (offset + 1) % COUNT;
    owners.set(offset, name);
    return formatAddress(FIRST + offset);
  };
}
