import { addTo } from '../../basics/collections/maps.ts';
import {
  type Assignment,
  areNominationsValid,
  assignByPreempting,
  assignFreeCapacity,
  assignGang,
  awaitsVictims,
  placedMembers,
  renewNomination,
} from './assignment/assign.ts';
import { outranksAnyone } from './assignment/preemption.ts';
import { requirementsOf } from './constraints/requirements.ts';
import { GANG_MAX_MEMBERS, gangOf, type PlacementPod } from './pod.ts';
import { type ParkedGroup, SchedulingQueue, type Waiter } from './queue/scheduling-queue.ts';
import type { ClusterState } from './state/cluster-state.ts';

/** The result of trying one pod or one gang. Its binds must be committed together or not at all. */
export interface SchedulingDecision {
  readonly binds: readonly Assignment[];
  readonly preemptions: readonly Required<Assignment>[];
  /** The group in which pods were left waiting. */
  readonly parked?: ParkedGroup;
}

/** Which parked groups to retry. "sensitive" means those that a change can help without freeing capacity. */
type RetryScope = 'none' | 'sensitive' | 'all';

const NONE: readonly never[] = [];

/**
 * The entry point of placement. It takes a pod from the queue, filters the nodes by the pod's constraints, ranks those
 * that pass, and assigns the pod to the best, preempting if none has capacity. It has no clock and does no I/O, so the
 * same calls give the same decisions.
 */
export class Scheduler {
  readonly state: ClusterState;
  readonly queue = new SchedulingQueue();
  /** Rises whenever the cluster state changes. */
  changes = 0;
  /** Turn this off while some nodes have yet to offer, since they may have capacity that makes preemption needless. */
  preempting = true;
  /** Gang members that have succeeded, by uid, and their number for each gang and application. */
  readonly #finished = new Map<string, string>();
  readonly #finishedCounts = new Map<string, number>();
  #retry: RetryScope = 'none';

  constructor(state: ClusterState) {
    this.state = state;
  }

  /** Queues a pod that needs a node, and releases whatever was charged to it. */
  submit(pod: PlacementPod, nominated = ''): void {
    if (this.state.remove(pod.uid)) this.noteChange();
    this.queue.add(pod, this.queue.waiters.get(pod.uid)?.nominated || nominated);
  }

  /** Records that a pod is bound to a node. */
  markBound(pod: PlacementPod, node: string): void {
    const waited = this.queue.remove(pod.uid) !== undefined;
    const before = this.state.placed.get(pod.uid);
    const old = before?.nodeState.node.name === node && !waited ? before.pod : undefined;
    const sameDemand = old?.spec === pod.spec && old.labels === pod.labels && old.priority === pod.priority;
    if (sameDemand && old.ready === pod.ready && old.terminating === pod.terminating) return;
    // The pod's new volumes may not be stored yet, and until then their replicas stay charged where they were chosen.
    const replicaNodes = old?.replicaNodes;
    this.state.place(replicaNodes ? { ...pod, replicaNodes } : pod, node);
    this.noteChange(before === undefined || sameDemand ? 'sensitive' : 'all');
  }

