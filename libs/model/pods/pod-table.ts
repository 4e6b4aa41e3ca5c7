import { create } from '@bufbuild/protobuf';
import { BindingSchema, StoredPodSchema, StoredTemplateSchema } from '../../../gen/berth/internal/v1/stored_pb.ts';
import { PodSpecSchema, PodStatusSchema } from '../../../gen/berth/v1/pod_pb.ts';
import { fromBinary } from '../../basics/codec/codec.ts';
import type { FeedFollower, FeedSink } from '../../transport/feed/feed-follower.ts';
import type { FeedEntry } from '../../transport/feed/feed-source.ts';
import { createListeners, type Listeners } from '../../transport/feed/listeners.ts';
import { controllerOf, metaOf } from '../resources/metadata.ts';
import { type PodRecord, parseRecordKey, type TemplateRecord, templateKey } from './pod-record.ts';

const NO_PODS: ReadonlyMap<string, PodRecord> = new Map();
const NO_SPEC = create(PodSpecSchema);

/** Pods put together from their records, and indexed. */
export interface PodTable {
  readonly pods: ReadonlyMap<string, PodRecord>;
  readonly templates: ReadonlyMap<string, TemplateRecord>;
  onNode(node: string): ReadonlyMap<string, PodRecord>;
  /** By the uid of their controlling owner. */
  ownedBy(uid: string): ReadonlyMap<string, PodRecord>;
  readonly onChange: Listeners<PodRecord>['add'];
  readonly onTemplateChange: Listeners<TemplateRecord>['add'];
  readonly apply: FeedSink;
}

/** A pod's records that one batch changed. Null is a deletion. */
type ChangedRecords = Partial<Record<'pod' | 'binding' | 'status', FeedEntry | null>>;

function createIndex(groupOf: (pod: PodRecord) => string | undefined) {
  const groups = new Map<string, Map<string, PodRecord>>();
  return {
    get: (group: string): ReadonlyMap<string, PodRecord> => groups.get(group) ?? NO_PODS,
    update(key: string, next: PodRecord | undefined, previous: PodRecord | undefined): void {
      const from = previous && groupOf(previous);
      const to = next && groupOf(next);
      if (from && from !== to && groups.get(from)?.delete(key) && groups.get(from)?.size === 0) groups.delete(from);
      if (to && next) groups.set(to, (groups.get(to) ?? new Map()).set(key, next));
    },
  };
}

export function createPodTable(): PodTable {
  const pods = new Map<string, PodRecord>();
  const templates = new Map<string, TemplateRecord>();
  const byNode = createIndex((pod) => pod.node);
  const byOwner = createIndex((pod) => controllerOf(pod.metadata)?.uid);
  const podListeners = createListeners<PodRecord>();
  const templateListeners = createListeners<TemplateRecord>();

  function fromPodEntry(key: string, entry: FeedEntry, previous: PodRecord | undefined): PodRecord {
    const stored = fromBinary(StoredPodSchema, entry.value);
    const metadata = metaOf(stored);
    const same = previous?.metadata.uid === metadata.uid ? previous : undefined;
    const template = templates.get(templateKey(metadata.namespace, stored.template)) ?? same?.template;
    const inherited = template?.stored.template;
    const shared = metaOf(inherited ?? {}).labels;
    return {
      key,
      metadata,
      labels: Object.keys(metadata.labels).length === 0 ? shared : { ...shared, ...metadata.labels },
      spec: stored.spec ?? inherited?.spec ?? NO_SPEC,
      node: same?.node ?? '',
      stored,
      entry,
      template,
      binding: same?.binding,
      bindingRevision: same?.bindingRevision ?? 0n,
      status: same?.status,
      statusRevision: same?.statusRevision ?? 0n,
    };
  }

  /** Returns `previous` itself when nothing in it changed. */
  function assemble(key: string, changed: ChangedRecords, previous: PodRecord | undefined): PodRecord | undefined {
    if (changed.pod === null) return undefined;
    const rewritten = changed.pod && changed.pod.revision !== previous?.entry.revision ? changed.pod : undefined;
    let pod = rewritten ? fromPodEntry(key, rewritten, previous) : previous;
    if (pod === undefined) return undefined;
    if (changed.binding !== undefined && (changed.binding?.revision ?? 0n) !== pod.bindingRevision) {
      const binding = changed.binding ? fromBinary(BindingSchema, changed.binding.value) : undefined;
      pod = { ...pod, binding, node: binding?.node ?? '', bindingRevision: changed.binding?.revision ?? 0n };
    }
    if (changed.status !== undefined && (changed.status?.revision ?? 0n) !== pod.statusRevision) {
      const status = changed.status ? fromBinary(PodStatusSchema, changed.status.value) : undefined;
      pod = { ...pod, status, statusRevision: changed.status?.revision ?? 0n };
    }
    return pod;
  }

  function applyTemplate(key: string, entry: FeedEntry | null, notifications: (() => void)[]): void {
    const previous = templates.get(key);
    if (entry?.revision === previous?.entry.revision) return;
    const next = entry ? { key, entry, stored: fromBinary(StoredTemplateSchema, entry.value) } : undefined;
    if (next) templates.set(key, next);
    else templates.delete(key);
    notifications.push(() => templateListeners.notify(key, next, previous));
  }

  const apply: FeedSink = (entries, whole) => {
    const changedPods = new Map<string, ChangedRecords>();
    const changedTemplates = new Map<string, FeedEntry | null>();
    if (whole) {
      for (const key of pods.keys()) changedPods.set(key, { pod: null, binding: null, status: null });
      for (const key of templates.keys()) changedTemplates.set(key, null);
    }
    for (const entry of entries) {
      const [part, key] = parseRecordKey(entry.key);
      if (part === 'template') changedTemplates.set(key, entry.deleted ? null : entry);
      else {
        const changed = changedPods.get(key) ?? {};
        changed[part] = entry.deleted ? null : entry;
        changedPods.set(key, changed);
      }
    }
    // Listeners run last, so that they never see half of a transaction.
    const notifications: (() => void)[] = [];
    for (const [key, entry] of changedTemplates) applyTemplate(key, entry, notifications);
    for (const [key, changed] of changedPods) {
      const previous = pods.get(key);
      const next = assemble(key, changed, previous);
      if (next === previous) continue;
      if (next) pods.set(key, next);
      else pods.delete(key);
      byNode.update(key, next, previous);
      byOwner.update(key, next, previous);
      notifications.push(() => podListeners.notify(key, next, previous));
    }
    for (const notify of notifications) notify();
  };

  return {
    pods,
    templates,
    onNode: byNode.get,
    ownedBy: byOwner.get,
    onChange: podListeners.add,
    onTemplateChange: templateListeners.add,
    apply,
  };
}

/** A PodTable that follows a feed of pod records: the store's, or the one pod-source sends the scheduler. */
export type PodCache = PodTable & FeedFollower;

export function createPodCache(follow: (sink: FeedSink) => FeedFollower): PodCache {
  const table = createPodTable();
  return { ...table, ...follow(table.apply) };
}

/** The pods in a set of records, such as a node's snapshot. */
export function assemblePods(entries: readonly FeedEntry[]): PodRecord[] {
  const table = createPodTable();
  table.apply(entries, true);
  return [...table.pods.values()];
}
