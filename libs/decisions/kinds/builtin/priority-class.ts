import type { PriorityClass } from '../../../../gen/berth/v1/scheduling_pb.ts';
import type { Field } from '../../../model/resources/field.ts';
import { kinds } from '../../../model/resources/kinds.ts';
import { PREEMPTION_POLICIES } from '../../admission/placement.ts';
import { checkChoice } from '../../admission/values.ts';
import { defineKind } from '../definition.ts';

/** Higher values are kept for the classes whose names start with "system-". */
const USER_PRIORITY_MAX = 1_000_000_000;

function admitPriorityClass(object: PriorityClass, root: Field): void {
  object.preemptionPolicy ||= 'PreemptLowerPriority';
  checkChoice(object.preemptionPolicy, root.at('preemptionPolicy'), PREEMPTION_POLICIES);
  if (object.value > USER_PRIORITY_MAX && !object.metadata?.name.startsWith('system-')) {
    root.at('value').refuse(`must be at most ${USER_PRIORITY_MAX}`);
  }
}

export const priorityClassDefinition = defineKind(kinds.PriorityClass, {
  admit: admitPriorityClass,
  immutable: ['value', 'preemptionPolicy'],
  columns: {
    VALUE: ({ value }) => value,
    'GLOBAL-DEFAULT': ({ globalDefault }) => String(globalDefault),
    PREEMPTION: ({ preemptionPolicy }) => preemptionPolicy,
  },
});
