import type { PersistentVolumeClaim } from '../../../gen/berth/v1/volume_pb.ts';
import { metaOf } from '../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../libs/model/resources/object-operations.ts';
import { requestedBytes } from '../../../libs/model/volumes/claims.ts';
import { COPIES_ANNOTATION } from '../../../libs/model/volumes/replication.ts';
import type { Transaction } from '../../../libs/transport/store/operations.ts';
import { ensure } from '../reconcile/ensure.ts';

function withCopies(claim: PersistentVolumeClaim, copies: number): PersistentVolumeClaim {
  if (copies === 0) return claim;
  const metadata = metaOf(claim);
  const annotations = { ...metadata.annotations, [COPIES_ANNOTATION]: String(copies) };
  return { ...claim, metadata: { ...metadata, annotations } };
}

/**
 * The claim of an app or an add-on is made, grown and given its `copies`, unless that is 0. It is otherwise left as it
 * is, since it may hold the data of an earlier one of the same name.
 */
export function ensureClaim(
  wanted: PersistentVolumeClaim,
  existing: PersistentVolumeClaim | undefined,
  copies = 0,
): Transaction {
  if (!existing?.spec) return ensure(withCopies(wanted, copies), undefined, undefined);
  const mustGrow = requestedBytes(existing.spec) < requestedBytes(wanted.spec);
  if (mustGrow) {
    return ensure({ ...existing, spec: { ...existing.spec, resources: wanted.spec?.resources } }, existing, undefined);
  }
  if (copies === 0 || metaOf(existing).annotations[COPIES_ANNOTATION] === String(copies)) return [];
  return [putObject(withCopies(existing, copies))];
}
