import type { DescMessage, Message, MessageShape } from '@bufbuild/protobuf';
import type { ObjectMeta } from '../../../gen/berth/v1/meta_pb.ts';
import { fromBinary } from '../../basics/codec/codec.ts';
import type { FeedEntry } from '../feed/feed-source.ts';

/** All that the store needs to know of a kind. */
export interface StoredKind<Schema extends DescMessage = DescMessage> {
  /** The plural in lower case. */
  readonly collection: string;
  readonly schema: Schema;
}

export type StoredObject<Of extends StoredKind> = MessageShape<Of['schema']> & Message & { metadata?: ObjectMeta };

export function decodeObject<Of extends StoredKind>(kind: Of, entry: FeedEntry): StoredObject<Of> {
  const object = fromBinary(kind.schema, entry.value) as StoredObject<Of>;
  if (object.metadata) object.metadata.resourceVersion = String(entry.revision);
  return object;
}
