import type { BackupRecord } from '../../../gen/berth/v1/backup_target_pb.ts';
import { metrics } from '../../../libs/basics/metrics/metrics.ts';
import { countBy, type Reading } from '../../../libs/basics/metrics/polled-gauge.ts';
import { isWhole } from '../../../libs/model/health/protection.ts';
import { primaryHealth } from '../../../libs/model/health/storage-health.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { CONTROL_PLANE_REPOSITORY } from '../../../libs/model/volumes/backups.ts';
import { replicasOf } from '../../../libs/model/volumes/copies.ts';
import { isReplicated } from '../../../libs/model/volumes/replication.ts';
import type { Caches } from '../caches.ts';
import { listVolumeCopies, volumeCopiesOf } from '../volumes/replicas/live-copies.ts';
import { reportOn } from '../volumes/replicas/reports.ts';
import { unprotectedClaims } from './protection-checks.ts';

/** A gauge with a series for each volume keeps those that are furthest behind. */
const SERIES_MAX = 1_000;
const REPLICA_STATES = ['Current', 'Late', 'Building', 'Failed', 'Unknown'];

const sum = (amounts: readonly number[]): number => amounts.reduce((total, amount) => total + amount, 0);

function replicatedVolumes({ informer }: Caches) {
  return [...informer(kinds.PersistentVolume).items.values()].filter(
    ({ spec, status }) => isReplicated(spec) && status?.phase === 'Bound',
  );
}

function copyCounts(caches: Caches): Reading<[string]>[] {
  const counts = replicatedVolumes(caches).map((volume) => {
    const { wanted, replicas } = volumeCopiesOf(caches, volume);
    const whole = replicas.filter(isWhole).length + (primaryHealth(volume).state === 'healthy' ? 1 : 0);
    // One volume's surplus must not hide another's shortfall.
    return { wanted, whole: Math.min(wanted, whole) };
  });
  return (['wanted', 'whole'] as const).map((count) => [sum(counts.map((each) => each[count])), count]);
}

function replicaAges(caches: Caches): Reading<[string, string]>[] {
  const ages = listVolumeCopies(caches).flatMap(({ volume, replicas }) =>
    replicas.flatMap(({ node, ageSeconds }) => (ageSeconds === undefined ? [] : [[ageSeconds, volume, node] as const])),
  );
  return ages.sort(([a], [b]) => b - a).slice(0, SERIES_MAX);
}

function repairedBytes(caches: Caches): number {
  const reports = replicatedVolumes(caches).flatMap((volume) =>
    replicasOf(volume.spec).map((copy) => reportOn(caches.offers.offers, volume, copy)),
  );
  return sum(reports.map((report) => report?.repairedBytes ?? 0));
}

function controlPlaneRecords({ informer }: Caches): BackupRecord[] {
  return [...informer(kinds.BackupPolicy).items.values()].flatMap(({ status }) => status?.controlPlane ?? []);
}

function backupTimes(caches: Caches, field: 'lastBackupTime' | 'lastRestoreTestTime'): Reading<[string]>[] {
  const reading = (time: string, of: string) => (time ? [[Date.parse(time) / 1000, of] as const] : []);
  const ofVolumes = listVolumeCopies(caches).flatMap((copies) => reading(copies[field], copies.volume));
  return [
    ...controlPlaneRecords(caches).flatMap((record) => reading(record[field], CONTROL_PLANE_REPOSITORY)),
    ...ofVolumes.sort(([a], [b]) => a - b).slice(0, SERIES_MAX),
  ];
}

function backupProblems(caches: Caches): Reading<[string]>[] {
  const volumes = [...caches.informer(kinds.PersistentVolume).items.values()];
  const ofVolumes = volumes.flatMap(({ status }) => (status?.phase === 'Bound' ? status.backups : []));
  const records = [...ofVolumes, ...controlPlaneRecords(caches)];
  return [
    [records.filter(({ backupProblem }) => backupProblem).length, 'backup'],
    [records.filter(({ restoreTestProblem }) => restoreTestProblem).length, 'restore-test'],
  ];
}

/** Of replicas and backups. All but the count of failovers is worked out at each scrape. */
export function reportProtectionMetrics(signal: AbortSignal, caches: Caches): void {
  const allReplicas = () => listVolumeCopies(caches).flatMap(({ replicas }) => replicas);
  metrics.copies.report(signal, () => copyCounts(caches));
  metrics.replicas.report(signal, () => countBy(allReplicas(), ({ state }) => state, REPLICA_STATES));
  metrics.replicaAge.report(signal, () => replicaAges(caches));
  metrics.scrubRepairs.report(signal, () => [[repairedBytes(caches)]]);
  metrics.unprotected.report(signal, () => [[unprotectedClaims(caches).length]]);
  metrics.lastBackup.report(signal, () => backupTimes(caches, 'lastBackupTime'));
  metrics.lastProved.report(signal, () => backupTimes(caches, 'lastRestoreTestTime'));
  metrics.backupProblems.report(signal, () => backupProblems(caches));
  caches.informer(kinds.PersistentVolume).onChange((_name, next, previous) => {
    const time = next?.status?.lastFailover?.time;
    if (time && previous && time !== previous.status?.lastFailover?.time) metrics.failovers.inc();
  }, signal);
}
