// The calls that store an Operation, which then runs whether or not the caller stays.
import { create } from '@bufbuild/protobuf';
import {
  type Operation,
  OperationRetrySchema,
  OperationSchema,
  type OperationSpec,
} from '../../../gen/berth/v1/operation_pb.ts';
import type { RetryOperationRequest, SubmitOperationRequest } from '../../../gen/berth/v1/operation_service_pb.ts';
import { BerthError, invalid, refuse } from '../../../libs/basics/errors/berth-error.ts';
import { isSameWork } from '../../../libs/decisions/admission/operation.ts';
import { admit } from '../../../libs/decisions/kinds/admit.ts';
import { amendStatus, requireOperation, storedAt } from '../../../libs/model/operations/amend.ts';
import type { FieldProblem } from '../../../libs/model/resources/field.ts';
import { metaOf, newMetadata, revisionOf, timestamp } from '../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../libs/model/resources/object-operations.ts';
import { firstStatus, isFinished, statusOf } from '../../../libs/transport/commands/phases.ts';
import { CANCELLED_BY_RESTORE } from '../../../libs/transport/store/restores.ts';
import type { DeliveryContext } from '../context.ts';
import { nextRound, runsAgain, specOf, targetsOf } from '../operations/rounds.ts';
import { isOlder } from '../operations/runner.ts';
import { loadRecords } from '../store/records.ts';

const DEFAULT_TTL_SECONDS = 7 * 24 * 3600;

/** Waits for the cache to catch up only before refusing. The targets are resolved again when the operation starts. */
async function requireTargets({ nodes }: DeliveryContext, spec: OperationSpec): Promise<void> {
  try {
    targetsOf(spec, nodes.items);
  } catch {
    await nodes.catchUp();
    targetsOf(spec, nodes.items);
  }
}

export async function submitOperation(delivery: DeliveryContext, request: SubmitOperationRequest): Promise<Operation> {
  const { store, operations } = delivery;
  const operation = admitted(request.operation, request.origin?.sender);
  const { name } = metaOf(operation);
  const spec = specOf(operation);
  spec.ttlSecondsAfterFinished ??= DEFAULT_TTL_SECONDS;
  // Resubmitting an existing operation joins it, even if its nodes have gone since.
  if (!operations.items.has(name)) await requireTargets(delivery, spec);
  const [result] = await store.commit([[putObject(operation)]], request.origin?.fence);
  if (result?.revision) {
    await operations.reach(result.revision);
    return storedAt(operation, result.revision);
  }
  const existing = await requireOperation(store, name);
  if (isSameWork(spec, specOf(existing))) return existing;
  throw new BerthError('AlreadyExists', `there is already an Operation ${name}, with a different spec`);
}

function whyNoRetry(operation: Operation, all: Iterable<Operation>): string | undefined {
  const { queue, retryPolicy } = specOf(operation);
  const { phase, cancelledBy } = statusOf(operation);
  if (cancelledBy === CANCELLED_BY_RESTORE) return 'it may have run after the backup that it was restored from';
  if (!isFinished(operation)) return `it is still ${phase.toLowerCase()}`;
  if (phase === 'Succeeded') return 'it has succeeded';
  if (retryPolicy === 'Never') return 'its retryPolicy is Never';
  const newer = queue && [...all].find((other) => specOf(other).queue === queue && isOlder(operation, other));
  return newer ? `${metaOf(newer).name} has come after it in the queue ${queue}` : undefined;
}

/** Whether every node that has not succeeded at the failed step would be skipped by a plain retry. */
async function hasOnlyUnknownOutcomes({ store }: DeliveryContext, operation: Operation): Promise<boolean> {
  const status = statusOf(operation);
  const index = status.steps.findIndex(({ phase }) => phase === 'Failed' || phase === 'Cancelled');
  const step = specOf(operation).steps[index];
  if (step === undefined) return false;
  const { latest } = await loadRecords(store, metaOf(operation).uid, `${step.name}/`);
  const plain = { ...operation, status: { ...status, retry: undefined } };
  return [...latest.values()].every(({ result }) => result.phase === 'Succeeded' || !runsAgain(result, step, plain));
}

export async function retryOperation(delivery: DeliveryContext, request: RetryOperationRequest): Promise<Operation> {
  const { store, operations } = delivery;
  const { name, includeUnknown, origin } = request;
  const refuseRetry = (why: string): never => refuse(`${name} cannot be retried: ${why}`);
  const [found] = await Promise.all([requireOperation(store, name), operations.catchUp()]);
  const obstacle = whyNoRetry(found, operations.items.values());
  if (obstacle) refuseRetry(obstacle);
  if (!includeUnknown && (await hasOnlyUnknownOutcomes(delivery, found))) {
    const why = 'the step may already have done its work on every node that is left';
    refuseRetry(`${why}; check them, then use --include-unknown`);
  }
  const retry = create(OperationRetrySchema, { sender: origin?.sender, time: timestamp(), includeUnknown });
  const retried = await amendStatus(store, { name, fence: origin?.fence }, (operation) => {
    const same = metaOf(operation).uid === metaOf(found).uid && statusOf(operation).round === statusOf(found).round;
    if (!same) refuseRetry('someone else has just retried or replaced it');
    return { ...nextRound(operation), phase: 'Pending', message: '', retry };
  });
  await operations.reach(revisionOf(retried));
  return retried;
}

export function throwIfRefused(problems: readonly FieldProblem[]): void {
  const refusals = problems.filter(({ warning }) => !warning).map(({ field, message }) => `${field}: ${message}`);
  if (refusals.length > 0) invalid(refusals.join('\n'));
}

/** Applies defaults to a request's operation, validates it, and returns it as it would first be stored. */
export function admitted(draft: Operation = create(OperationSchema), sender = ''): Operation {
  throwIfRefused(admit(draft, undefined).problems);
  const { name, labels, annotations, ownerReferences } = metaOf(draft);
  const metadata = newMetadata({ name, labels, annotations, ownerReferences });
  return { ...draft, metadata, status: firstStatus(sender) };
}