  /** Removes a pod that neither waits nor holds capacity any more. */
  forget(uid: string): void {
    const group = this.queue.waiters.get(uid)?.group;
    if (this.queue.remove(uid)?.pod.spec.gang && group) this.queue.wake(group);
    if (this.state.remove(uid)) this.noteChange();
    const finished = this.#finished.get(uid);
    if (finished !== undefined && this.#finished.delete(uid)) addTo(this.#finishedCounts, finished, -1);
  }

  /** Records that a pod has succeeded. It still counts towards its gang, or a late member could never start. */
  finish(pod: PlacementPod): void {
    this.forget(pod.uid);
    if (pod.spec.gang === undefined) return;
    const run = `${gangOf(pod)} ${pod.app}`;
    this.#finished.set(pod.uid, run);
    addTo(this.#finishedCounts, run, 1);
  }

  /** Call this after changing `state` directly. `helps` says which parked groups are worth retrying. */
  noteChange(helps: 'sensitive' | 'all' = 'all'): void {
    this.changes++;
    if (this.#retry !== 'all') this.#retry = helps;
  }

  /** Which parked pods the changes since the last retry may have helped. */
  retryDue(): RetryScope {
    return this.queue.groups.size === 0 ? 'none' : this.#retry;
  }

  /** Queues one pod of each parked group that the changes since the last retry may have helped. */
  retry(): void {
    const due = this.retryDue();
    this.#retry = 'none';
    if (due === 'none') return;
    for (const group of this.queue.groups.values()) if (due === 'all' || group.sensitive) this.queue.wake(group);
  }

  /** Tries the next pod in the queue. Undefined when the queue is empty. */
  scheduleOne(): SchedulingDecision | undefined {
    const waiter = this.queue.take();
    if (waiter === undefined) return undefined;
    // Changes made while no pod was parked cannot help the pods that are parked from now on.
    if (this.queue.groups.size === 0) this.#retry = 'none';
    this.state.tidy();
    const { pod, group } = waiter;
    const gang = gangOf(pod);
    if (gang === undefined || group === undefined) return this.#tryAlone(waiter);
    const present = placedMembers(this.state, gang) + (this.#finishedCounts.get(`${gang} ${pod.app}`) ?? 0);
    const needed = (pod.spec.gang?.minMembers ?? 0) - present;
    return needed > 0 ? this.#tryGang(waiter, group, needed) : this.#tryExtraMember(waiter, group);
  }

  /** Decides until nothing more can be placed. */
  *scheduleAll(): Generator<SchedulingDecision> {
    do {
      this.retry();
      for (let decision = this.scheduleOne(); decision; decision = this.scheduleOne()) yield decision;
    } while (this.retryDue() !== 'none');
  }

  /** A scratch copy, with every waiting pod queued. */
  clone(): Scheduler {
    const copy = new Scheduler(this.state.clone());
    for (const { pod, nominated } of [...this.queue.waiters.values()].sort((a, b) => a.order - b.order)) {
      copy.queue.add(pod, nominated);
    }
    for (const [run, count] of this.#finishedCounts) copy.#finishedCounts.set(run, count);
    return copy;
  }

  #tryAlone(waiter: Waiter): SchedulingDecision {
    const { state } = this;
    const wasNominated = state.remove(waiter.pod.uid) !== undefined;
    let assignment = assignFreeCapacity(state, waiter);
    if (wasNominated && areNominationsValid(state, [waiter])) assignment ??= renewNomination(state, waiter);
    if (this.preempting) assignment ??= assignByPreempting(state, waiter);
    return this.#conclude([waiter], assignment ? [assignment] : NONE);
  }

  /** Once a gang has its minimum, the rest are placed one by one. Their specs may differ, so each is tried. */
  #tryExtraMember(waiter: Waiter, group: ParkedGroup): SchedulingDecision {
    const decision = this.#tryAlone(waiter);
    if (decision.parked) {
      const [first] = group.waiters;
      if (first === waiter) for (const other of group.waiters) if (other !== waiter) this.queue.enqueue(other);
    }
    return decision;
  }

  #tryGang(waiter: Waiter, group: ParkedGroup, needed: number): SchedulingDecision {
    const { name = '', minMembers = 0 } = waiter.pod.spec.gang ?? {};
    const members = [...group.waiters];
    const nominees = members.filter(({ pod }) => this.state.remove(pod.uid));
    const keepsNominations = nominees.length === needed && areNominationsValid(this.state, nominees);
    const { assignments: found, possible } =
      needed <= Math.min(members.length, GANG_MAX_MEMBERS)
        ? assignGang(this.state, members, { needed, preempting: this.preempting && !keepsNominations })
        : { assignments: [], possible: 0 };
    const assignments =
      keepsNominations && found.length === 0 ? nominees.map((each) => renewNomination(this.state, each)) : found;
    const decision = this.#conclude(members, assignments);
    if (decision.binds.length > 0) this.queue.wake(group);
    if (assignments.length > 0) return decision;
    const present = minMembers - needed;
    let lack = `there is room for only ${present + possible}`;
    if (members.length < needed) lack = `only ${present + members.length} exist`;
    if (needed > GANG_MAX_MEMBERS) lack = `at most ${GANG_MAX_MEMBERS} can be placed at once`;
    group.obstacle = `gang ${name} needs ${minMembers} members together and ${lack}`;
    return decision;
  }

  /** Binds the assignments, or nominates all of them if any must wait for victims. Unbound pods are parked. */
  #conclude(waiters: readonly Waiter[], assignments: readonly Assignment[]): SchedulingDecision {
    const mustWait = assignments.some(({ pod, node, victims }) => victims && awaitsVictims(this.state, pod, node));
    const assignmentOf = new Map(assignments.map((assignment) => [assignment.pod.uid, assignment]));
    const preemptions: Required<Assignment>[] = [];
    let parked: ParkedGroup | undefined;
    for (const waiter of waiters) {
      const { pod, nominated } = waiter;
      const { pod: assigned = pod, node = '', victims: outranked = NONE } = assignmentOf.get(pod.uid) ?? {};
      const victims = outranked.filter((victim) => !this.#revokeNomination(victim));
      if (nominated !== '' && node !== nominated) this.noteChange();
      if (node !== '' && !mustWait) {
        this.queue.remove(pod.uid);
        this.noteChange('sensitive');
        continue;
      }
      if (node !== '') this.state.place({ ...assigned, isNominated: true }, node);
      if (node !== '' && (node !== nominated || victims.length > 0)) {
        preemptions.push({ pod, node, victims });
        this.noteChange('sensitive');
      }
      waiter.nominated = node;
      parked = this.#park(waiter);
      if (mustWait) parked.obstacle = `waiting for pods of lower priority to stop${pod.spec.gang ? '' : ` on ${node}`}`;
    }
    const binds = mustWait ? NONE : assignments.map(({ pod, node }) => ({ pod, node }));
    return { binds, preemptions, parked };
  }

  #park(waiter: Waiter): ParkedGroup {
    const { state } = this;
    const { rules, disks } = requirementsOf(state, waiter.pod);
    const group = this.queue.park(waiter, disks?.id);
    group.obstacle = disks?.request.fault?.message ?? '';
    group.sensitive ||= outranksAnyone(state, waiter.pod) || rules.some((rule) => rule.easedByArrivals);
    return group;
  }

  /** A victim that was only nominated is not running. It loses its nomination and is queued again. */
  #revokeNomination({ uid }: PlacementPod): boolean {
    const waiter = this.queue.waiters.get(uid);
    if (waiter === undefined) return false;
    this.state.remove(uid);
    waiter.nominated = '';
    this.queue.enqueue(waiter);
    this.noteChange();
    return true;
  }
}
