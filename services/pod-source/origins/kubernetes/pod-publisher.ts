import { BindingSchema, StoredPodSchema } from '../../../../gen/berth/internal/v1/stored_pb.ts';
import { PodStatusSchema } from '../../../../gen/berth/v1/pod_pb.ts';
import { toBinary } from '../../../../libs/basics/codec/codec.ts';
import { addToGroup, removeFromGroup } from '../../../../libs/basics/collections/maps.ts';
import type { LocalDisks } from '../../../../libs/client/kubernetes/local-disks.ts';
import { hasEnded, type KubePod, toMessage } from '../../../../libs/client/kubernetes/objects.ts';
import { holderOf } from '../../../../libs/decisions/placement/disks/storage-index.ts';
import { bindingKey, statusKey } from '../../../../libs/model/pods/pod-record.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import type { DecisionReporter } from './decision-reporter.ts';
import type { ClusterFeeds, FeedChange } from './feeds.ts';
import { unsupportedFeatureOf } from './read-pod.ts';
import { createTemplates, type SharedTemplate } from './templates.ts';
import { byName, isAvailable, type VolumeResolver } from './volume-resolver.ts';
import type { ClusterWatchers } from './watchers.ts';

const AVOIDANCE_MS = 60_000;

/** What Berth is doing about a pod that the cluster shows without a node. */
interface BindProgress {
  /** The node that the pod is being bound to, and is charged to. Empty during the back-off after a failure. */
  readonly node: string;
  readonly note: string;
}

/** A pod as it is published to the scheduler. */
export interface PublishedPod {
  readonly pod: KubePod;
  readonly template: SharedTemplate;
  /** The node that the pod is charged to, or empty. */
  readonly node: string;
  /** True if Berth is the pod's scheduler, and the pod lacks only a node. */
  readonly isPlaceable: boolean;
}

export interface PodPublisher {
  get(key: string): PublishedPod | undefined;
  on(node: string): Iterable<PublishedPod>;
  /** The progress is cleared when the pod is bound, deleted or replaced. */
  setProgress(key: string, progress: BindProgress | undefined): void;
  /** Rules a node out for a waiting pod, for a while. The scheduler would otherwise choose the same node for ever. */
  avoid(key: string, node: string): void;
}

export interface PodPublisherOptions {
  readonly watchers: ClusterWatchers;
  readonly feeds: ClusterFeeds;
  readonly disks: LocalDisks;
  readonly volumes: VolumeResolver;
  readonly reporter: DecisionReporter;
  readonly schedulerName: string;
}

export const isWaiting = (pod: KubePod | undefined): pod is KubePod =>
  pod !== undefined && !pod.spec.nodeName && !pod.metadata.deletionTimestamp && !hasEnded(pod);

function recordsOf(key: string, { pod, template, node }: PublishedPod, hold: string): FeedChange[] {
  const { name, namespace, uid, creationTimestamp, deletionTimestamp } = pod.metadata;
  const ownerReferences = [...(pod.metadata.ownerReferences ?? [])];
  const metadata = { name, namespace, uid, creationTimestamp, deletionTimestamp, ownerReferences };
  const shownOn = pod.spec.nodeName ?? node;
  return [
    [key, toBinary(StoredPodSchema, { metadata, template: template.name, hold })],
    [bindingKey(key), shownOn ? toBinary(BindingSchema, { node: shownOn, podUid: uid }) : undefined],
    [statusKey(key), toBinary(PodStatusSchema, toMessage(PodStatusSchema, pod.status ?? {}))],
  ];
}

