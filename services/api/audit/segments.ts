import { AuditSegmentSchema } from '../../../gen/berth/internal/v1/audit_pb.ts';
import type { AuditEntry } from '../../../gen/berth/v1/audit_service_pb.ts';
import { fromBinary } from '../../../libs/basics/codec/codec.ts';
import { put, remove } from '../../../libs/transport/store/operations.ts';
import { pagesOf } from '../../../libs/transport/store/pages.ts';
import type { Store } from '../../../libs/transport/store/store.ts';

const collection = 'audit';
const LATEST = { collection, key: 'latest' };
const prefix = 'segment/';
/** A segment is rewritten whole as it grows, so it is small. */
export const SEGMENT_BYTES = 16 * 1024;
const PRUNED_AT_ONCE = 8;

const keyOf = (number: number): string => prefix + String(number).padStart(12, '0');

/** The log is a sequence of numbered segments in the store. Each is written only by the replica that allocated it. */
export function createSegmentWriter(store: Store, maxBytes: number) {
  const kept = Math.max(2, Math.floor(maxBytes / SEGMENT_BYTES));
  let open: { number: number; bytes: Uint8Array } | undefined;

  async function readLatest(): Promise<{ number: number; revision: bigint }> {
    const [entry] = await store.get([LATEST]);
    return { number: Number(Buffer.from(entry?.value ?? []).toString()), revision: entry?.revision ?? 0n };
  }

  async function allocateSegment(): Promise<number> {
    const { entries: oldest } = await store.list({ collection, prefix, limit: PRUNED_AT_ONCE });
    while (true) {
      const latest = await readLatest();
      const number = latest.number + 1;
      const expired = oldest.filter(({ key }) => key <= keyOf(Math.max(0, number - kept)));
      const advance = put({ ...LATEST, ifRevision: latest.revision }, Buffer.from(String(number)));
      const [result] = await store.commit([[advance, ...expired.map(({ key }) => remove({ collection, key }))]]);
      if (result?.revision) return number;
    }
  }

  /** Busy replicas can leave a quiet one's open segment far behind. New entries in it would be pruned too early. */
  const hasFallenBehind = async (number: number): Promise<boolean> => (await readLatest()).number - number > kept / 8;

  return {
    /**
     * Stores as many of the encoded entries as fit one segment, and resolves to their count. After a failure, pass the
     * same entries first again: the retry overwrites whatever the failed write stored.
     */
    async append(entries: readonly Uint8Array[]): Promise<number> {
      const usedBytes = open?.bytes.length ?? 0;
      const isFull = usedBytes > 0 && usedBytes + (entries[0]?.length ?? 0) > SEGMENT_BYTES;
      if (!open || isFull || (await hasFallenBehind(open.number))) {
        open = { number: await allocateSegment(), bytes: new Uint8Array() };
      }
      let count = 0;
      let size = open.bytes.length;
      for (const entry of entries) {
        size += entry.length;
        if (count > 0 && size > SEGMENT_BYTES) break;
        count++;
      }
      // Each entry is encoded as a segment of one, and protobuf reads such messages end to end as a single one.
      const bytes = Buffer.concat([open.bytes, ...entries.slice(0, count)]);
      await store.write([put({ collection, key: keyOf(open.number) }, bytes)]);
      open.bytes = bytes;
      return count;
    },
  };
}

/** Every stored entry, in no exact order. */
export async function* storedEntries(store: Store): AsyncIterable<AuditEntry[]> {
  for await (const entries of pagesOf(store, { collection, prefix, limit: 32 })) {
    yield entries.flatMap(({ value }) => fromBinary(AuditSegmentSchema, value).entries);
  }
}
