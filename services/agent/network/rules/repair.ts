// Finds out that another program has changed the table, by looking at it from time to time. `nft monitor` would tell at once,
// but it is one more process, which holds a copy of the whole rule set and must be kept from outliving the agent.

import { messageOf } from '../../../../libs/basics/errors/berth-error.ts';
import type { Machine } from './firewalls/open-firewalls.ts';
import { SENTINEL_CHAIN, TABLE } from './names.ts';
import type { Table } from './table.ts';

/** An audit lists the whole table, so the next one waits this many times as long as it took. */
const AUDIT_WAIT_FACTOR = 300;
const AUDIT_WAIT_MAX_MS = 60_000;

/** Resolves to what is wrong with the table, if anything. */
export type DamageCheck = () => Promise<string | undefined>;

/**
 * To list even one rule, nft reads every element of the table. So this asks whether the sentinel chain could be deleted,
 * which the kernel refuses for as long as a rule jumps to it.
 */
async function findFlush({ run }: Pick<Machine, 'run'>): Promise<string | undefined> {
  try {
    await run(['nft', '--check', `delete chain ${TABLE} ${SENTINEL_CHAIN}`]);
    return 'it has been emptied';
  } catch (error) {
    if (/resource busy/i.test(messageOf(error))) return undefined;
    if (messageOf(error).includes('No such file or directory')) return 'it is missing';
    throw error;
  }
}

/** Every check finds a table that was flushed or deleted. Only an audit finds a smaller change. */
export function createDamageCheck(machine: Pick<Machine, 'run'>, table: Pick<Table, 'audit'>): DamageCheck {
  let auditDueMs = 0;
  async function auditIfDue(): Promise<string | undefined> {
    const startMs = performance.now();
    if (startMs < auditDueMs) return undefined;
    const damage = await table.audit();
    const endMs = performance.now();
    auditDueMs = endMs + Math.min((endMs - startMs) * AUDIT_WAIT_FACTOR, AUDIT_WAIT_MAX_MS);
    return damage;
  }
  return async () => (await findFlush(machine)) ?? auditIfDue();
}
