import { create } from '@bufbuild/protobuf';
import type { Binding, StoredPod, StoredTemplate } from '../../../gen/berth/internal/v1/stored_pb.ts';
import type { ObjectMeta } from '../../../gen/berth/v1/meta_pb.ts';
import { type Pod, PodSchema, type PodSpec, type PodStatus, PodStatusSchema } from '../../../gen/berth/v1/pod_pb.ts';
import type { FeedEntry } from '../../transport/feed/feed-source.ts';
import { findCondition, metaOf, withCondition } from '../resources/metadata.ts';
import type { Labels } from '../resources/selectors.ts';
import { withClaimNames } from '../volumes/claims.ts';

/**
 * One collection holds four sorts of record, so that a single feed keeps them consistent:
 * "ns/name", "ns/name#binding", "ns/name#status" and, for templates, "ns/#name".
 */
export const PODS = 'pods';
export const bindingKey = (podKey: string): string => `${podKey}#binding`;
export const statusKey = (podKey: string): string => `${podKey}#status`;
export const templateKey = (namespace: string, name: string): string => `${namespace}/#${name}`;

export type RecordPart = 'pod' | 'binding' | 'status' | 'template';

/** The sort of record a key names, and the key of the pod or template it belongs to. */
export function parseRecordKey(key: string): [part: RecordPart, owner: string] {
  const mark = key.indexOf('#');
  if (mark < 0) return ['pod', key];
  if (key[mark - 1] === '/') return ['template', key];
  return [key.endsWith('#binding') ? 'binding' : 'status', key.slice(0, mark)];
}

/** Marks the stored mirror of a static pod. Its value does not matter. */
export const MIRROR_ANNOTATION = 'kubernetes.io/config.mirror';

export interface TemplateRecord {
  readonly key: string;
  readonly stored: StoredTemplate;
  readonly entry: FeedEntry;
}

/** A pod's records put together. A change makes a new PodRecord, and parts that did not change are shared. */
export interface PodRecord {
  /** "namespace/name". */
  readonly key: string;
  /** As stored: without the template's labels and annotations. */
  readonly metadata: ObjectMeta;
  /** The template's and the pod's own. */
  readonly labels: Labels;
  /** The same object for every pod of a template, so it can key a WeakMap. */
  readonly spec: PodSpec;
  /** Empty until the pod is bound. */
  readonly node: string;
  readonly stored: StoredPod;
  readonly entry: FeedEntry;
  readonly template: TemplateRecord | undefined;
  readonly binding: Binding | undefined;
  readonly bindingRevision: bigint;
  readonly status: PodStatus | undefined;
  readonly statusRevision: bigint;
}

export function isFinal(status: PodStatus | undefined): boolean {
  return status?.phase === 'Succeeded' || status?.phase === 'Failed';
}

export function isReady(status: PodStatus | undefined): boolean {
  return status?.phase === 'Running' && findCondition(status.conditions, 'Ready')?.status === 'True';
}

export function isTerminating(pod: PodRecord): boolean {
  return pod.metadata.deletionTimestamp !== '';
}

export function waitsForNode(pod: PodRecord): boolean {
  return pod.node === '' && !isFinal(pod.status) && !isTerminating(pod);
}

/** Whether the pod uses capacity on a node. A pod that is being stopped still does. */
export function holdsCapacity(pod: PodRecord): boolean {
  return pod.node !== '' && !isFinal(pod.status);
}

export function annotationsOf({ template, metadata }: PodRecord): Labels {
  return { ...template?.stored.template?.metadata?.annotations, ...metadata.annotations };
}

export function isMirror(pod: PodRecord): boolean {
  const inherited = metaOf(pod.template?.stored.template ?? {}).annotations;
  return MIRROR_ANNOTATION in pod.metadata.annotations || MIRROR_ANNOTATION in inherited;
}

/** A pod's resourceVersion: the last revision that wrote its own record, its binding or its status. */
function podRevision({ entry, bindingRevision, statusRevision }: PodRecord): bigint {
  let latest = entry.revision;
  if (bindingRevision > latest) latest = bindingRevision;
  if (statusRevision > latest) latest = statusRevision;
  return latest;
}

/** The precondition of an apply: the pod's own record has not changed, though its binding or its status may have. */
export function isOwnRecordUnchangedSince(pod: PodRecord, resourceVersion: string): boolean {
  if (!/^[1-9]\d{0,19}$/.test(resourceVersion)) return false;
  const revision = BigInt(resourceVersion);
  return pod.entry.revision <= revision && revision <= podRevision(pod);
}

/** The Pod that the public API shows. */
export function wholePod(pod: PodRecord): Pod {
  const status = pod.status ?? create(PodStatusSchema, { phase: 'Pending' });
  const conditions = pod.binding
    ? withCondition(status.conditions, { type: 'PodScheduled', status: 'True' }, pod.binding.time)
    : status.conditions;
  return {
    $typeName: PodSchema.typeName,
    metadata: {
      ...pod.metadata,
      resourceVersion: String(podRevision(pod)),
      labels: pod.labels,
      annotations: annotationsOf(pod),
    },
    spec: {
      ...pod.spec,
      nodeName: pod.node || pod.spec.nodeName,
      volumes: withClaimNames(pod.metadata.name, pod.spec.volumes),
    },
    status: { ...status, conditions },
  };
}
