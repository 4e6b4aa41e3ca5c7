import { rollingHealth } from '../../../model/health/workload-health.ts';
import { formatImages, formatList } from '../../../model/resources/cells.ts';
import type { Field } from '../../../model/resources/field.ts';
import { formatSelector } from '../../../model/resources/selectors.ts';
import { RESTARTED_ANNOTATION } from '../../../model/workloads/revert.ts';
import { desiredReplicas } from '../../../model/workloads/rollout-progress.ts';
import type { RollingWorkload } from '../../../model/workloads/workload.ts';
import type { KindDefinition } from '../definition.ts';

/**
 * A manifest on disk knows nothing of `rollout restart`, and applying it must not restart the pods a second time.
 * An edited copy of the stored object, which has a resourceVersion, means what it leaves out.
 */
function keepRestartMark({ metadata, spec }: RollingWorkload, _root: Field, existing?: RollingWorkload): void {
  const mark = existing?.spec?.template?.metadata?.annotations[RESTARTED_ANNOTATION];
  const annotations = spec?.template?.metadata?.annotations;
  if (mark !== undefined && annotations && !metadata?.resourceVersion) annotations[RESTARTED_ANNOTATION] ??= mark;
}

/** What the definitions of Deployment, StatefulSet and DaemonSet share. */
export const rollingWorkload: Pick<KindDefinition<RollingWorkload>, 'admit' | 'health' | 'columns' | 'wideColumns'> = {
  admit: keepRestartMark,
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
