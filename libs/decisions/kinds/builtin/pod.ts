import { create } from '@bufbuild/protobuf';
import type { ContainerPort } from '../../../../gen/berth/v1/container_pb.ts';
import { type Pod, type PodSpec, PodStatusSchema } from '../../../../gen/berth/v1/pod_pb.ts';
import { BerthError } from '../../../basics/errors/berth-error.ts';
import { podHealth } from '../../../model/health/pod-health.ts';
import { deletePod, removePod } from '../../../model/pods/pod-operations.ts';
import { isMirror } from '../../../model/pods/pod-record.ts';
import { displayPodStatus, readyCount, restartsOf } from '../../../model/pods/pod-state.ts';
import { formatList } from '../../../model/resources/cells.ts';
import type { Field } from '../../../model/resources/field.ts';
import { kinds } from '../../../model/resources/kinds.ts';
import type { Transaction } from '../../../transport/store/operations.ts';
import { admitPodSpec } from '../../admission/pod.ts';
import { checkPodUpdate } from '../../admission/pod-update.ts';
import { defineKind, TENANTS_WRITE } from '../definition.ts';
import type { Stored } from '../kind-storage.ts';
import type { DeletionRequest, Draft, WriteRequest } from '../requests.ts';
import { podStorage, recordOf } from './pod-storage.ts';

function admitPod(spec: PodSpec, field: Field, existing: Pod | undefined): void {
  admitPodSpec(spec, field, { restartPolicies: ['Always', 'OnFailure', 'Never'] });
  if (existing?.spec) checkPodUpdate(spec, existing.spec, field);
}

async function checkPriorityClasses(drafts: readonly Draft<Pod>[], request: WriteRequest): Promise<void> {
  const classOf = ({ object, existing }: Draft<Pod>): string =>
    existing ? '' : (object.spec?.priorityClassName ?? '');
  const classes = await request.getAfterwards(kinds.PriorityClass, drafts.map(classOf).filter(Boolean));
  for (const draft of drafts) {
    const name = classOf(draft);
    if (name && !classes.has(name)) draft.root.at('spec.priorityClassName').refuse(`there is no PriorityClass ${name}`);
  }
}

function deleteStoredPod(stored: Stored<Pod>, { force, gracePeriodSeconds }: DeletionRequest): Transaction {
  const pod = recordOf(stored);
  if (force) return removePod(pod);
  if (!isMirror(pod)) return deletePod(pod, gracePeriodSeconds);
  throw new BerthError('FailedPrecondition', `${pod.key} is a static pod; remove its file on ${pod.node} instead`);
}

/** The declared port, and then the one that it is reached on, unless the pod's own address serves it as declared. */
function formatPort({ containerPort, hostPort, podPort }: ContainerPort): string {
  const reached = hostPort || podPort;
  return containerPort && (hostPort || podPort !== containerPort) ? `${containerPort}:${reached}` : `${reached}`;
}

function portsOf({ status }: Pod): string {
  return formatList(status?.containerStatuses.flatMap(({ ports }) => ports.map(formatPort)));
}

export const podDefinition = defineKind(kinds.Pod, {
  admitSpec: admitPod,
  admitInCluster: checkPriorityClasses,
  initialStatus: () => create(PodStatusSchema, { phase: 'Pending' }),
  storage: podStorage,
  delete: deleteStoredPod,
  roles: TENANTS_WRITE,
  selectableByNode: true,
  health: podHealth,
  columns: { READY: readyCount, STATUS: displayPodStatus, RESTARTS: restartsOf },
  wideColumns: { IP: ({ status }) => status?.podIp, NODE: ({ spec }) => spec?.nodeName, PORTS: portsOf },
  columnsShowHealth: true,
});
