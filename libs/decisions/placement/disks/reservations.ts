import { addToGroup, getOrAdd, removeFromGroup } from '../../../basics/collections/maps.ts';
import type { DiskAllocation } from './inventory.ts';
import type { KeptCapacity } from './kept-capacity.ts';
import type { PoolChoice } from './search.ts';

/** Space reserved for a volume that is not stored yet. */
export interface DiskReservation extends DiskAllocation {
  /** The id of the VolumeNeed. */
  readonly id: string;
  /** Where the volume's replicas are reserved. They last as long as this does. */
  readonly replicas?: readonly ReplicaReservation[];
}

export interface ReplicaReservation extends DiskAllocation {
  /** Under automatic failover, what the replica's node keeps for the pod. */
  readonly kept?: KeptCapacity;
}

interface SharedReservation {
  readonly reservation: DiskReservation;
  /** Pods that share a claim share its reservation, which lasts until all have released it. */
  readonly holders: Set<string>;
}

export function reservationsFor(node: string, choices: readonly PoolChoice[]): DiskReservation[] {
  return choices.map(({ need, pool, bytes }) => ({ id: need.id, node, type: pool.type, pool: pool.name, bytes }));
}

/** A ledger's reservations, by id, by holder and by node. */
export class Reservations {
  readonly #byId = new Map<string, SharedReservation>();
  readonly #heldBy = new Map<string, Set<SharedReservation>>();
  readonly #byNode = new Map<string, Set<DiskReservation>>();
  readonly #replicasByNode = new Map<string, Set<ReplicaReservation>>();
  readonly #onNodeChange: (node: string) => void;

  constructor(onNodeChange: (node: string) => void) {
    this.#onNodeChange = onNodeChange;
  }

  get(id: string): DiskReservation | undefined {
    return this.#byId.get(id)?.reservation;
  }

  holders(): Iterable<string> {
    return this.#heldBy.keys();
  }

  heldBy(holder: string): DiskReservation[] {
    return Array.from(this.#heldBy.get(holder) ?? [], ({ reservation }) => reservation);
  }

  on(node: string): Iterable<DiskReservation> {
    return this.#byNode.get(node) ?? [];
  }

  replicasOn(node: string): ReadonlySet<ReplicaReservation> | undefined {
    return this.#replicasByNode.get(node);
  }

  hold(holder: string, reservation: DiskReservation): void {
    const shared = getOrAdd(this.#byId, reservation.id, () => ({ reservation, holders: new Set<string>() }));
    shared.holders.add(holder);
    addToGroup(this.#heldBy, holder, shared);
    this.#index(shared.reservation, addToGroup);
  }

  release(holder: string): void {
    for (const { reservation, holders } of this.#heldBy.get(holder) ?? []) {
      holders.delete(holder);
      if (holders.size === 0) this.drop(reservation.id);
    }
    this.#heldBy.delete(holder);
  }

  drop(id: string): void {
    const shared = this.#byId.get(id);
    if (shared === undefined) return;
    this.#byId.delete(id);
    for (const holder of shared.holders) removeFromGroup(this.#heldBy, holder, shared);
    this.#index(shared.reservation, removeFromGroup);
  }

  #index(reservation: DiskReservation, update: typeof addToGroup): void {
    update(this.#byNode, reservation.node, reservation);
    this.#onNodeChange(reservation.node);
    for (const replica of reservation.replicas ?? []) {
      update(this.#replicasByNode, replica.node, replica);
      this.#onNodeChange(replica.node);
    }
  }
}
