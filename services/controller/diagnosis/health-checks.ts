import type { PersistentVolume, PersistentVolumeClaim } from '../../../gen/berth/v1/volume_pb.ts';
import { healthOf } from '../../../libs/decisions/kinds/definitions.ts';
import { holderOf } from '../../../libs/decisions/placement/disks/storage-index.ts';
import type { Health } from '../../../libs/model/health/health.ts';
import { FAILOVER_COMMAND } from '../../../libs/model/health/storage-health.ts';
import { holdsCapacity, wholePod } from '../../../libs/model/pods/pod-record.ts';
import { type AnyObject, type Kind, kindOf, kinds } from '../../../libs/model/resources/kinds.ts';
import { controllerOf, keyOf, metaOf } from '../../../libs/model/resources/metadata.ts';
import { type DoctorFinding, findingsOf } from '../../../libs/transport/service/doctor-findings.ts';
import type { Caches } from '../caches.ts';

function fixFor(object: AnyObject, { word, why }: Health): string {
  const { namespace, name } = metaOf(object);
  const target = `${kindOf(object).name.toLowerCase()} ${name}${namespace && ` -n ${namespace}`}`;
  if (word !== 'Lost' || why.includes(FAILOVER_COMMAND)) return `see "berth describe ${target}"`;
  const rejoin = 'join its machine again under the same name, or';
  if (kindOf(object) !== kinds.PersistentVolumeClaim) return `${rejoin} "berth delete ${target} --force"`;
  if (!(object as PersistentVolumeClaim).status?.node) return `"berth delete ${target}", and make it again`;
  return `${rejoin} "berth volume replace ${name} -n ${namespace}", --with a restored claim or --empty`;
}

/** One finding for each object that is not healthy. */
function healthFindings(check: string, objects: readonly AnyObject[], nowMs: number): DoctorFinding[] {
  const { ok, warning, failure } = findingsOf(check);
  const findings = objects.flatMap((object) => {
    const health = healthOf(object, nowMs);
    if (health === undefined || health.state === 'healthy') return [];
    const kind = kindOf(object);
    const state = health.word === 'Lost' ? 'is lost' : health.state === 'failed' ? 'has failed' : `is ${health.state}`;
    // A failed Job is only a warning: it is over, and stays until someone deletes it.
    const make = health.state === 'failed' && kind !== kinds.Job ? failure : warning;
    return make(`${kind.name} ${keyOf(metaOf(object))} ${state}: ${health.why}`, fixFor(object, health));
  });
  if (findings.length > 0) return findings;
  return [ok(objects.length > 0 ? `${objects.length} of ${objects.length} healthy` : 'none')];
}

const allOf = ({ informer }: Caches, ...wanted: Kind[]): AnyObject[] =>
  wanted.flatMap((kind) => [...informer(kind).items.values()]);

/** A volume that has a claim is reported as that claim, which is the name that people know. */
export function checkVolumes(caches: Caches, nowMs: number): DoctorFinding[] {
  const claims = caches.informer(kinds.PersistentVolumeClaim).items;
  const isClaimed = (volume: PersistentVolume): boolean =>
    !volume.spec?.podVolume && claims.has(holderOf(volume) ?? '');
  const unclaimed = [...caches.informer(kinds.PersistentVolume).items.values()].filter((each) => !isClaimed(each));
  return healthFindings('volumes', [...claims.values(), ...unclaimed, ...allOf(caches, kinds.VolumeSnapshot)], nowMs);
}

export function checkBackupPolicies(caches: Caches, nowMs: number): DoctorFinding[] {
  const policies = allOf(caches, kinds.BackupPolicy);
  return policies.length > 0 ? healthFindings('backups', policies, nowMs) : [];
}

/** An object or pod that has an owner is reported through that owner. */
export function checkWorkloads(caches: Caches, nowMs: number): DoctorFinding[] {
  const { Deployment, StatefulSet, DaemonSet, Job, CronJob, HorizontalPodAutoscaler, App, Addon } = kinds;
  const all = allOf(caches, App, Addon, Deployment, StatefulSet, DaemonSet, Job, CronJob, HorizontalPodAutoscaler);
  const isTopmost = (object: Pick<AnyObject, 'metadata'>): boolean => controllerOf(metaOf(object)) === undefined;
  const pods = [...caches.pods.pods.values()].filter((pod) => isTopmost(pod) && holdsCapacity(pod)).map(wholePod);
  return healthFindings('workloads', [...all.filter(isTopmost), ...pods], nowMs);
}
