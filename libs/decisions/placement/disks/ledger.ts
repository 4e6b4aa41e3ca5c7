import { addToGroup, getOrAdd, removeFromGroup } from '../../../basics/collections/maps.ts';
import { splitKey } from '../../../model/resources/metadata.ts';
import { claimKeysOf } from '../../../model/volumes/claims.ts';
import type { PlacementStrategy } from '../pod.ts';
import type { DiskAllocation } from './inventory.ts';
import { type KeptCapacity, keptCapacityOf, NOTHING_KEPT } from './kept-capacity.ts';
import {
  type DiskRequest,
  type DiskRequestContext,
  type DiskUser,
  idOfClaim,
  idOfInline,
  readRequest,
  type VolumeFault,
} from './request.ts';
import { type DiskFit, fitDisks, type PoolChoice } from './search.ts';
import { type NodeSpace, spaceOn } from './space.ts';
import { holderOf, StorageIndex, type StorageObject } from './storage-index.ts';

export type LedgerOptions = Partial<Pick<DiskRequestContext, 'allowsForeignVolumes' | 'assumesClaimsExist'>>;

/** Space reserved for a volume that is not stored yet. */
export interface DiskReservation extends DiskAllocation {
  /** The id of the VolumeNeed. */
  readonly id: string;
}

interface SharedReservation {
  readonly reservation: DiskReservation;
  /** Pods that share a claim share its reservation, which lasts until all have released it. */
  readonly holders: Set<string>;
}

interface Occupant {
  readonly key: string;
  readonly uid: string;
  readonly node: string;
  readonly terminating: boolean;
  readonly claims: readonly string[];
}

export function reservationsFor(node: string, choices: readonly PoolChoice[]): DiskReservation[] {
  return choices.map(({ need, pool, bytes }) => ({ id: need.id, node, type: pool.type, pool: pool.name, bytes }));
}

export function claimsOfUser({ key, uid, spec }: DiskUser): string[] {
  return claimKeysOf({ ...splitKey(key), uid }, spec);
}

/** What every node's disks hold: stored volumes and snapshots, and reservations. It has no clock and does no I/O. */
export class DiskLedger {
  readonly storageIndex = new StorageIndex();
  readonly options: LedgerOptions;
  /** Called when what a node has free, or keeps for absent pods, may have changed. */
  onNodeChange: (node: string) => void = () => {};
  readonly #context: DiskRequestContext;
  readonly #reservations = new Map<string, SharedReservation>();
  readonly #reservationsByNode = new Map<string, Set<DiskReservation>>();
  readonly #heldBy = new Map<string, Set<SharedReservation>>();
  readonly #occupants = new Map<string, Occupant>();
  readonly #occupantsOf = new Map<string, Set<Occupant>>();
  readonly #spaces = new Map<string, NodeSpace>();

  constructor(options: LedgerOptions = {}) {
    const { allowsForeignVolumes = false, assumesClaimsExist = false } = options;
    this.options = options;
    const reservedOn = (id: string): string | undefined => this.#reservations.get(id)?.reservation.node;
    this.#context = { storageIndex: this.storageIndex, allowsForeignVolumes, assumesClaimsExist, reservedOn };
  }

  /** Adds or replaces an object. A volume takes the place of its reservation. */
  set(object: StorageObject): void {
    if (object.$typeName === 'berth.v1.PersistentVolume') {
      const { claimRef: { uid = '' } = {}, podVolume } = object.spec ?? {};
      const holder = holderOf(object);
      if (holder !== undefined) this.#drop(podVolume ? idOfInline(uid, podVolume) : uid || holder);
    }
    this.#invalidate(this.storageIndex.apply(object));
  }

  delete(object: StorageObject): void {
    if (object.$typeName === 'berth.v1.PersistentVolumeClaim') this.#drop(idOfClaim(object));
    this.#invalidate(this.storageIndex.apply(object, { gone: true }));
  }

