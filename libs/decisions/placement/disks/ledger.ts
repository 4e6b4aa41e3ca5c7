import type { VolumeMove } from '../../../../gen/berth/v1/volume_move_pb.ts';
import { addToGroup, getOrAdd, removeFromGroup } from '../../../basics/collections/maps.ts';
import { metaOf, splitKey } from '../../../model/resources/metadata.ts';
import { claimKeysOf } from '../../../model/volumes/claims.ts';
import { isMoveOver } from '../../../model/volumes/moves.ts';
import type { VolumeFault } from '../check.ts';
import type { PlacementStrategy } from '../pod.ts';
import type { DiskAllocation } from './inventory.ts';
import { type KeptCapacity, keepsCapacityOn, keptCapacityOf, NOTHING_KEPT } from './kept-capacity.ts';
import { fitReplicas, type ReplicaPlan, replicaCountOf } from './replicas.ts';
import {
  type DiskRequest,
  type DiskRequestContext,
  type DiskUser,
  idOfClaim,
  idOfInline,
  readRequest,
} from './request.ts';
import { type DiskReservation, Reservations, reservationsFor } from './reservations.ts';
import { type DiskFit, fitDisks } from './search.ts';
import { type NodeSpace, spaceOn } from './space.ts';
import { holderOf, StorageIndex, type StorageObject } from './storage-index.ts';

export type LedgerOptions = Partial<Omit<DiskRequestContext, 'storageIndex' | 'reservedOn'>>;

export interface Reserved {
  readonly request: DiskRequest;
  /** On the pod's own node. */
  readonly fit: DiskFit;
  /** Why a replica does not fit on its node. */
  readonly replicaMisfit?: string;
}

interface Occupant {
  readonly key: string;
  readonly uid: string;
  readonly node: string;
  readonly terminating: boolean;
  readonly claims: readonly string[];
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
  readonly #reservations = new Reservations((node) => this.#invalidate([node]));
  readonly #occupants = new Map<string, Occupant>();
  readonly #occupantsOf = new Map<string, Set<Occupant>>();
  /** The moves that are under way, by the name of each of their volumes. */
  readonly #movesOf = new Map<string, Set<VolumeMove>>();
  readonly #spaces = new Map<string, NodeSpace>();

