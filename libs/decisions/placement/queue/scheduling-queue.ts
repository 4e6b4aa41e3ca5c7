import type { PodSpec } from '../../../../gen/berth/v1/pod_pb.ts';
import { getOrAdd } from '../../../basics/collections/maps.ts';
import { demandOf } from '../../../model/pods/demand.ts';
import { newFieldOf } from '../constraints/agent-version.ts';
import { haveSameRequirements } from '../constraints/requirements.ts';
import { gangOf, isDaemon, type PlacementPod } from '../pod.ts';
import { Heap } from './heap.ts';

export interface Waiter {
  readonly pod: PlacementPod;
  /** Its place in the order of arrival. */
  readonly order: number;
  /** The node where the pod's victims are stopping, or empty. */
  nominated: string;
  queued: boolean;
  group: ParkedGroup | undefined;
}

/** Unschedulable pods that have the same requirements, or form a gang. A retry tries only the first of them. */
export interface ParkedGroup {
  readonly id: string;
  readonly waiters: Set<Waiter>;
  /** A change that frees no capacity may still help the group, such as another pod's arrival or readiness. */
  sensitive: boolean;
  /** Why the group waits, when the reason is not simply that no node fits. */
  obstacle: string;
}

const signatures = new WeakMap<PodSpec, { pod: PlacementPod; id: string }>();

/** Equal for pods that fit on exactly the same nodes in any cluster state. */
function signatureOf(pod: PlacementPod): string {
  const { spec } = pod;
  const known = signatures.get(spec);
  if (known && haveSameRequirements(known.pod, pod) && known.pod.priority === pod.priority) return known.id;
  const { amounts, hostPorts } = demandOf(spec);
  const id = JSON.stringify([
    [pod.namespace, pod.labels, pod.priority, pod.mayPreempt, pod.requiredNode, isDaemon(pod)],
    [[...amounts], hostPorts, [...spec.initContainers, ...spec.containers].map(({ image }) => image === '')],
    [
      spec.hostNetwork,
      spec.securityContext?.fsGroup,
      newFieldOf(spec),
      spec.nodeName,
      spec.nodeSelector,
      spec.affinity,
      spec.tolerations,
      spec.topologySpreadConstraints,
    ],
    pod.volumeAffinity ?? [],
    spec.constraints.length > 0 && [spec.constraints, pod.app, pod.replaces],
  ]);
  signatures.set(spec, { pod, id });
  return id;
}

function precedes(a: Waiter, b: Waiter): boolean {
  return a.pod.priority === b.pod.priority ? a.order < b.order : a.pod.priority > b.pod.priority;
}

/** Pods without a node: queued by priority and then arrival, or parked in a group until something changes. */
export class SchedulingQueue {
  /** By pod uid. */
  readonly waiters = new Map<string, Waiter>();
  readonly groups = new Map<string, ParkedGroup>();
  readonly #heap = new Heap<Waiter>(precedes);
  #arrivals = 0;

  /** A pod that is already waiting keeps its place in the order. */
  add(pod: PlacementPod, nominated: string): void {
    const order = this.remove(pod.uid)?.order ?? this.#arrivals++;
    const waiter = { pod, order, nominated, queued: false, group: undefined };
    this.waiters.set(pod.uid, waiter);
    if (pod.spec.gang) this.park(waiter);
    this.enqueue(waiter);
  }

  remove(uid: string): Waiter | undefined {
    const waiter = this.waiters.get(uid);
    if (waiter === undefined) return undefined;
    // The pod may have been queued to retry its whole group, so the next member is queued in its place.
    if (waiter.queued) this.#handOver(waiter);
    this.waiters.delete(uid);
    waiter.queued = false;
    this.#leaveGroup(waiter);
    return waiter;
  }

  enqueue(waiter: Waiter): void {
    if (!waiter.queued) this.#heap.push(waiter);
    waiter.queued = true;
  }

  wake(group: ParkedGroup): void {
    const [first] = group.waiters;
    if (first) this.enqueue(first);
  }

  /** The next pod to try. It stays queued until it is parked or removed. */
  take(): Waiter | undefined {
    for (let waiter = this.#heap.pop(); waiter; waiter = this.#heap.pop()) if (waiter.queued) return waiter;
    return undefined;
  }

  /** `disks` tells apart pods whose specs agree but whose claims do not. */
  park(waiter: Waiter, disks = ''): ParkedGroup {
    const { pod, nominated } = waiter;
    const id = gangOf(pod) ?? (nominated ? `nominated ${pod.uid}` : signatureOf(pod) + disks);
    if (waiter.group && waiter.group.id !== id) {
      this.#handOver(waiter);
      this.#leaveGroup(waiter);
    }
    waiter.queued = false;
    waiter.group = getOrAdd(this.groups, id, () => ({
      id,
      waiters: new Set<Waiter>(),
      sensitive: false,
      obstacle: '',
    }));
    waiter.group.waiters.add(waiter);
    return waiter.group;
  }

  #handOver(waiter: Waiter): void {
    for (const next of waiter.group?.waiters ?? []) {
      if (next === waiter) continue;
      this.enqueue(next);
      break;
    }
  }

  #leaveGroup(waiter: Waiter): void {
    const { group } = waiter;
    waiter.group = undefined;
    if (group?.waiters.delete(waiter) && group.waiters.size === 0) this.groups.delete(group.id);
  }
}
