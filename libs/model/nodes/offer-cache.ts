import { create } from '@bufbuild/protobuf';
import { type NodeDescription, NodeDescriptionSchema, OfferSchema } from '../../../gen/berth/internal/v1/node_pb.ts';
import { type NodeStatus, NodeStatusSchema } from '../../../gen/berth/v1/cluster_pb.ts';
import { untilAborted } from '../../basics/async/wait.ts';
import { fromBinary } from '../../basics/codec/codec.ts';
import type { Bus, BusMessage } from '../../transport/bus/bus.ts';
import { nodeOfSubject, subjects } from '../../transport/bus/subjects.ts';
import type { FeedPosition } from '../../transport/feed/feed-source.ts';
import type { Cache } from '../../transport/manager/term.ts';
import { sanitiseNodeNetwork } from '../network/node-network.ts';
import { parseAmount } from '../resources/quantity.ts';

/** No message is delayed this long, so after such a silence an earlier `boot` means a clock that was set back. */
export const REORDER_WINDOW_MS = 10_000;

/** A sender's start time and counter, which order its messages. */
export interface MessageStamp {
  readonly boot: bigint;
  readonly sequence: number;
}

export function isOutOfDate(
  stamp: MessageStamp,
  last: (MessageStamp & { readonly receivedAtMs: number }) | undefined,
): boolean {
  if (last === undefined) return false;
  if (stamp.boot === last.boot) return stamp.sequence < last.sequence;
  return stamp.boot < last.boot && performance.now() - last.receivedAtMs < REORDER_WINDOW_MS;
}

export interface ReceivedOffer extends MessageStamp {
  readonly node: string;
  /** Stays the same object while the node's description is unchanged, so listeners can compare by identity. */
  readonly description: NodeDescription;
  readonly status: NodeStatus;
  readonly applied: FeedPosition;
  /** An encoded ReplicationReport. Left out by a node that has nothing to report. */
  readonly replication?: Uint8Array;
  /** On the node's wall clock. 0 if the offer has no time. */
  readonly sentAtMs: number;
  /** On this process's monotonic clock. */
  readonly receivedAtMs: number;
}

/** The latest offer from each node of a cluster. */
export interface OfferCache extends Cache {
  readonly offers: ReadonlyMap<string, ReceivedOffer>;
  /** The listener is called for every heartbeat, so keep it cheap. */
  onOffer(listener: (offer: ReceivedOffer, previous: ReceivedOffer | undefined) => void, signal?: AbortSignal): void;
  /** For a node that has been deleted. */
  forget(node: string): void;
}

const RESOURCES_MAX = 256;

function isAmount([resource, text]: [string, string]): boolean {
  try {
    return parseAmount(resource, text) >= 0;
  } catch {
    return false;
  }
}

/** Drops unparseable amounts, since one would fail every listing and every batch of binds that has its node. */
function withReadableAmounts(status: NodeStatus): NodeStatus {
  let leftOut = 0;
  function readable(amounts: Record<string, string>): Record<string, string> {
    const all = Object.entries(amounts);
    const kept = all.slice(0, RESOURCES_MAX).filter(isAmount);
    leftOut += all.length - kept.length;
    return Object.fromEntries(kept);
  }
  const [capacity, allocatable] = [readable(status.capacity), readable(status.allocatable)];
  if (leftOut === 0) return status;
  const limitation = `Amounts in its offer that are unreadable, negative or past the first ${RESOURCES_MAX} count as none.`;
  return { ...status, capacity, allocatable, limitations: [...status.limitations, limitation] };
}

function checkedStatusOf({ status = create(NodeStatusSchema) }: NodeDescription): NodeStatus {
  return withReadableAmounts(status.network ? { ...status, network: sanitiseNodeNetwork(status.network) } : status);
}

export function createOfferCache({ bus, cluster }: { bus: Bus; cluster: string }): OfferCache {
  const offers = new Map<string, ReceivedOffer & { readonly described: Uint8Array }>();
  const listeners = new Set<Parameters<OfferCache['onOffer']>[0]>();

  function receive({ subject, data }: BusMessage): void {
    const node = nodeOfSubject(subject);
    const offer = fromBinary(OfferSchema, data);
    const previous = offers.get(node);
    if (isOutOfDate(offer, previous)) return;
    const same = previous && Buffer.compare(previous.described, offer.description) === 0 ? previous : undefined;
    const description = same?.description ?? fromBinary(NodeDescriptionSchema, offer.description);
    const received = {
      node,
      description,
      // A copy, since the original is a view that would keep a whole network buffer alive.
      described: same?.described ?? new Uint8Array(offer.description),
      status: same?.status ?? checkedStatusOf(description),
      applied: { term: offer.appliedTerm, revision: offer.appliedRevision },
      replication: offer.replication.length > 0 ? new Uint8Array(offer.replication) : undefined,
      boot: offer.boot,
      sequence: offer.sequence,
      sentAtMs: Number(offer.sentAtMs),
      receivedAtMs: performance.now(),
    };
    offers.set(node, received);
    for (const listener of listeners) listener(received, previous);
  }

  return {
    offers,
    onOffer(listener, signal) {
      if (signal?.aborted) return;
      listeners.add(listener);
      signal?.addEventListener('abort', () => listeners.delete(listener));
    },
    forget: (node) => void offers.delete(node),
    async run(signal) {
      const unsubscribe = bus.subscribe(subjects.everyOffer(cluster), receive);
      await untilAborted(signal);
      unsubscribe();
    },
    // Offers are not stored, so there is nothing to catch up with but each node's next heartbeat.
    catchUp: async () => {},
  };
}
