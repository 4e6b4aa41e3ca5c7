import { rollingHealth } from '../../../model/health/workload-health.ts';
import { formatImages, formatList } from '../../../model/resources/cells.ts';
import { formatSelector } from '../../../model/resources/selectors.ts';
import { desiredReplicas } from '../../../model/workloads/rollout-progress.ts';
import type { RollingWorkload } from '../../../model/workloads/workload.ts';
import type { KindDefinition } from '../definition.ts';

/** What the definitions of Deployment, StatefulSet and DaemonSet share. */
export const rollingWorkload: Pick<KindDefinition<RollingWorkload>, 'health' | 'columns' | 'wideColumns'> = {
  health: rollingHealth,
  columns: {
    READY: (workload) => `${workload.status?.readyReplicas ?? 0}/${desiredReplicas(workload)}`,
    'UP-TO-DATE': ({ status }) => status?.updatedReplicas ?? 0,
    AVAILABLE: ({ status }) => status?.availableReplicas ?? 0,
  },
  wideColumns: {
    CONTAINERS: ({ spec }) => formatList(spec?.template?.spec?.containers.map(({ name }) => name)),
    IMAGES: ({ spec }) => formatImages(spec?.template),
    SELECTOR: ({ spec }) => spec?.selector && formatSelector(spec.selector),
  },
};
