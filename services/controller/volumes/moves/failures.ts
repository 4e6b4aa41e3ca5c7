import { backoffMs } from '../../../../libs/basics/async/wait.ts';
import { messageOf } from '../../../../libs/basics/errors/berth-error.ts';
import { codeOf } from '../../../../libs/basics/errors/failure.ts';
import { metaOf } from '../../../../libs/model/resources/metadata.ts';
import { enter, isNodeSilent, type MoveState, type PhaseResult } from './move-state.ts';

const RETRY = { firstMs: 250, maxMs: 4_000 };
const TRIES_MIN = 3;
const UNDOABLE = ['Reserving', 'Copying', 'Stopping', 'Verifying'];

/** True if giving up would gain nothing: a silent source can run no pod, and a copy can wait for its destination. */
function isWorthWaiting(state: MoveState): boolean {
  const { source, destination, phase } = state.status;
  return isNodeSilent(state, source) || (phase === 'Copying' && isNodeSilent(state, destination));
}

/** Logs a phase's failure and retries. One that is permanent or has lasted undoes the move, if it still can. */
export function afterFailure(state: MoveState, err: unknown): PhaseResult {
  const { move, status, memory, context } = state;
  const [code, message] = [codeOf(err), messageOf(err)];
  const isTransient = code === 'Unavailable' || code === 'Aborted';
  const failing = memory.failing ?? { sinceMs: performance.now(), count: 0, isTransient };
  failing.count++;
  failing.isTransient &&= isTransient;
  memory.failing = isWorthWaiting(state) ? { ...failing, sinceMs: performance.now() } : failing;
  if (message !== status.message) {
    const fields = { err, move: metaOf(move).name, phase: status.phase };
    context.moveLog[code === 'Internal' ? 'error' : 'warn'](fields, 'step of a move failed');
  }
  if (failing.count === (isTransient ? TRIES_MIN : 1)) {
    context.record(move, { type: 'Warning', reason: 'StepFailed', message });
  }
  const hasLasted = performance.now() - memory.failing.sinceMs > context.settings.moveGiveUpAfter;
  const isHopeless = code === 'Unimplemented' || (hasLasted && failing.count >= TRIES_MIN);
  if (isHopeless && UNDOABLE.includes(status.phase)) return enter('Undoing', { failure: message });
  // Outside Copying the pods may be stopped, so a back-off would lengthen their downtime.
  const isUrgent = status.phase !== 'Copying' && isTransient;
  return { status: { message }, waitMs: isUrgent ? RETRY.firstMs : backoffMs(failing.count, RETRY) };
}

/** Forgets a lost connection once the copy goes on, but a failing disk only once a whole pass succeeds. */
export function afterSuccess({ status: before, memory }: MoveState, { status: after = {} }: PhaseResult): void {
  const hasAdvanced = (after.phase ?? before.phase) !== before.phase || (after.passes ?? 0) > before.passes;
  const isMoving = before.phase !== 'Copying' || Boolean(after.checkedBytes);
  if (hasAdvanced || (memory.failing?.isTransient && isMoving)) memory.failing = undefined;
}
