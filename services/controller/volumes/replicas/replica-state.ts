import type { ReplicaReport } from '../../../../gen/berth/internal/v1/replication_pb.ts';
import type { Node } from '../../../../gen/berth/v1/cluster_pb.ts';
import type { PersistentVolume } from '../../../../gen/berth/v1/volume_pb.ts';
import { lateAfterMs } from '../../../../libs/model/volumes/replication.ts';
import { isSilent } from '../../nodes/node-status.ts';

export interface ReplicaState {
  readonly state: 'Building' | 'Current' | 'Late' | 'Failed' | 'Unknown';
  readonly message: string;
  /** Undefined unless it is whole and its age is known. */
  readonly ageMs?: number;
}

export interface ReplicaEvidence {
  readonly name: string;
  /** Undefined once the node has been deleted. */
  readonly node: Node | undefined;
  readonly report: ReplicaReport | undefined;
}

/** What a replica's node last reported, or failing that the stored status, says of the replica. */
export function replicaStateOf(
  { spec, status }: PersistentVolume,
  { name, node, report }: ReplicaEvidence,
  epochMs: number,
): ReplicaState {
  const stored = status?.replicas.find((each) => each.node === name);
  // A Current replica's stored time is from when it turned Current, which says nothing of its age now.
  const storedAgeMs = stored?.time && stored.state !== 'Current' ? epochMs - Date.parse(stored.time) : undefined;
  const ageMs = report ? report.ageMs : storedAgeMs && Math.max(0, storedAgeMs);
  if (node === undefined) return { state: 'Unknown', message: `its node ${name} has been deleted`, ageMs };
  if (isSilent(node)) return { state: 'Unknown', message: `its node ${name} is silent`, ageMs };
  if (report === undefined) {
    const isNew = stored === undefined || stored.state === 'Building';
    return { state: isNew ? 'Building' : 'Unknown', message: isNew ? '' : `${name} has not reported on it`, ageMs };
  }
  const message = report.problem;
  if (report.failed) return { state: 'Failed', message, ageMs };
  if (ageMs === undefined) return { state: 'Building', message };
  return { state: ageMs > lateAfterMs(spec) ? 'Late' : 'Current', message, ageMs };
}
