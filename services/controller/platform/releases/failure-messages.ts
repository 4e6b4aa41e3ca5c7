import type { Job } from '../../../../gen/berth/v1/workload_pb.ts';
import type { PodRecord } from '../../../../libs/model/pods/pod-record.ts';
import type { PodTable } from '../../../../libs/model/pods/pod-table.ts';
import { metaOf } from '../../../../libs/model/resources/metadata.ts';
import { endOf } from '../../../../libs/model/workloads/workload.ts';

/** How a container of the pod last failed, as in "exited with code 1". */
export function describePodFailure({ status }: PodRecord): string | undefined {
  const containers = [...(status?.initContainerStatuses ?? []), ...(status?.containerStatuses ?? [])];
  for (const { name, state, lastState } of containers) {
    const ended = state?.terminated ?? (state?.waiting && lastState?.terminated);
    if (ended === undefined || (name === 'fetch' && ended.exitCode === 0)) continue;
    if (name === 'fetch') return 'could not fetch its files';
    if (ended.reason === 'OOMKilled') return 'ran out of memory';
    return `exited with code ${ended.exitCode ?? 0}${ended.message && ` (${ended.message})`}`;
  }
  return status?.phase === 'Failed' ? `failed: ${status.message || status.reason}` : undefined;
}

/** Undefined unless the Job has failed. */
export function describeJobFailure(job: Job, pods: PodTable): string | undefined {
  const end = endOf(job);
  if (end?.type !== 'Failed') return undefined;
  if (end.reason === 'DeadlineExceeded') return `did not finish within ${job.spec?.activeDeadlineSeconds}s`;
  return [...pods.ownedBy(metaOf(job).uid).values()].map(describePodFailure).find(Boolean) ?? 'lost its pod';
}
