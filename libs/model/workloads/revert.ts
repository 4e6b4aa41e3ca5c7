import type { PodTemplateSpec } from '../../../gen/berth/v1/pod_pb.ts';
import { metaOf } from '../resources/metadata.ts';
import { CHANGE_CAUSE_ANNOTATION } from './template.ts';
import type { RollingWorkload } from './workload.ts';

/**
 * The reason on a false Progressing condition after an automatic revert. The condition describes the generation before
 * the Deployment's present one, and stays until the spec is changed again.
 */
export const REVERTED_REASON = 'Reverted';

/** On a template, the time of the last `rollout restart`. */
export const RESTARTED_ANNOTATION = 'kubectl.kubernetes.io/restartedAt';

/** The workload with an earlier revision's template, and the cause that was given for it. */
export function withRevision<Owner extends RollingWorkload>(
  workload: Owner,
  { template, changeCause }: { template?: PodTemplateSpec; changeCause: string },
): Owner {
  const { [CHANGE_CAUSE_ANNOTATION]: _replaced, ...others } = metaOf(workload).annotations;
  const annotations = changeCause ? { ...others, [CHANGE_CAUSE_ANNOTATION]: changeCause } : others;
  return { ...workload, metadata: { ...metaOf(workload), annotations }, spec: { ...workload.spec, template } };
}
