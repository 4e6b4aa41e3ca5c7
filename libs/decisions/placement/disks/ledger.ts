import { addToGroup, getOrAdd, removeFromGroup } from '../../../model/resources/label-index.ts';
import { splitKey } from '../../../model/resources/metadata.ts';
import { claimKeysOf } from '../../../model/volumes/claims.ts';
import type { Strategy } from '../state/cluster-state.ts';
import type { Unit } from './inventory.ts';
import { type Keeping, keepingsOf, NO_KEEPINGS } from './kept-capacity.ts';
import {
  type DiskRequest,
  type DiskUser,
  type Fault,
  idOfClaim,
  idOfInline,
  type RequestContext,
  readRequest,
} from './request.ts';
import { type Choice, type DiskFit, fitDisks } from './search.ts';
import { type NodeSpace, spaceOn } from './space.ts';
import { Catalogue, holderOf, type StorageObject } from './storage-index.ts';

export type LedgerOptions = Partial<Pick<RequestContext, 'leavesForeign' | 'readsTemplates'>>;

/** Room promised to a volume that is not stored yet. */
export interface Reservation extends Unit {
  /** That of its need. */
  readonly id: string;
}

interface Promised {
  readonly reservation: Reservation;
  /** Pods that share a claim share its reservation, which lasts until the last lets go. */
  readonly holders: Set<string>;
}

interface Occupant {
  readonly key: string;
  readonly uid: string;
  readonly node: string;
  readonly terminating: boolean;
  readonly claims: readonly string[];
}

export function reservationsFor(node: string, choices: readonly Choice[]): Reservation[] {
  return choices.map(({ need, pool, bytes }) => ({ id: need.id, node, type: pool.type, pool: pool.name, bytes }));
}

export function claimsOfUser({ key, uid, spec }: DiskUser): string[] {
  return claimKeysOf({ ...splitKey(key), uid }, spec);
}

/** What every node's disks hold: stored volumes and snapshots, and reservations. It has no clock and does no I/O. */
export class DiskLedger {
  readonly catalogue = new Catalogue();
  readonly options: LedgerOptions;
  /** Called when what a node has free, or keeps for absent pods, may have changed. */
  onNodeChange: (node: string) => void = () => {};
  readonly #context: RequestContext;
  readonly #promised = new Map<string, Promised>();
  readonly #promisedOn = new Map<string, Set<Reservation>>();
  readonly #heldBy = new Map<string, Set<Promised>>();
  readonly #occupants = new Map<string, Occupant>();
  readonly #occupantsOf = new Map<string, Set<Occupant>>();
  readonly #spaces = new Map<string, NodeSpace>();

  constructor(options: LedgerOptions = {}) {
    const { leavesForeign = false, readsTemplates = false } = options;
    this.options = options;
    const reservedOn = (id: string): string | undefined => this.#promised.get(id)?.reservation.node;
    this.#context = { catalogue: this.catalogue, leavesForeign, readsTemplates, reservedOn };
  }

  /** Adds or replaces an object. A volume takes the place of its reservation. */
  set(object: StorageObject): void {
    if (object.$typeName === 'berth.v1.PersistentVolume') {
      const { claimRef: { uid = '' } = {}, podVolume } = object.spec ?? {};
      const holder = holderOf(object);
      if (holder !== undefined) this.#drop(podVolume ? idOfInline(uid, podVolume) : uid || holder);
    }
    this.#touch(this.catalogue.apply(object));
  }

  delete(object: StorageObject): void {
    if (object.$typeName === 'berth.v1.PersistentVolumeClaim') this.#drop(idOfClaim(object));
    this.#touch(this.catalogue.apply(object, { gone: true }));
  }

