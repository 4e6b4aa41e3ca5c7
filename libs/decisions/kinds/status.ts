import { clone, create, equals, isFieldSet, type Message } from '@bufbuild/protobuf';
import type { Condition } from '../../../gen/berth/v1/meta_pb.ts';
import { BerthError } from '../../basics/errors/berth-error.ts';
import type { Field } from '../../model/resources/field.ts';
import { type AnyObject, kindOf } from '../../model/resources/kinds.ts';
import { findCondition, statusOf, timestamp } from '../../model/resources/metadata.ts';
import { differsIn } from '../admission/differences.ts';
import { checkLabelKey } from '../admission/names.ts';
import { checkChoice, createUniqueCheck } from '../admission/values.ts';

function admitConditions(
  conditions: readonly Condition[],
  stored: readonly Condition[] | undefined,
  field: Field,
): void {
  const checkUnique = createUniqueCheck();
  for (const [index, condition] of conditions.entries()) {
    const item = field.item(index);
    checkLabelKey(condition.type, item.at('type'));
    checkUnique(condition.type, item.at('type'));
    checkChoice(condition.status, item.at('status'), ['True', 'False', 'Unknown']);
    const before = findCondition(stored, condition.type);
    condition.lastTransitionTime ||= before?.status === condition.status ? before.lastTransitionTime : timestamp();
    if (Number.isNaN(Date.parse(condition.lastTransitionTime))) {
      item.at('lastTransitionTime').refuse('must be a time such as 2030-01-31T12:00:00Z');
    }
  }
}

const conditionsOf = (status: Message): Condition[] | undefined => (status as { conditions?: Condition[] }).conditions;

/**
 * The stored object with the conditions of the incoming one's status. The other fields are a controller's record of
 * pods, data and commands, which it acts on. They may be repeated or left out, and a change to one is refused.
 */
export function admitStatus(incoming: AnyObject, existing: AnyObject, root: Field): AnyObject {
  const kind = kindOf(existing);
  const schema = kind.schema.field.status?.message;
  if (schema === undefined) throw new BerthError('InvalidArgument', `a ${kind.name} has no status`);
  const stored = statusOf(existing) ?? create(schema);
  const given = clone(schema, statusOf(incoming) ?? create(schema));
  for (const field of schema.fields) {
    if (field.localName !== 'conditions' && isFieldSet(given, field) && differsIn(field, given, stored)) {
      root.at('status').at(field.jsonName).refuse('is written only by Berth');
    }
  }
  const conditions = conditionsOf(given);
  if (conditions === undefined) return existing;
  admitConditions(conditions, conditionsOf(stored), root.at('status.conditions'));
  const status = { ...stored, conditions };
  return equals(schema, status, stored) ? existing : ({ ...existing, status } as AnyObject);
}
