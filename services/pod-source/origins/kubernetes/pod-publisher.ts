import { BindingSchema, StoredPodSchema } from '../../../../gen/berth/internal/v1/stored_pb.ts';
import { PodStatusSchema } from '../../../../gen/berth/v1/pod_pb.ts';
import { toBinary } from '../../../../libs/basics/codec/codec.ts';
import { addToGroup, removeFromGroup } from '../../../../libs/basics/collections/maps.ts';
import type { LocalDisks } from '../../../../libs/client/kubernetes/local-disks.ts';
import { hasEnded, type KubePod, toMessage } from '../../../../libs/client/kubernetes/objects.ts';
import { holderOf } from '../../../../libs/decisions/placement/disks/storage-index.ts';
import { bindingKey, statusKey } from '../../../../libs/model/pods/pod-record.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import type { Notices } from './decision-reporter.ts';
import type { Change, Feeds } from './feeds.ts';
import { unjudgedFeatureOf } from './read-pod.ts';
import { createTemplates, type Template } from './templates.ts';
import { byName, isAvailable, type VolumeBook } from './volume-resolver.ts';
import type { Watchers } from './watchers.ts';

const AVOIDANCE_MS = 60_000;

/** What Berth is doing about a pod that the cluster shows without a node. */
interface Course {
  /** The node it is being bound to, where it counts from now. Empty while it rests after a failure. */
  readonly node: string;
  readonly note: string;
}

/** A pod as the scheduler is told of it. */
export interface Mirrored {
  readonly pod: KubePod;
  readonly template: Template;
  /** Where it takes up room, or empty. */
  readonly node: string;
  /** It is Berth's to place, and nothing but the nodes stands in its way. */
  readonly isPlaceable: boolean;
}

export interface PodMirror {
  get(key: string): Mirrored | undefined;
  on(node: string): Iterable<Mirrored>;
  /** A course ends by itself when its pod is bound, deleted or replaced. */
  setCourse(key: string, course: Course | undefined): void;
  /** Rules a node out for a waiting pod, for a while. The same fleet would otherwise give the same node for ever. */
  avoid(key: string, node: string): void;
}

interface Options {
  readonly watchers: Watchers;
  readonly feeds: Feeds;
  readonly disks: LocalDisks;
  readonly volumes: VolumeBook;
  readonly notices: Notices;
  readonly schedulerName: string;
}

export const isWaiting = (pod: KubePod | undefined): pod is KubePod =>
  pod !== undefined && !pod.spec.nodeName && !pod.metadata.deletionTimestamp && !hasEnded(pod);

function recordsOf(key: string, { pod, template, node }: Mirrored, hold: string): Change[] {
  const { name, namespace, uid, creationTimestamp, deletionTimestamp, ownerReferences = [] } = pod.metadata;
  const metadata = {
    name,
    namespace,
    uid,
    creationTimestamp,
    deletionTimestamp,
    ownerReferences: [...ownerReferences],
  };
  const shownOn = pod.spec.nodeName ?? node;
  return [
    [key, toBinary(StoredPodSchema, { metadata, template: template.name, hold })],
    [bindingKey(key), shownOn ? toBinary(BindingSchema, { node: shownOn, podUid: uid }) : undefined],
    [statusKey(key), toBinary(PodStatusSchema, toMessage(PodStatusSchema, pod.status ?? {}))],
  ];
}

