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
