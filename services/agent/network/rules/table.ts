import { createLimiter } from '../../../../libs/basics/async/limiter.ts';
import { runTool } from '../../system/shell.ts';

export const TABLE = 'inet berth';

export interface Chain {
  /** For a base chain: "type filter hook forward priority filter". */
  readonly hook?: string;
  readonly rules: readonly string[];
}

/**
 * One owner's share of the table. A chain or set has one owner. Any number of owners may list the same element of a set,
 * and it stays until the last has dropped it.
 */
export interface Fragment {
  readonly chains?: Readonly<Record<string, Chain>>;
  /** Each with its declaration, which never changes: "type ipv4_addr". One whose type has a colon is a map. */
  readonly sets?: Readonly<Record<string, string>>;
  /** By set. A map's are written "key : value". */
  readonly elements?: Readonly<Record<string, readonly string[]>>;
}

/** Berth's nftables table. Text from users must never reach it: only addresses, numbers, and names made by Berth. */
export interface Table {
  /** Says what `owner` wants from the next commit on. */
  put(owner: string, fragment: Fragment | undefined): void;
  /** Sends the kernel what has changed, as one transaction. The first commit, and one after a failure, replaces the table. */
  commit(): Promise<void>;
  /** Has the next commit replace the table, as is needed when another program has changed it. */
  invalidate(): void;
}

/** One kind of item in the table: what is wanted of each name, and what the kernel has. */
class Items {
  readonly #wanted = new Map<string, Map<string, string>>();
  readonly #applied = new Map<string, string>();
  readonly #touched = new Set<string>();

  set(name: string, owner: string, value: string | undefined): void {
    const byOwner = this.#wanted.get(name) ?? new Map<string, string>();
    if (value === undefined) byOwner.delete(owner);
    else byOwner.set(owner, value);
    if (byOwner.size > 0) this.#wanted.set(name, byOwner);
    else this.#wanted.delete(name);
    this.#touched.add(name);
  }

  forgetApplied(): void {
    this.#applied.clear();
    for (const name of this.#wanted.keys()) this.#touched.add(name);
  }

  /** The differences, which count as applied from now on. */
  takeChanges(): { name: string; before: string | undefined; after: string | undefined }[] {
    const changes = [...this.#touched].map((name) => {
      const [after] = this.#wanted.get(name)?.values() ?? [];
      return { name, before: this.#applied.get(name), after };
    });
    this.#touched.clear();
    for (const { name, after } of changes) {
      if (after === undefined) this.#applied.delete(name);
      else this.#applied.set(name, after);
    }
    return changes.filter(({ before, after }) => before !== after);
  }
}

const setOrMap = (declaration: string): string => (declaration.includes(' : ') ? 'map' : 'set');

/** `run` applies a script of nft's. */
export function createTable(run = (script: string): Promise<unknown> => runTool(['nft', '-f', '-'], script)): Table {
  const fragments = new Map<string, Fragment>();
  /** A chain's value is its hook and then its rules, one a line. An element's name is its set and its key. */
  const [chains, sets, elements] = [new Items(), new Items(), new Items()];
  const oneAtATime = createLimiter(1);
  let isValid = false;

  function record(owner: string, fragment: Fragment | undefined, wanted: boolean): void {
    const ifWanted = (value: string): string | undefined => (wanted ? value : undefined);
    for (const [name, { hook = '', rules }] of Object.entries(fragment?.chains ?? {})) {
      chains.set(name, owner, ifWanted([hook, ...rules].join('\n')));
    }
    for (const [name, declaration] of Object.entries(fragment?.sets ?? {}))
      sets.set(name, owner, ifWanted(declaration));
    for (const [set, list] of Object.entries(fragment?.elements ?? {})) {
      for (const element of list)
        elements.set(`${set} { ${element.split(' : ')[0]} }`, owner, ifWanted(`${set} { ${element} }`));
    }
  }

  /** Whatever refers to an item is added after it, and removed before it. */
  function takeScript(): string[] {
    const [chainChanges, setChanges, elementChanges] = [
      chains.takeChanges(),
      sets.takeChanges(),
      elements.takeChanges(),
    ];
    const [declare, clear, fill, remove]: [string[], string[], string[], string[]] = [[], [], [], []];
    for (const { name, before, after } of setChanges) {
      if (after !== undefined) declare.push(`add ${setOrMap(after)} ${TABLE} ${name} { ${after}; }`);
      else if (before !== undefined) remove.push(`delete ${setOrMap(before)} ${TABLE} ${name}`);
    }
    for (const { name, before, after } of chainChanges) {
      const [hook, ...rules] = after?.split('\n') ?? [];
      if (before === undefined) declare.push(`add chain ${TABLE} ${name}${hook ? ` { ${hook}; }` : ''}`);
      else clear.push(`flush chain ${TABLE} ${name}`);
      for (const rule of rules) fill.push(`add rule ${TABLE} ${name} ${rule}`);
      if (after === undefined) remove.push(`delete chain ${TABLE} ${name}`);
    }
    for (const { name, before, after } of elementChanges) {
      if (before !== undefined) clear.push(`delete element ${TABLE} ${name}`);
      if (after !== undefined) fill.push(`add element ${TABLE} ${after}`);
    }
    return [...declare, ...clear, ...fill, ...remove];
  }

  async function commit(): Promise<void> {
    // Deleting a table that is missing fails, so it is added first.
    const replace = isValid ? [] : [`add table ${TABLE}`, `delete table ${TABLE}`, `add table ${TABLE}`];
    if (!isValid) for (const items of [chains, sets, elements]) items.forgetApplied();
    isValid = true;
    const script = [...replace, ...takeScript()];
    if (script.length === 0) return;
    try {
      await run(`${script.join('\n')}\n`);
    } catch (error) {
      isValid = false;
      if (replace.length > 0) throw error;
      await commit();
    }
  }

  return {
    put(owner, fragment) {
      record(owner, fragments.get(owner), false);
      record(owner, fragment, true);
      if (fragment) fragments.set(owner, fragment);
      else fragments.delete(owner);
    },
    commit: () => oneAtATime(commit),
    invalidate() {
      isValid = false;
    },
  };
}
