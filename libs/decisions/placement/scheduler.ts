import {
  arePromisesGood,
  type Claim,
  claimByPreempting,
  claimFreeRoom,
  claimTogether,
  isBeingCleared,
  placedMembers,
  renewPromise,
} from './assignment/assign.ts';
import { outranksAnyone } from './assignment/preemption.ts';
import { profileOf } from './constraints/requirements.ts';
import { GANG_MAX_MEMBERS, gangOf, type PlacementPod } from './pod.ts';
import { type Waiter, type WaitGroup, WaitList } from './queue/scheduling-queue.ts';
import type { Fleet } from './state/cluster-state.ts';
import { addTo } from './state/node-state.ts';

/** The outcome of trying one pod, or one gang. Its binds stand or fall together. */
export interface Decision {
  readonly binds: readonly Claim[];
  readonly preemptions: readonly Required<Claim>[];
  /** The group in which pods were left waiting. */
  readonly parked?: WaitGroup;
}

const NONE: readonly never[] = [];

/** Places waiting pods on a fleet, one decision at a time. It has no clock: the same calls give the same decisions. */
export class Scheduler {
  readonly fleet: Fleet;
  readonly waitList = new WaitList();
  /** Rises whenever the fleet changes. */
  changes = 0;
  /** Turn it off while the fleet may have room that is not known yet. */
  preempting = true;
  /** Gang members that have succeeded, by uid, and their number for each gang and application. */
  readonly #finished = new Map<string, string>();
  readonly #finishedCounts = new Map<string, number>();
  #retry: 'none' | 'sensitive' | 'all' = 'none';

  constructor(fleet: Fleet) {
    this.fleet = fleet;
  }

  /** A pod that needs a node. Whatever was charged to it is released. */
  submit(pod: PlacementPod, nominated = ''): void {
    if (this.fleet.remove(pod.uid)) this.noteChange();
    this.waitList.add(pod, this.waitList.waiters.get(pod.uid)?.nominated || nominated);
  }

  /** A pod that is known to be on a node. */
  settle(pod: PlacementPod, node: string): void {
    const waited = this.waitList.remove(pod.uid) !== undefined;
    const before = this.fleet.placed.get(pod.uid);
    const old = before?.host.node.name === node && !waited ? before.pod : undefined;
    const sameRoom = old?.spec === pod.spec && old.labels === pod.labels && old.priority === pod.priority;
    if (sameRoom && old.ready === pod.ready && old.terminating === pod.terminating) return;
    this.fleet.place(pod, node);
    this.noteChange(before === undefined || sameRoom ? 'sensitive' : 'all');
  }

