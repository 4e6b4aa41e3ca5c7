import { getOrAdd } from '../../../basics/collections/maps.ts';
import type { Replica } from '../../../model/workloads/replica.ts';
import { type PlacementPod, workloadOf } from '../pod.ts';
import type { Scheduler } from '../scheduler.ts';

/** A pod that exists before the preview starts. */
export interface ExistingPod {
  readonly pod: PlacementPod;
  /** The hash of its template. Undefined counts as its workload's current one. */
  readonly revision?: string;
  readonly createdAt: string;
}

export type PreviewReplica = Replica & { readonly pod: PlacementPod };

interface PreviewPod extends ExistingPod {
  /** The preview created the pod. */
  readonly isNew: boolean;
}

export interface StoppedPod {
  readonly pod: PlacementPod;
  readonly node: string;
  readonly reason: string;
}

/** Sorts after any real time, so that pods made by a preview are the youngest. */
const NOT_YET = '~';

/** A scratch cluster in which every pod that is placed gets ready, and every pod that is stopped exits. */
export class PreviewCluster {
  readonly scheduler: Scheduler;
  /** The pods that were given a node, by uid, in that order. */
  readonly placed = new Map<string, { pod: PlacementPod; node: string }>();
  readonly stopped: StoppedPod[] = [];
  /** The applications whose pods have changed since their rollout last advanced. */
  readonly touched = new Set<string>();
  /** By application, then uid. */
  readonly #pods = new Map<string, Map<string, PreviewPod>>();
  #exiting: PlacementPod[] = [];
  #starting: string[] = [];

  constructor(scheduler: Scheduler, existingPods: Iterable<ExistingPod>) {
    this.scheduler = scheduler;
    for (const existing of existingPods) {
      if (existing.pod.terminating) this.#exiting.push(existing.pod);
      else this.#podsByUid(existing.pod.app).set(existing.pod.uid, { ...existing, isNew: false });
    }
  }

  unplaced(): PlacementPod[] {
    const pods = [...this.#pods.values()].flatMap((previewPods) => Array.from(previewPods.values(), ({ pod }) => pod));
    return pods.filter((pod) => this.nodeOf(pod) === '');
  }

  nodeOf({ uid }: PlacementPod): string {
    const { state, queue } = this.scheduler;
    return queue.waiters.has(uid) ? '' : (state.placed.get(uid)?.nodeState.node.name ?? '');
  }

  /** An application's pods, as its controller would see them. `current` is the workload's revision. */
  replicasOf(app: string, current: string): PreviewReplica[] {
    return Array.from(this.#podsByUid(app).values(), ({ pod, revision = current, createdAt }) => {
      const node = this.nodeOf(pod);
      const ready = node !== '' && (pod.ready || revision === current);
      const steady = { stopping: false, unreachable: false, leaving: false, replaces: '' };
      return { ...steady, pod, name: pod.key, uid: pod.uid, revision, node, ready, available: ready, createdAt };
    });
  }

  start(pod: PlacementPod, revision?: string): void {
    this.#podsByUid(pod.app).set(pod.uid, { pod, revision, createdAt: NOT_YET, isNew: true });
    this.touched.add(pod.app);
    if (pod.spec.schedulingGates.length === 0) this.scheduler.submit(pod);
  }

  stop(pod: PlacementPod, reason: string): void {
    const node = this.nodeOf(pod);
    const isNew = this.#podsByUid(pod.app).get(pod.uid)?.isNew;
    this.#podsByUid(pod.app).delete(pod.uid);
    this.placed.delete(pod.uid);
    this.touched.add(pod.app);
    // A workload's pod that the preview both started and stopped is transient, and is not reported.
    if (!isNew || workloadOf(pod.app) === '') this.stopped.push({ pod, node, reason });
    if (node === '') this.scheduler.forget(pod.uid);
    else {
      this.scheduler.markBound({ ...pod, terminating: true }, node);
      this.#exiting.push(pod);
    }
  }

  /** Schedules the queue while stopping pods still hold their capacity. Yields after each decision. */
  *place(): Generator<void> {
    for (const { binds, preemptions } of this.scheduler.scheduleAll()) {
      for (const { pod, node } of binds) {
        this.placed.set(pod.uid, { pod, node });
        this.#starting.push(pod.uid);
        this.touched.add(pod.app);
      }
      for (const { pod, victims } of preemptions) {
        for (const victim of victims) this.stop(victim, `preempted by ${pod.key}`);
      }
      yield;
    }
  }

  /** Lets stopping pods exit and new ones get ready. Returns whether there were any. */
  finishTransitions(): boolean {
    const [exiting, starting] = [this.#exiting, this.#starting];
    this.#exiting = [];
    this.#starting = [];
    for (const { uid } of exiting) {
      // Only a pod's node can confirm its exit, so a pod on a silent node stays charged.
      if (this.scheduler.state.placed.get(uid)?.nodeState.node.offering) this.scheduler.forget(uid);
    }
    for (const uid of starting) {
      const placement = this.placed.get(uid);
      if (placement) this.scheduler.markBound({ ...placement.pod, ready: true }, placement.node);
    }
    return exiting.length + starting.length > 0;
  }

  #podsByUid(app: string): Map<string, PreviewPod> {
    return getOrAdd(this.#pods, app, () => new Map());
  }
}
