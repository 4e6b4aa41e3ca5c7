import { OfferSchema } from '../../../gen/berth/internal/v1/node_pb.ts';
import { toBinary } from '../../../libs/basics/codec/codec.ts';
import type { Bus } from '../../../libs/transport/bus/bus.ts';
import { LOCAL_CLUSTER, subjects } from '../../../libs/transport/bus/subjects.ts';
import type { FeedPosition } from '../../../libs/transport/feed/feed-source.ts';

/** The node that a message is from. `boot` orders the messages of one agent process after those of the last. */
export interface NodeSender {
  readonly bus: Bus;
  readonly node: string;
  readonly boot: bigint;
}

export function createOfferSender(
  sender: NodeSender,
): (description: Uint8Array, applied: FeedPosition, replication?: Uint8Array) => void {
  const { bus, node, boot } = sender;
  const subject = subjects.offer(LOCAL_CLUSTER, node);
  let sequence = 0;
  return (description, { term, revision }, replication) => {
    const offer = { description, appliedTerm: term, appliedRevision: revision, boot, sequence: ++sequence };
    bus.publish(subject, toBinary(OfferSchema, { ...offer, replication, sentAtMs: BigInt(Date.now()) }));
  };
}
