import { COMMAND_SENT } from '../../../model/operations/describe.ts';
import { formatAge, HIDDEN, referenceTo } from '../../../model/resources/cells.ts';
import { kinds } from '../../../model/resources/kinds.ts';
import { defineKind, TENANTS_READ } from '../definition.ts';

export const eventDefinition = defineKind(kinds.Event, {
  roles: TENANTS_READ,
  redact(event, mayGet) {
    if (event.reason !== COMMAND_SENT || mayGet('operations/log')) return event;
    return { ...event, message: `${event.message.split(': ')[0]}: ${HIDDEN}` };
  },
  columns: {
    'LAST SEEN': ({ lastTimestamp, count }) => `${formatAge(lastTimestamp)}${count > 1 ? ` (x${count})` : ''}`,
    TYPE: ({ type }) => type,
    REASON: ({ reason }) => reason,
    OBJECT: ({ involvedObject }) => involvedObject && referenceTo(involvedObject.kind, involvedObject.name),
    MESSAGE: ({ message }) => message,
  },
  wideColumns: { FROM: ({ reportingComponent }) => reportingComponent },
});
