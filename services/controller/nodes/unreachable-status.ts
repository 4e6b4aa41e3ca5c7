// The changes to a pod's status while its node is silent, and when the node returns.

import { create } from '@bufbuild/protobuf';
import { type PodSpec, type PodStatus, PodStatusSchema } from '../../../gen/berth/v1/pod_pb.ts';
import { NODE_LOST, NODE_UNREACHABLE } from '../../../libs/model/pods/pod-marks.ts';
import { isReady, type PodRecord } from '../../../libs/model/pods/pod-record.ts';
import { findCondition, withCondition } from '../../../libs/model/resources/metadata.ts';

const UNREACHABLE_TAINT = 'node.kubernetes.io/unreachable';

const wasReady = (status: PodStatus): boolean => findCondition(status.conditions, 'Ready')?.reason === NODE_UNREACHABLE;

/** Undefined if the pod has no status, or its status needs no further change. */
export function asUnreachable({ status, node }: PodRecord): PodStatus | undefined {
  if (status === undefined || wasReady(status)) return undefined;
  const cause = { reason: NODE_UNREACHABLE, message: `${node} is silent` };
  // A pod that was not ready keeps the agent's cause in its Ready condition, for when the node returns.
  if (!isReady(status)) return status.reason === '' ? { ...status, ...cause } : undefined;
  const ready = { type: 'Ready', status: 'False', ...cause } as const;
  return { ...status, conditions: withCondition(status.conditions, ready) };
}

export function asLost(pod: PodRecord): PodStatus {
  const status = asUnreachable(pod) ?? pod.status ?? create(PodStatusSchema, { phase: 'Pending' });
  return { ...status, reason: NODE_LOST, message: `${pod.node} is silent, and the pod may still be running there` };
}

/**
 * Undoes `asUnreachable` and `asLost`. The agent reports only changes, so it would not correct the status by itself. If
 * the pod did change, the agent's report has replaced the status already. Undefined if there is nothing to undo.
 */
export function asReachable({ status }: PodRecord): PodStatus | undefined {
  const hasNodeReason = status?.reason === NODE_LOST || status?.reason === NODE_UNREACHABLE;
  if (status === undefined || !(hasNodeReason || wasReady(status))) return undefined;
  return {
    ...status,
    ...(hasNodeReason && { reason: '', message: '' }),
    ...(wasReady(status) && { conditions: withCondition(status.conditions, { type: 'Ready', status: 'True' }) }),
  };
}

/** How long the pod tolerates a silent node, if it has a toleration for that, as in Kubernetes. */
export function toleratedSilenceMs({ tolerations }: PodSpec): number | undefined {
  const toleration = tolerations.find(
    ({ key, operator, effect }) =>
      (key === UNREACHABLE_TAINT || (key === '' && operator === 'Exists')) && (effect === '' || effect === 'NoExecute'),
  );
  return toleration && (toleration.tolerationSeconds ?? Infinity) * 1000;
}
