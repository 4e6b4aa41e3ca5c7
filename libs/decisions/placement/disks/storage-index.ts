import type {
  NodeLocalStorage,
  PersistentVolume,
  PersistentVolumeClaim,
  StorageClass,
  VolumeSnapshot,
} from '../../../../gen/berth/v1/volume_pb.ts';
import { addToGroup, removeFromGroup } from '../../../basics/collections/maps.ts';
import { type AnyObject, type Kind, kindOf, kinds } from '../../../model/resources/kinds.ts';
import { keyOf, metaOf } from '../../../model/resources/metadata.ts';
import { defaultClassOf } from '../../../model/volumes/classes.ts';
import { copiesOf } from '../../../model/volumes/copies.ts';
import { type DiskInventory, diskAllocationOf, inventoryOf } from './inventory.ts';

export type StorageObject = NodeLocalStorage | StorageClass | PersistentVolumeClaim | PersistentVolume | VolumeSnapshot;

const STORAGE_KINDS: readonly Kind[] = [
  kinds.NodeLocalStorage,
  kinds.StorageClass,
  kinds.PersistentVolumeClaim,
  kinds.PersistentVolume,
  kinds.VolumeSnapshot,
];

export function isStorageObject(object: AnyObject): object is StorageObject {
  return STORAGE_KINDS.includes(kindOf(object));
}

const NONE: ReadonlySet<never> = new Set();

/** The key of the volume's claim, or for an inline volume, of its pod. Undefined once the volume is released. */
export function holderOf({ spec, status }: PersistentVolume): string | undefined {
  const isReleased = status?.phase === 'Released' || status?.phase === 'Wiping';
  return spec?.claimRef && !isReleased ? keyOf(spec.claimRef) : undefined;
}

/** The nodes that hold a copy. */
export function nodesOf(object: PersistentVolume | VolumeSnapshot): string[] {
  const places =
    object.$typeName === 'berth.v1.VolumeSnapshot'
      ? [object.status?.allocation]
      : [diskAllocationOf(object), ...copiesOf(object.spec).map(({ allocation }) => allocation)];
  return [...new Set(places.flatMap((place) => place?.node ?? []))];
}

/** A cluster's storage objects, indexed by node and by holder. The order in which they arrive does not matter. */
export class StorageIndex {
  readonly inventories = new Map<string, DiskInventory>();
  readonly classes = new Map<string, StorageClass>();
  readonly claims = new Map<string, PersistentVolumeClaim>();
  readonly volumes = new Map<string, PersistentVolume>();
  readonly snapshots = new Map<string, VolumeSnapshot>();
  /** Kubernetes' VolumeSnapshotClasses whose snapshots open-local mounts in place. */
  readonly readOnlySnapshotClasses = new Set<string>();
  readonly #byHolder = new Map<string, Set<PersistentVolume>>();
  readonly #volumesOn = new Map<string, Set<PersistentVolume>>();
  readonly #snapshotsOn = new Map<string, Set<VolumeSnapshot>>();
  #defaultClass: StorageClass | undefined;

  /** Adds or replaces the object, or with `gone` removes it. Returns the nodes whose free space may have changed. */
  apply(object: StorageObject, { gone = false } = {}): string[] {
    const key = keyOf(metaOf(object));
    const swap = <Item>(items: Map<string, Item>, item: Item): Item | undefined => {
      const previous = items.get(key);
      if (gone) items.delete(key);
      else items.set(key, item);
      return previous;
    };
    switch (object.$typeName) {
      case 'berth.v1.NodeLocalStorage':
        swap(this.inventories, inventoryOf(object));
        return [key];
      case 'berth.v1.StorageClass':
        swap(this.classes, object);
        this.#defaultClass = defaultClassOf(this.classes.values());
        return [...this.#volumesOn.keys()];
      case 'berth.v1.PersistentVolumeClaim':
        swap(this.claims, object);
        return [...this.heldBy(key)].flatMap(nodesOf);
      case 'berth.v1.PersistentVolume': {
        const previous = swap(this.volumes, object);
        const [from, to] = [previous && holderOf(previous), holderOf(object)];
        if (previous && from) removeFromGroup(this.#byHolder, from, previous);
        if (to && !gone) addToGroup(this.#byHolder, to, object);
        return reindex(this.#volumesOn, previous, gone ? undefined : object);
      }
      case 'berth.v1.VolumeSnapshot':
        return reindex(this.#snapshotsOn, swap(this.snapshots, object), gone ? undefined : object);
    }
  }

  /** The volumes that have a copy on the node. */
  volumesOn(node: string): ReadonlySet<PersistentVolume> {
    return this.#volumesOn.get(node) ?? NONE;
  }

  snapshotsOn(node: string): ReadonlySet<VolumeSnapshot> {
    return this.#snapshotsOn.get(node) ?? NONE;
  }

  /** The volumes that name this claim or pod, under whatever uid. */
  heldBy(key: string): ReadonlySet<PersistentVolume> {
    return this.#byHolder.get(key) ?? NONE;
  }

  volumeOf(claim: PersistentVolumeClaim): PersistentVolume | undefined {
    const metadata = metaOf(claim);
    for (const volume of this.heldBy(keyOf(metadata))) {
      const { claimRef, podVolume } = volume.spec ?? {};
      // Manifests written for a simulation have no uids.
      if (podVolume === '' && (claimRef?.uid === metadata.uid || claimRef?.uid === '' || metadata.uid === ''))
        return volume;
    }
    return undefined;
  }

  claimOf(volume: PersistentVolume): PersistentVolumeClaim | undefined {
    const claim = this.claims.get(holderOf(volume) ?? '');
    return claim && this.volumeOf(claim) === volume ? claim : undefined;
  }

  /** Undefined stands for the default class. */
  classNamed(name: string | undefined): StorageClass | undefined {
    return name === undefined ? this.#defaultClass : this.classes.get(name);
  }

  copyInto(other: StorageIndex): void {
    for (const [node, inventory] of this.inventories) other.inventories.set(node, inventory);
    for (const name of this.readOnlySnapshotClasses) other.readOnlySnapshotClasses.add(name);
    for (const objects of [this.classes, this.claims, this.volumes, this.snapshots]) {
      for (const object of objects.values()) other.apply(object);
    }
  }
}

function reindex<Item extends PersistentVolume | VolumeSnapshot>(
  byNode: Map<string, Set<Item>>,
  previous: Item | undefined,
  next: Item | undefined,
): string[] {
  const [from, to] = [previous ? nodesOf(previous) : [], next ? nodesOf(next) : []];
  if (previous) for (const node of from) removeFromGroup(byNode, node, previous);
  if (next) for (const node of to) addToGroup(byNode, node, next);
  return [...from, ...to];
}
