import { NodeService, type PodSnapshot, PodSnapshotSchema } from '../../../gen/berth/internal/v1/node_pb.ts';
import { backoffMs, sleep, untilAborted } from '../../../libs/basics/async/wait.ts';
import { fromBinary } from '../../../libs/basics/codec/codec.ts';
import { hasCode } from '../../../libs/basics/errors/berth-error.ts';
import { subjects } from '../../../libs/transport/bus/subjects.ts';
import type { FeedPosition } from '../../../libs/transport/feed/feed-source.ts';
import { createClient } from '../../../libs/transport/rpc/client.ts';
import type { LocalNode } from '../node/local-node.ts';
import { JOIN_RETRY } from './join.ts';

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
  /** Tells a restored store what the node holds. Resolves to a snapshot that includes it. */
  reportHoldings?(): Promise<PodSnapshot | undefined>;
  apply(snapshot: PodSnapshot): void | Promise<void>;
}

/** Applies only newer snapshots, one at a time. Of those that arrive meanwhile, only the newest is applied. */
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
      // A snapshot left waiting after a failure would make its own resend look like a duplicate.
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

/** Fetches the node's snapshot once, and takes the later ones from the bus until `signal` aborts. */
export async function followSnapshots(
  { name, bus, api, log }: LocalNode,
  snapshots: SnapshotApplier,
  signal: AbortSignal,
): Promise<void> {
  const unsubscribe = bus.subscribe(subjects.node(name, 'pods'), ({ data }) => snapshots.receive(data));
  // The fetch also tests the saved token, so a node that the cluster has forgotten joins again.
  for (let failures = 1; !signal.aborted; failures++) {
    try {
      const { snapshot } = await createClient(NodeService, api).getSnapshot({}, { signal });
      if (snapshot) await snapshots.receive(snapshot);
      await untilAborted(signal);
    } catch (err) {
      const level = hasCode(err, 'PermissionDenied', 'Unauthenticated') ? 'error' : 'debug';
      log[level]({ err }, 'first snapshot not fetched');
      await sleep(backoffMs(failures, JOIN_RETRY), signal);
    }
  }
  unsubscribe();
}
