import { getOrAdd } from '../../../../libs/basics/collections/maps.ts';
import type { Fragment } from './fragment.ts';
import { Items } from './items.ts';
import type { ListedTable } from './listing.ts';
import { TABLE } from './names.ts';

const setOrMap = (declaration: string): string => (declaration.includes(' : ') ? 'map' : 'set');
/** The kernel fills such a set as packets pass. */
const isDynamic = (declaration: string): boolean => /flags [^;]*dynamic/.test(declaration);

/** What owners want the table to hold, and the commands that make it so. */
export class Contents {
  /** A chain's value is its hook and then its rules, one a line. */
  readonly #chains = new Items();
  readonly #sets = new Items();
  /** By set. An element's name is its key. */
  readonly #elements = new Map<string, Items>();
  readonly #fragments = new Map<string, Fragment>();

  put(owner: string, fragment: Fragment | undefined): void {
    for (const [items, name] of this.#itemsOf(this.#fragments.get(owner))) items.release(name, owner);
    for (const [items, name, value] of this.#itemsOf(fragment)) items.claim(name, owner, value);
    if (fragment) this.#fragments.set(owner, fragment);
    else this.#fragments.delete(owner);
  }

  forgetApplied(): void {
    for (const items of [this.#chains, this.#sets, ...this.#elements.values()]) items.forgetApplied();
  }

  /** Whatever refers to an item is added after it, and removed before it. */
  takeCommands(): string[] {
    const [declare, clear, fill, remove]: [string[], string[], string[], string[]] = [[], [], [], []];
    const goneSets: string[] = [];
    for (const { name, before, after } of this.#sets.takeChanges()) {
      if (after !== undefined) declare.push(`add ${setOrMap(after)} ${TABLE} ${name} { ${after}; }`);
      else if (before !== undefined) remove.push(`delete ${setOrMap(before)} ${TABLE} ${name}`);
      if (after === undefined) goneSets.push(name);
    }
    for (const { name, before, after } of this.#chains.takeChanges()) {
      const [hook, ...rules] = after?.split('\n') ?? [];
      if (before === undefined) declare.push(`add chain ${TABLE} ${name}${hook ? ` { ${hook}; policy accept; }` : ''}`);
      else clear.push(`flush chain ${TABLE} ${name}`);
      for (const rule of rules) fill.push(`add rule ${TABLE} ${name} ${rule}`);
      if (after === undefined) remove.push(`delete chain ${TABLE} ${name}`);
    }
    for (const [set, elements] of this.#elements) {
      const changes = elements.takeChanges();
      const deleted = changes.flatMap(({ name, before }) => (before === undefined ? [] : name));
      const added = changes.flatMap(({ after }) => after ?? []);
      if (deleted.length > 0) clear.push(`delete element ${TABLE} ${set} { ${deleted.join(', ')} }`);
      if (added.length > 0) fill.push(`add element ${TABLE} ${set} { ${added.join(', ')} }`);
    }
    for (const set of goneSets) if (this.#elements.get(set)?.isEmpty()) this.#elements.delete(set);
    return [...declare, ...clear, ...fill, ...remove];
  }

  /**
   * Commands that empty a table, but for the dynamic sets that are still wanted. Wanted chains and sets stay in place, since
   * packets are dropped while a transaction deletes them and makes them again.
   */
  emptying({ chains, sets }: ListedTable): string[] {
    const flushed = [...sets].filter(([name]) => !isDynamic(this.#sets.wanted(name) ?? ''));
    const goneSets = flushed.filter(([name]) => this.#sets.wanted(name) === undefined);
    const goneChains = [...chains.keys()].filter((name) => this.#chains.wanted(name) === undefined);
    return [
      `flush table ${TABLE}`,
      // Also those that go: before Linux 6.4, a deleted map holds on to its chains until the transaction ends.
      ...flushed.map(([name, { kind }]) => `flush ${kind} ${TABLE} ${name}`),
      ...goneSets.map(([name, { kind }]) => `delete ${kind} ${TABLE} ${name}`),
      ...goneChains.map((name) => `delete chain ${TABLE} ${name}`),
    ];
  }

  /** How the table differs from what was applied. nft lists rules in its own words, so they and elements are only counted. */
  differenceFrom({ isDormant, chains, sets }: ListedTable): string | undefined {
    if (isDormant) return 'it is dormant';
    const appliedChains = [...this.#chains.applied()];
    for (const [name, value] of appliedChains) {
      const chain = chains.get(name);
      if (chain?.rules.length !== value.split('\n').length - 1) return `chain ${name} has other rules`;
      if (chain.hook.includes('policy drop')) return `chain ${name} has another policy`;
    }
    if (chains.size !== appliedChains.length) return 'it has other chains';
    for (const [name, declaration] of this.#sets.applied()) {
      if (isDynamic(declaration) || declaration.includes('auto-merge')) continue;
      const size = [...(this.#elements.get(name)?.applied() ?? [])].length;
      if (sets.get(name)?.size !== size) return `set ${name} has other elements`;
    }
    return undefined;
  }

  *#itemsOf(fragment: Fragment | undefined): Iterable<[Items, name: string, value: string]> {
    for (const [name, { hook = '', rules }] of Object.entries(fragment?.chains ?? {})) {
      yield [this.#chains, name, [hook, ...rules].join('\n')];
    }
    for (const [name, declaration] of Object.entries(fragment?.sets ?? {})) yield [this.#sets, name, declaration];
    for (const [set, list] of Object.entries(fragment?.elements ?? {})) {
      for (const element of list) {
        yield [getOrAdd(this.#elements, set, () => new Items()), element.split(' : ')[0] ?? element, element];
      }
    }
  }
}
