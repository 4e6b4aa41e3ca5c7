import { BerthError } from '../../../libs/errors/berth-error.ts';

/** A value of undefined deletes the key. */
export type Writes = ReadonlyMap<string, Uint8Array | undefined>;

/** Where the store's bytes live. All logic is above this, so a back end needs only an atomic, guarded write. */
export interface Backend {
  /** For messages: "the store at …". */
  readonly location: string;
  /** The most keys one commit may write. */
  readonly maxWrites: number;
  /** No other process can have it open, so there are no standbys to keep informed. */
  readonly exclusive: boolean;
  readHead(): Promise<Uint8Array | undefined>;
  /** Every key but the head. */
  load(): AsyncIterable<readonly [key: string, value: Uint8Array]>;
  /**
   * If the head still holds `expected`, replaces it and applies the writes, atomically, and resolves to true once
   * they are on disk. Resolves to false if the head has moved. A full store throws ResourceExhausted, which means that
   * the head still holds `expected` and nothing landed. After any other throw, the writes may or may not have.
   */
  commit(expected: Uint8Array | undefined, head: Uint8Array, writes: Writes): Promise<boolean>;
  /** Whether every write is being refused for lack of room, so that a leader cannot show that it lives. */
  isFull(): Promise<boolean>;
  close(): Promise<void>;
}

/** `url` is empty for LMDB in `folder`. Only the library that is needed gets loaded. */
export async function openBackend(url: string, folder: string): Promise<Backend> {
  if (url === '') return (await import('./lmdb.ts')).openLmdb(folder);
  if (url.startsWith('etcd://')) return (await import('./etcd.ts')).openEtcd(url);
  throw new BerthError('InvalidArgument', 'a store address looks like etcd://127.0.0.1:2379');
}
