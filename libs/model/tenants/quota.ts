import { isMessage } from '@bufbuild/protobuf';
import type { AddonSpec } from '../../../gen/berth/v1/addon_pb.ts';
import type { AppSpec } from '../../../gen/berth/v1/app_pb.ts';
import type { Namespace } from '../../../gen/berth/v1/cluster_pb.ts';
import type { Container } from '../../../gen/berth/v1/container_pb.ts';
import type { Plan } from '../../../gen/berth/v1/plan_pb.ts';
import type { PodSpec } from '../../../gen/berth/v1/pod_pb.ts';
import type { JobSpec } from '../../../gen/berth/v1/workload_pb.ts';
import { addonNames } from '../apps/addon-types.ts';
import { appNames, PROCESS_LABEL, WEB } from '../apps/names.ts';
import { type Amounts, demandOf, parseAmounts } from '../pods/demand.ts';
import { isFinal } from '../pods/pod-record.ts';
import { type AnyObject, type Kind, kindOf, kinds } from '../resources/kinds.ts';
import { controllerOf, metaOf } from '../resources/metadata.ts';
import { formatBytes, formatMilli, parseQuantity } from '../resources/quantity.ts';
import { requestedBytes } from '../volumes/claims.ts';
import { endOf } from '../workloads/workload.ts';
import { type ClaimUsage, copiesOfStorage, mostOf, type StorageClasses, usageOfClaim } from './claim-usage.ts';
import { ownerOf } from './namespaces.ts';
import { computePlan, type Plans, resourcesOf, storageSize } from './plans.ts';
import { podSpecOf } from './pod-specs.ts';

const NAMESPACES_DEFAULT = 2;
const COUNTED: readonly Kind[] = [kinds.App, kinds.Addon, kinds.Service, kinds.ConfigMap, kinds.Secret];
const CLAIMS = kinds.PersistentVolumeClaim.collection;

/** What a namespace is measured in. */
export const QUOTA_NAMES = ['cpu', 'memory', 'storage', 'pods', CLAIMS, ...COUNTED.map((kind) => kind.collection)];

/** Every kind that bears on usage. */
export const quotaKinds: readonly Kind[] = [
  ...COUNTED,
  kinds.Pod,
  kinds.Deployment,
  kinds.StatefulSet,
  kinds.Job,
  kinds.CronJob,
  kinds.HorizontalPodAutoscaler,
  kinds.PersistentVolumeClaim,
  kinds.BackupPolicy,
];

/** What a namespace's usage depends on, besides its objects. */
export interface QuotaContext {
  readonly namespace: Namespace;
  readonly plans: Plans;
  readonly classes: StorageClasses;
}

export function namespacesAllowed(plan: Plan | undefined): number {
  return parseQuantity(plan?.spec?.hard.namespaces ?? String(NAMESPACES_DEFAULT));
}

export function hardLimitsOf(plan: Plan | undefined): Amounts {
  const { namespaces: _, ...hard } = plan?.spec?.hard ?? {};
  return parseAmounts(hard);
}

export function formatAmount(name: string, amount: number): string {
  if (name === 'cpu') return formatMilli(amount);
  return name === 'memory' || name === 'storage' ? formatBytes(amount) : String(amount);
}

const widthOf = (spec: JobSpec | undefined): number => Math.min(spec?.parallelism ?? 1, spec?.completions ?? Infinity);

/** What Berth made for another object is charged to that one. An app's one-off command is charged as itself. */
function isChargedElsewhere(object: AnyObject): boolean {
  const owner = controllerOf(metaOf(object));
  // A tenant may give these any owner but a Release.
  if (kindOf(object) === kinds.Secret || kindOf(object) === kinds.ConfigMap) return owner?.kind === 'Release';
  // The size of a restore test's scratch claim is not known until it is made.
  if (owner?.kind === 'BackupPolicy') return kindOf(object) !== kinds.PersistentVolumeClaim;
  return owner !== undefined && !(owner.kind === 'App' && metaOf(object).labels[PROCESS_LABEL] === 'run');
}

/** The most pods that the object asks for by itself. */
function podsWantedBy(object: AnyObject): number {
  if (isMessage(object, kinds.Pod.schema)) return isFinal(object.status) ? 0 : 1;
  if (isMessage(object, kinds.Job.schema)) return endOf(object) ? 0 : widthOf(object.spec);
  if (isMessage(object, kinds.CronJob.schema)) return widthOf(object.spec?.jobTemplate?.spec);
  const scalable = isMessage(object, kinds.Deployment.schema) || isMessage(object, kinds.StatefulSet.schema);
  return scalable ? (object.spec?.replicas ?? 1) : 0;
}

