import { clone, equals } from '@bufbuild/protobuf';
import { BerthError } from '../../../libs/basics/errors/berth-error.ts';
import { admit } from '../../../libs/decisions/kinds/admit.ts';
import { type AnyObject, kindOf } from '../../../libs/model/resources/kinds.ts';
import { isOwnedBy, metaOf, withNextGeneration } from '../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../libs/model/resources/object-operations.ts';
import type { Transaction } from '../../../libs/transport/store/operations.ts';

/**
 * The write, if any, that makes the stored object match `wanted`, with the defaults that an apply would give. Throws
 * FailedPrecondition if admission refuses the object, or if `existing` does not belong to `owner`.
 */
export function ensure<Item extends AnyObject & { status?: unknown }>(
  wanted: Item,
  existing: Item | undefined,
  owner: AnyObject | undefined,
): Transaction {
  const kind = kindOf(wanted);
  const subject = `${kind.name} ${metaOf(wanted).name}`;
  if (existing && owner && !isOwnedBy(existing, owner)) {
    throw new BerthError('FailedPrecondition', `${subject} exists and belongs to something else`);
  }
  const { object, problems } = admit(clone(kind.schema, wanted), existing);
  const refusal = problems.find(({ warning }) => !warning);
  if (refusal) throw new BerthError('FailedPrecondition', `${subject}: ${refusal.field}: ${refusal.message}`);
  if (existing === undefined) return [putObject(object)];
  const updated = { ...object, metadata: existing.metadata, status: existing.status };
  return equals(kind.schema, updated, existing) ? [] : [putObject(withNextGeneration(updated))];
}
