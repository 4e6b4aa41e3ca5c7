// Snapshotting and Sending. Each run reads from the stored status how far the Backup has come, and does the next thing:
//
//   no snapshot is named    run the before-hook, then make the snapshots
//   no `dataTime`           wait for the snapshots
//   `hookedPods` remain     run the after-hook
//   a claim has no id       have the node send it

import { create } from '@bufbuild/protobuf';
import type { BackedUpClaim } from '../../../gen/berth/v1/backup_policy_pb.ts';
import { ObjectReferenceSchema } from '../../../gen/berth/v1/meta_pb.ts';
import { refuse } from '../../../libs/basics/errors/berth-error.ts';
import { formatDuration } from '../../../libs/basics/text/duration.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { metaOf } from '../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../libs/model/resources/object-operations.ts';
import { claimNamespaceOf } from '../../../libs/model/volumes/backup-runs.ts';
import { DISK_STEPS } from '../../../libs/model/volumes/disk-steps.ts';
import {
  type BackupState,
  blockedBy,
  type PhaseResult,
  STEP_PAUSE_MS,
  stalledForMs,
  withWarnings,
} from './backup-state.ts';
import { type HooksProgress, runHooks } from './hooks.ts';
import { newSnapshot, snapshotOf } from './snapshots.ts';

/** The before-hook may have paused its pod, so a snapshot that is refused is not waited for as long as usual. */
const PAUSED_LIMIT_MS = 15_000;
const STALL_MAX_MS = 3_600_000;
/** restic reports no progress while it removes old backups. */
const RETENTION_MAX_MS = 12 * 3_600_000;
const PROGRESS_PERIOD_MS = 5_000;

function awaitHooks({ unreachable, running }: HooksProgress): PhaseResult {
  return unreachable ? blockedBy(unreachable) : { status: { message: running }, waitMs: STEP_PAUSE_MS };
}

async function makeSnapshots(state: BackupState): Promise<PhaseResult> {
  const { backup, status, context } = state;
  const hooks = await runHooks(state, 'before');
  if (hooks.failure) refuse(hooks.failure);
  if (hooks.remaining.length > 0) return awaitHooks(hooks);
  const namespace = claimNamespaceOf(backup);
  if (context.informer(kinds.Namespace).items.get(namespace)?.metadata?.deletionTimestamp !== '') {
    refuse(`namespace ${namespace} is being deleted`);
  }
  const made = status.claims.map((entry, index) => ({ entry, snapshot: newSnapshot(backup, entry.claim, index) }));
  const claims = made.map(({ entry, snapshot }): BackedUpClaim => {
    const { name, uid } = metaOf(snapshot);
    const volumeSnapshot = create(ObjectReferenceSchema, { kind: kinds.VolumeSnapshot.name, namespace, name, uid });
    return { ...entry, volumeSnapshot };
  });
  return { status: { claims, warning: hooks.warning }, writes: made.map(({ snapshot }) => putObject(snapshot)) };
}

async function awaitSnapshots(state: BackupState): Promise<PhaseResult> {
  const { backup, status, memory, context } = state;
  const snapshots = status.claims.map((entry) => snapshotOf(entry, context));
  // Asked after the snapshots were read: a node that has run the after-hook by itself then says so, in time.
  const { failure, unreachable, warning } = await runHooks(state, 'before');
  if (failure) refuse(failure);
  const faulty = snapshots.find((snapshot) => snapshot.status?.error);
  const fault = faulty && `no snapshot of claim ${faulty.spec?.source?.persistentVolumeClaimName}`;
  const cause = fault ? `${fault}: ${faulty.status?.error?.message}` : unreachable;
  const isPaused = status.hookedPods.length > 0 && backup.spec?.beforeSnapshot !== undefined;
  if (cause) return blockedBy(cause, isPaused ? PAUSED_LIMIT_MS : undefined);
  if (snapshots.every((snapshot) => snapshot.status?.readyToUse)) {
    const [dataTime] = snapshots.map((snapshot) => snapshot.status?.creationTime).sort();
    return { status: { dataTime, warning } };
  }
  if (stalledForMs(memory, 'snapshots') > STALL_MAX_MS) refuse('its snapshots were not taken within an hour');
  return { status: { message: 'its snapshots are being taken', warning }, waitMs: PROGRESS_PERIOD_MS };
}

async function resumePods(state: BackupState): Promise<PhaseResult> {
  const hooks = await runHooks(state, 'after');
  const { remaining: hookedPods, failure, warning } = hooks;
  if (failure) return { status: { phase: 'Failed', message: failure, hookedPods, warning } };
  return hookedPods.length > 0 ? awaitHooks(hooks) : { status: { phase: 'Sending', hookedPods, warning } };
}

export function takeSnapshots(state: BackupState): Promise<PhaseResult> {
  const { claims, dataTime } = state.status;
  if (!claims[0]?.volumeSnapshot) return makeSnapshots(state);
  return dataTime ? resumePods(state) : awaitSnapshots(state);
}

function orderFor({ backup }: BackupState, { claim }: BackedUpClaim) {
  const { namespace, name, uid } = metaOf(backup);
  return { namespace, name, uid, claim };
}

export async function send(state: BackupState): Promise<PhaseResult> {
  const { status, memory, context } = state;
  const entry = status.claims.find(({ snapshot }) => snapshot === '');
  if (entry === undefined) return { status: { phase: 'Succeeded' } };
  snapshotOf(entry, context);
  const report = await context.runStep(entry.node, DISK_STEPS.backup, orderFor(state, entry));
  const { done, snapshot, totalBytes, doneBytes, addedBytes } = report;
  const withEntry = (change: Partial<BackedUpClaim>): BackedUpClaim[] =>
    status.claims.map((each) => (each === entry ? { ...entry, totalBytes, doneBytes, ...change } : each));
  if (done) {
    if (!/^[0-9a-f]{8,64}$/.test(snapshot)) refuse(`${entry.node} gave no id for the backup of claim ${entry.claim}`);
    const warning = withWarnings(status.warning, report.warning && `claim ${entry.claim}: ${report.warning}`);
    return { status: { claims: withEntry({ snapshot, addedBytes }), warning } };
  }
  const message = report.waiting.slice(0, 1_024);
  const stalledMs = stalledForMs(memory, `${entry.claim} ${totalBytes} ${doneBytes} ${snapshot}`);
  if (stalledMs > (snapshot ? RETENTION_MAX_MS : STALL_MAX_MS)) {
    refuse(`claim ${entry.claim} made no progress for ${formatDuration(stalledMs)}${message && `: ${message}`}`);
  }
  const isProgressDue = performance.now() - (memory.progressStoredAtMs ?? -Infinity) >= PROGRESS_PERIOD_MS;
  if (isProgressDue) memory.progressStoredAtMs = performance.now();
  return { status: { message, claims: isProgressDue ? withEntry({}) : status.claims }, waitMs: STEP_PAUSE_MS };
}

/** A node that cannot be told gives up by itself, once no step asks about the work. */
export async function stopSending(state: BackupState): Promise<void> {
  const { status, context } = state;
  const entry = status.claims.find(({ snapshot }) => snapshot === '');
  if (status.phase !== 'Sending' || entry === undefined) return;
  await context.runStep(entry.node, DISK_STEPS.backup, { ...orderFor(state, entry), cancel: true }).catch(() => {});
}
