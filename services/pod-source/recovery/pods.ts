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
import { type RestoreHandshake, withRestoreLabel } from './restore-handshake.ts';

const REPLACING_KINDS: readonly string[] = [kinds.Deployment.name, kinds.StatefulSet.name, kinds.DaemonSet.name];

/** Whether the restored store has a pod's owner and its template. */
export interface WorkloadPresence {
  readonly hasOwner: boolean;
  readonly hasTemplate: boolean;
}

/** A pod whose owner or template is not stored is made self-contained, so that it is not collected as an orphan. */
function asAdopted(reported: PodRecord, presence: WorkloadPresence, handshake: RestoreHandshake): StoredPod {
  const { stored, metadata, labels, spec } = reported;
  if (presence.hasOwner && presence.hasTemplate) return { ...stored, metadata: withRestoreLabel(metadata, handshake) };
  const ownerReferences = presence.hasOwner ? metadata.ownerReferences : [];
  const whole = { ...metadata, labels, annotations: annotationsOf(reported), ownerReferences };
  return { ...stored, metadata: withRestoreLabel(whole, handshake), spec, template: '' };
}

/** Of two pods with one name, the later replaces the earlier: it was made after the earlier was deleted. */
function mayReplace(stored: PodRecord, reported: PodRecord, { node, mayOverrule }: RestoreHandshake): boolean {
  if (!mayOverrule) return false;
  if (stored.node === '' || stored.node === node) return true;
  return Date.parse(stored.metadata.creationTimestamp) < Date.parse(reported.metadata.creationTimestamp);
}

/** The writes for a pod that the node reports, if any. `stored` is the store's pod of the same name. */
export function adoptPod(
  reported: PodRecord,
  stored: PodRecord | undefined,
  presence: WorkloadPresence,
  handshake: RestoreHandshake,
): Transaction {
  const isSame = stored?.metadata.uid === reported.metadata.uid;
  if (isMirror(reported) || (isSame && stored.node !== '')) return [];
  // The pod is older than the backup, so the backup lacks it because it had been deleted.
  if (!isSame && reported.entry.revision <= handshake.restore.backupRevision) return [];
  if (stored && !mayReplace(stored, reported, handshake)) return [];
  return [
    putPod(asAdopted(reported, presence, handshake), stored?.entry.revision ?? 0n),
    { ...putBinding(reported.metadata, handshake.node, timestamp()), ifRevision: stored?.bindingRevision ?? 0n },
    remove({ collection: PODS, key: statusKey(reported.key) }),
  ];
}

/**
 * The writes for a pod that the backup puts on the node, but that the node no longer has. The pod must neither start
 * there before the release nor get traffic. So it is removed for its workload to replace, or else made pending again.
 */
export function withdrawPod(stored: PodRecord, { restore }: RestoreHandshake): Transaction {
  if (stored.bindingRevision >= restore.epochStart || !holdsCapacity(stored) || isMirror(stored)) return [];
  if (isTerminating(stored) || REPLACING_KINDS.includes(controllerOf(stored.metadata)?.kind ?? ''))
    return removePod(stored);
  return [
    putPod({ ...stored.stored, metadata: { ...stored.metadata, uid: randomUUID() } }, stored.entry.revision),
    remove({ collection: PODS, key: bindingKey(stored.key), ifRevision: stored.bindingRevision }),
    remove({ collection: PODS, key: statusKey(stored.key) }),
  ];
}
