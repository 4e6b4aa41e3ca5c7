import { create, equals } from '@bufbuild/protobuf';
import { type Container, ResourceRequirementsSchema } from '../../../../gen/berth/v1/container_pb.ts';
import { ObjectMetaSchema } from '../../../../gen/berth/v1/meta_pb.ts';
import { type PodSpec, PodSpecSchema } from '../../../../gen/berth/v1/pod_pb.ts';
import { putPod, putTemplate } from '../../../../libs/model/pods/pod-operations.ts';
import { isTerminating, PODS, type PodRecord, type TemplateRecord } from '../../../../libs/model/pods/pod-record.ts';
import { metaOf } from '../../../../libs/model/resources/metadata.ts';
import { targetOf } from '../../../../libs/model/resources/object-operations.ts';
import { specTemplateOf, storedTemplateOf, templateHash } from '../../../../libs/model/workloads/template.ts';
import type { RollingWorkload, Workload } from '../../../../libs/model/workloads/workload.ts';
import { check, remove, type Transaction } from '../../../../libs/transport/store/operations.ts';
import type { WorkloadState } from './workload-reconciler.ts';

const DEFAULT_HISTORY_LIMIT = 10;

/** Stores the workload's template as its newest revision. A template that is returned to gets a new number. */
export function recordRevision({ workload, templates }: WorkloadState<Workload>): Transaction {
  const newest = Math.max(0, ...[...templates.values()].map(({ stored }) => stored.revision));
  const known = templates.get(templateHash(workload));
  if (known?.stored.revision === newest) return [];
  const stored = known ? { ...known.stored, revision: newest + 1 } : storedTemplateOf(workload, newest + 1);
  return [check(targetOf(workload)), putTemplate(stored, known?.entry.revision ?? 0n)];
}

/** Removes the oldest revisions beyond the limit, but none that a pod uses or that a revert would need. */
export function pruneHistory(
  { workload, templates }: WorkloadState<RollingWorkload>,
  isUsed: (key: string) => boolean,
): Transaction[] {
  const revision = templateHash(workload);
  const earlier = [...templates].filter(([hash]) => hash !== revision);
  const excess = earlier.length - (workload.spec?.revisionHistoryLimit ?? DEFAULT_HISTORY_LIMIT);
  if (excess <= 0) return [];
  return earlier
    .sort(([, left], [, right]) => left.stored.revision - right.stored.revision)
    .slice(0, excess)
    .filter(([hash, { key }]) => hash !== workload.status?.currentRevision && !isUsed(key))
    .map(([, { key, entry }]) => [remove({ collection: PODS, key, ifRevision: entry.revision })]);
}

/** `spec` with the container resources of `sized`, and with requests that default to limits spelled out. */
function withSizes(spec: PodSpec | undefined, sized: PodSpec | undefined): PodSpec | undefined {
  const resize = (containers: readonly Container[], from: readonly Container[] = []): Container[] =>
    containers.map((container) => {
      const { requests = {}, limits = {} } = from.find(({ name }) => name === container.name)?.resources ?? {};
      const resources = create(ResourceRequirementsSchema, { limits, requests: { ...limits, ...requests } });
      return { ...container, resources };
    });
  return (
    spec && {
      ...spec,
      containers: resize(spec.containers, sized?.containers),
      initContainers: resize(spec.initContainers, sized?.initContainers),
    }
  );
}

function hasBecome(pod: PodRecord, target: TemplateRecord): boolean {
  if (pod.stored.spec === undefined || pod.template === undefined) return false;
  const [from, to] = [specTemplateOf(pod.template.stored), specTemplateOf(target.stored)];
  const [actual, wanted] = [withSizes(from.spec, pod.spec), withSizes(to.spec, to.spec)];
  if (actual === undefined || wanted === undefined) return false;
  return equals(PodSpecSchema, actual, wanted) && equals(ObjectMetaSchema, metaOf(from), metaOf(to));
}

/** Moves a pod to the newest revision without a restart, if it was resized in place to exactly that revision's spec. */
export function adoptResized({ workload, templates, pods }: WorkloadState<RollingWorkload>): Transaction[] {
  const target = templates.get(templateHash(workload));
  if (target === undefined) return [];
  const template = metaOf(target.stored).name;
  return pods
    .filter((pod) => pod.stored.template !== template && !isTerminating(pod) && hasBecome(pod, target))
    .map((pod) => [putPod({ ...pod.stored, template, spec: undefined }, pod.entry.revision)]);
}
