import type { MessageShape } from '@bufbuild/protobuf';
import type { Operation } from '../../../gen/berth/internal/v1/storage_pb.ts';
import { toBinary } from '../../basics/codec/codec.ts';
import { put, remove, type Target, type Transaction } from '../../transport/store/operations.ts';
import { type AnyObject, kindOf } from './kinds.ts';
import { keyOf, metaOf, revisionOf, timestamp } from './metadata.ts';

/** An object's key, with the precondition that it is unchanged since it was read. A new object must not exist. */
export function targetOf(object: AnyObject): Required<Target> {
  return { collection: kindOf(object).collection, key: keyOf(metaOf(object)), ifRevision: revisionOf(object) };
}

/** Writes any object but a pod, unless it has changed since it was read. Pods are in libs/model/pods. */
export function putObject(object: AnyObject): Operation {
  const { schema } = kindOf(object);
  const stored = { ...object, metadata: { ...metaOf(object), resourceVersion: '' } };
  return put(targetOf(object), toBinary(schema, stored as MessageShape<typeof schema>), stored.metadata.labels);
}

export function removeObject(object: AnyObject): Operation {
  return remove(targetOf(object));
}

/** Sets the deletionTimestamp, and leaves the removal to a controller. Empty when the object is marked already. */
export function markDeleted(object: AnyObject): Transaction {
  const metadata = metaOf(object);
  if (metadata.deletionTimestamp) return [];
  return [putObject({ ...object, metadata: { ...metadata, deletionTimestamp: timestamp() } })];
}
