import { create, equals } from '@bufbuild/protobuf';
import {
  type OperationSpec,
  OperationSpecSchema,
  type Step,
  type StepCommand,
  StepSchema,
  type Waves,
  WavesSchema,
} from '../../../gen/berth/v1/operation_pb.ts';
import { toBinary } from '../../basics/codec/codec.ts';
import type { NodeTargets } from '../../model/operations/targets.ts';
import type { Field } from '../../model/resources/field.ts';
import {
  DEFAULT_STEP_TIMEOUT_SECONDS,
  PAYLOAD_MAX_BYTES,
  TIMEOUT_MAX_SECONDS,
} from '../../transport/commands/protocol.ts';
import { checkName, checkSelector, nameForms } from './names.ts';
import { checkChoice, checkNoNul, checkRange, checkShare, createUniqueCheck } from './values.ts';

export const RETRIES_MAX = 100;
const DEFAULT_DRAIN_TIMEOUT_SECONDS = 10 * 60;

export function checkTargets({ nodes, nodeSelector }: NodeTargets, field: Field): void {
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
  if (given.length !== 1)
    field.refuseMissing('needs exactly one of exec, script, template or handler, and not an empty one');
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
  if (step.commands.length === 0) field.at('commands').refuseMissing('needs at least one command');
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