/** Publishes all the cluster's pods, whichever scheduler they name, in the form that Berth stores its own. */
export function startPodPublisher(options: PodPublisherOptions): PodPublisher {
  const { watchers, feeds, disks, volumes, reporter, schedulerName } = options;
  const templates = createTemplates();
  const published = new Map<string, PublishedPod>();
  const byNode = new Map<string, Set<PublishedPod>>();
  const progressByPod = new Map<string, BindProgress>();
  const avoided = new Map<string, Set<string>>();
  const waitingWithClaims = new Set<string>();
  let isRepublishDue = false;

  /** `obstacle` says why the pod cannot be placed. It applies only if Berth is the pod's scheduler. */
  function progressOf(key: string, pod: KubePod, obstacle: string | undefined): BindProgress | undefined {
    if (!isWaiting(pod)) return undefined;
    const owner = pod.spec.schedulerName;
    if (owner !== schedulerName) {
      const node = pod.status?.nominatedNodeName ?? '';
      return { node, note: node ? `${owner} is making room for it on ${node}` : `it is for ${owner} to place` };
    }
    const progress = progressByPod.get(key) ?? (obstacle ? { node: '', note: obstacle } : undefined);
    if (progress?.node === '') reporter.unschedulable(key, progress.note);
    return progress;
  }

  function publish(key: string): void {
    const [pod, before] = [watchers.pods.items.get(key), published.get(key)];
    const changes: FeedChange[] = [];
    if (before) removeFromGroup(byNode, before.node, before);
    if (!isWaiting(pod)) for (const notes of [progressByPod, avoided]) notes.delete(key);
    waitingWithClaims[isWaiting(pod) && pod.spec.volumes ? 'add' : 'delete'](key);
    if (pod === undefined) {
      published.delete(key);
      changes.push([key, undefined], [bindingKey(key), undefined], [statusKey(key), undefined]);
    } else {
      const needs = volumes.requirementsOf(pod);
      for (const node of avoided.get(key) ?? []) needs.topologies.push(byName('NotIn', node));
      const template = templates.acquire(pod, needs, changes);
      const feature = unsupportedFeatureOf(pod);
      const obstacle = template.problem ?? (feature ? `Berth cannot judge ${feature}` : needs.hold);
      const progress = progressOf(key, pod, obstacle);
      const node = hasEnded(pod) ? '' : (pod.spec.nodeName ?? progress?.node ?? '');
      const isPlaceable = isWaiting(pod) && progress === undefined && !pod.spec.schedulingGates?.length;
      const next = { pod, template, node, isPlaceable };
      published.set(key, next);
      if (node !== '') addToGroup(byNode, node, next);
      changes.push(...recordsOf(key, next, progress?.note ?? ''));
    }
    if (before) templates.release(before.template, changes);
    feeds.put(kinds.Pod, changes);
  }

  function publishAll(keys: Iterable<string>): void {
    for (const key of [...keys]) publish(key);
  }
  function republishWaiting(): void {
    if (isRepublishDue) return;
    isRepublishDue = true;
    setImmediate(() => {
      isRepublishDue = false;
      publishAll(waitingWithClaims);
    });
  }

  const oldestFirst = [...watchers.pods.items].sort(([, a], [, b]) =>
    (a.metadata.creationTimestamp ?? '').localeCompare(b.metadata.creationTimestamp ?? ''),
  );
  publishAll(oldestFirst.map(([key]) => key));
  watchers.pods.onChange((key, next, previous) => {
    publish(key);
    // The pod may have held a ReadWriteOncePod claim that another pod waits for.
    if (previous?.spec.volumes && (next === undefined || hasEnded(next))) republishWaiting();
  });
  watchers.claims.onChange((key) => publishAll(disks.usersOf(key)));
  watchers.volumes.onChange((_name, next, previous) => {
    const volume = next ?? previous;
    publishAll(disks.usersOf((volume && holderOf(volume)) ?? ''));
    if (isAvailable(next) || isAvailable(previous)) republishWaiting();
  });
  for (const { onChange } of [watchers.classes, watchers.tracksCapacity, watchers.snapshots])
    onChange(republishWaiting);
  volumes.onNewLimit(() => publishAll(published.keys()));

  return {
    get: (key) => published.get(key),
    on: (node) => byNode.get(node) ?? [],
    avoid(key, node) {
      addToGroup(avoided, key, node);
      setTimeout(() => {
        removeFromGroup(avoided, key, node);
        publish(key);
      }, AVOIDANCE_MS).unref();
    },
    setProgress(key, progress) {
      if (progress) progressByPod.set(key, progress);
      else progressByPod.delete(key);
      publish(key);
    },
  };
}
