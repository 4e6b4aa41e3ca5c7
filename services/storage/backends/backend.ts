/** A value of undefined deletes the key. */
export type BackendWrites = ReadonlyMap<string, Uint8Array | undefined>;

export interface CompactionProblem {
  readonly message: string;
  readonly fix: string;
}

/** Where the store's bytes live. Storage does the rest, so a back end needs only an atomic, conditional write. */
export interface Backend {
  /** For messages: "the store at …". */
  readonly location: string;
  /** The most keys one commit may write. */
  readonly maxWrites: number;
  /** The most bytes that a group of transactions may write. A transaction that is alone may write more. */
  readonly maxBytes: number;
  /** True if no other process can open it. There are then no standbys, and the head needs no renewal. */
  readonly exclusive: boolean;
  readHead(): Promise<Uint8Array | undefined>;
  /** Every key but the head. */
  load(): AsyncIterable<readonly [key: string, value: Uint8Array]>;
  /**
   * If the head still holds `expected`, replaces it and applies the writes, atomically, and resolves to true once
   * they are on disk. Resolves to false if the head has moved. A full store throws ResourceExhausted, which means that
   * the head still holds `expected` and nothing landed. After any other throw, the writes may or may not have.
   */
  commit(expected: Uint8Array | undefined, head: Uint8Array, writes: BackendWrites): Promise<boolean>;
  /** Whether every write is being refused for lack of space. A live leader then cannot renew the head. */
  isFull(): Promise<boolean>;
  /** Set while the back end's own history grows and nothing compacts it. */
  compactionProblem?(): CompactionProblem | undefined;
  close(): Promise<void>;
}
