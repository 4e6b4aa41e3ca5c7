import { create } from '@bufbuild/protobuf';
import { type PodSpec, type PodStatus, PodStatusSchema } from '../../../gen/berth/v1/pod_pb.ts';
import { NODE_LOST, NODE_UNREACHABLE } from '../../../libs/model/pods/pod-marks.ts';
import { isReady, type PodRecord } from '../../../libs/model/pods/pod-record.ts';
import { findCondition, withCondition } from '../../../libs/model/resources/metadata.ts';

const UNREACHABLE_TAINT = 'node.kubernetes.io/unreachable';

const wasReady = (status: PodStatus): boolean => findCondition(status.conditions, 'Ready')?.reason === NODE_UNREACHABLE;

/** Undefined when there is no report to put in doubt, or it is marked already. */
export function asUnreachable({ status, node }: PodRecord): PodStatus | undefined {
  if (status === undefined || wasReady(status)) return undefined;
  const mark = { reason: NODE_UNREACHABLE, message: `${node} is silent` };
  // The Ready condition of a pod that was not ready keeps the agent's own cause, for when the node returns.
  if (!isReady(status)) return status.reason === '' ? { ...status, ...mark } : undefined;
  const ready = { type: 'Ready', status: 'False', ...mark } as const;
  return { ...status, conditions: withCondition(status.conditions, ready) };
}

export function asLost(pod: PodRecord): PodStatus {
  const status = asUnreachable(pod) ?? pod.status ?? create(PodStatusSchema, { phase: 'Pending' });
  return { ...status, reason: NODE_LOST, message: `${pod.node} is silent, and the pod may still be running there` };
}

/**
 * Takes back the two marks above. An agent reports only changes, so it would not correct them by itself; had the pod
 * changed, its report would have replaced them. Undefined when there is nothing to take back.
 */
export function asReachable({ status }: PodRecord): PodStatus | undefined {
  const isMarked = status?.reason === NODE_LOST || status?.reason === NODE_UNREACHABLE;
  if (status === undefined || !(isMarked || wasReady(status))) return undefined;
  return {
    ...status,
    ...(isMarked && { reason: '', message: '' }),
    ...(wasReady(status) && { conditions: withCondition(status.conditions, { type: 'Ready', status: 'True' }) }),
  };
}

/** How long the pod asks to be left on a silent node, by a toleration as in Kubernetes. */
export function toleratedSilenceMs({ tolerations }: PodSpec): number | undefined {
  const toleration = tolerations.find(
    ({ key, operator, effect }) =>
      (key === UNREACHABLE_TAINT || (key === '' && operator === 'Exists')) && (effect === '' || effect === 'NoExecute'),
  );
  return toleration && (toleration.tolerationSeconds ?? Infinity) * 1000;
}
