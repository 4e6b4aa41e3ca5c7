import { create } from '@bufbuild/protobuf';
import { type StoredResult, StoredResultSchema } from '../../../gen/berth/internal/v1/commands_pb.ts';
import { type NodeResult, NodeResultSchema } from '../../../gen/berth/v1/operation_pb.ts';
import { fromBinary, toBinary } from '../../../libs/basics/codec/codec.ts';
import { pagesOf } from '../../../libs/transport/store/pages.ts';
import type { Store } from '../../../libs/transport/store/store.ts';

export const RESULTS = 'operation-results';
export const ROSTERS = 'operation-rosters';
export const PAGE_SIZE = 5_000;

/** One attempt at one step on one node, as it is stored. */
export type AttemptRecord = StoredResult & { result: NodeResult };

/** Names a node's place in a step, whichever attempt it is at. */
export function placeOf({ step, node }: Pick<NodeResult, 'step' | 'node'>): string {
  return `${step}/${node}`;
}

export function keyOf(uid: string, { result }: AttemptRecord): string {
  return `${uid}/${placeOf(result)}/${result.attempt}`;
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

export interface Loaded {
  /** The latest attempt, by place. */
  readonly latest: Map<string, AttemptRecord>;
  /** Of every attempt, by key. */
  readonly revisions: Map<string, bigint>;
}

/** An operation's results, or those of its places that start with `within`. */
export async function loadRecords(store: Store, uid: string, within = ''): Promise<Loaded> {
  const loaded: Loaded = { latest: new Map(), revisions: new Map() };
  const query = { collection: RESULTS, prefix: `${uid}/${within}`, limit: PAGE_SIZE };
  for await (const entries of pagesOf(store, query)) {
    for (const { key, value, revision } of entries) {
      const { result = create(NodeResultSchema), ...rest } = fromBinary(StoredResultSchema, value);
      const known = loaded.latest.get(placeOf(result));
      if (result.attempt > (known?.result.attempt ?? 0)) loaded.latest.set(placeOf(result), { ...rest, result });
      loaded.revisions.set(key, revision);
    }
  }
  return loaded;
}
