import { join } from 'node:path';
import type { ServiceContext } from '../../../libs/transport/service/service.ts';
import type { StoreSettings } from '../settings.ts';
import { accessFor } from './access.ts';

/** A value of undefined deletes the key. */
export type Writes = ReadonlyMap<string, Uint8Array | undefined>;

/** Where the store's bytes live. All logic is above this, so a back end needs only an atomic, guarded write. */
export interface Backend {
  /** For messages: "the store at …". */
  readonly location: string;
  /** The most keys one commit may write. */
  readonly maxWrites: number;
  /** What a commit's values should stay within. Only a single transaction makes one larger. */
  readonly maxBytes: number;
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
  /** Set while its history grows and nothing discards it. */
  neglect?(): { readonly message: string; readonly fix: string } | undefined;
  close(): Promise<void>;
}

/** Without an address it is LMDB, in the home folder. Only the library that is needed gets loaded. */
export async function openBackend(
  settings: StoreSettings,
  { home, keys, log }: Pick<ServiceContext, 'home' | 'keys' | 'log'>,
): Promise<Backend> {
  if (settings.store === '') return (await import('./lmdb.ts')).openLmdb(join(home, 'storage'));
  const access = accessFor(settings, keys);
  if (access.kind === 'zk') return (await import('./zookeeper/zookeeper.ts')).openZooKeeper(access);
  return (await import('./etcd/etcd.ts')).openEtcd(access, settings.storeCompaction, log);
}
