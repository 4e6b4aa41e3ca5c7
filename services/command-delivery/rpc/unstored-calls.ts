import { randomUUID } from 'node:crypto';
import { create } from '@bufbuild/protobuf';
import { type NodeResult, type Operation, type Step, StepSchema } from '../../../gen/berth/v1/operation_pb.ts';
import type { Origin } from '../../../gen/berth/v1/operation_service_pb.ts';
import { createScope } from '../../../libs/basics/async/wait.ts';
import { admitStep, checkPayload } from '../../../libs/decisions/admission/operation.ts';
import { requireFence } from '../../../libs/model/operations/amend.ts';
import { COMMAND_SENT, describeStep } from '../../../libs/model/operations/describe.ts';
import { namesTargets, resolveTargets } from '../../../libs/model/operations/targets.ts';
import { Field } from '../../../libs/model/resources/field.ts';
import { describeCounts, statusOf } from '../../../libs/transport/commands/phases.ts';
import { isUuid } from '../../../libs/transport/commands/protocol.ts';
import type { DeliveryContext } from '../context.ts';
import { runOperation } from '../operations/operation-run.ts';
import { specOf, targetsOf } from '../operations/rounds.ts';
import { cancellation } from '../steps/endings.ts';
import { runStep } from '../steps/step-run.ts';
import { waitingRecord } from '../store/records.ts';
import { createInMemoryWriter } from '../store/result-writer.ts';
import type { StatusWriter } from '../store/status-writer.ts';
import { admitted, throwIfRefused } from './stored-calls.ts';

/** A dry run does not wait for nodes to come back. */
const DRY_RUN_EXPIRY_SECONDS = 3;

interface StepRequest {
  readonly id: string;
  readonly step?: Step;
  readonly input?: Uint8Array;
  readonly dryRun?: boolean;
  readonly origin?: Origin;
}

/** Calls whose work is not stored, and is cancelled when the caller goes away. */
export interface UnstoredCalls {
  runStep(request: StepRequest, caller: AbortSignal): Promise<NodeResult[]>;
  dryRun(draft: Operation | undefined, caller: AbortSignal): Promise<{ operation: Operation; results: NodeResult[] }>;
}

function stopWhenGone(caller: AbortSignal): AbortController {
  const stop = createScope();
  const onGone = (): void => stop.abort(cancellation('its caller has gone'));
  if (caller.aborted) onGone();
  else caller.addEventListener('abort', onGone);
  return stop;
}

function dryRunOf(step: Step): Step {
  const expirySeconds = Math.min(step.expirySeconds, DRY_RUN_EXPIRY_SECONDS);
  return { ...step, expirySeconds, waves: undefined, drain: undefined };
}

function checkStepRequest({ id, input }: StepRequest, step: Step): void {
  const root = new Field();
  admitStep(step, root.at('step'));
  checkPayload(input?.length ?? 0, root.at('input'));
  if (id !== '' && !isUuid(id)) root.at('id').refuse('must be a UUID in lower case');
  if (!namesTargets(step)) root.at('step').refuse('needs nodes or nodeSelector');
  if (step.waves) root.at('step').refuse('has waves or a drain, which need a stored operation');
  throwIfRefused(root.problems);
}

export function createUnstoredCalls(delivery: DeliveryContext): UnstoredCalls {
  const { term, store, nodes } = delivery;
  const underWay = new Map<string, Promise<NodeResult[]>>();

  async function deliver(uid: string, request: StepRequest, step: Step, caller: AbortSignal): Promise<NodeResult[]> {
    const { input = new Uint8Array(), dryRun = false, origin } = request;
    await Promise.all([nodes.catchUp(), requireFence(store, origin?.fence)]);
    const targets = resolveTargets(step, nodes.items);
    if (!dryRun) {
      const [first = ''] = targets;
      const where = targets.length > 1 ? `${first} and ${targets.length - 1} more` : first;
      const [sender, commands] = [origin?.sender, describeStep(step)];
      term.log.info({ id: uid, sender, nodes: where, commands }, 'unstored step sent');
      const about = { kind: 'Node', namespace: '', name: first, uid: nodes.items.get(first)?.metadata?.uid ?? '' };
      const message = `${sender} sent to ${where}: ${commands}`;
      delivery.record({ about, type: 'Normal', reason: COMMAND_SENT, message, isConfidential: true });
    }
    const ended = await runStep(delivery, {
      uid,
      operationName: '',
      step: dryRun ? dryRunOf(step) : step,
      records: targets.map((node) => waitingRecord({ step: step.name, node, attempt: 1 }, {})),
      round: 0,
      input,
      dryRun,
      keepLog: false,
      startedAtMs: performance.now(),
      resultWriter: createInMemoryWriter(delivery),
      signal: stopWhenGone(caller).signal,
    });
    return ended.map(({ result }) => result);
  }

  return {
    runStep(request, caller) {
      const step = request.step ?? create(StepSchema);
      step.name ||= 'step';
      checkStepRequest(request, step);
      // A dry run gets a new id. Under the caller's id, agents would journal it and then skip the real run.
      const uid = request.dryRun || request.id === '' ? randomUUID() : request.id;
      const key = `${uid}/${step.name}`;
      const results = underWay.get(key) ?? deliver(uid, request, step, caller).finally(() => underWay.delete(key));
      underWay.set(key, results);
      return results;
    },
    async dryRun(draft, caller) {
      const real = admitted(draft);
      const spec = specOf(real);
      await nodes.catchUp();
      targetsOf(spec, nodes.items);
      // Errors are ignored here, so that one offline node does not hide the later steps.
      let operation: Operation = { ...real, spec: { ...spec, ignoreErrors: true, steps: spec.steps.map(dryRunOf) } };
      const status: StatusWriter = {
        current: () => operation,
        async write(change) {
          operation = { ...operation, status: { ...statusOf(operation), ...change } };
          return true;
        },
      };
      const resultWriter = createInMemoryWriter(delivery);
      await runOperation(delivery, { status, resultWriter, stop: stopWhenGone(caller), dryRun: true });

      const ending = statusOf(operation);
      const steps = ending.steps.map((step, index) =>
        step.phase === 'Ignored' && !spec.ignoreErrors && !spec.steps[index]?.ignoreErrors
          ? { ...step, phase: 'Failed' }
          : step,
      );
      const failed = steps.find(({ phase }) => phase === 'Failed');
      const failure = failed && { phase: 'Failed', message: `step ${failed.name}: ${describeCounts(failed)}` };
      const results = [...resultWriter.latest.values()].map(({ result }) => result);
      return { operation: { ...real, status: { ...ending, steps, ...failure } }, results };
    },
  };
}
