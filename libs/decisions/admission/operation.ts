import { create, equals } from '@bufbuild/protobuf';
import {
  type Operation,
  type OperationSpec,
  OperationSpecSchema,
  type Step,
  type StepCommand,
  StepSchema,
  type Waves,
  WavesSchema,
} from '../../../gen/berth/v1/operation_pb.ts';
import { toBinary } from '../../basics/codec/codec.ts';
import { type NodeTargets, namesTargets } from '../../model/operations/targets.ts';
import type { Field } from '../../model/resources/field.ts';
import {
  DEFAULT_OPERATION_TIMEOUT_SECONDS,
  DEFAULT_STEP_TIMEOUT_SECONDS,
  PAYLOAD_MAX_BYTES,
  TIMEOUT_MAX_SECONDS,
} from '../../transport/commands/protocol.ts';
import { checkName, checkOptionalName, checkSelector, nameForms } from './names.ts';
import { checkChoice, checkNoNul, checkRange, checkShare, createUniqueCheck, isPresent } from './values.ts';

const STEPS_MAX = 50;
const RETRIES_MAX = 100;
const DEFAULT_BACKOFF_LIMIT = 3;
const DEFAULT_DRAIN_TIMEOUT_SECONDS = 10 * 60;
const RUNS_ONCE = 'cannot be changed, since an operation runs once; give the new one another name';

function checkTargets({ nodes, nodeSelector }: NodeTargets, field: Field): void {
  const checkUnique = createUniqueCheck();
  field.each('nodes', nodes, (name, item) => {
    checkName(name, item, nameForms.subdomain);
    checkUnique(name, item);
  });
  checkSelector(nodeSelector, field.at('nodeSelector'));
  if (nodes.length > 0 && nodeSelector) field.refuse('has nodes and nodeSelector, but may have only one');
}

function checkCommand({ exec, script, template, handler }: StepCommand, field: Field): void {
  const given = [exec.length > 0, script !== '', template, handler].filter(Boolean);
  if (given.length !== 1) field.refuse('needs exactly one of exec, script, template or handler, and not an empty one');
  if (exec[0] === '') field.at('exec').item(0).refuse('must name a program');
  field.each('exec', exec, checkNoNul);
  checkNoNul(script, field.at('script'));
  if (template) checkName(template.name, field.at('template.name'), nameForms.subdomain);
  if (handler) checkName(handler.name, field.at('handler.name'), nameForms.subdomain);
}

function admitWaves(waves: Waves, field: Field): void {
  waves.size ||= '1';
  waves.maxFailures ||= '0';
  checkRange(waves.canary, field.at('canary'), 0);
  if (checkShare(waves.size, field.at('size')) === 0) field.at('size').refuse('must be more than 0');
  checkShare(waves.maxFailures, field.at('maxFailures'));
}

export function admitStep(step: Step, field: Field): void {
  step.action ||= 'Install';
  step.timeoutSeconds ||= DEFAULT_STEP_TIMEOUT_SECONDS;
  step.expirySeconds ||= step.timeoutSeconds;
  checkName(step.name, field.at('name'), nameForms.label);
  checkTargets(step, field);
  checkChoice(step.action, field.at('action'), ['Install', 'Uninstall', 'Upgrade']);
  checkRange(step.timeoutSeconds, field.at('timeoutSeconds'), 1, TIMEOUT_MAX_SECONDS);
  if (step.expirySeconds !== step.timeoutSeconds)
    checkRange(step.expirySeconds, field.at('expirySeconds'), 1, TIMEOUT_MAX_SECONDS);
  checkRange(step.retries, field.at('retries'), 0, RETRIES_MAX);
  if (step.commands.length === 0) field.at('commands').refuse('needs at least one command');
  for (const list of ['before', 'commands', 'after'] as const) field.each(list, step[list], checkCommand);
  if (step.drain) {
    step.drain.timeoutSeconds ||= DEFAULT_DRAIN_TIMEOUT_SECONDS;
    checkRange(step.drain.timeoutSeconds, field.at('drain.timeoutSeconds'), 1, TIMEOUT_MAX_SECONDS);
    // Draining every node at once would leave the pods nowhere to go.
    step.waves ??= create(WavesSchema);
  }
  if (step.waves) admitWaves(step.waves, field.at('waves'));
  checkPayload(toBinary(StepSchema, { ...step, nodes: [] }).length, field);
}

export function checkPayload(bytes: number, field: Field): void {
  if (bytes > PAYLOAD_MAX_BYTES) field.refuse(`takes ${bytes} bytes; the limit is ${PAYLOAD_MAX_BYTES}`);
}

/** How long an operation is kept is no part of its work, and may change. */
export function isSameWork(left: OperationSpec, right: OperationSpec): boolean {
  return equals(OperationSpecSchema, left, { ...right, ttlSecondsAfterFinished: left.ttlSecondsAfterFinished });
}

export function admitOperation({ spec }: Operation, root: Field, existing: Operation | undefined): void {
  const field = root.at('spec');
  if (!isPresent(spec, field)) return;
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
    field.at('steps').refuse(`needs from 1 to ${STEPS_MAX} steps, but has ${spec.steps.length}`);
    return;
  }

  const hasTargets = [spec, ...spec.steps].some(namesTargets);
  if (!hasTargets) field.refuse('needs nodes or nodeSelector; "nodeSelector: {}" selects every node');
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
