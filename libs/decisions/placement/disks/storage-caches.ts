import type { VolumeMove } from '../../../../gen/berth/v1/volume_move_pb.ts';
import type {
  NodeLocalStorage,
  PersistentVolume,
  PersistentVolumeClaim,
  StorageClass,
  VolumeSnapshot,
} from '../../../../gen/berth/v1/volume_pb.ts';
import { kinds } from '../../../model/resources/kinds.ts';
import { metaOf } from '../../../model/resources/metadata.ts';
import type { Informer } from '../../../transport/feed/informer.ts';
import type { Store } from '../../../transport/store/store.ts';
import type { DiskLedger } from './ledger.ts';
import type { StorageObject } from './storage-index.ts';

/** The informers that a ledger is built from. */
export type StorageCaches = {
  readonly inventories: Informer<NodeLocalStorage>;
  readonly storageClasses: Informer<StorageClass>;
  readonly claims: Informer<PersistentVolumeClaim>;
  readonly volumes: Informer<PersistentVolume>;
  readonly volumeSnapshots: Informer<VolumeSnapshot>;
};

export function createStorageCaches(source: Pick<Store, 'informer'>): StorageCaches {
  return {
    inventories: source.informer(kinds.NodeLocalStorage),
    storageClasses: source.informer(kinds.StorageClass),
    claims: source.informer(kinds.PersistentVolumeClaim),
    volumes: source.informer(kinds.PersistentVolume),
    volumeSnapshots: source.informer(kinds.VolumeSnapshot),
  };
}

export function listCaches(caches: StorageCaches): Informer<StorageObject>[] {
  return [caches.inventories, caches.storageClasses, caches.claims, caches.volumes, caches.volumeSnapshots];
}

export async function catchUpAll(caches: StorageCaches): Promise<void> {
  await Promise.all(listCaches(caches).map((cache) => cache.catchUp()));
}

/** Fills the ledger and keeps it up to date. `onChange` is called for each later change, after the ledger has it. */
export function feedLedger(
  ledger: DiskLedger,
  caches: StorageCaches,
  { signal, onChange }: { signal?: AbortSignal; onChange?(object: StorageObject): void } = {},
): void {
  for (const cache of listCaches(caches)) {
    for (const object of cache.items.values()) ledger.set(object);
    cache.onChange((_key, next, previous) => {
      if (previous && metaOf(previous).uid !== next?.metadata?.uid) ledger.delete(previous);
      if (next) ledger.set(next);
      const changed = next ?? previous;
      if (changed) onChange?.(changed);
    }, signal);
  }
}

/** For a ledger that counts the CPU and memory that nodes keep. */
export function feedMoves(ledger: DiskLedger, moves: Informer<VolumeMove>, signal?: AbortSignal): void {
  for (const move of moves.items.values()) ledger.replaceMove(undefined, move);
  moves.onChange((_name, next, previous) => ledger.replaceMove(previous, next), signal);
}
