import { messageOf } from '../../../../../libs/basics/errors/berth-error.ts';
import { readIfPresent } from '../../../../../libs/basics/files/private-files.ts';
import { runTool } from '../../../system/shell.ts';
import { type ListedTable, readListing } from '../listing.ts';
import { TABLE } from '../names.ts';
import { type Firewall, planOpenings } from './firewall.ts';
import { readIptables } from './iptables.ts';
import { hookOf, readNftables } from './nftables.ts';
import type { Opening } from './openings.ts';

/** The tables of iptables that can drop what is forwarded or received. */
const IPTABLES_TABLES = ['filter', 'mangle', 'security'];

/** The network namespace whose rules are kept. */
export interface Machine {
  readonly run: typeof runTool;
  /** Asking iptables-legacy would create its tables, so their names are read from /proc. */
  readonly readFile: (path: string) => Promise<Buffer | string | undefined>;
}

export const THIS_MACHINE: Machine = { run: runTool, readFile: readIfPresent };

interface Found {
  readonly name: string;
  read(): Promise<Firewall>;
}

/** Every nftables table with its chains, but no rules. */
export async function listTables({ run }: Machine): Promise<ListedTable[]> {
  return readListing(await run(['nft', 'list', 'chains']));
}

function findInNftables({ run }: Machine, tables: readonly ListedTable[]): Found[] {
  return tables
    .filter(({ name, chains }) => name !== TABLE && /^(ip|inet) /.test(name) && [...chains.values()].some(hookOf))
    .map(({ name, chains }) => {
      const table = IPTABLES_TABLES.find((each) => name === `ip ${each}`);
      const natively = (): Promise<Firewall> => readNftables(run, name);
      // iptables refuses a whole table if one rule is in nft's own words, and Docker then fails. So iptables writes these
      // rules, unless it is missing or refuses the table already.
      const isShared = table !== undefined && (chains.has('FORWARD') || chains.has('INPUT'));
      const read = isShared ? () => readIptables(run, 'iptables-nft', table).catch(natively) : natively;
      return { name: `the nftables table "${name}"`, read };
    });
}

async function findInLegacy({ run, readFile }: Machine): Promise<Found[]> {
  const loaded = String((await readFile('/proc/net/ip_tables_names')) ?? '').split('\n');
  return IPTABLES_TABLES.filter((table) => loaded.includes(table)).map((table) => ({
    name: `the iptables-legacy table "${table}"`,
    read: () => readIptables(run, 'iptables-legacy', table),
  }));
}

/** Gives every other firewall exactly these openings. Resolves to those that it could not read or change, each with why. */
export async function openFirewalls(
  machine: Machine,
  tables: readonly ListedTable[],
  openings: readonly Opening[],
): Promise<FirewallFailure[]> {
  const failures: FirewallFailure[] = [];
  for (const { name, read } of [...findInNftables(machine, tables), ...(await findInLegacy(machine))]) {
    let firewall: Firewall | undefined;
    try {
      firewall = await read();
      const commands = planOpenings(firewall, openings);
      if (commands.length > 0) await firewall.apply(commands);
    } catch (error) {
      failures.push({ name, wasRead: firewall !== undefined, reason: reasonOf(error) });
    }
  }
  return failures;
}

export interface FirewallFailure {
  readonly name: string;
  readonly wasRead: boolean;
  readonly reason: string;
}

/** nft follows its first line with the command, and begins it with the place in the script. */
export const reasonOf = (error: unknown): string =>
  messageOf(error)
    .split('\n', 1)
    .join()
    .replace(/^.*Error: /, '');
