import type { Transaction } from '../../transport/store/operations.ts';
import { type AnyObject, type Kind, kindOf, kinds } from '../resources/kinds.ts';
import { metaOf, timestamp } from '../resources/metadata.ts';
import { putObject, removeObject } from '../resources/object-operations.ts';

const HOLDING_DATA: ReadonlySet<Kind> = new Set([
  kinds.PersistentVolumeClaim,
  kinds.PersistentVolume,
  kinds.VolumeSnapshot,
]);

/**
 * Deletes any object but a pod or a namespace. A claim, volume or snapshot only gets a deletionTimestamp, and the
 * controller removes it once nothing uses it. The transaction is empty if the object has that timestamp already.
 */
export function deleteOrMark(object: AnyObject): Transaction {
  if (!HOLDING_DATA.has(kindOf(object))) return [removeObject(object)];
  const metadata = metaOf(object);
  return metadata.deletionTimestamp
    ? []
    : [putObject({ ...object, metadata: { ...metadata, deletionTimestamp: timestamp() } })];
}
