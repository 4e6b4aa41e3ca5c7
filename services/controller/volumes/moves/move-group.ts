import type { PersistentVolume } from '../../../../gen/berth/v1/volume_pb.ts';
import { holderOf, type StorageIndex } from '../../../../libs/decisions/placement/disks/storage-index.ts';
import { isFinal, type PodRecord } from '../../../../libs/model/pods/pod-record.ts';
import { controllerOf, metaOf } from '../../../../libs/model/resources/metadata.ts';
import { claimKeysOf, isEphemeral } from '../../../../libs/model/volumes/claims.ts';
import { replicasOf } from '../../../../libs/model/volumes/copies.ts';
import type { StorageView } from '../storage-plan.ts';

/** Volumes that have to move together, and the pods that tie them to one node. */
export interface MoveGroup {
  readonly node: string;
  readonly volumes: readonly PersistentVolume[];
  /** Placed or not, but not ended. */
  readonly pods: readonly PodRecord[];
}

export interface MoveBlocker {
  readonly blocker: string;
  /** Waiting will not help. */
  readonly needsForce?: boolean;
}

/** What its user calls it. */
export const nameOf = (volume: PersistentVolume): string =>
  (volume.status?.phase === 'Bound' && volume.spec?.claimRef?.name) || metaOf(volume).name;

export const describeFailedOver = (volume: PersistentVolume): string =>
  `${nameOf(volume)} has failed over to ${volume.spec?.allocation?.node}`;

/** False of a volume that is deleted with its pod, or is being deleted already. */
export function outlivesPods(volume: PersistentVolume, storageIndex: StorageIndex): boolean {
  const claim = storageIndex.claimOf(volume);
  const isDoomed = volume.status?.phase === 'Wiping' || metaOf(volume).deletionTimestamp !== '';
  return !volume.spec?.podVolume && !(claim && isEphemeral(claim)) && !isDoomed;
}

export function podsUsing(volumes: readonly PersistentVolume[], { usersOf }: StorageView): PodRecord[] {
  const users = volumes.flatMap((volume) => usersOf(holderOf(volume) ?? ''));
  return [...new Set(users)].filter((pod) => !isFinal(pod.status));
}

/** If no pod uses the volume now, the key of the pod that will return to it, as in a set that is scaled down. */
export function awaitedBy(volume: PersistentVolume, view: StorageView): string | undefined {
  const pod = volume.status?.keptRoom?.pod;
  return pod && podsUsing([volume], view).length === 0 ? `${volume.spec?.claimRef?.namespace}/${pod}` : undefined;
}

/** The volumes that some pod needs together with this one. */
function companionsOf(volume: PersistentVolume, node: string, view: StorageView): PersistentVolume[] {
  const { storageIndex } = view;
  const absent = awaitedBy(volume, view);
  if (absent) return [...storageIndex.volumesOn(node)].filter((other) => awaitedBy(other, view) === absent);
  return podsUsing([volume], view).flatMap((pod) => claimedBy(pod, storageIndex));
}

export function claimedBy({ metadata, spec }: PodRecord, storageIndex: StorageIndex): PersistentVolume[] {
  const claims = claimKeysOf(metadata, spec).flatMap((key) => storageIndex.claims.get(key) ?? []);
  return claims.flatMap((claim) => storageIndex.volumeOf(claim) ?? []);
}

export function groupOf(first: PersistentVolume, view: StorageView): MoveGroup {
  const { storageIndex } = view;
  const node = first.spec?.allocation?.node ?? '';
  const volumes = new Set([first]);
  for (const volume of volumes) {
    for (const other of companionsOf(volume, node, view)) {
      if (other.spec?.allocation?.node === node && outlivesPods(other, storageIndex)) volumes.add(other);
    }
  }
  const sorted = [...volumes].sort((a, b) => (metaOf(a).name < metaOf(b).name ? -1 : 1));
  return { node, volumes: sorted, pods: podsUsing(sorted, view) };
}

export const isDaemon = (pod: PodRecord): boolean => controllerOf(pod.metadata)?.kind === 'DaemonSet';

/** What keeps a group from moving to any node at all. */
export function blockerOf({ volumes, pods }: MoveGroup, force: boolean): MoveBlocker | undefined {
  for (const { metadata, spec, status } of volumes) {
    const name = spec?.claimRef?.name ?? metadata?.name;
    const { state = 'Preparing', message } = status?.data ?? {};
    if (spec?.origin?.readOnly) return { blocker: `${name} is a mounted snapshot, which cannot move` };
    const remedy = replicasOf(spec).length > 0 && state !== 'Preparing' ? '; see "berth volume failover"' : '';
    if (state !== 'Ready') return { blocker: `${name} is ${state}${message ? `: ${message}` : ''}${remedy}` };
  }
  const daemon = pods.find(isDaemon);
  if (daemon) return { blocker: `${daemon.metadata.name} belongs to a DaemonSet, and so to its node` };
  const bare = pods.find((pod) => pod.node !== '' && controllerOf(pod.metadata) === undefined);
  if (!bare || force) return undefined;
  return { blocker: `${bare.metadata.name} belongs to no workload, so nothing would replace it`, needsForce: true };
}
