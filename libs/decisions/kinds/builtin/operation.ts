import { clone } from '@bufbuild/protobuf';
import type { Operation, OperationSpec } from '../../../../gen/berth/v1/operation_pb.ts';
import { runHealth } from '../../../model/health/run-health.ts';
import { commandsOf } from '../../../model/operations/describe.ts';
import { namesTargets } from '../../../model/operations/targets.ts';
import { HIDDEN } from '../../../model/resources/cells.ts';
import type { Field } from '../../../model/resources/field.ts';
import { kinds } from '../../../model/resources/kinds.ts';
import { firstStatus, hasStarted } from '../../../transport/commands/phases.ts';
import {
  DEFAULT_OPERATION_TIMEOUT_SECONDS,
  DEFAULT_STEP_TIMEOUT_SECONDS,
  TIMEOUT_MAX_SECONDS,
} from '../../../transport/commands/protocol.ts';
import { checkOptionalName, nameForms } from '../../admission/names.ts';
import { admitStep, checkPayload, checkTargets, isSameWork, RETRIES_MAX } from '../../admission/operation.ts';
import { checkChoice, checkRange, createUniqueCheck } from '../../admission/values.ts';
import { defineKind } from '../definition.ts';

const STEPS_MAX = 50;
const DEFAULT_BACKOFF_LIMIT = 3;
const RUNS_ONCE = 'cannot be changed, since an operation runs once; give the new one another name';

function admitOperation(spec: OperationSpec, field: Field, existing: Operation | undefined): void {
  spec.timeoutSeconds ||= DEFAULT_OPERATION_TIMEOUT_SECONDS;
  spec.retryPolicy ||= spec.steps.some(({ action }) => action === 'Uninstall') ? 'Restart' : 'Resume';
  spec.backoffLimit ??= spec.retryPolicy === 'Never' ? 0 : DEFAULT_BACKOFF_LIMIT;
  checkTargets(spec, field);
  checkRange(spec.timeoutSeconds, field.at('timeoutSeconds'), 1, TIMEOUT_MAX_SECONDS);
  checkChoice(spec.retryPolicy, field.at('retryPolicy'), ['Resume', 'Restart', 'Never']);
  checkRange(spec.backoffLimit, field.at('backoffLimit'), 0, RETRIES_MAX);
  if (spec.retryPolicy === 'Never' && spec.backoffLimit > 0)
    field.at('backoffLimit').refuse('must be 0 when retryPolicy is Never');
  checkRange(spec.ttlSecondsAfterFinished, field.at('ttlSecondsAfterFinished'), 0);
  checkOptionalName(spec.queue, field.at('queue'), nameForms.subdomain);
  checkPayload(Buffer.byteLength(spec.input), field.at('input'));
  if (spec.steps.length === 0 || spec.steps.length > STEPS_MAX) {
    field.at('steps').refuseMissing(`needs from 1 to ${STEPS_MAX} steps, but has ${spec.steps.length}`);
    return;
  }

  const hasTargets = [spec, ...spec.steps].some(namesTargets);
  if (!hasTargets) field.refuseMissing('needs nodes or nodeSelector; "nodeSelector: {}" selects every node');
  const checkUnique = createUniqueCheck();
  for (const [index, step] of spec.steps.entries()) {
    const item = field.at('steps').item(index);
    step.name ||= `step-${index + 1}`;
    admitStep(step, item);
    checkUnique(step.name, item.at('name'));
    if (hasTargets && !namesTargets(step) && !namesTargets(spec)) item.warn('has no nodes, so it is skipped');
    if (step.timeoutSeconds > Math.max(spec.timeoutSeconds, DEFAULT_STEP_TIMEOUT_SECONDS))
      item.at('timeoutSeconds').warn(`is cut short by the operation's timeoutSeconds, ${spec.timeoutSeconds}`);
  }
  if (existing?.spec && !isSameWork(spec, existing.spec)) field.refuse(RUNS_ONCE);
}

const hideValues = (map: Record<string, string>): Record<string, string> =>
  Object.fromEntries(Object.keys(map).map((key) => [key, HIDDEN]));

/** A command runs on a node with the agent's rights, so what it is given may be any secret. */
function withoutCommands(stored: Operation): Operation {
  const operation = clone(kinds.Operation.schema, stored);
  const { metadata, spec } = operation;
  // An annotation can hold a copy of the whole manifest, as kubectl's last-applied one does.
  if (metadata) metadata.annotations = hideValues(metadata.annotations);
  if (spec?.input) spec.input = HIDDEN;
  for (const command of (spec?.steps ?? []).flatMap(commandsOf)) {
    if (command.exec.length > 0) command.exec = [HIDDEN];
    if (command.script) command.script = HIDDEN;
    for (const call of [command.template, command.handler]) if (call) call.data = hideValues(call.data);
  }
  return operation;
}

export const operationDefinition = defineKind(kinds.Operation, {
  admitSpec: admitOperation,
  initialStatus: firstStatus,
  redact: (operation, mayGet) => (mayGet('operations/log') ? operation : withoutCommands(operation)),
  health: runHealth,
  columns: {
    STATUS: ({ status }) => status?.phase,
    STEP: ({ spec, status }) => `${(status?.steps ?? []).findLastIndex(hasStarted) + 1}/${spec?.steps.length}`,
    NODES: ({ status }) => {
      const step = status?.steps.findLast(hasStarted);
      return step && `${step.succeeded}/${step.nodes}`;
    },
    SENDER: ({ status }) => status?.sender,
  },
  wideColumns: { RETRIES: ({ status }) => status?.round, MESSAGE: ({ status }) => status?.message },
  columnsShowHealth: true,
});
