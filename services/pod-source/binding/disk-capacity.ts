import type { Operation } from '../../../gen/berth/internal/v1/storage_pb.ts';
import { explainMisfit } from '../../../libs/decisions/placement/disks/explain-misfit.ts';
import { totalOf } from '../../../libs/decisions/placement/disks/kept-capacity.ts';
import type { DiskLedger } from '../../../libs/decisions/placement/disks/ledger.ts';
import type { DiskUser } from '../../../libs/decisions/placement/disks/request.ts';
import type { Amounts } from '../../../libs/model/pods/demand.ts';
import { holdsCapacity, isTerminating, type PodRecord } from '../../../libs/model/pods/pod-record.ts';
import type { PodTable } from '../../../libs/model/pods/pod-table.ts';
import { usesDisks } from '../../../libs/model/volumes/claims.ts';
import { TRANSACTION_MAX_WRITES } from '../../../libs/transport/store/operations.ts';
import { volumeOperations } from './new-volumes.ts';

/** With the pod's binding, they fit in one write to any back end. */
const NEW_VOLUMES_MAX = TRANSACTION_MAX_WRITES - 1;

export type DiskAnswer =
  | { readonly refusal: string }
  /** It shares a claim whose volume another transaction of the batch makes, so it has to be judged after that. */
  | { readonly later: true }
  | { readonly operations: readonly Operation[] };

/** A scratch account of nodes' disks, for checking one batch of binds. It is kept in the ledger until `close`. */
export interface DiskRoom {
  /** What the node keeps for this very pod. */
  keptFor(pod: PodRecord, node: string): Amounts;
  /** `together` stands for the pods that are committed with this one. */
  take(pod: PodRecord, to: { node: string; binpack?: boolean }, together: object): DiskAnswer;
  giveBack(pod: PodRecord): void;
  close(): void;
}

function toUser(pod: PodRecord): DiskUser & { terminating: boolean } {
  const { key, spec, metadata } = pod;
  return { key, spec, uid: metadata.uid, namespace: metadata.namespace, terminating: isTerminating(pod) };
}

/** Tells the ledger which pods are using which claims. */
export function followOccupants(ledger: DiskLedger, pods: PodTable): void {
  pods.onChange((_key, next, previous) => {
    if (previous && usesDisks(previous.spec)) ledger.vacate(previous.metadata.uid);
    if (next && usesDisks(next.spec) && holdsCapacity(next)) ledger.occupy(toUser(next), next.node);
  });
}

export function createDiskRoom(ledger: DiskLedger): DiskRoom {
  /** The ids of each pod's new volumes, and what each is committed with. */
  const taken = new Map<string, string[]>();
  const makers = new Map<string, object>();

  function release(uid: string): void {
    for (const id of taken.get(uid) ?? []) makers.delete(id);
    if (!taken.delete(uid)) return;
    ledger.release(uid);
    ledger.vacate(uid);
  }

  return {
    keptFor: (pod, node) => totalOf(ledger.keptCapacityFor(toUser(pod), node)),
    take(pod, { node, binpack }, together) {
      const user = toUser(pod);
      const { request, fit } = ledger.reserve(user, node, binpack ? 'binpack' : 'spread');
      if (!fit.fits) return { refusal: `${node} ${explainMisfit(request, ledger.spaceOn(node), fit).detail}` };
      const inPlace = request.inPlace.filter(({ id }) => !makers.has(id));
      const made = [...request.needs, ...inPlace].map(({ id }) => id);
      const shared = [...request.reserved, ...request.inPlace.map(({ id }) => id)];
      taken.set(user.uid, made);
      if (made.length > NEW_VOLUMES_MAX) return { refusal: `a pod can have at most ${NEW_VOLUMES_MAX} new volumes` };
      if (shared.some((id) => (makers.get(id) ?? together) !== together)) return { later: true };
      for (const id of made) makers.set(id, together);
      ledger.occupy(user, node);
      return {
        operations: volumeOperations({ ...request, inPlace }, fit.choices, {
          node,
          pod,
          storageIndex: ledger.storageIndex,
        }),
      };
    },
    giveBack: (pod) => release(pod.metadata.uid),
    close() {
      for (const uid of [...taken.keys()]) release(uid);
    },
  };
}
