import type { NodeResult } from '../../gen/berth/v1/operation_pb.ts';
import { createDeferred, createScope, sleep } from '../../libs/basics/async/wait.ts';
import { BerthError, hasCode, invalid } from '../../libs/basics/errors/berth-error.ts';
import { printable } from '../../libs/basics/text/wording.ts';
import { compareNodeNames } from '../../libs/model/operations/targets.ts';
import { followOperation, type OperationState } from '../../libs/transport/commands/follow.ts';
import { hasEnded, isFinished, statusOf } from '../../libs/transport/commands/phases.ts';
import { write } from '../output/write.ts';
import { safeText } from './report.ts';
import type { OperationClient } from './watch.ts';

const POLL_MS = 250;

export interface OperationLogOptions {
  readonly node?: string;
  readonly step?: string;
  readonly follow?: boolean;
  readonly offset?: number;
}

/** Writes raw bytes to a file or a pipe, and escapes control characters for a terminal. */
function createWriter(): (bytes: Uint8Array) => Promise<void> {
  const decoder = new TextDecoder();
  const { stdout } = process;
  return (bytes) => write(stdout, stdout.isTTY ? safeText(decoder.decode(bytes, { stream: true })) : bytes);
}

/** The results that have a log and match the options, in the order of the steps. */
function chooseLogs({ operation, results }: OperationState, { node, step }: OperationLogOptions): NodeResult[] {
  const hasLog = ({ attempt, phase, startTime }: NodeResult): boolean =>
    attempt > 1 || (startTime !== '' && phase !== 'Draining');
  const chosen = results
    .filter(
      (result) => hasLog(result) && result.node === (node ?? result.node) && result.step === (step ?? result.step),
    )
    .sort((left, right) => compareNodeNames(left.node, right.node));
  return statusOf(operation).steps.flatMap(({ name }) => chosen.filter((result) => result.step === name));
}

async function checkChoice(
  operations: OperationClient,
  state: OperationState,
  { node, step }: OperationLogOptions,
): Promise<void> {
  const operation = state.operation.metadata?.name;
  const steps = state.operation.spec?.steps.map(({ name }) => name) ?? [];
  if (step !== undefined && !steps.includes(step))
    invalid(`${operation} has no step ${JSON.stringify(step)}; it has ${steps.join(', ')}`);
  // Fails if there is no such node.
  if (node !== undefined && !state.results.some((result) => result.node === node))
    await operations.readStepLog({ operation, step: steps[0], node, length: 1 });
}

export async function printLogs(
  operations: OperationClient,
  operation: string,
  options: OperationLogOptions,
): Promise<void> {
  const scope = createScope();
  const firstState = createDeferred<OperationState>();
  let state: OperationState | undefined;
  let watchError: unknown;
  function onProgress(latest: OperationState): void {
    state = latest;
    firstState.resolve(latest);
  }
  function onInterruption(error: unknown): void {
    if (state === undefined) throw error;
  }
  followOperation(operations, { name: operation }, { signal: scope.signal, onProgress, onInterruption }).catch(
    (error) => {
      watchError = error;
      firstState.reject(error);
    },
  );

  const print = createWriter();
  const offsets = new Map<string, bigint>();
  /** The attempt up to whose end each log has been printed. */
  const complete = new Map<string, number>();
  const unread: string[] = [];
  let lastHeading = '';
  let found = false;

  async function printNew({ step, node }: NodeResult, logKey: string, heading: boolean): Promise<void> {
    for (let offset = offsets.get(logKey) ?? BigInt(options.offset ?? 0); ; ) {
      const { content, size, storedTail } = await operations.readStepLog({ operation, step, node, offset });
      found ||= size > 0n;
      if (storedTail && offset > 0n) throw new BerthError('NotFound', `${node} cannot supply the rest of the log`);
      if (storedTail)
        console.error(`warning: ${node} cannot supply the log; this is the end of it, stored when it failed`);
      if (heading && content.length > 0 && lastHeading !== logKey) {
        await print(Buffer.from(`${lastHeading ? '\n' : ''}==> ${node}, step ${step}\n`));
        lastHeading = logKey;
      }
      await print(content);
      offset += BigInt(content.length);
      offsets.set(logKey, offset);
      if (offset >= size || content.length === 0) return;
    }
  }

  try {
    const first = await firstState.promise;
    await checkChoice(operations, first, options);
    const oneStep = options.step !== undefined || first.operation.spec?.steps.length === 1;
    const heading = options.node === undefined || !oneStep;
    if (heading && options.offset) invalid('an offset is into one log; name its --node and --step');
    for (let last = false; !last; await sleep(last ? 0 : POLL_MS)) {
      if (watchError) throw watchError;
      const now = state ?? first;
      last = !options.follow || isFinished(now.operation);
      for (const result of chooseLogs(now, options)) {
        const logKey = `${result.step}/${result.node}`;
        if (complete.get(logKey) === result.attempt) continue;
        try {
          await printNew(result, logKey, heading);
          if (hasEnded(result)) complete.set(logKey, result.attempt);
        } catch (error) {
          if (!hasCode(error, 'NotFound', 'DeadlineExceeded', 'Unavailable', 'FailedPrecondition')) throw error;
          if (last) unread.push(printable(error.message));
        }
      }
    }
  } finally {
    scope.abort();
  }
  if (unread.length > 0) throw new BerthError('Unavailable', [...new Set(unread)].join('\nerror: '));
  if (!found) console.error('no log: nothing that was asked for has run, or its log is no longer kept');
}
