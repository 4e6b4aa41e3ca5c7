import type { runTool } from '../../../system/shell.ts';
import type { Firewall, FirewallChain, FirewallRule } from './firewall.ts';
import { type Hook, TAG_PREFIX } from './openings.ts';

const HOOKS = new Map<string, Hook>([
  ['FORWARD', 'forward'],
  ['INPUT', 'input'],
]);
const TAG = new RegExp(`--comment "?(${TAG_PREFIX}[\\w-]+)`);
const WAIT_FOR_LOCK = ['-w', '5'];

/** Reads "-A CHAIN …". */
function readRule(line: string): FirewallRule {
  const [, target] = /^-A \S+ (?:-m comment --comment (?:"[^"]*"|\S+) )?-[jg] (\S+)/.exec(line) ?? [];
  const always = target === 'DROP' || target === 'REJECT' ? 'drop' : target ? { chain: target } : undefined;
  return { tag: TAG.exec(line)?.[1], always, deletion: line.replace('-A', '-D') };
}

/** `program` is iptables-nft or iptables-legacy. */
export async function readIptables(run: typeof runTool, program: string, table: string): Promise<Firewall> {
  const chains = new Map<string, FirewallChain & { rules: FirewallRule[] }>();
  const listing = await run([program, ...WAIT_FOR_LOCK, '-t', table, '-S']);
  // For a table that holds rules in nft's own words, it prints a comment and succeeds.
  if (!listing.includes('-P ')) throw new Error(`${program} cannot read it`);
  for (const line of listing.split('\n')) {
    const [command, name = '', policy] = line.split(' ');
    if (command === '-A') chains.get(name)?.rules.push(readRule(line));
    if (command === '-P' || command === '-N') {
      chains.set(name, { hook: HOOKS.get(name), dropsByDefault: policy === 'DROP', rules: [] });
    }
  }
  return {
    chains,
    insertion: (chain, { iptables, tag }) => `-I ${chain} ${iptables} -m comment --comment ${tag} -j ACCEPT`,
    apply: (commands) =>
      run([`${program}-restore`, ...WAIT_FOR_LOCK, '--noflush'], [`*${table}`, ...commands, 'COMMIT', ''].join('\n')),
  };
}
