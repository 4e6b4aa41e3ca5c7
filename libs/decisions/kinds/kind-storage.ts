import type { StoredPod } from '../../../gen/berth/internal/v1/stored_pb.ts';
import type { PodRecord } from '../../model/pods/pod-record.ts';
import type { AnyObject, Kind } from '../../model/resources/kinds.ts';
import { listAll } from '../../model/resources/list-all.ts';
import { metaOf } from '../../model/resources/metadata.ts';
import { putObject, targetOf } from '../../model/resources/object-operations.ts';
import { decodeObject } from '../../transport/store/objects.ts';
import { check, type Transaction } from '../../transport/store/operations.ts';
import type { Store } from '../../transport/store/store.ts';

/** An object as it was read from the store. */
export interface Stored<Item extends AnyObject = AnyObject> {
  readonly object: Item;
  /** The records that a pod was put together from. */
  readonly pod?: PodRecord;
}

export interface ObjectWrites {
  readonly writes: Transaction;
  /** In place of writes, for a bound pod whose spec changes: only pod-source may say that its node has the capacity. */
  readonly resize?: { readonly pod: StoredPod; readonly ifRevision: bigint };
}

/** How a kind's objects map onto the store's keys. Each write fails if what it replaces has changed since it was read. */
export interface KindStorage<Item extends AnyObject = AnyObject> {
  /** One answer for each key, in order. */
  read(store: Store, keys: readonly string[]): Promise<(Stored<Item> | undefined)[]>;
  /** The objects whose keys start with `prefix`. */
  list(store: Store, prefix: string): Promise<Item[]>;
  write(object: Item, stored: Stored<Item> | undefined): ObjectWrites;
  writeStatus(object: Item, stored: Stored<Item>): Transaction;
  /** Fails a transaction if the object's resourceVersion has moved on. */
  checkVersion(stored: Stored<Item>): Transaction;
  /** The precondition of an apply that names this resourceVersion. */
  isUnchangedSince(stored: Stored<Item>, resourceVersion: string): boolean;
}

/** Each object is one value in the kind's collection. */
export function plainStorage(kind: Kind): KindStorage {
  return {
    async read(store, keys) {
      const entries = await store.get(keys.map((key) => ({ collection: kind.collection, key })));
      return entries.map((entry) => entry && { object: decodeObject(kind, entry) });
    },
    list: (store, prefix) => listAll(store, kind, prefix),
    write: (object) => ({ writes: [putObject(object)] }),
    writeStatus: (object) => [putObject(object)],
    checkVersion: ({ object }) => [check(targetOf(object))],
    isUnchangedSince: ({ object }, resourceVersion) => metaOf(object).resourceVersion === resourceVersion,
  };
}