  spaceOn(node: string): NodeSpace {
    const derive = (): NodeSpace => spaceOn(node, this.storageIndex, this.reservationsOn(node));
    return this.storageIndex.inventories.has(node) ? getOrAdd(this.#spaces, node, derive) : derive();
  }

  requestOf(pod: DiskUser): DiskRequest {
    const request = readRequest(pod, this.#context);
    if (request.volumes.length + request.reserved.length > 0) request.fault ??= this.#claimConflict(pod);
    return request;
  }

  /**
   * Reserves space for all of a pod's new volumes on one node, replacing its earlier reservations. If the volumes do
   * not fit, nothing changes. Repeating the call for the same node gives the same allocations.
   */
  reserve(pod: DiskUser, node: string, strategy: PlacementStrategy): { request: DiskRequest; fit: DiskFit } {
    const before = this.reservationsOf(pod.uid);
    if (before[0]?.node !== node) this.release(pod.uid);
    const request = this.requestOf(pod);
    const fit = fitDisks(request, this.spaceOn(node), strategy);
    if (!fit.fits) this.hold(pod.uid, before);
    else {
      const existing = request.reserved.flatMap((id) => this.#reservations.get(id)?.reservation ?? []);
      this.hold(pod.uid, [...existing, ...reservationsFor(node, fit.choices)]);
    }
    return { request, fit };
  }

  /** Adds reservations that were chosen elsewhere, whether or not they fit. */
  hold(holder: string, reservations: Iterable<DiskReservation>): void {
    for (const reservation of reservations) {
      const shared = getOrAdd(this.#reservations, reservation.id, () => ({ reservation, holders: new Set<string>() }));
      shared.holders.add(holder);
      addToGroup(this.#heldBy, holder, shared);
      addToGroup(this.#reservationsByNode, shared.reservation.node, shared.reservation);
      this.#invalidate([shared.reservation.node]);
    }
  }

  release(holder: string): void {
    for (const { reservation, holders } of this.#heldBy.get(holder) ?? []) {
      holders.delete(holder);
      if (holders.size === 0) this.#drop(reservation.id);
    }
    this.#heldBy.delete(holder);
  }

  reservationsOf(holder: string): DiskReservation[] {
    return Array.from(this.#heldBy.get(holder) ?? [], ({ reservation }) => reservation);
  }

  reservationsOn(node: string): Iterable<DiskReservation> {
    return this.#reservationsByNode.get(node) ?? [];
  }

  /** Records that a pod is on a node, where it uses its claims and the capacity that they keep. */
  occupy(pod: DiskUser & { readonly terminating: boolean }, node: string): void {
    this.vacate(pod.uid);
    const { key, uid, terminating } = pod;
    const occupant = { key, uid, node, terminating, claims: claimsOfUser(pod) };
    this.#occupants.set(uid, occupant);
    for (const claim of occupant.claims) addToGroup(this.#occupantsOf, claim, occupant);
    this.onNodeChange(node);
  }

  vacate(uid: string): void {
    const occupant = this.#occupants.get(uid);
    if (occupant === undefined) return;
    this.#occupants.delete(uid);
    for (const claim of occupant.claims) removeFromGroup(this.#occupantsOf, claim, occupant);
    this.onNodeChange(occupant.node);
  }

  /** A volume that is moving keeps capacity on both nodes. */
  keptCapacityOn(node: string): readonly KeptCapacity[] {
    const volumes = this.storageIndex.volumesOn(node);
    if (volumes.size === 0) return NOTHING_KEPT;
    return keptCapacityOf(volumes, (claim) =>
      [...(this.#occupantsOf.get(claim) ?? [])].some((each) => each.node === node),
    );
  }

  /** The kept capacity on the node that belongs to this pod's claims. */
  keptCapacityFor(pod: DiskUser, node: string): KeptCapacity[] {
    const own = claimsOfUser(pod);
    return this.keptCapacityOn(node).filter(({ claims }) => claims.some((claim) => own.includes(claim)));
  }

  /** A scratch copy, without the occupants. */
  clone(options: LedgerOptions = this.options): DiskLedger {
    const copy = new DiskLedger(options);
    this.storageIndex.copyInto(copy.storageIndex);
    for (const holder of this.#heldBy.keys()) copy.hold(holder, this.reservationsOf(holder));
    return copy;
  }

  /** A pod must not use a claim while a terminating pod still has it, nor share a ReadWriteOncePod claim. */
  #claimConflict(pod: DiskUser): VolumeFault | undefined {
    for (const claim of claimsOfUser(pod)) {
      const isExclusive = this.storageIndex.claims.get(claim)?.spec?.accessModes.includes('ReadWriteOncePod');
      for (const { key, uid, terminating } of this.#occupantsOf.get(claim) ?? []) {
        if (uid === pod.uid || !(terminating || isExclusive)) continue;
        const other = splitKey(key).name;
        const message = `claim ${splitKey(claim).name} is ${terminating ? 'still ' : ''}in use by ${other}`;
        return { message, remedy: terminating ? `wait for ${other} to exit` : `stop ${other}` };
      }
    }
    return undefined;
  }

  #drop(id: string): void {
    const shared = this.#reservations.get(id);
    if (shared === undefined) return;
    const { reservation, holders } = shared;
    this.#reservations.delete(id);
    for (const holder of holders) removeFromGroup(this.#heldBy, holder, shared);
    removeFromGroup(this.#reservationsByNode, reservation.node, reservation);
    this.#invalidate([reservation.node]);
  }

  #invalidate(nodes: readonly string[]): void {
    for (const node of nodes) {
      this.#spaces.delete(node);
      this.onNodeChange(node);
    }
  }
}
