import type { Hook, Opening } from './openings.ts';

export interface FirewallRule {
  /** Set if the rule is Berth's. */
  readonly tag: string | undefined;
  /** What the rule does, if it has no condition. */
  readonly always: 'drop' | { readonly chain: string } | undefined;
  /** The command that deletes it. */
  readonly deletion: string;
}

export interface FirewallChain {
  /** Set for a base chain that sees pods' traffic. */
  readonly hook: Hook | undefined;
  readonly dropsByDefault: boolean;
  readonly rules: readonly FirewallRule[];
}

/** One table of another program's, as it was when it was read. */
export interface Firewall {
  readonly chains: ReadonlyMap<string, FirewallChain>;
  /** The command that puts a rule first in a chain. */
  insertion(chain: string, opening: Opening): string;
  /** Runs commands as one transaction. */
  apply(commands: readonly string[]): Promise<unknown>;
}

/** A rule that drops only some packets is taken to be meant for them. */
function dropsAll(firewall: Firewall, rules: readonly FirewallRule[], seen = new Set<string>()): boolean {
  return rules.some(({ always }) => {
    if (typeof always !== 'object') return always === 'drop';
    if (seen.has(always.chain)) return false;
    return dropsAll(firewall, firewall.chains.get(always.chain)?.rules ?? [], seen.add(always.chain));
  });
}

/** The commands after which each chain that drops what it does not know has the openings, and no other chain has any. */
export function planOpenings(firewall: Firewall, openings: readonly Opening[]): string[] {
  return [...firewall.chains].flatMap(([name, { hook, dropsByDefault, rules }]) => {
    const isClosed = dropsByDefault || dropsAll(firewall, rules);
    const wanted = isClosed ? openings.filter((opening) => opening.hook === hook) : [];
    const present = rules.filter(({ tag }) => tag !== undefined);
    const earlier = rules.slice(0, rules.findLastIndex(({ tag }) => tag !== undefined) + 1);
    const isComplete =
      present.length === wanted.length && wanted.every(({ tag }) => present.some((rule) => rule.tag === tag));
    if (isComplete && !dropsAll(firewall, earlier)) return [];
    return [
      ...present.map(({ deletion }) => deletion),
      ...wanted.map((opening) => firewall.insertion(name, opening)).reverse(),
    ];
  });
}
