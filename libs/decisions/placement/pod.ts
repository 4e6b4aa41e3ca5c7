import type { ObjectMeta } from '../../../gen/berth/v1/meta_pb.ts';
import type { PodSpec } from '../../../gen/berth/v1/pod_pb.ts';
import type { NodeSelector, PriorityClass } from '../../../gen/berth/v1/scheduling_pb.ts';
import { isMirror, isReady, isTerminating, type PodRecord } from '../../model/pods/pod-record.ts';
import { controllerOf, metaOf, own } from '../../model/resources/metadata.ts';
import type { Labels } from '../../model/resources/selectors.ts';

export type PlacementStrategy = 'spread' | 'binpack';

/** What placement knows of a pod. Its name and uid identify it and never affect where it goes. */
export interface PlacementPod {
  /** "namespace/name". */
  readonly key: string;
  readonly uid: string;
  readonly namespace: string;
  /** The workload it belongs to, across revisions: "namespace/Kind/name". */
  readonly app: string;
  readonly labels: Labels;
  readonly spec: PodSpec;
  readonly priority: number;
  readonly mayPreempt: boolean;
  /** The only node it may go to, or empty. */
  readonly requiredNode: string;
  /** The uid of a pod that constraints leave out of their counts, or empty. */
  readonly replaces: string;
  readonly ready: boolean;
  readonly terminating: boolean;
  /** The pod mirrors a static pod, which only its node can stop. */
  readonly mirror: boolean;
  /** For a Kubernetes pod, the nodes that can reach each of its volumes. Pods that share a spec share this too. */
  readonly volumeAffinity?: readonly NodeSelector[];
  /** The pod is not bound yet. Capacity is held for it on its nominated node while its victims stop. */
  readonly isNominated?: boolean;
  /** Once it is assigned, the nodes that are charged for the replicas of its new volumes. */
  readonly replicaNodes?: readonly string[];
}

/** The state of a pod that has just been created. */
export const NEW_POD = { replaces: '', ready: false, terminating: false, mirror: false } as const;

export function appName(namespace: string, kind: string, name: string): string {
  return `${namespace}/${kind}/${name}`;
}

/** Pods without an owner are one application when they share an "app" label. */
export function appOf(metadata: ObjectMeta, labels: Labels): string {
  const { namespace, name } = metadata;
  const owner = controllerOf(metadata);
  if (owner === undefined) {
    const label = own(labels, 'app') ?? own(labels, 'app.kubernetes.io/name');
    return label === undefined ? appName(namespace, 'Pod', name) : appName(namespace, 'app', label);
  }
  // Kubernetes puts a ReplicaSet, named for the template's hash, between a Deployment and its pods.
  const suffix = `-${own(labels, 'pod-template-hash')}`;
  return owner.kind === 'ReplicaSet' && owner.name.endsWith(suffix)
    ? appName(namespace, 'Deployment', owner.name.slice(0, -suffix.length))
    : appName(namespace, owner.kind, owner.name);
}

export function isDaemon(pod: PlacementPod): boolean {
  return pod.app.startsWith('DaemonSet/', pod.namespace.length + 1);
}

/** A gang's binds travel in one bus message. This many fit in one even with the longest names. */
export const GANG_MAX_MEMBERS = 750;

export function gangOf({ namespace, spec }: PlacementPod): string | undefined {
  return spec.gang && `${namespace}/${spec.gang.name}`;
}

/** The status message of a pod that its scheduling gates keep out of the queue. */
export function gateMessage({ schedulingGates }: PodSpec): string | undefined {
  const gates = schedulingGates.map(({ name }) => name);
  return gates.length === 0 ? undefined : `held by scheduling gates: ${gates.join(', ')}`;
}

/** "Deployment/web". Empty for a pod without an owner. */
export function workloadOf(app: string): string {
  const [, kind, name] = app.split('/');
  return kind === 'Pod' || kind === 'app' ? '' : `${kind}/${name}`;
}

export type Priorities = (spec: PodSpec) => Pick<PlacementPod, 'priority' | 'mayPreempt'>;

const BUILT_IN_CLASSES = [
  ['system-cluster-critical', { value: 2_000_000_000, preemptionPolicy: '' }],
  ['system-node-critical', { value: 2_000_001_000, preemptionPolicy: '' }],
] as const;

export function prioritiesFrom(classes: Iterable<PriorityClass>): Priorities {
  const all = [...classes];
  const byName = new Map<string, Pick<PriorityClass, 'value' | 'preemptionPolicy'>>(BUILT_IN_CLASSES);
  for (const each of all) byName.set(metaOf(each).name, each);
  // If several classes are the default, Kubernetes takes the lowest.
  const [fallback] = all.filter((each) => each.globalDefault).sort((a, b) => a.value - b.value);
  return (spec) => {
    const named = byName.get(spec.priorityClassName) ?? fallback;
    return {
      priority: spec.priority ?? named?.value ?? 0,
      mayPreempt: (spec.preemptionPolicy || named?.preemptionPolicy) !== 'Never',
    };
  };
}

/** When the pod's pin to its required node expires, in ms since the epoch. Infinity if it never does. */
export function pinExpiryMs({ stored }: PodRecord): number {
  return stored.requiredUntil === '' ? Number.POSITIVE_INFINITY : Date.parse(stored.requiredUntil);
}

export function toPlacementPod(record: PodRecord, priorities: Priorities, nowMs: number): PlacementPod {
  const { key, metadata, labels, spec, stored } = record;
  const { priority, mayPreempt } = priorities(spec);
  return {
    key,
    uid: metadata.uid,
    namespace: metadata.namespace,
    app: appOf(metadata, labels),
    labels,
    spec,
    priority,
    mayPreempt,
    requiredNode: spec.nodeName || (nowMs < pinExpiryMs(record) ? stored.requiredNode : ''),
    replaces: stored.replaces,
    ready: isReady(record.status),
    terminating: isTerminating(record),
    mirror: isMirror(record),
    volumeAffinity: record.template?.stored.volumeAffinity,
  };
}
