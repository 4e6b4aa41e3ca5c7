import { getOrAdd } from '../../../model/resources/label-index.ts';
import type { Replica } from '../../../model/workloads/replica.ts';
import { type PlacementPod, workloadOf } from '../pod.ts';
import type { Scheduler } from '../scheduler.ts';

/** A pod that exists before the preview starts. */
export interface Incumbent {
  readonly pod: PlacementPod;
  /** The hash of its template. Undefined counts as its workload's current one. */
  readonly revision: string | undefined;
  readonly createdAt: string;
}

export interface Actor extends Incumbent {
  /** Made by the preview. */
  readonly isNew: boolean;
}

export interface Stop {
  readonly pod: PlacementPod;
  readonly node: string;
  readonly reason: string;
}

/** Sorts after any real time, so that pods made by a preview are the youngest. */
const NOT_YET = '~';

/** A scratch cluster in which every pod that is placed gets ready, and every pod that is stopped exits. */
export class Stage {
  readonly scheduler: Scheduler;
  /** The pods that were given a node, by uid, in that order. */
  readonly placed = new Map<string, { pod: PlacementPod; node: string }>();
  readonly stopped: Stop[] = [];
  /** The applications whose pods have changed since their controller last looked. */
  readonly touched = new Set<string>();
  /** By application, then uid. */
  readonly #actors = new Map<string, Map<string, Actor>>();
  #exiting: PlacementPod[] = [];
  #starting: string[] = [];

  constructor(scheduler: Scheduler, incumbents: Iterable<Incumbent>) {
    this.scheduler = scheduler;
    for (const incumbent of incumbents) {
      if (incumbent.pod.terminating) this.#exiting.push(incumbent.pod);
      else this.#actorsOf(incumbent.pod.app).set(incumbent.pod.uid, { ...incumbent, isNew: false });
    }
  }

  podsOf(app: string): Actor[] {
    return [...this.#actorsOf(app).values()];
  }

  unplaced(): PlacementPod[] {
    const pods = [...this.#actors.values()].flatMap((actors) => Array.from(actors.values(), ({ pod }) => pod));
    return pods.filter((pod) => this.nodeOf(pod) === '');
  }

  nodeOf({ uid }: PlacementPod): string {
    const { fleet, waitList } = this.scheduler;
    return waitList.waiters.has(uid) ? '' : (fleet.placed.get(uid)?.host.node.name ?? '');
  }

  /** As a workload's controller would see the pod. `current` is the workload's revision. */
  replicaOf(actor: Actor, current: string): Replica & { actor: Actor } {
    const { pod, revision = current, createdAt } = actor;
    const node = this.nodeOf(pod);
    const ready = node !== '' && (pod.ready || revision === current);
    const calm = { stopping: false, unreachable: false, leaving: false, replaces: '' };
    return { ...calm, actor, name: pod.key, uid: pod.uid, revision, node, ready, available: ready, createdAt };
  }

  start(pod: PlacementPod, revision?: string): void {
    this.#actorsOf(pod.app).set(pod.uid, { pod, revision, createdAt: NOT_YET, isNew: true });
    this.touched.add(pod.app);
    if (pod.spec.schedulingGates.length === 0) this.scheduler.submit(pod);
  }

  stop(pod: PlacementPod, reason: string): void {
    const node = this.nodeOf(pod);
    const isNew = this.#actorsOf(pod.app).get(pod.uid)?.isNew;
    this.#actorsOf(pod.app).delete(pod.uid);
    this.placed.delete(pod.uid);
    this.touched.add(pod.app);
    // A workload's pod that came and went is only a step on the way.
    if (!isNew || workloadOf(pod.app) === '') this.stopped.push({ pod, node, reason });
    if (node === '') this.scheduler.forget(pod.uid);
    else {
      this.scheduler.settle({ ...pod, terminating: true }, node);
      this.#exiting.push(pod);
    }
  }

  /** Places what can be placed while stopping pods still hold their room. Yields after each decision. */
  *place(): Generator<void> {
    for (const { binds, preemptions } of this.scheduler.drain()) {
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
  settle(): boolean {
    const [exiting, starting] = [this.#exiting, this.#starting];
    this.#exiting = [];
    this.#starting = [];
    for (const { uid } of exiting) {
      // Only its node can confirm an exit.
      if (this.scheduler.fleet.placed.get(uid)?.host.node.offering) this.scheduler.forget(uid);
    }
    for (const uid of starting) {
      const placement = this.placed.get(uid);
      if (placement) this.scheduler.settle({ ...placement.pod, ready: true }, placement.node);
    }
    return exiting.length + starting.length > 0;
  }

  #actorsOf(app: string): Map<string, Actor> {
    return getOrAdd(this.#actors, app, () => new Map());
  }
}
