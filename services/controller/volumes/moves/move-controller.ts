import { create, equals } from '@bufbuild/protobuf';
import { type VolumeMove, VolumeMoveSchema, VolumeMoveStatusSchema } from '../../../../gen/berth/v1/volume_move_pb.ts';
import { createLimiter } from '../../../../libs/basics/async/limiter.ts';
import { sleep } from '../../../../libs/basics/async/wait.ts';
import { getOrAdd } from '../../../../libs/basics/collections/maps.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { metaOf, timestamp } from '../../../../libs/model/resources/metadata.ts';
import { putObject, removeObject } from '../../../../libs/model/resources/object-operations.ts';
import { DRAIN_ANNOTATION, hasSwitched, isMoveOver } from '../../../../libs/model/volumes/moves.ts';
import type { Term } from '../../../../libs/transport/manager/term.ts';
import type { Transaction } from '../../../../libs/transport/store/operations.ts';
import type { Disruptions } from '../../disruption/disruptions.ts';
import { startKeyQueue } from '../../reconcile/key-queue.ts';
import type { StorageContext } from '../storage-context.ts';
import { createDiskStepRunner } from './agent-steps.ts';
import { afterFailure, afterSuccess } from './failures.ts';
import type { MoveContext, MoveMemory, MoveState, PhaseResult } from './move-state.ts';
import { PHASES } from './phases.ts';

const NAME = 'volumemoves';
const WORKERS = 256;
const KEPT_MS = 7 * 86_400_000;
const NOT_BEGUN = create(VolumeMoveStatusSchema, { phase: 'Pending' });

function isCancelled({ move, status, context }: MoveState): boolean {
  const drained = metaOf(move).annotations[DRAIN_ANNOTATION];
  const isDrainOver = drained !== undefined && !context.informer(kinds.Node).items.get(drained)?.spec?.unschedulable;
  return (move.spec?.cancel || isDrainOver) && !hasSwitched(move) && status.phase !== 'Undoing';
}

async function runPhase(state: MoveState): Promise<PhaseResult> {
  const { status } = state;
  if (isCancelled(state)) return { status: { phase: status.phase === 'Pending' ? 'Cancelled' : 'Undoing' } };
  const phase = PHASES.get(status.phase);
  if (phase === undefined) return { status: { message: 'a newer controller began this move' }, waitMs: KEPT_MS };
  try {
    const result = await phase(state);
    afterSuccess(state, result);
    return result;
  } catch (error) {
    return afterFailure(state, error);
  }
}

function newMemory(move: VolumeMove): MoveMemory {
  const isInherited = Boolean(move.status?.sentBytes);
  return { uid: metaOf(move).uid, isInherited, finished: new Map(), sentBytes: new Map(), passesMs: [] };
}

function withStatus({ move, status: before }: MoveState, change: PhaseResult['status']): VolumeMove {
  const next = { ...move, status: { ...before, message: '', ...change } };
  if (isMoveOver(next)) next.status.completionTime = timestamp();
  return next;
}

/** Drives each VolumeMove through its phases (see phases.ts). Returns the context that a drain shares with them. */
export function startMoveController(term: Term, storage: StorageContext, disruptions: Disruptions): MoveContext {
  const moves = storage.informer(kinds.VolumeMove);
  const moveLog = term.log.child({ controller: NAME });
  const context: MoveContext = { ...storage, disruptions, moveLog, runStep: createDiskStepRunner(term) };
  const memories = new Map<string, MoveMemory>();
  const oneAtATime = createLimiter(1);

  /**
   * Runs the move's phase once and commits the result. Resolves to how long to wait before the next run. Every
   * transaction rewrites the move, so a cancellation and the switch cannot both be applied.
   */
  async function advance(move: VolumeMove): Promise<number> {
    const memory = getOrAdd(memories, metaOf(move).name, () => newMemory(move));
    const state = { move, memory, context, status: move.status ?? NOT_BEGUN };
    const { status, writes = [], evicts, clearsCancel, waitMs = 0 } = await runPhase(state);
    const next = withStatus(state, status);
    if (clearsCancel && next.spec) next.spec = { ...next.spec, cancel: false };
    const isSame = writes.length === 0 && equals(VolumeMoveSchema, next, move);
    const transaction: Transaction = isSame ? [] : [putObject(next), ...writes];
    const refusal = evicts && (await disruptions.evictTogether(evicts, transaction));
    if (refusal) {
      const held = { ...status, phase: state.status.phase, stoppedPods: 0, message: `waiting: ${refusal}` };
      await context.commit([[putObject(withStatus(state, held))]]);
      await sleep(context.settings.volumeRetry, term.signal);
    } else if ((evicts || (await context.commit([transaction]))) && isMoveOver(next)) {
      const { phase, failure, source, destination } = next.status ?? state.status;
      const message = failure || `${move.spec?.volumeName} from ${source} to ${destination}`;
      context.record(move, { type: failure ? 'Warning' : 'Normal', reason: phase, message });
    }
    return waitMs;
  }

  async function handle(name: string): Promise<void> {
    const move = moves.items.get(name);
    // A move that is deleted, over or replaced by another of its name is forgotten.
    if (!move || isMoveOver(move) || memories.get(name)?.uid !== metaOf(move).uid) memories.delete(name);
    if (move === undefined) return;
    if (isMoveOver(move)) {
      const leftMs = Date.parse(move.status?.completionTime ?? '') + KEPT_MS - Date.now();
      return leftMs > 0 ? queue.addAfter(name, leftMs) : void (await context.commit([[removeObject(move)]]));
    }
    // Destinations are chosen one at a time, so that two replicas never pick the same rack.
    queue.addAfter(name, await (move.status?.source ? advance(move) : oneAtATime(() => advance(move))));
  }

  const queue = startKeyQueue(term, moves, { name: NAME, workers: WORKERS, onlySpecChanges: true, handle });
  return context;
}
