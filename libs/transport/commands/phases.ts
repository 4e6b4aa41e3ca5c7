import { create } from '@bufbuild/protobuf';
import {
  type NodeResult,
  type Operation,
  type OperationStatus,
  OperationStatusSchema,
  type StepStatus,
} from '../../../gen/berth/v1/operation_pb.ts';

/** The five ways that a step ends on a node, each with its count in the step's status. */
const ENDINGS = new Map([
  ['Succeeded', 'succeeded'],
  ['Failed', 'failed'],
  ['Expired', 'expired'],
  ['Cancelled', 'cancelled'],
  ['OutcomeUnknown', 'outcomeUnknown'],
] as const);

export type FinalPhase = typeof ENDINGS extends Map<infer Phase, unknown> ? Phase : never;
export type ResultCounts = Pick<
  StepStatus,
  'nodes' | 'succeeded' | 'failed' | 'expired' | 'cancelled' | 'outcomeUnknown'
>;

export function hasEnded({ phase }: Pick<NodeResult, 'phase'>): boolean {
  return ENDINGS.has(phase as FinalPhase);
}

/** The command may have done its work, or part of it, so only a repeatable step runs there again unasked. */
export function isInDoubt({ phase, reason }: NodeResult): boolean {
  return phase === 'OutcomeUnknown' || reason === 'TimedOut';
}

export function countResults(results: Iterable<Pick<NodeResult, 'phase'>>): ResultCounts {
  const counts = { nodes: 0, succeeded: 0, failed: 0, expired: 0, cancelled: 0, outcomeUnknown: 0 };
  for (const { phase } of results) {
    const ending = ENDINGS.get(phase as FinalPhase);
    if (ending) counts[ending]++;
    counts.nodes++;
  }
  return counts;
}

/** "2 succeeded, 1 outcome unknown". */
export function describeCounts(counts: ResultCounts): string {
  return [...ENDINGS.values()]
    .filter((ending) => counts[ending] > 0)
    .map((ending) => `${counts[ending]} ${ending.replace('Unknown', ' unknown')}`)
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
