import type { StoredPod, StoredTemplate } from '../../../gen/berth/internal/v1/stored_pb.ts';
import { type PodSlot, podMaker } from './new-pod.ts';
import { storedTemplateOf } from './template.ts';
import { replicasOf, type Workload } from './workload.ts';

export interface WantedPods {
  readonly template: StoredTemplate;
  readonly pods: readonly StoredPod[];
}

function slotsOf(workload: Workload, daemonNodes: readonly string[]): PodSlot[] {
  const slots = (length: number, indexed: boolean): PodSlot[] =>
    Array.from({ length }, (_, index) => (indexed ? { index } : {}));
  switch (workload.$typeName) {
    case 'berth.v1.Deployment':
      return slots(replicasOf(workload), false);
    case 'berth.v1.StatefulSet':
      return slots(replicasOf(workload), true);
    case 'berth.v1.DaemonSet':
      return daemonNodes.map((requiredNode) => ({ requiredNode }));
    case 'berth.v1.Job': {
      const { parallelism = 1, completions = parallelism, completionMode, suspend } = workload.spec ?? {};
      return slots(suspend ? 0 : Math.min(parallelism, completions), completionMode === 'Indexed');
    }
  }
}

/**
 * The pods a workload runs at once when it has settled, for previews: equal input gives equal names.
 * The workload needs a uid. `daemonNodes` are the nodes a DaemonSet should run on.
 */
export function wantedPods(workload: Workload, daemonNodes: readonly string[] = []): WantedPods {
  const make = podMaker(workload);
  const pods = slotsOf(workload, daemonNodes).map((slot, suffix) => make({ ...slot, suffix }));
  return { template: storedTemplateOf(workload, 1), pods };
}