  constructor(options: LedgerOptions = {}) {
    const { allowsForeignVolumes = false, assumesClaimsExist = false, keepsReplicas = !allowsForeignVolumes } = options;
    this.options = options;
    const reservedOn = (id: string): string | undefined => this.#reservations.get(id)?.node;
    this.#context = {
      storageIndex: this.storageIndex,
      allowsForeignVolumes,
      assumesClaimsExist,
      keepsReplicas,
      reservedOn,
    };
  }

  /** Adds or replaces an object. A volume takes the place of its reservation. */
  set(object: StorageObject): void {
    if (object.$typeName === 'berth.v1.PersistentVolume') {
      const { claimRef: { uid = '' } = {}, podVolume } = object.spec ?? {};
      const holder = holderOf(object);
      if (holder !== undefined) this.#reservations.drop(podVolume ? idOfInline(uid, podVolume) : uid || holder);
    }
    this.#invalidate(this.storageIndex.apply(object));
  }

  delete(object: StorageObject): void {
    if (object.$typeName === 'berth.v1.PersistentVolumeClaim') this.#reservations.drop(idOfClaim(object));
    this.#invalidate(this.storageIndex.apply(object, { gone: true }));
  }

  /** A move to a replica adds no copy to its volume, so only the move itself shows where the pod is going. */
  replaceMove(previous: VolumeMove | undefined, next: VolumeMove | undefined): void {
    for (const { name } of previous?.status?.volumes ?? []) removeFromGroup(this.#movesOf, name, previous);
    if (next && !isMoveOver(next))
      for (const { name } of next.status?.volumes ?? []) addToGroup(this.#movesOf, name, next);
    const [from, to] = [previous?.status, next?.status];
    if (from?.phase === to?.phase && from?.destination === to?.destination) return;
    for (const node of [from?.source, from?.destination, to?.source, to?.destination])
      if (node) this.onNodeChange(node);
  }

  spaceOn(node: string): NodeSpace {
    const derive = (): NodeSpace => spaceOn(node, this.storageIndex, this.reservedOn(node));
    return this.storageIndex.inventories.has(node) ? getOrAdd(this.#spaces, node, derive) : derive();
  }

  requestOf(pod: DiskUser): DiskRequest {
    const request = readRequest(pod, this.#context);
    if (request.volumes.length + request.reserved.length > 0) request.fault ??= this.#claimConflict(pod);
    return request;
  }

  /**
   * Reserves space for all of a pod's new volumes on one node, and for their replicas on others, replacing its earlier
   * reservations. If any do not fit, nothing changes. Repeating the call for the same node gives the same allocations.
   */
  reserve(pod: DiskUser, node: string, strategy: PlacementStrategy, replicaPlan?: ReplicaPlan): Reserved {
    const before = this.reservationsOf(pod.uid);
    if (before[0]?.node !== node) this.release(pod.uid);
    const request = this.requestOf(pod);
    const fit = fitDisks(request, this.spaceOn(node), strategy);
    let added = fit.fits ? reservationsFor(node, fit.choices) : undefined;
    let replicaMisfit: string | undefined;
    if (added && replicaPlan && replicaCountOf(request.needs) > 0) {
      const replicas = fitReplicas(request.needs, replicaPlan, this);
      if (typeof replicas === 'string') replicaMisfit = replicas;
      else added = added.map((reservation) => ({ ...reservation, replicas: replicas.get(reservation.id) }));
    }
    const existing = request.reserved.flatMap((id) => this.#reservations.get(id) ?? []);
    this.hold(pod.uid, added && !replicaMisfit ? [...existing, ...added] : before);
    return { request, fit, replicaMisfit };
  }

  /** Adds reservations that were chosen elsewhere, whether or not they fit. */
  hold(holder: string, reservations: Iterable<DiskReservation>): void {
    for (const reservation of reservations) this.#reservations.hold(holder, reservation);
  }

  release(holder: string): void {
    this.#reservations.release(holder);
  }

  reservationsOf(holder: string): DiskReservation[] {
    return this.#reservations.heldBy(holder);
  }

  /** Of primary copies. */
  reservationsOn(node: string): Iterable<DiskReservation> {
    return this.#reservations.on(node);
  }

  /** Of primary copies and replicas. */
  reservedOn(node: string): DiskAllocation[] {
    return [...this.#reservations.on(node), ...(this.#reservations.replicasOn(node) ?? [])];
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

  /** A volume that is moving keeps capacity on both nodes, and one that fails over by itself on its replicas' too. */
  keptCapacityOn(node: string): readonly KeptCapacity[] {
    const volumes = this.storageIndex.volumesOn(node);
    const replicas = this.#reservations.replicasOn(node);
    if (volumes.size === 0 && replicas === undefined) return NOTHING_KEPT;
    const keeping = [...volumes].filter((volume) =>
      keepsCapacityOn(node, volume, this.#movesOf.get(metaOf(volume).name)),
    );
    const kept = keptCapacityOf(keeping, (claim) =>
      [...(this.#occupantsOf.get(claim) ?? [])].some((each) => each.node === node),
    );
    for (const replica of replicas ?? []) {
      if (replica.kept && !kept.some(({ pod }) => pod === replica.kept?.pod)) kept.push(replica.kept);
    }
    return kept;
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
    for (const holder of this.#reservations.holders()) copy.hold(holder, this.reservationsOf(holder));
    for (const [name, moves] of this.#movesOf) copy.#movesOf.set(name, new Set(moves));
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

  #invalidate(nodes: readonly string[]): void {
    for (const node of nodes) {
      this.#spaces.delete(node);
      this.onNodeChange(node);
    }
  }
}
