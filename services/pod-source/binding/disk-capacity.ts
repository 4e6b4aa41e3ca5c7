import type { Operation } from '../../../gen/berth/internal/v1/storage_pb.ts';
import { describeMisfit } from '../../../libs/decisions/placement/disks/explain-misfit.ts';
import { capacityToKeepFor, totalOf } from '../../../libs/decisions/placement/disks/kept-capacity.ts';
import type { DiskLedger } from '../../../libs/decisions/placement/disks/ledger.ts';
import { needsAt } from '../../../libs/decisions/placement/disks/replicas.ts';
import type { DiskRequest, DiskUser } from '../../../libs/decisions/placement/disks/request.ts';
import type { Amounts } from '../../../libs/model/pods/demand.ts';
import { holdsCapacity, isTerminating, type PodRecord } from '../../../libs/model/pods/pod-record.ts';
import type { PodTable } from '../../../libs/model/pods/pod-table.ts';
import { usesDisks } from '../../../libs/model/volumes/claims.ts';
import { TRANSACTION_MAX_WRITES } from '../../../libs/transport/store/operations.ts';
import type { Destinations } from './new-replicas.ts';
import { volumeOperations } from './new-volumes.ts';
import type { CapacityToKeep } from './node-capacity.ts';

/** This many new volumes and the pod's binding fit in one transaction on any back end. */
const NEW_VOLUMES_MAX = TRANSACTION_MAX_WRITES - 1;

export type DiskCharge =
  | { readonly refusal: string }
  /** The pod shares a claim whose volume another transaction of the batch makes. Check it again after that commit. */
  | { readonly later: true }
  /** `toKeep` is what the replicas' nodes must keep for the pod once the operations are stored. */
  | { readonly operations: readonly Operation[]; readonly toKeep: readonly CapacityToKeep[] };

/** Charges one batch of binds to the nodes' disks. The charges are reservations in the ledger until `close`. */
export interface DiskCapacity {
  /** The CPU and memory that the node keeps for this pod while the pod is absent. */
  keptFor(pod: PodRecord, node: string): Amounts;
  /** `group` identifies the pods that are committed in one transaction with this pod. */
  take(pod: PodRecord, to: Destinations & { binpack?: boolean }, group: object): DiskCharge;
  release(pod: PodRecord): void;
  close(): void;
}

function toUser(pod: PodRecord): DiskUser & { terminating: boolean } {
  const { key, spec, metadata } = pod;
  return { key, spec, uid: metadata.uid, namespace: metadata.namespace, terminating: isTerminating(pod) };
}

function keptByReplicas(pod: PodRecord, { needs }: DiskRequest, nodes: readonly string[]): CapacityToKeep[] {
  return nodes.flatMap((node, position) => {
    const kept = needsAt(position, needs).some((need) => need.replication?.keepsCapacity) && capacityToKeepFor(pod);
    return kept ? [{ ...kept, node }] : [];
  });
}

/** Tells the ledger which pods are using which claims. */
export function followOccupants(ledger: DiskLedger, pods: PodTable): void {
  pods.onChange((_key, next, previous) => {
    if (previous && usesDisks(previous.spec)) ledger.vacate(previous.metadata.uid);
    if (next && usesDisks(next.spec) && holdsCapacity(next)) ledger.occupy(toUser(next), next.node);
  });
}

export function createDiskCapacity(ledger: DiskLedger): DiskCapacity {
  const { storageIndex } = ledger;
  /** The ids of each pod's new volumes by pod uid, and the group that commits each of those volumes. */
  const volumesOfPod = new Map<string, string[]>();
  const groupOfVolume = new Map<string, object>();

  function releasePod(uid: string): void {
    for (const id of volumesOfPod.get(uid) ?? []) groupOfVolume.delete(id);
    if (!volumesOfPod.delete(uid)) return;
    ledger.release(uid);
    ledger.vacate(uid);
  }

  return {
    keptFor: (pod, node) => totalOf(ledger.keptCapacityFor(toUser(pod), node)),
    take(pod, { node, binpack, replicaNodes: nodes = [] }, group) {
      const user = toUser(pod);
      const { request, fit, replicaMisfit } = ledger.reserve(user, node, binpack ? 'binpack' : 'spread', { nodes });
      if (!fit.fits) return { refusal: describeMisfit(request, ledger.spaceOn(node), fit) };
      if (replicaMisfit) return { refusal: replicaMisfit };
      const inPlace = request.inPlace.filter(({ id }) => !groupOfVolume.has(id));
      const made = [...request.needs, ...inPlace].map(({ id }) => id);
      const shared = [...request.reserved, ...request.inPlace.map(({ id }) => id)];
      volumesOfPod.set(user.uid, made);
      if (made.length > NEW_VOLUMES_MAX) return { refusal: `a pod can have at most ${NEW_VOLUMES_MAX} new volumes` };
      if (shared.some((id) => (groupOfVolume.get(id) ?? group) !== group)) return { later: true };
      for (const id of made) groupOfVolume.set(id, group);
      ledger.occupy(user, node);
      const target = { node, pod, storageIndex, reservations: ledger.reservationsOf(user.uid) };
      const operations = volumeOperations({ ...request, inPlace }, fit.choices, target);
      return { operations, toKeep: keptByReplicas(pod, request, nodes) };
    },
    release: (pod) => releasePod(pod.metadata.uid),
    close() {
      for (const uid of [...volumesOfPod.keys()]) releasePod(uid);
    },
  };
}
