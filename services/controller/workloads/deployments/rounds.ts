import type { Deployment } from '../../../../gen/berth/v1/workload_pb.ts';
import { findCondition } from '../../../../libs/model/resources/metadata.ts';
import type { RolloutBounds } from '../../../../libs/model/workloads/bounds.ts';
import { countOf, type Replica } from '../../../../libs/model/workloads/replica.ts';
import { templateHash } from '../../../../libs/model/workloads/template.ts';
import { replicasOf } from '../../../../libs/model/workloads/workload.ts';

export const PAUSED_REASON = 'DeploymentPaused';

export interface RolloutPace {
  /** How many pods may be on the update revision. Missing when all may. */
  readonly limit?: number;
  readonly paused: boolean;
}

/**
 * How far a paused update, or one that goes in rounds, may go for now. The limit is kept in the status and not counted
 * from the pods, so that a pod that fails during a pause comes back on its own revision, and a canary neither grows nor
 * shrinks.
 */
export function paceOf(deployment: Deployment, replicas: readonly Replica[], bounds: RolloutBounds): RolloutPace {
  const { spec, status } = deployment;
  const revision = templateHash(deployment);
  const paused = spec?.paused ?? false;
  // There is nothing to roll out, or an update is being reverted, which needs no canary.
  if (status?.currentRevision === revision) return { paused };

  const staying = replicas.filter((pod) => !pod.stopping && !pod.leaving);
  const started = countOf(staying, (pod) => pod.revision === revision);
  const stored = status?.updateRevision === revision ? status.updateLimit : undefined;
  if (paused) return { paused, limit: stored ?? started };
  if (!spec?.strategy?.pauseAfterEachRound || spec.strategy.type === 'Recreate') return { paused };

  const old = staying.length - started;
  const round = Math.max(1, bounds.maxSurge || bounds.maxUnavailable);
  if (stored === undefined) return old > 0 ? { paused, limit: started + round } : { paused };
  const desired = replicasOf(deployment);
  const proven = countOf(staying, (pod) => pod.revision === revision && pod.available);
  const roundOver = stored < desired && proven >= stored && old <= desired - stored;
  const resumed = findCondition(status?.conditions, 'Progressing')?.reason === PAUSED_REASON;
  if (roundOver && resumed) return { paused, limit: stored + round };
  return { paused: roundOver, limit: stored };
}
