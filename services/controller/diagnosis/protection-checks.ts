import { formatDuration } from '../../../libs/basics/text/duration.ts';
import { describeReplica, isUnprotected } from '../../../libs/model/health/protection.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { keyOf } from '../../../libs/model/resources/metadata.ts';
import { replicasOf } from '../../../libs/model/volumes/copies.ts';
import { counted, type DoctorFinding, findingsOf, someOf } from '../../../libs/transport/service/doctor-findings.ts';
import type { Caches } from '../caches.ts';
import { listVolumeCopies } from '../volumes/replicas/live-copies.ts';

/** The ages that a volume's health leaves out, since they change by the second. */
export function checkReplicas(caches: Caches): DoctorFinding[] {
  const { ok, note } = findingsOf('replicas');
  const all = listVolumeCopies(caches).flatMap(({ claim, volume, replicas }) =>
    replicas.map((replica) => ({ of: claim || volume, replica })),
  );
  const behind = all.filter(({ replica }) => replica.state !== 'Current');
  if (behind.length > 0) {
    return behind.map(({ of, replica }) => note(`${of} on ${replica.node}: ${describeReplica(replica)}`));
  }
  const oldestSeconds = all.reduce((most, { replica }) => Math.max(most, replica.ageSeconds ?? 0), 0);
  const summary = `${counted(all.length, 'replica')}, at most ${formatDuration(1000 * oldestSeconds)} old`;
  return all.length > 0 ? [ok(summary)] : [];
}

/** The keys of the claims that have one copy and no backup. */
export function unprotectedClaims(caches: Caches): string[] {
  const claims = caches.informer(kinds.PersistentVolumeClaim).items;
  return listVolumeCopies(caches).flatMap((copies) => {
    const claim = claims.get(copies.claim);
    return claim && isUnprotected(claim, copies) ? copies.claim : [];
  });
}

/** Only notes, since one copy is the default, and right for a laptop. */
export function checkUnprotected(caches: Caches): DoctorFinding[] {
  const { note } = findingsOf('unprotected');
  const fix = '"berth volume copies CLAIM 2" keeps a replica, and a BackupPolicy makes backups';
  return unprotectedClaims(caches)
    .sort()
    .map((key, index) => note(`${key} has one copy and no backup`, index === 0 ? fix : ''));
}

export function checkDiverged({ informer }: Caches): DoctorFinding[] {
  const { warning } = findingsOf('diverged');
  return [...informer(kinds.PersistentVolume).items].flatMap(([name, { metadata, spec, status }]) => {
    if (!spec?.divergedFrom || status?.phase === 'Bound' || metadata?.deletionTimestamp) return [];
    const of = spec.claimRef ? keyOf(spec.claimRef) : spec.divergedFrom.volume?.name;
    const fix = `read it through a claim with that spec.volumeName, or wipe it with "berth delete pv ${name}"`;
    return warning(`${name} on ${spec.allocation?.node} holds what ${of} had there before a failover`, fix);
  });
}

/** Replicas' nodes count too, since a failover would leave the backups to them. */
export function checkRestic({ informer }: Caches): DoctorFinding[] {
  const inventories = informer(kinds.NodeLocalStorage).items;
  const needed = [...informer(kinds.PersistentVolume).items.values()]
    .filter(({ status }) => status?.phase === 'Bound' && status.backups.some(({ policy }) => policy !== ''))
    .flatMap(({ spec }) => [spec, ...replicasOf(spec)].flatMap((copy) => copy?.allocation?.node ?? []));
  const lacking = [...new Set(needed)].filter((node) => inventories.get(node)?.status?.hasRestic === false);
  if (lacking.length === 0) return [];
  const fix = 'install restic 0.14 or later there, and upgrade an agent of 0.1';
  return [findingsOf('restic').warning(`a policy picks volumes on ${someOf(lacking.sort())}, without restic`, fix)];
}
