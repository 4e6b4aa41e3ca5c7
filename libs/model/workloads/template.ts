import { createHash } from 'node:crypto';
import { clone, create, type JsonValue, toJson } from '@bufbuild/protobuf';
import { type StoredTemplate, StoredTemplateSchema } from '../../../gen/berth/internal/v1/stored_pb.ts';
import { EnvVarSchema } from '../../../gen/berth/v1/container_pb.ts';
import { ObjectMetaSchema } from '../../../gen/berth/v1/meta_pb.ts';
import {
  type ClaimTemplate,
  type PodSpec,
  PodSpecSchema,
  type PodTemplateSpec,
  PodTemplateSpecSchema,
  VolumeSchema,
} from '../../../gen/berth/v1/pod_pb.ts';
import { getOrAdd } from '../../basics/collections/maps.ts';
import { kindOf } from '../resources/kinds.ts';
import { metaOf, newMetadata, own, ownerReferenceTo } from '../resources/metadata.ts';
import { isFromSetTemplate } from '../volumes/claims.ts';
import type { Workload } from './workload.ts';

/** Set on a workload, it is copied to the revision that its template makes. */
export const CHANGE_CAUSE_ANNOTATION = 'kubernetes.io/change-cause';
export const COMPLETION_INDEX_ANNOTATION = 'batch.kubernetes.io/job-completion-index';

const DEPLOYMENT_HASH_LABEL = 'pod-template-hash';
const REVISION_HASH_LABEL = 'controller-revision-hash';
const HASH_LENGTH = 10;

function exposeCompletionIndex(spec: PodSpec): void {
  const name = 'JOB_COMPLETION_INDEX';
  const fieldRef = { fieldPath: `metadata.annotations['${COMPLETION_INDEX_ANNOTATION}']` };
  for (const { env } of [...spec.initContainers, ...spec.containers]) {
    if (!env.some((each) => each.name === name)) env.unshift(create(EnvVarSchema, { name, valueFrom: { fieldRef } }));
  }
}

/** As in Kubernetes, a claim template takes the place of a volume of the same name. */
function addClaimVolumes(spec: PodSpec, templates: readonly ClaimTemplate[]): void {
  const names = templates.map((template) => metaOf(template).name);
  spec.volumes = [
    ...names.map((name) => create(VolumeSchema, { name, persistentVolumeClaim: {} })),
    ...spec.volumes.filter(({ name }) => !names.includes(name)),
  ];
}

/** A copy of the workload's template with what its kind adds. It is idempotent, so a stored template keeps its hash. */
function completeTemplate(workload: Workload): PodTemplateSpec {
  const template = clone(PodTemplateSpecSchema, workload.spec?.template ?? create(PodTemplateSpecSchema));
  template.metadata ??= create(ObjectMetaSchema);
  template.spec ??= create(PodSpecSchema);
  if (workload.$typeName === 'berth.v1.StatefulSet') {
    template.spec.subdomain = workload.spec?.serviceName ?? '';
    addClaimVolumes(template.spec, workload.spec?.volumeClaimTemplates ?? []);
  }
  if (workload.$typeName === 'berth.v1.Job') {
    const { name } = metaOf(workload);
    Object.assign(template.metadata.labels, { 'job-name': name, 'batch.kubernetes.io/job-name': name });
    if (workload.spec?.completionMode === 'Indexed') exposeCompletionIndex(template.spec);
    // The agent would restart a failed container at once, before the Job could say that no retry is allowed.
    if (workload.spec?.backoffLimit === 0) template.spec.restartPolicy = 'Never';
  }
  return template;
}

function sortKeys(_key: string, value: JsonValue): JsonValue {
  if (value === null || typeof value !== 'object' || Array.isArray(value)) return value;
  return Object.fromEntries(Object.entries(value).sort(([left], [right]) => (left < right ? -1 : 1)));
}

const hashes = new WeakMap<object, string>();

/**
 * The hash that names a revision. Stored pods refer to it, so a version of Berth that computed it differently would
 * restart them all. It is taken over JSON with sorted keys, since the binary form depends on the order in which a map
 * was filled.
 */
export function templateHash(workload: Workload): string {
  return getOrAdd(hashes, workload, () => {
    const text = JSON.stringify(toJson(PodTemplateSpecSchema, completeTemplate(workload)), sortKeys);
    return createHash('sha256').update(text).digest('hex').slice(0, HASH_LENGTH);
  });
}

/** The uid tells apart workloads of one name: those of different kinds, or one that was deleted and made again. */
export function templateName(workload: Workload, hash: string = templateHash(workload)): string {
  const { name, uid } = metaOf(workload);
  return `${name}.${uid.slice(0, 8)}.${hash}`;
}

/** The inverse of templateName. */
export function hashOfTemplate(name: string): string {
  return name.slice(-HASH_LENGTH);
}

/** The record that the workload's pods share, as revision number `revision` of its history. */
export function storedTemplateOf(workload: Workload, revision: number): StoredTemplate {
  const { namespace, annotations } = metaOf(workload);
  const template = completeTemplate(workload);
  const kind = kindOf(workload).name;
  if (kind !== 'Job') {
    metaOf(template).labels[kind === 'Deployment' ? DEPLOYMENT_HASH_LABEL : REVISION_HASH_LABEL] =
      templateHash(workload);
  }
  const cause = own(annotations, CHANGE_CAUSE_ANNOTATION);
  const metadata = newMetadata({
    namespace,
    name: templateName(workload),
    annotations: cause === undefined ? {} : { [CHANGE_CAUSE_ANNOTATION]: cause },
    ownerReferences: [ownerReferenceTo(workload)],
  });
  return create(StoredTemplateSchema, { metadata, template, revision });
}

/** What to put in a workload's spec to return it to a stored revision. */
export function specTemplateOf(stored: StoredTemplate): PodTemplateSpec {
  const template = clone(PodTemplateSpecSchema, stored.template ?? create(PodTemplateSpecSchema));
  const { labels } = metaOf(template);
  const hash = hashOfTemplate(metaOf(stored).name);
  for (const label of [DEPLOYMENT_HASH_LABEL, REVISION_HASH_LABEL]) if (labels[label] === hash) delete labels[label];
  if (template.spec) template.spec.volumes = template.spec.volumes.filter((volume) => !isFromSetTemplate(volume));
  return template;
}

export function changeCauseOf(stored: StoredTemplate): string {
  return own(metaOf(stored).annotations, CHANGE_CAUSE_ANNOTATION) ?? '';
}
