import type { Backup, BackupStatus } from '../../../gen/berth/v1/backup_policy_pb.ts';
import type { Transaction } from '../../../libs/transport/store/operations.ts';
import type { RunDiskStep } from '../volumes/moves/agent-steps.ts';
import type { StorageContext } from '../volumes/storage-context.ts';

/** A step that is not done has already waited on the node. This only keeps a faulty node from making a busy loop. */
export const STEP_PAUSE_MS = 100;

export interface BackupContext extends StorageContext {
  readonly runStep: RunDiskStep;
}

/** What one leader has seen of a Backup. A new leader starts without it, and so begins each bounded wait again. */
export interface BackupMemory {
  readonly uid: string;
  /** Since when something has been in its way. */
  blockedSinceMs?: number;
  /** The last sign of progress, and when it came. */
  progress?: { readonly mark: string; readonly atMs: number };
  progressStoredAtMs?: number;
}

export interface BackupState {
  readonly backup: Backup;
  readonly status: BackupStatus;
  readonly memory: BackupMemory;
  readonly context: BackupContext;
}

/** What one run of a phase calls for. A phase fails the Backup by throwing FailedPrecondition. */
export interface PhaseResult {
  readonly status?: Partial<BackupStatus>;
  /** Committed together with the status. */
  readonly writes?: Transaction;
  /** What is in its way. The Backup fails with this cause if it lasts for `limitMs`, or else --backup-give-up-after. */
  readonly blocked?: { readonly by: string; readonly limitMs?: number };
  /** The Backup is removed, in place of all that. */
  readonly removes?: boolean;
  /** Before the next run. Left out, none. */
  readonly waitMs?: number;
}

export const blockedBy = (by: string, limitMs?: number): PhaseResult => ({ blocked: { by, limitMs } });

/** How long `mark` has stayed the same. */
export function stalledForMs(memory: BackupMemory, mark: string): number {
  if (memory.progress?.mark !== mark) memory.progress = { mark, atMs: performance.now() };
  return performance.now() - memory.progress.atMs;
}

export function withWarnings(warning: string, ...added: string[]): string {
  return [warning, ...added.filter((each) => !warning.includes(each))].filter(Boolean).join('; ').slice(0, 4_096);
}