/** By "Kind/name", the most that an autoscaler could ask for. */
function ceilingsOf(objects: readonly AnyObject[]): Map<string, number> {
  const ceilings = new Map<string, number>();
  for (const object of objects) {
    if (!isMessage(object, kinds.HorizontalPodAutoscaler.schema)) continue;
    const key = `${object.spec?.scaleTargetRef?.kind}/${object.spec?.scaleTargetRef?.name}`;
    ceilings.set(key, Math.max(ceilings.get(key) ?? 0, object.spec?.maxReplicas ?? 0));
  }
  return ceilings;
}

/**
 * What a namespace's objects ask for, not what runs at the moment. So an excess is refused when it is applied, with
 * someone there to read why, and nothing that was accepted later fails for want of quota.
 */
export function usageOf(objects: readonly AnyObject[], { namespace, plans, classes }: QuotaContext): Amounts {
  const used = new Map(QUOTA_NAMES.map((name) => [name, 0]));
  const add = (name: string, amount: number): unknown => used.set(name, (used.get(name) ?? 0) + amount);
  /** By name, since a claim is charged once whether it is still wanted, already exists, or both. */
  const claims = new Map<string, ClaimUsage>();
  const claim = (name: string, usage: ClaimUsage): unknown => claims.set(name, mostOf(usage, claims.get(name)));
  const ceilings = ceilingsOf(objects);

  function addPods(count: number, each: Amounts): void {
    add('pods', count);
    for (const name of ['cpu', 'memory']) add(name, count * (each.get(name) ?? 0));
  }

  function addPlanned(count: number, spec: AppSpec | AddonSpec, disk: string): void {
    addPods(count, parseAmounts(resourcesOf(computePlan(plans, namespace, spec.plan).plan).requests));
    if (spec.storage === undefined) return;
    const bytes = parseQuantity(storageSize(plans, spec.storage, ownerOf(namespace)).size || '0');
    claim(disk, { bytes, copies: copiesOfStorage(spec.storage, classes) });
  }

  function addCheck(check: Container | undefined): void {
    const resources = computePlan(plans, namespace).plan?.spec?.resources ?? check?.resources;
    if (check) addPods(1, parseAmounts(resources?.requests ?? {}));
  }

  function addWorkload(object: AnyObject, spec: PodSpec): void {
    const { name } = metaOf(object);
    const count = Math.max(podsWantedBy(object), ceilings.get(`${kindOf(object).name}/${name}`) ?? 0);
    addPods(count, demandOf(spec).amounts);
    for (const { ephemeral } of spec.volumes.filter((volume) => volume.ephemeral)) {
      add(CLAIMS, count);
      add('storage', count * requestedBytes(ephemeral?.volumeClaimTemplate?.spec));
    }
    if (!isMessage(object, kinds.StatefulSet.schema)) return;
    for (const template of object.spec?.volumeClaimTemplates ?? []) {
      const usage = usageOfClaim(template, classes);
      for (let index = 0; index < count; index++) claim(`${metaOf(template).name}-${name}-${index}`, usage);
    }
  }

  for (const object of objects.filter((each) => !isChargedElsewhere(each))) {
    const { name } = metaOf(object);
    const { spec } = podSpecOf(object);
    if (COUNTED.includes(kindOf(object))) add(kindOf(object).collection, 1);
    if (spec) addWorkload(object, spec);
    else if (isMessage(object, kinds.PersistentVolumeClaim.schema)) claim(name, usageOfClaim(object, classes));
    else if (isMessage(object, kinds.BackupPolicy.schema)) addCheck(object.spec?.restoreTest?.check);
    else if (isMessage(object, kinds.Addon.schema) && object.spec) addPlanned(1, object.spec, addonNames.claim(name));
    else if (isMessage(object, kinds.App.schema) && object.spec) {
      const count = Object.values({ [WEB]: 1, ...object.spec.scale }).reduce((sum, each) => sum + each, 0);
      addPlanned(count, object.spec, appNames.claim(name));
    }
  }
  add(CLAIMS, claims.size);
  for (const { bytes, copies } of claims.values()) add('storage', bytes * copies);
  return used;
}

/** A namespace that is over a limit, as after its plan shrank, may still change in ways that ask for no more. */
export function excesses(hard: Amounts, before: Amounts, after: Amounts): { name: string; message: string }[] {
  return [...hard].flatMap(([name, limit]) => {
    const [was, wanted] = [before.get(name) ?? 0, after.get(name) ?? 0];
    if (wanted <= limit || wanted <= was) return [];
    const [most, now, then] = [limit, was, wanted].map((amount) => formatAmount(name, amount));
    return [{ name, message: `${name} is limited to ${most}, with ${now} in use, and this would make it ${then}` }];
  });
}