/** Publishes every scheduler's pods in the form that Berth's own have. */
export function startPodMirror({ watchers, feeds, disks, volumes, notices, schedulerName }: Options): PodMirror {
  const templates = createTemplates();
  const mirrored = new Map<string, Mirrored>();
  const byNode = new Map<string, Set<Mirrored>>();
  const courses = new Map<string, Course>();
  const avoided = new Map<string, Set<string>>();
  const waitingWithClaims = new Set<string>();
  let isReviewDue = false;

  /** `obstacle` is what keeps the pod from being placed, were it Berth's to place. */
  function courseOf(key: string, pod: KubePod, obstacle: string | undefined): Course | undefined {
    if (!isWaiting(pod)) return undefined;
    const owner = pod.spec.schedulerName;
    if (owner !== schedulerName) {
      const node = pod.status?.nominatedNodeName ?? '';
      return { node, note: node ? `${owner} is making room for it on ${node}` : `it is for ${owner} to place` };
    }
    const course = courses.get(key) ?? (obstacle ? { node: '', note: obstacle } : undefined);
    if (course?.node === '') notices.unschedulable(key, course.note);
    return course;
  }

  function publish(key: string): void {
    const [pod, before] = [watchers.pods.items.get(key), mirrored.get(key)];
    const changes: Change[] = [];
    if (before) removeFromGroup(byNode, before.node, before);
    if (!isWaiting(pod)) for (const notes of [courses, avoided]) notes.delete(key);
    waitingWithClaims[isWaiting(pod) && pod.spec.volumes ? 'add' : 'delete'](key);
    if (pod === undefined) {
      mirrored.delete(key);
      changes.push([key, undefined], [bindingKey(key), undefined], [statusKey(key), undefined]);
    } else {
      const needs = volumes.needsOf(pod);
      for (const node of avoided.get(key) ?? []) needs.reaches.push(byName('NotIn', node));
      const template = templates.acquire(pod, needs, changes);
      const feature = unjudgedFeatureOf(pod);
      const course = courseOf(key, pod, template.problem ?? (feature ? `Berth cannot judge ${feature}` : needs.hold));
      const node = hasEnded(pod) ? '' : (pod.spec.nodeName ?? course?.node ?? '');
      const isPlaceable = isWaiting(pod) && course === undefined && !pod.spec.schedulingGates?.length;
      const next = { pod, template, node, isPlaceable };
      mirrored.set(key, next);
      if (node !== '') addToGroup(byNode, node, next);
      changes.push(...recordsOf(key, next, course?.note ?? ''));
    }
    if (before) templates.release(before.template, changes);
    feeds.put(kinds.Pod, changes);
  }

  function publishAll(keys: Iterable<string>): void {
    for (const key of [...keys]) publish(key);
  }
  function reviewWaiting(): void {
    if (isReviewDue) return;
    isReviewDue = true;
    setImmediate(() => {
      isReviewDue = false;
      publishAll(waitingWithClaims);
    });
  }

  const oldestFirst = [...watchers.pods.items].sort(([, a], [, b]) =>
    (a.metadata.creationTimestamp ?? '').localeCompare(b.metadata.creationTimestamp ?? ''),
  );
  publishAll(oldestFirst.map(([key]) => key));
  watchers.pods.onChange((key, next, previous) => {
    publish(key);
    // It may have had a claim that is for one pod.
    if (previous?.spec.volumes && (next === undefined || hasEnded(next))) reviewWaiting();
  });
  watchers.claims.onChange((key) => publishAll(disks.usersOf(key)));
  watchers.volumes.onChange((_name, next, previous) => {
    const volume = next ?? previous;
    publishAll(disks.usersOf((volume && holderOf(volume)) ?? ''));
    if (isAvailable(next) || isAvailable(previous)) reviewWaiting();
  });
  for (const { onChange } of [watchers.classes, watchers.tracksCapacity, watchers.snapshots]) onChange(reviewWaiting);
  volumes.onNewLimit(() => publishAll(mirrored.keys()));

  return {
    get: (key) => mirrored.get(key),
    on: (node) => byNode.get(node) ?? [],
    avoid(key, node) {
      addToGroup(avoided, key, node);
      setTimeout(() => {
        removeFromGroup(avoided, key, node);
        publish(key);
      }, AVOIDANCE_MS).unref();
    },
    setCourse(key, course) {
      if (course) courses.set(key, course);
      else courses.delete(key);
      publish(key);
    },
  };
}
