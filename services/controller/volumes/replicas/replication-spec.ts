// Keeps a volume's `spec.replication` true to its claim and to the pods that use it.

import { randomUUID } from 'node:crypto';
import type { NodeDisks, PersistentVolume, Replication } from '../../../../gen/berth/v1/volume_pb.ts';
import { holderOf } from '../../../../libs/decisions/placement/disks/storage-index.ts';
import { metaOf } from '../../../../libs/model/resources/metadata.ts';
import { movingCopyOf } from '../../../../libs/model/volumes/copies.ts';
import { fenceOf } from '../../../../libs/model/volumes/failover.ts';
import { whyNotReplicable } from '../../../../libs/model/volumes/replicable.ts';
import { replicationFor } from '../../../../libs/model/volumes/replication.ts';
import { groupOf, outlivesPods, podsUsing } from '../moves/move-group.ts';
import type { StorageView } from '../storage-plan.ts';

/** The key under which the volumes of one group are reconciled together. */
export function groupKeyOf(volume: PersistentVolume): string {
  const { allocation, replication } = volume.spec ?? {};
  return `${allocation?.node} ${replication?.group || metaOf(volume).uid}`;
}

function withReplication(volume: PersistentVolume, replication: Replication): PersistentVolume {
  return { ...volume, spec: volume.spec && { ...volume.spec, replication } };
}

const replicatedWith = (volume: PersistentVolume, view: StorageView): PersistentVolume[] =>
  groupOf(volume, view).volumes.filter(({ spec }) => spec?.replication);

/** The volume with the number of copies that is asked of it. Undefined if there is nothing to change now. */
export function withCopiesAsked(
  volume: PersistentVolume,
  { copies, disks }: { copies: number; disks: NodeDisks | undefined },
  view: StorageView,
): PersistentVolume | undefined {
  const { spec, status } = volume;
  // A volume that a move is copying whole must not turn into one whose moves go through replicas.
  if (copies === (spec?.replication?.copies ?? 1) || movingCopyOf(spec) || fenceOf(volume)) return undefined;
  if (spec?.replication) return withReplication(volume, { ...spec.replication, copies });
  if (status?.data?.state !== 'Ready' || whyNotReplicable(volume, disks)) return undefined;
  // Companions that are asked at the same moment come to the same name.
  const [companion] = replicatedWith(volume, view);
  const group = companion?.spec?.replication?.group ?? metaOf(groupOf(volume, view).volumes[0] ?? volume).uid;
  return withReplication(volume, replicationFor(view.storageIndex.classNamed(spec?.storageClassName), copies, group));
}

function inGroup(volumes: readonly PersistentVolume[], group: string): PersistentVolume[] {
  return volumes.flatMap((volume) => {
    const replication = volume.spec?.replication;
    return replication && replication.group !== group ? withReplication(volume, { ...replication, group }) : [];
  });
}

/**
 * The next change that a group's names need: volumes that now share a pod are joined, and those whose pods share none
 * are parted. A claim without a pod stays where it is, since its pod may only be away.
 */
export function regrouped(volumes: readonly PersistentVolume[], view: StorageView): PersistentVolume[] {
  const used = volumes.filter(
    (volume) =>
      volume.spec?.replication && outlivesPods(volume, view.storageIndex) && podsUsing([volume], view).length > 0,
  );
  const sharing = used[0] ? replicatedWith(used[0], view) : [];
  if ([...volumes, ...sharing].some(fenceOf)) return [];
  const released = volumes.filter((volume) => holderOf(volume) === undefined);
  if (released.length > 0 && released.length < volumes.length) return inGroup(released, randomUUID());
  const apart = used.find((volume) => !sharing.includes(volume));
  if (apart) return inGroup(replicatedWith(apart, view), randomUUID());
  const [name = ''] = sharing.map(({ spec }) => spec?.replication?.group).sort();
  return inGroup(sharing, name);
}
