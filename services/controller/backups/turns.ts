// Which Backups may run together. It is all derived from their stored statuses, so a new leader knows it too.

import type { Backup, BackupStatus } from '../../../gen/berth/v1/backup_policy_pb.ts';
import { addToGroup } from '../../../libs/basics/collections/maps.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { keyOf, metaOf, splitKey } from '../../../libs/model/resources/metadata.ts';
import { ownerOf } from '../../../libs/model/tenants/namespaces.ts';
import { claimNamespaceOf, holdsClaims, isBackupOver } from '../../../libs/model/volumes/backup-runs.ts';
import { defineIndex } from '../../../libs/transport/feed/indexes.ts';
import type { ControllerContext } from '../context.ts';

/** Tenants and administrators each have this many, so that no tenant's slow bucket holds up the cluster's backups. */
const PER_NODE = 2;

/**
 * Undefined if a Backup may begin with this status. Otherwise says what it waits for, and the Backup is woken when that
 * may have changed.
 */
export type TakeTurn = (backup: Backup, status: Pick<BackupStatus, 'claims' | 'hookedPods'>) => string | undefined;

/** A repository holds one claim, so a turn on the claim is also one on its repositories. Hooks must not interleave. */
function exclusiveTurns(backup: Backup, { claims, hookedPods }: Parameters<TakeTurn>[1]): string[] {
  const namespace = claimNamespaceOf(backup);
  return [
    ...claims.map(({ claim }) => `claim ${namespace}/${claim}`),
    ...hookedPods.map(({ name }) => `pod ${namespace}/${name}`),
  ];
}

function turnsHeldBy(backup: Backup | undefined): string[] {
  if (!backup?.status || backup.spec?.controlPlane || !holdsClaims(backup)) return [];
  const shared = [`node ${backup.status.claims[0]?.node}`, `namespace ${metaOf(backup).namespace}`];
  return [...exclusiveTurns(backup, backup.status), ...(isBackupOver(backup) ? [] : shared)];
}

const holdersOf = defineIndex(turnsHeldBy);

export function createTurns(context: ControllerContext, wake: (key: string) => void, signal: AbortSignal): TakeTurn {
  const backups = context.informer(kinds.Backup);
  const waiting = new Map<string, Set<string>>();
  const isTenants = (key: string): boolean =>
    ownerOf(context.informer(kinds.Namespace).items.get(splitKey(key).namespace)) !== '';

  backups.onChange((_key, next, previous) => {
    const kept = turnsHeldBy(next);
    for (const turn of turnsHeldBy(previous).filter((each) => !kept.includes(each))) {
      for (const key of waiting.get(turn) ?? []) wake(key);
      waiting.delete(turn);
    }
  }, signal);

  return (backup, status) => {
    const key = keyOf(metaOf(backup));
    const exclusive = exclusiveTurns(backup, status);
    if (isTenants(key)) exclusive.push(`namespace ${metaOf(backup).namespace}`);
    const node = `node ${status.claims[0]?.node}`;
    const isNodeBusy = holdersOf(backups, node).filter((each) => isTenants(each) === isTenants(key)).length >= PER_NODE;
    const busy = exclusive.find((turn) => holdersOf(backups, turn).length > 0) ?? (isNodeBusy ? node : undefined);
    if (busy) addToGroup(waiting, busy, key);
    return busy && `waiting for another backup of ${busy}`;
  };
}
