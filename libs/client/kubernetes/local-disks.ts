import { VolumeSchema } from '../../../gen/berth/v1/pod_pb.ts';
import type { PersistentVolumeClaim } from '../../../gen/berth/v1/volume_pb.ts';
import { addToGroup, removeFromGroup } from '../../basics/collections/maps.ts';
import { chargeFor, type DiskAllocation, diskAllocationOf } from '../../decisions/placement/disks/inventory.ts';
import { claimsOfUser, DiskLedger } from '../../decisions/placement/disks/ledger.ts';
import {
  type DiskUser,
  idOfClaim,
  requestFor,
  userOfClaim,
  type VolumeNeed,
} from '../../decisions/placement/disks/request.ts';
import type { DiskReservation } from '../../decisions/placement/disks/reservations.ts';
import { fitDisks, type PoolChoice } from '../../decisions/placement/disks/search.ts';
import { freeIn } from '../../decisions/placement/disks/space.ts';
import type { StorageObject } from '../../decisions/placement/disks/storage-index.ts';
import type { PlacementStrategy } from '../../decisions/placement/pod.ts';
import { keyOf, metaOf } from '../../model/resources/metadata.ts';
import { SELECTED_NODE_ANNOTATION } from '../../model/volumes/claims.ts';
import { hasEnded, type KubePod, kubeKey, toMessage } from './objects.ts';
import type { StorageWatchers } from './storage-watchers.ts';
import type { Watcher } from './watcher.ts';

/** On a claim: the allocation that the CSI driver was told to use, as JSON. */
export const ALLOCATION_ANNOTATION = 'berth/allocation';

/** A ledger of open-local's volumes in a Kubernetes cluster, worked out from the cluster's objects alone. */
export interface LocalDisks {
  readonly ledger: DiskLedger;
  /** The keys of the pods that name a claim and have not ended. */
  usersOf(claim: string): Iterable<string>;
  /** The claim's reservation on its selected node. If the claim has none, one is made now, provided that it fits. */
  reserveSelected(claim: PersistentVolumeClaim): DiskReservation | undefined;
}

interface LocalDisksOptions {
  readonly storage: StorageWatchers;
  readonly pods: Watcher<KubePod>;
  readonly strategy: PlacementStrategy;
  /** The pool that the filter chose for a volume when the volume's pod passed on that node. */
  choiceOf?(need: string, node: string): PoolChoice | undefined;
  /** Another process answers the driver, so a pool that is chosen here is only a guess at its choice. */
  readonly onlyGuesses?: boolean;
}

const users = new WeakMap<KubePod, DiskUser>();

export function diskUserOf(pod: KubePod): DiskUser {
  const { uid, namespace = '' } = pod.metadata;
  const user = users.get(pod) ?? {
    key: kubeKey(pod.metadata),
    uid,
    namespace,
    spec: {
      volumes: (pod.spec.volumes ?? [])
        .filter((volume) => volume.persistentVolumeClaim ?? volume.ephemeral ?? volume.csi)
        .map(({ name, persistentVolumeClaim, ephemeral, csi }) =>
          toMessage(VolumeSchema, { name, persistentVolumeClaim, ephemeral, csi }),
        ),
    },
  };
  users.set(pod, user);
  return user;
}

export function selectedNodeOf(claim: PersistentVolumeClaim | undefined): string | undefined {
  return claim?.metadata?.annotations[SELECTED_NODE_ANNOTATION] || undefined;
}

export function formatAllocation({ node, type, pool, bytes }: DiskAllocation): string {
  return JSON.stringify({ node, type, pool, bytes });
}

function annotatedPool(claim: PersistentVolumeClaim): unknown {
  try {
    const { node, pool } = JSON.parse(metaOf(claim).annotations[ALLOCATION_ANNOTATION] ?? '{}');
    return node === selectedNodeOf(claim) ? pool : undefined;
  } catch {
    // Berth did not write this annotation.
    return undefined;
  }
}

function reservationIn(pool: string, { id, type, bytes }: VolumeNeed, node: string): DiskReservation {
  return { id, node, type, pool, bytes: chargeFor(type, bytes) };
}

