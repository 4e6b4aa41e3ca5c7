import type { PersistentVolume } from '../../../../gen/berth/v1/volume_pb.ts';
import { isFinal } from '../../../../libs/model/pods/pod-record.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { usesDisks } from '../../../../libs/model/volumes/claims.ts';
import { isMoveOver } from '../../../../libs/model/volumes/moves.ts';
import type { Term } from '../../../../libs/transport/manager/term.ts';
import { claimedBy } from '../moves/move-group.ts';
import type { StorageContext } from '../storage-context.ts';
import { copiesAsked } from './asked-copies.ts';
import { groupKeyOf } from './replication-spec.ts';

/** False of the ordinary volume, which the replica controller never looks at. */
export function concernsReplicas(context: StorageContext, volume: PersistentVolume): boolean {
  return Boolean(volume.spec?.replication || volume.status?.replicationMessage) || copiesAsked(context, volume) > 1;
}

/** Queues each group now, and again whenever something that its plan reads has changed. */
export function watchGroups({ signal }: Term, context: StorageContext, queue: (key: string) => void): void {
  const { informer, pods, offers } = context;
  const { storageIndex } = context.view;

  function queueAll(volumes: Iterable<PersistentVolume | undefined>): void {
    for (const volume of volumes) if (volume && concernsReplicas(context, volume)) queue(groupKeyOf(volume));
  }
  const queueNode = (name: string): void => queueAll(storageIndex.volumesOn(name));

  queueAll(storageIndex.volumes.values());
  informer(kinds.PersistentVolume).onChange((_name, next, previous) => queueAll([next, previous]), signal);
  informer(kinds.PersistentVolumeClaim).onChange((key) => queueAll(storageIndex.heldBy(key)), signal);
  informer(kinds.StorageClass).onChange(() => queueAll(storageIndex.volumes.values()), signal);
  informer(kinds.Node).onChange(queueNode, signal);
  informer(kinds.NodeLocalStorage).onChange(queueNode, signal);
  informer(kinds.VolumeMove).onChange((_name, next, previous) => {
    if (next && !isMoveOver(next) && next.status?.source) return;
    queueAll((previous?.status?.volumes ?? []).map(({ name }) => storageIndex.volumes.get(name)));
  }, signal);
  offers.onOffer(
    ({ node, replication }, previous) => (replication || previous?.replication) && queueNode(node),
    signal,
  );
  pods.onChange((_key, next, previous) => {
    const pod = next ?? previous;
    if (!pod || !usesDisks(pod.spec)) return;
    if (next?.node === previous?.node && isFinal(next?.status) === isFinal(previous?.status)) return;
    queueAll(claimedBy(pod, storageIndex));
  }, signal);
}
