import type { AddonStorage } from '../../../gen/berth/v1/addon_pb.ts';
import type { AppStorage } from '../../../gen/berth/v1/app_pb.ts';
import type { Field } from '../../model/resources/field.ts';
import { parseAmount } from '../../model/resources/quantity.ts';
import { COPIES_MAX } from '../../model/volumes/replication.ts';
import { checkOptionalName, nameForms } from './names.ts';
import { checkQuantity, checkRange } from './values.ts';

/** The volume of an app or an add-on. It keeps its plan and its class, and may only grow. */
export function checkAppStorage<Storage extends AppStorage | AddonStorage>(
  storage: Storage,
  field: Field,
  before: Storage | undefined,
): void {
  checkOptionalName(storage.plan, field.at('plan'), nameForms.subdomain);
  checkOptionalName(storage.storageClassName, field.at('storageClassName'), nameForms.subdomain);
  const bytes = storage.size === '' ? undefined : checkQuantity('storage', storage.size, field.at('size'));
  if (bytes === 0) field.at('size').refuse('must be more than 0');
  if (storage.copies !== 0) checkRange(storage.copies, field.at('copies'), 1, COPIES_MAX);
  if (before === undefined) return;
  for (const name of ['plan', 'storageClassName'] as const) {
    if (storage[name] !== before[name]) field.at(name).refuse('cannot be changed');
  }
  if (bytes && before.size !== '' && bytes < parseAmount('storage', before.size)) {
    field.at('size').refuse(`cannot shrink from ${before.size}`);
  }
}
