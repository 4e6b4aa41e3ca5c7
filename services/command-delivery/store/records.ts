import { create } from '@bufbuild/protobuf';
import { type StoredResult, StoredResultSchema } from '../../../gen/berth/internal/v1/commands_pb.ts';
import { type NodeResult, NodeResultSchema } from '../../../gen/berth/v1/operation_pb.ts';
import { fromBinary, toBinary } from '../../../libs/basics/codec/codec.ts';
import { pagesOf } from '../../../libs/transport/store/pages.ts';
import type { Store } from '../../../libs/transport/store/store.ts';

export const RESULTS = 'operation-results';
/** Each operation's OperationTargets, by uid. */
export const TARGETS = 'operation-rosters';
export const PAGE_SIZE = 5_000;

/** One attempt at one step on one node, as it is stored. */
export type AttemptRecord = StoredResult & { result: NodeResult };

/** Identifies one node in one step, across its attempts. */
export function stepNodeKey({ step, node }: Pick<NodeResult, 'step' | 'node'>): string {
  return `${step}/${node}`;
}

export function keyOf(uid: string, { result }: AttemptRecord): string {
  return `${uid}/${stepNodeKey(result)}/${result.attempt}`;
}

export function waitingRecord(
  { step, node, attempt }: Pick<NodeResult, 'step' | 'node' | 'attempt'>,
  rest: Partial<Pick<StoredResult, 'round' | 'cordoned' | 'interruptions'>>,
): AttemptRecord {
  const result = create(NodeResultSchema, { step, node, attempt, phase: 'Waiting' });
  return { ...create(StoredResultSchema, rest), result };
}

export function withResult(record: AttemptRecord, change: Partial<NodeResult>): AttemptRecord {
  return { ...record, result: { ...record.result, ...change } };
}

export function encodeRecord(record: AttemptRecord): Uint8Array {
  return toBinary(StoredResultSchema, withResult(record, { progress: undefined }));
}

export interface LoadedRecords {
  /** The latest attempt, by `stepNodeKey`. */
  readonly latest: Map<string, AttemptRecord>;
  /** Of every attempt, by key. */
  readonly revisions: Map<string, bigint>;
}

/** An operation's results, or only those whose `stepNodeKey` starts with `within`. */
export async function loadRecords(store: Store, uid: string, within = ''): Promise<LoadedRecords> {
  const loaded: LoadedRecords = { latest: new Map(), revisions: new Map() };
  const query = { collection: RESULTS, prefix: `${uid}/${within}`, limit: PAGE_SIZE };
  for await (const entries of pagesOf(store, query)) {
    for (const { key, value, revision } of entries) {
      const { result = create(NodeResultSchema), ...rest } = fromBinary(StoredResultSchema, value);
      const known = loaded.latest.get(stepNodeKey(result));
      if (result.attempt > (known?.result.attempt ?? 0)) loaded.latest.set(stepNodeKey(result), { ...rest, result });
      loaded.revisions.set(key, revision);
    }
  }
  return loaded;
}

/** Converts a stored time to the monotonic clock, so that a later change of the wall clock moves no deadline. */
export function monotonicMsOf(time: string): number {
  return performance.now() + Math.min(0, Date.parse(time) - Date.now());
}
