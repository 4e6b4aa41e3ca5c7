// Pure decisions about rounds. An operation's first run is round 0, and each retry starts another.
import { create } from '@bufbuild/protobuf';
import { type OperationTargets, OperationTargetsSchema } from '../../../gen/berth/internal/v1/commands_pb.ts';
import type { Node } from '../../../gen/berth/v1/cluster_pb.ts';
import {
  type NodeResult,
  type Operation,
  type OperationSpec,
  OperationSpecSchema,
  type OperationStatus,
  type Step,
  type StepStatus,
  StepStatusSchema,
} from '../../../gen/berth/v1/operation_pb.ts';
import { namesTargets, resolveTargets } from '../../../libs/model/operations/targets.ts';
import { isInDoubt, statusOf } from '../../../libs/transport/commands/phases.ts';
import { type AttemptRecord, waitingRecord } from '../store/records.ts';

export function specOf({ spec }: Operation): OperationSpec {
  return spec ?? create(OperationSpecSchema);
}

/** Resolves each step's nodes. Throws if a node does not exist, or a selector matches nothing. */
export function targetsOf(spec: OperationSpec, known: ReadonlyMap<string, Node>): OperationTargets {
  const positions = new Map<string, number>();
  const steps = spec.steps.map((step) => {
    const names = resolveTargets(namesTargets(step) ? step : spec, known);
    for (const name of names) if (!positions.has(name)) positions.set(name, positions.size);
    return { nodes: names.map((name) => positions.get(name) ?? 0) };
  });
  return create(OperationTargetsSchema, { nodes: [...positions.keys()], steps });
}

export function nodesOfStep({ nodes, steps }: OperationTargets, index: number): string[] {
  return steps[index]?.nodes.map((position) => nodes[position] ?? '') ?? [];
}

export function isDone({ phase }: StepStatus): boolean {
  return phase === 'Succeeded' || phase === 'Ignored';
}

/** The steps' statuses at the start of a round. */
export function stepsAtStart(spec: OperationSpec, before: readonly StepStatus[]): StepStatus[] {
  return spec.steps.map(({ name }, index) => {
    const earlier = before[index];
    const kept = earlier && isDone(earlier) && spec.retryPolicy !== 'Restart';
    return kept ? earlier : create(StepStatusSchema, { name, phase: 'Pending' });
  });
}

/** Whether a node whose attempt ended in an earlier round gets a new one. */
export function runsAgain(result: NodeResult, step: Step, operation: Operation): boolean {
  if (result.phase === 'Succeeded') return specOf(operation).retryPolicy === 'Restart';
  return !isInDoubt(result) || step.repeatable || (statusOf(operation).retry?.includeUnknown ?? false);
}

/** A node's record when a step starts, or when a new leader resumes it. */
export function startingRecord(
  latest: AttemptRecord | undefined,
  { node, step, operation }: { node: string; step: Step; operation: Operation },
): AttemptRecord {
  const { round } = statusOf(operation);
  if (latest && (latest.round === round || !runsAgain(latest.result, step, operation))) return latest;
  const attempt = (latest?.result.attempt ?? 0) + 1;
  return waitingRecord({ step: step.name, node, attempt }, { round, cordoned: latest?.cordoned });
}

/**
 * Only plain failures are retried automatically. An expired step must never run, a halted rollout must not spread, and
 * an attempt that may have done its work is retried only if the step is repeatable.
 */
export function retriesAutomatically(operation: Operation, step: Step, results: readonly NodeResult[]): boolean {
  if (statusOf(operation).automaticRetries >= (specOf(operation).backoffLimit ?? 0)) return false;
  return results.every((result) =>
    isInDoubt(result) ? step.repeatable : result.phase === 'Succeeded' || result.phase === 'Failed',
  );
}

/** What changes in the status for any retry. */
export function nextRound(operation: Operation): Partial<OperationStatus> {
  const { round, steps } = statusOf(operation);
  return { round: round + 1, steps: stepsAtStart(specOf(operation), steps), completionTime: '', cancelledBy: '' };
}
