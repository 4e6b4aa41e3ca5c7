import { create } from '@bufbuild/protobuf';
import { ObjectMetaSchema } from '../../gen/berth/v1/meta_pb.ts';
import type { Deployment } from '../../gen/berth/v1/workload_pb.ts';
import type { Revision } from '../../gen/berth/v1/workload_service_pb.ts';
import { BerthError } from '../../libs/basics/errors/berth-error.ts';
import { findCondition, metaOf, timestamp } from '../../libs/model/resources/metadata.ts';
import { RESTARTED_ANNOTATION, REVERTED_REASON, withRevision } from '../../libs/model/workloads/revert.ts';
import { templateHash } from '../../libs/model/workloads/template.ts';
import type { RollingWorkload } from '../../libs/model/workloads/workload.ts';
import { referenceOf } from '../objects/targets.ts';

function refuse(workload: RollingWorkload, problem: string): never {
  throw new BerthError('FailedPrecondition', `${referenceOf(workload)} ${problem}`);
}

function refuseIfPaused(workload: RollingWorkload): void {
  if (workload.$typeName !== 'berth.v1.Deployment' || !workload.spec?.paused) return;
  refuse(workload, 'is paused; resume it or cancel its update first');
}

export function withPaused(workload: RollingWorkload, paused: boolean): Deployment {
  if (workload.$typeName !== 'berth.v1.Deployment') refuse(workload, 'has no pause; only a Deployment has');
  return { ...workload, spec: workload.spec && { ...workload.spec, paused } };
}

export function withRestart(workload: RollingWorkload): RollingWorkload {
  refuseIfPaused(workload);
  const template = workload.spec?.template ?? refuse(workload, 'has no template');
  template.metadata ??= create(ObjectMetaSchema);
  template.metadata.annotations[RESTARTED_ANNOTATION] = timestamp();
  return workload;
}

export function requireRevision(workload: RollingWorkload, revisions: readonly Revision[], number: number): Revision {
  const kept = revisions.map((revision) => revision.number).join(', ');
  return (
    revisions.find((each) => each.number === number) ?? refuse(workload, `has no revision ${number}; it has ${kept}`)
  );
}

/** The workload at revision `number`, or for 0, at the revision before its current one. */
export function withUndo(workload: RollingWorkload, revisions: readonly Revision[], number: number): RollingWorkload {
  refuseIfPaused(workload);
  if (number > 0) return withRevision(workload, requireRevision(workload, revisions, number));
  const { status } = workload;
  const reverted = findCondition(status?.conditions, 'Progressing')?.reason === REVERTED_REASON;
  // After an automatic revert, the revision before is the one that failed.
  if (reverted && status?.observedGeneration === metaOf(workload).generation) return workload;
  const previous = revisions.findLast(({ hash }) => hash !== templateHash(workload));
  return withRevision(workload, previous ?? refuse(workload, 'has no earlier revision'));
}

/** The workload at the last revision that was fully rolled out, and not paused. */
export function withUpdateCancelled(workload: RollingWorkload, revisions: readonly Revision[]): RollingWorkload {
  const current = revisions.find(({ hash }) => hash === workload.status?.currentRevision);
  if (current === undefined) refuse(workload, 'has never been rolled out whole, so there is nothing to return to');
  if (current.hash === templateHash(workload))
    refuse(workload, 'has no update under way; "undo" takes a finished one back');
  const restored = withRevision(workload, current);
  return restored.$typeName === 'berth.v1.Deployment' ? withPaused(restored, false) : restored;
}