  /** A pod that neither needs nor holds room any more. */
  forget(uid: string): void {
    const group = this.waitList.waiters.get(uid)?.group;
    if (this.waitList.remove(uid)?.pod.spec.gang && group) this.waitList.wake(group);
    if (this.fleet.remove(uid)) this.noteChange();
    const finished = this.#finished.get(uid);
    if (finished !== undefined && this.#finished.delete(uid)) addTo(this.#finishedCounts, finished, -1);
  }

  /** A pod that has succeeded. It still counts towards its gang, or a late member could never start. */
  finish(pod: PlacementPod): void {
    this.forget(pod.uid);
    if (pod.spec.gang === undefined) return;
    const run = `${gangOf(pod)} ${pod.app}`;
    this.#finished.set(pod.uid, run);
    addTo(this.#finishedCounts, run, 1);
  }

  /** Call it after changing the fleet directly. */
  noteChange(helps: 'sensitive' | 'all' = 'all'): void {
    this.changes++;
    if (this.#retry !== 'all') this.#retry = helps;
  }

  /** Which parked pods the changes since the last retry may have helped. */
  retryDue(): 'none' | 'sensitive' | 'all' {
    return this.waitList.groups.size === 0 ? 'none' : this.#retry;
  }

  retry(): void {
    const due = this.retryDue();
    this.#retry = 'none';
    if (due === 'none') return;
    for (const group of this.waitList.groups.values()) if (due === 'all' || group.sensitive) this.waitList.wake(group);
  }

  /** Undefined when nothing is queued. */
  step(): Decision | undefined {
    const waiter = this.waitList.take();
    if (waiter === undefined) return undefined;
    // Changes made while nobody was parked cannot help those parked from now on.
    if (this.waitList.groups.size === 0) this.#retry = 'none';
    this.fleet.tidy();
    const { pod, group } = waiter;
    const gang = gangOf(pod);
    if (gang === undefined || group === undefined) return this.#tryAlone(waiter);
    const present = placedMembers(this.fleet, gang) + (this.#finishedCounts.get(`${gang} ${pod.app}`) ?? 0);
    const needed = (pod.spec.gang?.minMembers ?? 0) - present;
    return needed > 0 ? this.#tryGang(waiter, group, needed) : this.#tryExtraMember(waiter, group);
  }

  /** Decides until nothing more can be placed. */
  *drain(): Generator<Decision> {
    do {
      this.retry();
      for (let decision = this.step(); decision; decision = this.step()) yield decision;
    } while (this.retryDue() !== 'none');
  }

  /** A scratch copy, with every waiting pod queued. */
  clone(): Scheduler {
    const copy = new Scheduler(this.fleet.clone());
    for (const { pod, nominated } of [...this.waitList.waiters.values()].sort((a, b) => a.order - b.order)) {
      copy.waitList.add(pod, nominated);
    }
    for (const [run, count] of this.#finishedCounts) copy.#finishedCounts.set(run, count);
    return copy;
  }

  #tryAlone(waiter: Waiter): Decision {
    const { fleet } = this;
    const wasHeld = fleet.remove(waiter.pod.uid) !== undefined;
    let claim = claimFreeRoom(fleet, waiter);
    if (wasHeld && arePromisesGood(fleet, [waiter])) claim ??= renewPromise(waiter);
    if (this.preempting) claim ??= claimByPreempting(fleet, waiter);
    return this.#conclude([waiter], claim ? [claim] : NONE);
  }

  /** Once a gang has its minimum, the rest come one by one. They may differ, so each gets its own turn. */
  #tryExtraMember(waiter: Waiter, group: WaitGroup): Decision {
    const decision = this.#tryAlone(waiter);
    if (decision.parked) {
      const [first] = group.waiters;
      if (first === waiter) for (const other of group.waiters) if (other !== waiter) this.waitList.enqueue(other);
    }
    return decision;
  }

  #tryGang(waiter: Waiter, group: WaitGroup, needed: number): Decision {
    const { name = '', minMembers = 0 } = waiter.pod.spec.gang ?? {};
    const members = [...group.waiters];
    const holders = members.filter(({ pod }) => this.fleet.remove(pod.uid));
    const isPatient = holders.length === needed && arePromisesGood(this.fleet, holders);
    const { claims: found, possible } =
      needed <= Math.min(members.length, GANG_MAX_MEMBERS)
        ? claimTogether(this.fleet, members, { needed, preempting: this.preempting && !isPatient })
        : { claims: [], possible: 0 };
    const claims = isPatient && found.length === 0 ? holders.map(renewPromise) : found;
    const decision = this.#conclude(members, claims);
    if (decision.binds.length > 0) this.waitList.wake(group);
    if (claims.length > 0) return decision;
    const present = minMembers - needed;
    let lack = `there is room for only ${present + possible}`;
    if (members.length < needed) lack = `only ${present + members.length} exist`;
    if (needed > GANG_MAX_MEMBERS) lack = `at most ${GANG_MAX_MEMBERS} can be placed at once`;
    group.obstacle = `gang ${name} needs ${minMembers} members together and ${lack}`;
    return decision;
  }

  /** Binds the claims, or if any must wait for victims, holds the room of all. The other waiters are parked. */
  #conclude(waiters: readonly Waiter[], claims: readonly Claim[]): Decision {
    const mustWait = claims.some(({ pod, node, victims }) => victims && isBeingCleared(this.fleet, pod, node));
    const claimOf = new Map(claims.map((claim) => [claim.pod.uid, claim]));
    const preemptions: Required<Claim>[] = [];
    let parked: WaitGroup | undefined;
    for (const waiter of waiters) {
      const { pod, nominated } = waiter;
      const { node = '', victims: outranked = NONE } = claimOf.get(pod.uid) ?? {};
      const victims = outranked.filter((victim) => !this.#revokePromise(victim));
      if (nominated !== '' && node !== nominated) this.noteChange();
      if (node !== '' && !mustWait) {
        this.waitList.remove(pod.uid);
        this.noteChange('sensitive');
        continue;
      }
      if (node !== '') this.fleet.place({ ...pod, awaited: true }, node);
      if (node !== '' && (node !== nominated || victims.length > 0)) {
        preemptions.push({ pod, node, victims });
        this.noteChange('sensitive');
      }
      waiter.nominated = node;
      parked = this.#park(waiter);
      if (mustWait) parked.obstacle = `waiting for pods of lower priority to stop${pod.spec.gang ? '' : ` on ${node}`}`;
    }
    const binds = mustWait ? NONE : claims.map(({ pod, node }) => ({ pod, node }));
    return { binds, preemptions, parked };
  }

  #park(waiter: Waiter): WaitGroup {
    const { fleet } = this;
    const { rules, disks } = profileOf(fleet, waiter.pod);
    const group = this.waitList.park(waiter, disks?.id);
    group.obstacle = disks?.request.fault?.message ?? '';
    group.sensitive ||= outranksAnyone(fleet, waiter.pod) || rules.some((rule) => rule.easedByArrivals);
    return group;
  }

  /** A victim that was only awaited need not be stopped: it loses its room and waits again. */
  #revokePromise({ uid }: PlacementPod): boolean {
    const waiter = this.waitList.waiters.get(uid);
    if (waiter === undefined) return false;
    this.fleet.remove(uid);
    waiter.nominated = '';
    this.waitList.enqueue(waiter);
    this.noteChange();
    return true;
  }
}
