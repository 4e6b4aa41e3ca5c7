import { create } from '@bufbuild/protobuf';
import { type Backup, BackupStatusSchema } from '../../../gen/berth/v1/backup_policy_pb.ts';
import { createLimiter } from '../../../libs/basics/async/limiter.ts';
import { sameMessage } from '../../../libs/basics/codec/same.ts';
import { getOrAdd } from '../../../libs/basics/collections/maps.ts';
import { BerthError, hasCode, messageOf } from '../../../libs/basics/errors/berth-error.ts';
import { catchUpAll, createStorageCaches } from '../../../libs/decisions/placement/disks/storage-caches.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { keyOf, metaOf } from '../../../libs/model/resources/metadata.ts';
import { putObject, removeObject } from '../../../libs/model/resources/object-operations.ts';
import { isBackupOver } from '../../../libs/model/volumes/backup-runs.ts';
import { subjects } from '../../../libs/transport/bus/subjects.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';
import { startKeyQueue } from '../reconcile/key-queue.ts';
import { createDiskStepRunner, StepFailure } from '../volumes/moves/agent-steps.ts';
import type { StorageContext } from '../volumes/storage-context.ts';
import { concludeBackup, eventFor, othersInSeries } from './aftermath.ts';
import {
  type BackupContext,
  type BackupMemory,
  type BackupState,
  blockedBy,
  type PhaseResult,
} from './backup-state.ts';
import { begin } from './begin.ts';
import { send, stopSending, takeSnapshots } from './phases.ts';
import { policyKeyOf } from './records.ts';
import { startSnapshotCleanup } from './snapshots.ts';
import { createTurns } from './turns.ts';

const WORKERS = 256;
const NOT_BEGUN = create(BackupStatusSchema, { phase: 'Pending' });

async function fail(state: BackupState, cause: string): Promise<PhaseResult> {
  await stopSending(state);
  return { status: { phase: 'Failed', message: cause.slice(0, 4_096) } };
}

/** A node's own answer is final. One that could not be asked, or has not yet got the state, is asked again. */
function isFinal(error: unknown): boolean {
  return error instanceof StepFailure
    ? error.code !== 'Aborted'
    : hasCode(error, 'FailedPrecondition', 'Unimplemented');
}

/** Waits for what blocks the Backup, or fails it once that has lasted too long. */
function boundWait(state: BackupState, result: PhaseResult): PhaseResult | Promise<PhaseResult> {
  const { memory, context } = state;
  memory.blockedSinceMs = result.blocked && (memory.blockedSinceMs ?? performance.now());
  if (result.blocked === undefined) return result;
  const { by, limitMs = Infinity } = result.blocked;
  const { backupGiveUpAfter, volumeRetry } = context.settings;
  const leftMs = (memory.blockedSinceMs ?? 0) + Math.min(limitMs, backupGiveUpAfter) - performance.now();
  return leftMs > 0
    ? { status: { message: `waiting: ${by}` }, waitMs: Math.min(leftMs, volumeRetry) }
    : fail(state, by);
}

/** So api follows no Backups itself, and another replica takes over from one that has ended. */
function remindApi({ backup, status, context }: BackupState): PhaseResult {
  context.bus.publish(subjects.controlPlaneBackups, Buffer.from(keyOf(metaOf(backup))));
  return { status, waitMs: context.settings.volumeRetry };
}

/** Drives each Backup of claims through its phases. api carries out those of the control plane. */
export function startBackupController(term: Term, storage: StorageContext): void {
  const context: BackupContext = { ...storage, runStep: createDiskStepRunner(term) };
  const backups = context.informer(kinds.Backup);
  const memories = new Map<string, BackupMemory>();
  const oneAtATime = createLimiter(1);

  async function runPhase(state: BackupState): Promise<PhaseResult> {
    const { backup, status } = state;
    if (isBackupOver(backup)) return concludeBackup(state);
    const { deletionTimestamp } = metaOf(backup);
    if (backup.spec?.controlPlane) return deletionTimestamp ? { removes: true } : remindApi(state);
    if (deletionTimestamp) return fail(state, 'it was deleted');
    try {
      if (status.phase === 'Pending') return await boundWait(state, begin(state, takeTurn));
      return await boundWait(state, await (status.phase === 'Sending' ? send(state) : takeSnapshots(state)));
    } catch (error) {
      if (term.signal.aborted) throw error;
      return isFinal(error) ? fail(state, messageOf(error)) : boundWait(state, blockedBy(messageOf(error)));
    }
  }

  function announce(before: Backup, backup: Backup): void {
    const { recorded, warning = '' } = backup.status ?? {};
    if (!recorded || (before.status?.recorded && before.status.warning === warning)) return;
    const event = before.status?.recorded
      ? ({ type: 'Warning', reason: 'HookFailed', message: warning } as const)
      : eventFor(backup);
    context.record(backup, event);
    const policy = context.informer(kinds.BackupPolicy).items.get(policyKeyOf(backup));
    if (policy && event.type === 'Warning') context.record(policy, event);
  }

  /** Runs the Backup's phase once, and commits the result. */
  async function advance(backup: Backup): Promise<void> {
    const { uid } = metaOf(backup);
    const key = keyOf(metaOf(backup));
    const status = backup.status ?? NOT_BEGUN;
    const memory = getOrAdd(memories, key, () => ({ uid }));
    const { status: change, writes = [], removes, waitMs = 0 } = await runPhase({ backup, status, memory, context });
    const next = { ...backup, status: { ...status, message: '', ...change } };
    const update = sameMessage(next.status, status) ? [] : [putObject(next)];
    if (!(await context.commit([removes ? [removeObject(backup)] : [...update, ...writes]]))) {
      throw new BerthError('Aborted', `Backup ${key} or its volumes changed meanwhile`);
    }
    if (removes) return;
    announce(backup, next);
    if (next.status.recorded && update.length > 0) for (const other of othersInSeries(next, context)) queue.add(other);
    if (waitMs !== Infinity) queue.addAfter(key, waitMs);
  }

  async function handle(key: string): Promise<void> {
    // A Backup may be applied together with its claim and its Secret, whose feeds can lag behind its own.
    if (backups.items.has(key) && !backups.items.get(key)?.status && !memories.has(key)) {
      await Promise.all([catchUpAll(createStorageCaches(context)), context.informer(kinds.Secret).catchUp()]);
    }
    const backup = backups.items.get(key);
    if (memories.get(key)?.uid !== backup?.metadata?.uid) memories.delete(key);
    if (backup === undefined) return;
    // Backups begin one at a time, so that each sees the turns that the one before it took.
    await ((backup.status ?? NOT_BEGUN).phase === 'Pending' ? oneAtATime(() => advance(backup)) : advance(backup));
  }

  const queue = startKeyQueue(term, backups, {
    name: kinds.Backup.collection,
    workers: WORKERS,
    onlySpecChanges: true,
    handle,
  });
  const takeTurn = createTurns(context, queue.add, term.signal);
  startSnapshotCleanup(term, context, queue.add);
  backups.onChange((key, next, previous) => {
    const isNewlyDeleted = next?.metadata?.deletionTimestamp !== previous?.metadata?.deletionTimestamp;
    if (isNewlyDeleted || next?.spec?.controlPlane) queue.add(key);
  }, term.signal);
  context.informer(kinds.Secret).onChange((_key, next) => {
    const { namespace, ownerReferences } = metaOf(next ?? {});
    for (const { kind, name } of ownerReferences) if (kind === kinds.Backup.name) queue.add(`${namespace}/${name}`);
  }, term.signal);
}
