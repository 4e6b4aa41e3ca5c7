// Finds out that another program has changed the table, by looking at it from time to time. `nft monitor` would tell at once,
// but it is one more process, which holds a copy of the whole rule set and must be kept from outliving the agent.

import type { ListedTable } from './listing.ts';
import { TABLE } from './names.ts';
import type { Table } from './table.ts';

/** An audit lists the whole table, so the next one waits this many times as long as it took. */
const AUDIT_WAIT_FACTOR = 300;
const AUDIT_WAIT_MAX_MS = 60_000;

/** Takes the machine's tables with their chains, which are cheap to list. Resolves to what is wrong with Berth's, if anything. */
export type DamageCheck = (tables: readonly ListedTable[]) => Promise<string | undefined>;

export function createDamageCheck(table: Table): DamageCheck {
  let auditDueMs = 0;
  return async (tables) => {
    const startMs = performance.now();
    if (startMs < auditDueMs && tables.some(({ name }) => name === TABLE)) return undefined;
    const damage = await table.audit();
    const endMs = performance.now();
    auditDueMs = endMs + Math.min((endMs - startMs) * AUDIT_WAIT_FACTOR, AUDIT_WAIT_MAX_MS);
    return damage;
  };
}
