import { create } from '@bufbuild/protobuf';
import {
  type NodeResult,
  type Operation,
  type OperationStatus,
  OperationStatusSchema,
  type StepStatus,
} from '../../../gen/berth/v1/operation_pb.ts';

/** The five ways that a step ends on a node, each with its count in the step's status. */
const FINAL_PHASES = new Map([
  ['Succeeded', 'succeeded'],
  ['Failed', 'failed'],
  ['Expired', 'expired'],
  ['Cancelled', 'cancelled'],
  ['OutcomeUnknown', 'outcomeUnknown'],
] as const);

export type FinalPhase = typeof FINAL_PHASES extends Map<infer Phase, unknown> ? Phase : never;
type Counter = typeof FINAL_PHASES extends Map<unknown, infer Name> ? Name : never;
export type ResultCounts = Pick<StepStatus, 'nodes' | Counter>;

export function hasEnded({ phase }: Pick<NodeResult, 'phase'>): boolean {
  return FINAL_PHASES.has(phase as FinalPhase);
}

/** True if the command may have run, wholly or in part. Only a repeatable step is then retried automatically. */
export function isInDoubt({ phase, reason }: NodeResult): boolean {
  return phase === 'OutcomeUnknown' || reason === 'TimedOut';
}

export function countResults(results: Iterable<Pick<NodeResult, 'phase'>>): ResultCounts {
  const counts = { nodes: 0, succeeded: 0, failed: 0, expired: 0, cancelled: 0, outcomeUnknown: 0 };
  for (const { phase } of results) {
    const counter = FINAL_PHASES.get(phase as FinalPhase);
    if (counter) counts[counter]++;
    counts.nodes++;
  }
  return counts;
}

/** "2 succeeded, 1 outcome unknown". */
export function describeCounts(counts: ResultCounts): string {
  return [...FINAL_PHASES.values()]
    .filter((counter) => counts[counter] > 0)
    .map((counter) => `${counts[counter]} ${counter.replace('Unknown', ' unknown')}`)
    .join(', ');
}

export function hasStarted({ startTime }: StepStatus): boolean {
  return startTime !== '';
}

export function isFinished({ status }: Operation): boolean {
  return ['Succeeded', 'Failed', 'Cancelled'].includes(status?.phase ?? '');
}

export function firstStatus(sender: string): OperationStatus {
  return create(OperationStatusSchema, { phase: 'Pending', sender });
}

export function statusOf(operation: Operation): OperationStatus {
  return operation.status ?? firstStatus('');
}