  spaceOn(node: string): NodeSpace {
    const derive = (): NodeSpace => spaceOn(node, this.catalogue, this.reservationsOn(node));
    return this.catalogue.inventories.has(node) ? getOrAdd(this.#spaces, node, derive) : derive();
  }

  requestOf(pod: DiskUser): DiskRequest {
    const request = readRequest(pod, this.#context);
    if (request.volumes.length + request.reserved.length > 0) request.fault ??= this.#rivalry(pod);
    return request;
  }

  /**
   * Reserves room for all of a pod's new volumes on one node, in place of what it held; or if they do not fit, changes
   * nothing. Asking again for the same node gives the same units.
   */
  reserve(pod: DiskUser, node: string, strategy: Strategy): { request: DiskRequest; fit: DiskFit } {
    const before = this.reservationsOf(pod.uid);
    if (before[0]?.node !== node) this.release(pod.uid);
    const request = this.requestOf(pod);
    const fit = fitDisks(request, this.spaceOn(node), strategy);
    if (!fit.fits) this.hold(pod.uid, before);
    else {
      const shared = request.reserved.flatMap((id) => this.#promised.get(id)?.reservation ?? []);
      this.hold(pod.uid, [...shared, ...reservationsFor(node, fit.choices)]);
    }
    return { request, fit };
  }

  /** Charges units that were chosen elsewhere, whether or not they fit. */
  hold(holder: string, reservations: Iterable<Reservation>): void {
    for (const reservation of reservations) {
      const promised = getOrAdd(this.#promised, reservation.id, () => ({ reservation, holders: new Set<string>() }));
      promised.holders.add(holder);
      addToGroup(this.#heldBy, holder, promised);
      addToGroup(this.#promisedOn, promised.reservation.node, promised.reservation);
      this.#touch([promised.reservation.node]);
    }
  }

  release(holder: string): void {
    for (const { reservation, holders } of this.#heldBy.get(holder) ?? []) {
      holders.delete(holder);
      if (holders.size === 0) this.#drop(reservation.id);
    }
    this.#heldBy.delete(holder);
  }

  reservationsOf(holder: string): Reservation[] {
    return Array.from(this.#heldBy.get(holder) ?? [], ({ reservation }) => reservation);
  }

  reservationsOn(node: string): Iterable<Reservation> {
    return this.#promisedOn.get(node) ?? [];
  }

  /** Notes that a pod is on a node, and so is using its claims and the room that they keep. */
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

  /** A moving volume keeps room at both ends. */
  keepingsOn(node: string): readonly Keeping[] {
    const volumes = this.catalogue.volumesOn(node);
    if (volumes.size === 0) return NO_KEEPINGS;
    return keepingsOf(volumes, (claim) => [...(this.#occupantsOf.get(claim) ?? [])].some((each) => each.node === node));
  }

  /** Those on the node that the pod would take up. */
  keepingsFor(pod: DiskUser, node: string): Keeping[] {
    const own = claimsOfUser(pod);
    return this.keepingsOn(node).filter(({ claims }) => claims.some((claim) => own.includes(claim)));
  }

  /** A scratch copy, without the occupants. */
  clone(options: LedgerOptions = this.options): DiskLedger {
    const copy = new DiskLedger(options);
    this.catalogue.copyInto(copy.catalogue);
    for (const holder of this.#heldBy.keys()) copy.hold(holder, this.reservationsOf(holder));
    return copy;
  }

  /** A pod never starts on a claim beside one that it may be replacing, nor shares one that is for a single pod. */
  #rivalry(pod: DiskUser): Fault | undefined {
    for (const claim of claimsOfUser(pod)) {
      const isExclusive = this.catalogue.claims.get(claim)?.spec?.accessModes.includes('ReadWriteOncePod');
      for (const { key, uid, terminating } of this.#occupantsOf.get(claim) ?? []) {
        if (uid === pod.uid || !(terminating || isExclusive)) continue;
        const rival = splitKey(key).name;
        const message = `claim ${splitKey(claim).name} is ${terminating ? 'still ' : ''}in use by ${rival}`;
        return { message, remedy: terminating ? `wait for ${rival} to exit` : `stop ${rival}` };
      }
    }
    return undefined;
  }

  #drop(id: string): void {
    const promised = this.#promised.get(id);
    if (promised === undefined) return;
    const { reservation, holders } = promised;
    this.#promised.delete(id);
    for (const holder of holders) removeFromGroup(this.#heldBy, holder, promised);
    removeFromGroup(this.#promisedOn, reservation.node, reservation);
    this.#touch([reservation.node]);
  }

  #touch(nodes: readonly string[]): void {
    for (const node of nodes) {
      this.#spaces.delete(node);
      this.onNodeChange(node);
    }
  }
}
