import { createLimiter } from '../../../../libs/basics/async/limiter.ts';
import { sleep } from '../../../../libs/basics/async/wait.ts';
import type { Logger } from '../../../../libs/basics/process/logger.ts';
import {
  POD_LINK_PREFIX,
  type RuleWriter,
  VXLAN_LINK,
  VXLAN_PORT,
  WIREGUARD_LINK,
  WIREGUARD_PORT,
} from '../machine-view.ts';
import { createPolicyRules } from '../policy/policy-rules.ts';
import { createBaseRules } from './base-rules.ts';
import {
  type FirewallFailure,
  listTables,
  type Machine,
  openFirewalls,
  reasonOf,
  THIS_MACHINE,
} from './firewalls/open-firewalls.ts';
import { type Opening, openingsFor } from './firewalls/openings.ts';
import { createDamageCheck } from './repair.ts';
import { createTable, DELETE_TABLE } from './table.ts';

const CHECK_INTERVAL_MS = 2_000;
/** A large table is loaded in one transaction. On a busy machine a short limit would end every attempt. */
const TABLE_TIMEOUT_MS = 300_000;

export interface RulesOptions extends Partial<Machine> {
  readonly log: Logger;
  /** Called when `problems` has changed. */
  readonly onProblems: () => void;
  readonly checkIntervalMs?: number;
}

export interface Rules extends RuleWriter {
  /** Resolves when all that was written before the call is in force. */
  commit(): Promise<void>;
  /** Until `signal` aborts, repairs the table, and keeps other firewalls open to pods. Call it after the first commit. */
  run(signal: AbortSignal): Promise<void>;
  /** What stands in the way of pods' traffic. */
  problems(): string[];
}

function describeFailure({ name, wasRead, reason }: FirewallFailure): string {
  if (!wasRead) return `${name} may drop pods' traffic, and cannot be read: ${reason}`;
  const needed = `the links ${POD_LINK_PREFIX}*, ${VXLAN_LINK} and ${WIREGUARD_LINK}, and UDP ports ${WIREGUARD_PORT} and ${VXLAN_PORT}`;
  return `${name} drops pods' traffic, and cannot be changed (${reason}); have it accept ${needed}`;
}

export function openRules({ log, onProblems, checkIntervalMs = CHECK_INTERVAL_MS, ...given }: RulesOptions): Rules {
  const machine = { ...THIS_MACHINE, ...given };
  const table = createTable((script) => machine.run(['nft', '-f', '-'], script, TABLE_TIMEOUT_MS));
  const writers = [createBaseRules(table), createPolicyRules(table)];
  const findDamage = createDamageCheck(machine, table);
  const oneAtATime = createLimiter(1);
  const problems = { table: [] as string[], firewalls: [] as string[] };
  let openings: readonly Opening[] = [];
  /** The openings that firewalls were last given. */
  let opened = openings;

  function report(part: keyof typeof problems, found: string[]): void {
    if (found.join() === problems[part].join()) return;
    problems[part] = found;
    for (const problem of found) log.warn({ problem }, "the pod network's rules have a problem");
    onProblems();
  }

  async function commitTable(): Promise<void> {
    try {
      await table.commit();
      report('table', []);
    } catch (error) {
      report('table', [`nftables refuses the pod network's rules: ${reasonOf(error)}`]);
      throw error;
    }
  }

  /** A failure is a problem, and holds up no pod. */
  const updateFirewalls = (): Promise<void> =>
    oneAtATime(async () => {
      const wanted = openings;
      try {
        const tables = await listTables(machine);
        report('firewalls', (await openFirewalls(machine, tables, wanted)).map(describeFailure));
      } catch (error) {
        report('firewalls', [`the machine's firewalls cannot be listed: ${reasonOf(error)}`]);
      }
      opened = wanted;
    });

  async function repairTable(): Promise<void> {
    const damage = await findDamage();
    if (damage) {
      log.warn({ damage }, "the pod network's table was changed, and is being replaced");
      table.invalidate();
    }
    if (damage || problems.table.length > 0) await commitTable();
  }

  return {
    viewChanged(view) {
      for (const writer of writers) writer.viewChanged(view);
      const next = openingsFor(view);
      if (JSON.stringify(next) !== JSON.stringify(openings)) openings = next;
    },
    routesChanged(changes) {
      for (const writer of writers) writer.routesChanged(changes);
    },
    podChanged(uid) {
      for (const writer of writers) writer.podChanged(uid);
    },
    async commit() {
      await commitTable();
      if (opened !== openings) await updateFirewalls();
    },
    async run(signal) {
      for (;;) {
        await sleep(checkIntervalMs, signal);
        if (signal.aborted) return;
        await repairTable().catch((err) => log.warn({ err }, "cannot check the pod network's rules"));
        await updateFirewalls();
      }
    },
    problems: () => [...problems.table, ...problems.firewalls],
  };
}

/** Removes the table, and Berth's rules from other firewalls. Safe to repeat. */
export async function removeRules(machine = THIS_MACHINE): Promise<void> {
  const failures = await openFirewalls(machine, await listTables(machine), []);
  await machine.run(['nft', '-f', '-'], `${DELETE_TABLE.join('\n')}\n`);
  // Berth has put nothing in a table that it cannot read.
  const failure = failures.find(({ wasRead }) => wasRead);
  if (failure) throw new Error(`cannot remove Berth's rules from ${failure.name}: ${failure.reason}`);
}
