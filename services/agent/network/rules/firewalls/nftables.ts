import type { runTool } from '../../../system/shell.ts';
import { POD_LINK_PREFIX } from '../../machine-view.ts';
import { type ListedChain, readListing } from '../listing.ts';
import type { Firewall, FirewallChain, FirewallRule } from './firewall.ts';
import { type Hook, TAG_PREFIX } from './openings.ts';

const TAG = new RegExp(`comment "(${TAG_PREFIX}[\\w-]+)"`);
/** The parts of a rule that neither match nor decide. */
const REMARKS =
  /\b(counter( packets \d+ bytes \d+)?|log( (prefix "[^"]*"|(level|group|flags) \S+))*|comment "[^"]*")|# handle \d+/g;

export function hookOf({ hook }: ListedChain): Hook | undefined {
  return /^type filter hook (forward|input) /.exec(hook)?.[1] as Hook | undefined;
}

function readRule(chain: string, text: string): FirewallRule {
  const [verdict, target = ''] = text.replace(REMARKS, '').trim().split(' ');
  const isJump = verdict === 'jump' || verdict === 'goto';
  return {
    tag: TAG.exec(text)?.[1],
    always: verdict === 'drop' || verdict === 'reject' ? 'drop' : isJump ? { chain: target } : undefined,
    deletion: `delete rule ${chain} handle ${/\d+$/.exec(text)}`,
  };
}

/** `table` has its family: "inet filter". */
export async function readNftables(run: typeof runTool, table: string): Promise<Firewall> {
  const listing = await run(['nft', '--handle', '--terse', 'list', 'table', ...table.split(' ')]);
  // Only its owner can change such a table. If it names pods' links, the administrator has provided for them.
  const isProvidedFor = /^\tflags .*owner/m.test(listing) && listing.includes(`"${POD_LINK_PREFIX}*"`);
  const chains = new Map<string, FirewallChain>();
  for (const [name, chain] of readListing(listing)[0]?.chains ?? []) {
    chains.set(name, {
      hook: isProvidedFor ? undefined : hookOf(chain),
      dropsByDefault: chain.hook.includes('policy drop'),
      rules: chain.rules.map((text) => readRule(`${table} ${name}`, text)),
    });
  }
  return {
    chains,
    insertion: (chain, { nft, tag }) => `insert rule ${table} ${chain} ${nft} accept comment "${tag}"`,
    apply: (commands) => run(['nft', '-f', '-'], `${commands.join('\n')}\n`),
  };
}
