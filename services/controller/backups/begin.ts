// The Pending phase. It stores which volumes and pods the Backup is about before anything is done to them.

import { create } from '@bufbuild/protobuf';
import { type BackedUpClaim, BackedUpClaimSchema } from '../../../gen/berth/v1/backup_policy_pb.ts';
import { refuse } from '../../../libs/basics/errors/berth-error.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { metaOf } from '../../../libs/model/resources/metadata.ts';
import { ownerOf } from '../../../libs/model/tenants/namespaces.ts';
import { grantedRoles } from '../../../libs/model/tenants/plans.ts';
import { claimNamespaceOf, hasHooks } from '../../../libs/model/volumes/backup-runs.ts';
import { type BackupState, blockedBy, type PhaseResult } from './backup-state.ts';
import { podsToHook } from './hooks.ts';
import { obstacleTo } from './obstacles.ts';
import { isWipingSnapshotOf } from './snapshots.ts';
import type { TakeTurn } from './turns.ts';

/** The role may have been taken from the namespace since the hooks were admitted. */
function checkMayExec({ backup, context }: BackupState): void {
  const namespace = context.informer(kinds.Namespace).items.get(metaOf(backup).namespace);
  if (!hasHooks(backup.spec) || !namespace || ownerOf(namespace) === '') return;
  if (grantedRoles(context.informer(kinds.Plan).items, namespace).includes('exec-allow')) return;
  refuse(`hooks need the role exec-allow, which namespace ${metaOf(namespace).name} does not grant`);
}

/** Text says what the claim waits for. */
function locate(name: string, { backup, context }: BackupState): BackedUpClaim | string {
  const { storageIndex } = context.view;
  const claim = storageIndex.claims.get(`${claimNamespaceOf(backup)}/${name}`);
  if (claim === undefined) refuse(`there is no claim ${name}`);
  if (metaOf(claim).deletionTimestamp) refuse(`claim ${name} is being deleted`);
  const volume = storageIndex.volumeOf(claim);
  if (volume === undefined) return `claim ${name} has no volume`;
  const obstacle = obstacleTo(volume, context);
  if (obstacle) return obstacle.mayPass ? `claim ${name}: ${obstacle.why}` : refuse(`claim ${name}: ${obstacle.why}`);
  if (isWipingSnapshotOf(volume, context)) return `claim ${name}: the snapshot of its last backup is being wiped`;
  const reference = { kind: kinds.PersistentVolume.name, name: metaOf(volume).name, uid: metaOf(volume).uid };
  return create(BackedUpClaimSchema, { claim: name, node: volume.spec?.allocation?.node, volume: reference });
}

export function begin(state: BackupState, takeTurn: TakeTurn): PhaseResult {
  const { backup, context } = state;
  const { claims: names = [], target } = backup.spec ?? {};
  checkMayExec(state);
  const claims: BackedUpClaim[] = [];
  for (const name of names) {
    const located = locate(name, state);
    if (typeof located === 'string') return blockedBy(located);
    claims.push(located);
  }
  const nodes = [...new Set(claims.map(({ node }) => node))];
  if (nodes.length > 1) refuse(`its claims are on ${nodes.join(' and ')}; one instant can be held only on one node`);
  const { secretName = '' } = target ?? {};
  if (!context.sibling(backup, kinds.Secret, secretName)) return blockedBy(`there is no Secret ${secretName}`);
  const status = { claims, hookedPods: podsToHook(state) };
  const message = takeTurn(backup, status);
  return message ? { status: { message }, waitMs: Infinity } : { status: { ...status, phase: 'Snapshotting' } };
}
