import { type PodSnapshot, PodSnapshotSchema } from '../../../gen/berth/internal/v1/node_pb.ts';
import { fromBinary } from '../../../libs/basics/codec/codec.ts';
import type { FeedPosition } from '../../../libs/transport/feed/feed-source.ts';

export const NO_SNAPSHOT: FeedPosition = { term: 0n, revision: 0n };

export function isNewer(next: FeedPosition, current: FeedPosition): boolean {
  return next.term === current.term ? next.revision > current.revision : next.term > current.term;
}

export interface SnapshotApplier {
  /** The version in force, which heartbeats carry. */
  applied(): FeedPosition;
  /** Resolves once no snapshot is waiting. After a failure, the stale heartbeat brings a resend. */
  receive(snapshot: PodSnapshot | Uint8Array): Promise<void>;
}

export interface SnapshotApplierOptions {
  readonly applied: FeedPosition;
  fetchWhole(): Promise<PodSnapshot | undefined>;
  /** Tells a restored store what the node has. Resolves to a snapshot that takes account of it. */
  reportHoldings?(): Promise<PodSnapshot | undefined>;
  apply(snapshot: PodSnapshot): void | Promise<void>;
}

/** Lets only newer snapshots through, one at a time. Of those that arrive meanwhile, only the newest is applied. */
export function createSnapshotApplier(options: SnapshotApplierOptions): SnapshotApplier {
  let { applied } = options;
  let waiting: PodSnapshot | undefined;
  let applying: Promise<void> | undefined;

  async function applyWaiting(): Promise<void> {
    try {
      while (waiting) {
        const received = waiting;
        waiting = undefined;
        const whole = await (received.oversized ? options.fetchWhole() : received);
        // A restored store knows nothing of what came after its backup, and its snapshot would stop all of that.
        const mustReport = whole && whole.epochStart > applied.term && options.reportHoldings;
        const snapshot = mustReport ? await options.reportHoldings?.() : whole;
        if (snapshot === undefined || !isNewer(snapshot, applied)) continue;
        await options.apply(snapshot);
        applied = { term: snapshot.term, revision: snapshot.revision };
      }
    } finally {
      // One left waiting by a failure would make its own resend look like a repeat.
      waiting = undefined;
      applying = undefined;
    }
  }

  return {
    applied: () => applied,
    async receive(message) {
      const snapshot = message instanceof Uint8Array ? fromBinary(PodSnapshotSchema, message) : message;
      if (!isNewer(snapshot, waiting ?? applied)) return;
      waiting = snapshot;
      applying ??= applyWaiting();
      await applying;
    },
  };
}
