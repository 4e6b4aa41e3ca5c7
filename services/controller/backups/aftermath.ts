// What is left to do for a Backup that is over: record it, run an after-hook that is still owed, and in time remove it.

import type { Backup } from '../../../gen/berth/v1/backup_policy_pb.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { keyOf, metaOf, timestamp } from '../../../libs/model/resources/metadata.ts';
import { removeObject } from '../../../libs/model/resources/object-operations.ts';
import { claimNamespaceOf, holdsClaims } from '../../../libs/model/volumes/backup-runs.ts';
import { defineIndex } from '../../../libs/transport/feed/indexes.ts';
import type { Transaction } from '../../../libs/transport/store/operations.ts';
import type { ControllerContext, ControllerEvent } from '../context.ts';
import { type BackupState, type PhaseResult, STEP_PAUSE_MS, withWarnings } from './backup-state.ts';
import { runHooks } from './hooks.ts';
import { policyKeyOf, recordResult } from './records.ts';

const KEPT_MS = 7 * 86_400_000;
const KEPT_OF_A_SERIES = 3;

/** The Backups of one policy, or those made by hand, that begin with the same claim. */
function seriesOf(backup: Backup): string {
  return [metaOf(backup).namespace, policyKeyOf(backup), claimNamespaceOf(backup), backup.spec?.claims[0]].join(' ');
}

const finishedIn = defineIndex((backup: Backup) =>
  backup.status?.recorded && !holdsClaims(backup) ? [seriesOf(backup)] : [],
);

function isSurplus(backup: Backup, context: ControllerContext): boolean {
  const backups = context.informer(kinds.Backup);
  const endOf = (key: string): string => backups.items.get(key)?.status?.completionTime ?? '';
  const end = endOf(keyOf(metaOf(backup)));
  return finishedIn(backups, seriesOf(backup)).filter((key) => endOf(key) > end).length >= KEPT_OF_A_SERIES;
}

/** The Backups that may have become surplus now that this one has finished. */
export function othersInSeries(backup: Backup, context: ControllerContext): string[] {
  return finishedIn(context.informer(kinds.Backup), seriesOf(backup));
}

/** A Secret that a Backup owns was made for that one run, and holds a passphrase. */
function removeOwnedSecrets(backup: Backup, context: ControllerContext): Transaction {
  const { name, uid } = metaOf(backup);
  return [backup.spec?.target?.secretName, backup.spec?.controlPlane?.secretName].flatMap((secretName) => {
    const secret = context.sibling(backup, kinds.Secret, secretName ?? '');
    const owners = secret ? metaOf(secret).ownerReferences : [];
    const isOwn = owners.every((each) => each.kind === 'Backup' && each.name === name && [uid, ''].includes(each.uid));
    return secret && owners.length > 0 && isOwn ? removeObject(secret) : [];
  });
}

export function eventFor({ spec, status }: Backup): ControllerEvent {
  const what = spec?.controlPlane ? 'the control plane' : spec?.claims.join(', ');
  const { phase, message, warning } = status ?? {};
  if (phase === 'Failed') return { type: 'Warning', reason: 'BackupFailed', message: `${what}: ${message}` };
  return {
    type: warning ? 'Warning' : 'Normal',
    reason: 'BackedUp',
    message: warning ? `${what}: ${warning}` : `${what}`,
  };
}

/** An after-hook is tried for as long as its container runs, however long its node is silent. */
export async function concludeBackup(state: BackupState): Promise<PhaseResult> {
  const { backup, status, context } = state;
  const { message } = status;
  const secrets = removeOwnedSecrets(backup, context);
  if (!status.recorded) {
    const completionTime = status.completionTime || timestamp();
    const results = metaOf(backup).deletionTimestamp && status.phase === 'Failed' ? [] : recordResult(backup, context);
    return { status: { message, recorded: true, completionTime }, writes: [...secrets, ...results] };
  }
  if (status.hookedPods.length > 0) {
    const { remaining, failure = '', unreachable, warning } = await runHooks(state, 'after');
    const next = { message, hookedPods: remaining, warning: withWarnings(warning, failure) };
    return { status: next, waitMs: unreachable ? context.settings.volumeRetry : STEP_PAUSE_MS };
  }
  const leftMs = Date.parse(status.completionTime) + KEPT_MS - Date.now();
  if (metaOf(backup).deletionTimestamp || !(leftMs > 0) || isSurplus(backup, context)) return { removes: true };
  return { status: { message }, writes: secrets, waitMs: leftMs };
}
