import { createHash } from 'node:crypto';
import { addressAt } from '../../basics/net/ipv4.ts';
import { ALIAS_RANGE } from '../network/addresses.ts';

/** Addresses in the alias range, one for each name. */
export interface Aliases {
  of(name: string): string;
  release(name: string): void;
}

/**
 * Programs cache what they have resolved, so a name's address must survive a restart. It is a hash of the name. Only
 * the second name in a collision depends on the order of the calls.
 */
export function createAliases(): Aliases {
  const offsets = new Map<string, number>();
  const taken = new Set<number>();

  function assign(name: string): number {
    let offset = createHash('sha256').update(name).digest().readUInt32BE() % ALIAS_RANGE.size;
    while (taken.has(offset)) offset = (offset + 1) % ALIAS_RANGE.size;
    taken.add(offset);
    offsets.set(name, offset);
    return offset;
  }

  return {
    of: (name) => addressAt(ALIAS_RANGE, offsets.get(name) ?? assign(name)),
    release(name) {
      taken.delete(offsets.get(name) ?? -1);
      offsets.delete(name);
    },
  };
}