/** Keeps a ledger up to date from the watchers, each of which must have listed already. */
export function followLocalDisks(options: LocalDisksOptions): LocalDisks {
  const { storage, pods, strategy, choiceOf, onlyGuesses } = options;
  const ledger = new DiskLedger({ allowsForeignVolumes: true, assumesClaimsExist: true });
  const podsByClaim = new Map<string, Set<string>>();
  /** By id, the keys of the claims that have no volume yet. */
  const unboundKeys = new Map<string, string>();
  const needOf = (claim: PersistentVolumeClaim): VolumeNeed | undefined =>
    ledger.requestOf(userOfClaim(keyOf(metaOf(claim)))).needs[0];

  function choosePool(need: VolumeNeed, claim: string, node: string): string | undefined {
    const space = ledger.spaceOn(node);
    const planned = choiceOf?.(need.id, node);
    const isFree = space.pools.some((pool) => pool.name === planned?.pool.name && freeIn(pool) >= planned.bytes);
    if (isFree) return planned?.pool.name;
    // A pod's claims get their node one at a time, so the first must leave space for the rest.
    const podsOfClaim = [...(podsByClaim.get(claim) ?? [])].flatMap((key) => pods.items.get(key) ?? []);
    for (const request of [...podsOfClaim.map((pod) => ledger.requestOf(diskUserOf(pod))), requestFor(need)]) {
      const fit = fitDisks(request, space, strategy);
      const choice = fit.fits ? fit.choices.find((each) => each.need.id === need.id) : undefined;
      if (choice) return choice.pool.name;
    }
    // The driver makes a volume in a named group without asking.
    return need.pool || undefined;
  }

  function reserveSelected(claim: PersistentVolumeClaim): DiskReservation | undefined {
    const [id, node] = [idOfClaim(claim), selectedNodeOf(claim)];
    if (ledger.reservationsOf(id)[0]?.node !== node) ledger.release(id);
    if (node === undefined) return undefined;
    unboundKeys.set(id, keyOf(metaOf(claim)));
    const held = [...ledger.reservationsOn(node)].find((each) => each.id === id);
    const need = held ? undefined : needOf(claim);
    const pool = need && choosePool(need, keyOf(metaOf(claim)), node);
    const reservation = need && pool ? reservationIn(pool, need, node) : held;
    if (reservation) ledger.hold(id, [reservation]);
    return reservation;
  }

  /**
   * Anyone who may edit a claim may write its allocation annotation, and the driver formats the disk that it is given.
   * So the annotation counts only if the search could have chosen it: the pool is offered, suitable and free.
   */
  function reserveAnnotated(claim: PersistentVolumeClaim): void {
    const [node, annotated] = [selectedNodeOf(claim), annotatedPool(claim)];
    if (node === undefined || typeof annotated !== 'string' || claim.spec?.volumeName) return;
    // Deleting the claim from the ledger drops its reservation, whoever holds that.
    ledger.delete(claim);
    ledger.set(claim);
    const [need, space] = [needOf(claim), ledger.spaceOn(node)];
    const pools = space.pools.filter(({ name }) => name === annotated);
    if (need && fitDisks(requestFor(need), { ...space, pools }, strategy).fits) {
      ledger.hold(need.id, [reservationIn(annotated, need, node)]);
    }
  }

  /**
   * A real allocation or volume may turn up in a pool that was guessed for another claim. So this drops the node's
   * guesses, runs `applyKnown`, and guesses again.
   */
  function guessAgain(node: string | undefined, applyKnown = (): void => {}): void {
    const guessed = [...ledger.reservationsOn((onlyGuesses && node) || '')]
      .flatMap(({ id }) => storage.claims.items.get(unboundKeys.get(id) ?? '') ?? [])
      .filter((claim) => annotatedPool(claim) === undefined && !claim.spec?.volumeName);
    for (const claim of guessed) ledger.release(idOfClaim(claim));
    applyKnown();
    for (const claim of guessed) reserveSelected(claim);
  }

  function readPod(key: string, next: KubePod | undefined, previous?: KubePod): void {
    if (previous?.spec.volumes) {
      for (const claim of claimsOfUser(diskUserOf(previous))) removeFromGroup(podsByClaim, claim, key);
      ledger.release(`inline ${previous.metadata.uid}`);
    }
    if (!next?.spec.volumes || hasEnded(next)) return;
    const user = diskUserOf(next);
    for (const claim of claimsOfUser(user)) addToGroup(podsByClaim, claim, key);
    const node = next.spec.nodeName;
    if (!node || !user.spec.volumes.some(({ csi }) => csi)) return;
    const { needs, reserved } = ledger.requestOf(user);
    const inline = needs.filter((need) => need.inline).map((need) => reservationIn(need.pool, need, node));
    const ahead = [...ledger.reservationsOn(node)].filter(({ id }) => reserved.includes(id) && id.startsWith(user.uid));
    ledger.hold(`inline ${user.uid}`, [...inline, ...ahead]);
  }

  function readSnapshotClass(name: string, isReadOnly: boolean | undefined): void {
    ledger.storageIndex.readOnlySnapshotClasses[isReadOnly ? 'add' : 'delete'](name);
  }

  function reserveAll(): void {
    const unbound = [...storage.claims.items.values()].filter(({ spec }) => !spec?.volumeName);
    // Annotated claims come first, so that no other claim is given their disks.
    for (const claim of unbound) if (ledger.reservationsOf(idOfClaim(claim)).length === 0) reserveAnnotated(claim);
    for (const claim of unbound) reserveSelected(claim);
  }

  const { inventories, classes, claims, volumes, snapshots, snapshotClasses } = storage;
  const watchers: Watcher<StorageObject>[] = [inventories, classes, claims, volumes, snapshots];
  for (const { items, onChange } of watchers) {
    for (const object of items.values()) ledger.set(object);
    onChange((_key, next, previous) => (next ? ledger.set(next) : previous && ledger.delete(previous)));
  }
  for (const [name, isReadOnly] of snapshotClasses.items) readSnapshotClass(name, isReadOnly);
  for (const [key, pod] of pods.items) readPod(key, pod);
  reserveAll();

  snapshotClasses.onChange(readSnapshotClass);
  pods.onChange(readPod);
  classes.onChange(reserveAll);
  inventories.onChange((_node, _next, previous) => previous ?? reserveAll());
  volumes.onChange((_name, next, previous) => next && !previous && guessAgain(diskAllocationOf(next)?.node));
  claims.onChange((_key, next, previous) => {
    if (previous && (next === undefined || next.spec?.volumeName)) unboundKeys.delete(idOfClaim(previous));
    if (next === undefined) return;
    const [now, before] = [next, previous].map((claim) => claim?.metadata?.annotations[ALLOCATION_ANNOTATION]);
    if (now !== before) guessAgain(selectedNodeOf(next), () => reserveAnnotated(next));
    // A claim can be seen bound before its volume is seen. The reservation stays until the volume replaces it.
    if (!next.spec?.volumeName) reserveSelected(next);
  });

  return { ledger, reserveSelected, usersOf: (claim) => podsByClaim.get(claim) ?? [] };
}
