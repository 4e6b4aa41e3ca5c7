import type { Operation } from '../../../gen/berth/internal/v1/storage_pb.ts';
import {
  BindingSchema,
  type StoredPod,
  StoredPodSchema,
  type StoredTemplate,
  StoredTemplateSchema,
} from '../../../gen/berth/internal/v1/stored_pb.ts';
import type { ObjectMeta } from '../../../gen/berth/v1/meta_pb.ts';
import { type PodStatus, PodStatusSchema } from '../../../gen/berth/v1/pod_pb.ts';
import { toBinary } from '../../basics/codec/codec.ts';
import { check, put, remove, type Transaction } from '../../transport/store/operations.ts';
import { keyOf, metaOf, timestamp } from '../resources/metadata.ts';
import { bindingKey, isFinal, isTerminating, PODS, type PodRecord, statusKey, templateKey } from './pod-record.ts';
import { withGatesApplied } from './readiness-gates.ts';

const DEFAULT_GRACE_SECONDS = 30;

/** `ifRevision` is that of the pod's own record, or 0 for a new pod. */
export function putPod(stored: StoredPod, ifRevision: bigint): Operation {
  return put({ collection: PODS, key: keyOf(metaOf(stored)), ifRevision }, toBinary(StoredPodSchema, stored));
}

/** Only a template's metadata and revision number may change: pods that are running were made from the rest. */
export function putTemplate(stored: StoredTemplate, ifRevision: bigint): Operation {
  const { namespace, name } = metaOf(stored);
  const target = { collection: PODS, key: templateKey(namespace, name), ifRevision };
  return put(target, toBinary(StoredTemplateSchema, stored));
}

export function checkPod(pod: PodRecord): Operation {
  return check({ collection: PODS, key: pod.key, ifRevision: pod.entry.revision });
}

/** Checks that the pod is still bound, or still unbound, as it was when read. */
export function checkBinding(pod: PodRecord): Operation {
  return check({ collection: PODS, key: bindingKey(pod.key), ifRevision: pod.bindingRevision });
}

/** Checks that the pod's resourceVersion is still the one that was read. The transaction may also write these records. */
export function checkPodVersion(pod: PodRecord): Transaction {
  const status = check({ collection: PODS, key: statusKey(pod.key), ifRevision: pod.statusRevision });
  return [checkPod(pod), checkBinding(pod), status];
}

/** Only pod-source binds, and a pod is bound once. */
export function putBinding(pod: ObjectMeta, node: string, time: string): Operation {
  const binding = toBinary(BindingSchema, { $typeName: BindingSchema.typeName, node, podUid: pod.uid, time });
  return put({ collection: PODS, key: bindingKey(keyOf(pod)), ifRevision: 0n }, binding);
}

/** Commit it with `checkPod`, so that a status cannot outlive its pod. Ready is stored as the gates allow. */
export function putStatus(pod: PodRecord, status: PodStatus): Operation {
  const target = { collection: PODS, key: statusKey(pod.key), ifRevision: pod.statusRevision };
  return put(target, toBinary(PodStatusSchema, withGatesApplied(pod, status)));
}

/** Removes the pod's records without asking its node. It fails if the pod was bound in the meantime. */
export function removePod(pod: PodRecord): Transaction {
  return [
    remove({ collection: PODS, key: pod.key, ifRevision: pod.entry.revision }),
    remove({ collection: PODS, key: bindingKey(pod.key), ifRevision: pod.bindingRevision }),
    remove({ collection: PODS, key: statusKey(pod.key) }),
  ];
}

/**
 * Deletes a pod. One that may be running is only marked; pod-source removes it when its node confirms the exit.
 * Empty when the pod is already marked and `graceSeconds` would not hurry it.
 */
export function deletePod(pod: PodRecord, graceSeconds?: number): Transaction {
  if (pod.node === '' || isFinal(pod.status)) return removePod(pod);
  const grace = graceSeconds ?? pod.spec.terminationGracePeriodSeconds ?? DEFAULT_GRACE_SECONDS;
  if (isTerminating(pod) && grace >= (pod.metadata.deletionGracePeriodSeconds ?? 0)) return [];
  const deletionTimestamp = pod.metadata.deletionTimestamp || timestamp();
  const metadata = { ...pod.metadata, deletionTimestamp, deletionGracePeriodSeconds: grace };
  return [putPod({ ...pod.stored, metadata }, pod.entry.revision)];
}
