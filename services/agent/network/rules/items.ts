interface Claim {
  readonly owner: string;
  readonly value: string;
}

export interface ItemChange {
  readonly name: string;
  readonly before: string | undefined;
  readonly after: string | undefined;
}

/**
 * One kind of item in the table: what is wanted of each name, and what the kernel has. Of owners that want different values,
 * the first in alphabetical order wins, so that the choice is the same on every machine and after a restart.
 */
export class Items {
  readonly #wanted = new Map<string, Claim>();
  /** The other owners' values. Few names have any. */
  readonly #waiting = new Map<string, Map<string, string>>();
  /** What the kernel has, for the names where that may not be what is wanted. */
  readonly #outdated = new Map<string, string | undefined>();

  claim(name: string, owner: string, value: string): void {
    const holder = this.#wanted.get(name);
    if (holder?.owner === owner) return;
    const [winner, loser] = !holder || owner < holder.owner ? [{ owner, value }, holder] : [holder, { owner, value }];
    if (loser) this.#waiting.set(name, (this.#waiting.get(name) ?? new Map()).set(loser.owner, loser.value));
    this.#want(name, winner);
  }

  release(name: string, owner: string): void {
    const waiting = this.#waiting.get(name);
    if (this.#wanted.get(name)?.owner === owner) {
      let next: Claim | undefined;
      for (const [owner, value] of waiting ?? []) if (!next || owner < next.owner) next = { owner, value };
      this.#want(name, next);
      if (next) waiting?.delete(next.owner);
    } else waiting?.delete(owner);
    if (waiting?.size === 0) this.#waiting.delete(name);
  }

  wanted(name: string): string | undefined {
    return this.#wanted.get(name)?.value;
  }

  isEmpty(): boolean {
    return this.#wanted.size === 0;
  }

  /** Has the next changes be those for an empty table. */
  forgetApplied(): void {
    this.#outdated.clear();
    for (const name of this.#wanted.keys()) this.#outdated.set(name, undefined);
  }

  /** The differences, which count as applied from now on. */
  takeChanges(): ItemChange[] {
    const changes: ItemChange[] = [];
    for (const [name, before] of this.#outdated) {
      const after = this.wanted(name);
      if (before !== after) changes.push({ name, before, after });
    }
    this.#outdated.clear();
    return changes;
  }

  /** The names and values that the kernel should have now. */
  *applied(): Iterable<[string, string]> {
    for (const [name, { value }] of this.#wanted) if (!this.#outdated.has(name)) yield [name, value];
    for (const [name, value] of this.#outdated) if (value !== undefined) yield [name, value];
  }

  #want(name: string, claim: Claim | undefined): void {
    if (!this.#outdated.has(name)) this.#outdated.set(name, this.wanted(name));
    if (claim) this.#wanted.set(name, claim);
    else this.#wanted.delete(name);
  }
}
