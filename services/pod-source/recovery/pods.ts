import { randomUUID } from 'node:crypto';
import type { StoredPod } from '../../../gen/berth/internal/v1/stored_pb.ts';
import { putBinding, putPod, removePod } from '../../../libs/model/pods/pod-operations.ts';
import {
  annotationsOf,
  bindingKey,
  holdsCapacity,
  isMirror,
  isTerminating,
  PODS,
  type PodRecord,
  statusKey,
} from '../../../libs/model/pods/pod-record.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { controllerOf, timestamp } from '../../../libs/model/resources/metadata.ts';
import { remove, type Transaction } from '../../../libs/transport/store/operations.ts';
import { type Meeting, marked } from './restore-handshake.ts';

const REPLACING_KINDS: readonly string[] = [kinds.Deployment.name, kinds.StatefulSet.name, kinds.DaemonSet.name];

/** What the restored store has of a pod's workload. */
export interface Lineage {
  readonly hasOwner: boolean;
  readonly hasTemplate: boolean;
}

/** With nothing left to point at in the store, it stands alone, where no clean-up takes it for an orphan. */
function asAdopted(held: PodRecord, { hasOwner, hasTemplate }: Lineage, meeting: Meeting): StoredPod {
  if (hasOwner && hasTemplate) return { ...held.stored, metadata: marked(held.metadata, meeting) };
  const ownerReferences = hasOwner ? held.metadata.ownerReferences : [];
  const metadata = { ...held.metadata, labels: held.labels, annotations: annotationsOf(held), ownerReferences };
  return { ...held.stored, metadata: marked(metadata, meeting), spec: held.spec, template: '' };
}

/** Of two pods with one name, the later was made after the earlier had been deleted. */
function givesWay(stored: PodRecord, held: PodRecord, { node, mayOverrule }: Meeting): boolean {
  if (!mayOverrule) return false;
  if (stored.node === '' || stored.node === node) return true;
  return Date.parse(stored.metadata.creationTimestamp) < Date.parse(held.metadata.creationTimestamp);
}

/** For a pod that the node has. `stored` is the store's pod of that name. Empty leaves the store as it is. */
export function adoptPod(
  held: PodRecord,
  stored: PodRecord | undefined,
  lineage: Lineage,
  meeting: Meeting,
): Transaction {
  const isSame = stored?.metadata.uid === held.metadata.uid;
  if (isMirror(held) || (isSame && stored.node !== '')) return [];
  // It is older than the backup, so the backup lacks it because it was deleted.
  if (!isSame && held.entry.revision <= meeting.restore.backupRevision) return [];
  if (stored && !givesWay(stored, held, meeting)) return [];
  return [
    putPod(asAdopted(held, lineage, meeting), stored?.entry.revision ?? 0n),
    { ...putBinding(held.metadata, meeting.node, timestamp()), ifRevision: stored?.bindingRevision ?? 0n },
    remove({ collection: PODS, key: statusKey(held.key) }),
  ];
}

/**
 * For a pod that the backup puts on the node, which no longer has it. It must neither start there before the release
 * nor be sent traffic, so it is left for its workload to replace, or else waits to be placed like a new pod.
 */
export function withdrawPod(stored: PodRecord, { restore }: Meeting): Transaction {
  if (stored.bindingRevision >= restore.epochStart || !holdsCapacity(stored) || isMirror(stored)) return [];
  if (isTerminating(stored) || REPLACING_KINDS.includes(controllerOf(stored.metadata)?.kind ?? ''))
    return removePod(stored);
  return [
    putPod({ ...stored.stored, metadata: { ...stored.metadata, uid: randomUUID() } }, stored.entry.revision),
    remove({ collection: PODS, key: bindingKey(stored.key), ifRevision: stored.bindingRevision }),
    remove({ collection: PODS, key: statusKey(stored.key) }),
  ];
}
