import { equals } from '@bufbuild/protobuf';
import { ObjectMetaSchema } from '../../../../gen/berth/v1/meta_pb.ts';
import { ApplyOutcome } from '../../../../gen/berth/v1/resource_service_pb.ts';
import { definitionOf, storageOf } from '../../../../libs/decisions/kinds/definitions.ts';
import type { ObjectWrites } from '../../../../libs/decisions/kinds/kind-storage.ts';
import type { Draft } from '../../../../libs/decisions/kinds/requests.ts';
import type { Field } from '../../../../libs/model/resources/field.ts';
import type { AnyObject } from '../../../../libs/model/resources/kinds.ts';
import { metaOf, newMetadata, statusOf } from '../../../../libs/model/resources/metadata.ts';
import type { Transaction } from '../../../../libs/transport/store/operations.ts';
import { operationBytes, TRANSACTION_MAX_BYTES } from '../../../../libs/transport/store/operations.ts';
import type { AdmittedDraft } from './admission.ts';

/** A ConfigMap's full megabyte, with an allowance for its metadata. */
const OBJECT_MAX_BYTES = TRANSACTION_MAX_BYTES - 1024;

/** What storing one admitted object comes to. */
export interface WritePlan extends ObjectWrites {
  readonly outcome: ApplyOutcome;
  /** As it would be stored. */
  readonly result: AnyObject;
}

export const bytesOf = (writes: Transaction): number => writes.reduce((sum, each) => sum + operationBytes(each), 0);

/** False, with the object refused, if its writes do not fit in a transaction. */
export function checkObjectSize(writes: Transaction, root: Field): boolean {
  const bytes = bytesOf(writes);
  if (bytes > OBJECT_MAX_BYTES) root.refuse(`the object takes ${bytes} bytes; the limit is ${OBJECT_MAX_BYTES}`);
  return bytes <= OBJECT_MAX_BYTES;
}

/** The status, and the metadata that only Berth writes, are the stored object's or a new one's. */
function withServerFields({ kind, object, existing }: Draft, sender: string): AnyObject & { status: unknown } {
  const { name, namespace, labels, annotations, ownerReferences } = metaOf(object);
  const written = { labels, annotations, ownerReferences };
  return existing
    ? { ...object, metadata: { ...metaOf(existing), ...written }, status: statusOf(existing) }
    : {
        ...object,
        metadata: newMetadata({ name, namespace, ...written }),
        status: definitionOf(kind).initialStatus?.(sender),
      };
}

/** Undefined for a draft that is refused. */
export function planWrite(draft: AdmittedDraft, sender: string): WritePlan | undefined {
  const { kind, existing, stored, root } = draft;
  if (root.isRefused) return undefined;
  const result = withServerFields(draft, sender);
  if (existing) {
    if (!equals(kind.schema, { ...result, metadata: existing.metadata } as AnyObject, existing))
      metaOf(result).generation++;
    else if (equals(ObjectMetaSchema, metaOf(result), metaOf(existing)))
      return { outcome: ApplyOutcome.UNCHANGED, result, writes: [] };
  }
  const plan = {
    outcome: existing ? ApplyOutcome.CONFIGURED : ApplyOutcome.CREATED,
    result,
    ...storageOf(kind).write(result, stored),
  };
  return checkObjectSize(plan.writes, root) ? plan : undefined;
}
