import { isDeepStrictEqual } from 'node:util';
import type { PodDisruptionBudget } from '../../../../gen/berth/v1/scheduling_pb.ts';
import { addToGroup, getOrAdd } from '../../../model/resources/label-index.ts';
import { own } from '../../../model/resources/metadata.ts';
import type { Labels } from '../../../model/resources/selectors.ts';
import { usesDisks } from '../../../model/volumes/claims.ts';
import { totalOf } from '../disks/kept-capacity.ts';
import { DiskLedger } from '../disks/ledger.ts';
import type { AntiAffinity } from '../disks/score.ts';
import type { PlacementNode } from '../node.ts';
import type { PlacementPod } from '../pod.ts';
import { createHeldTerms } from './affinity-terms.ts';
import { addTo, charge, createHost, type Host, setKept } from './node-state.ts';
import { type Census, createCensus } from './pod-counters.ts';

export type Strategy = 'spread' | 'binpack';

/** Tallies of workloads long gone are dropped once this many have been added. */
const TALLIES_SLACK = 10_000;

export interface Placement {
  readonly pod: PlacementPod;
  readonly host: Host;
}

/** Names one thing that is worked out from a fleet and kept until its nodes change. */
export type Derivation<Value> = (fleet: Fleet) => Value;

/** Stands in for a node that pods are bound to but that is not known. It has no labels, so it is in no domain. */
function unknownNode(name: string): PlacementNode {
  return { name, attributes: {}, taints: [], cordoned: false, offering: false, runtimes: [], allocatable: new Map() };
}

const hostsByLabel: Derivation<Map<string, Map<string, Set<Host>>>> = () => new Map();

/** Nodes and the pods charged to them: the snapshot that every placement decision is a function of. */
export class Fleet {
  /** For pods that name none. */
  readonly strategy: Strategy;
  /** Pods that are charged to a node hold reservations in it for the volumes they still lack. */
  readonly disks: DiskLedger;
  readonly diskAntiAffinity: AntiAffinity;
  readonly hosts = new Map<string, Host>();
  /** By pod uid. */
  readonly placed = new Map<string, Placement>();
  readonly namespaces = new Map<string, Labels>();
  /** By "namespace/name". */
  readonly budgets = new Map<string, PodDisruptionBudget>();
  /** How many placed pods have each priority. */
  readonly priorities = new Map<number, number>();
  readonly heldTerms = createHeldTerms();
  census: Census = createCensus(this.placed);
  readonly #unknown = new Map<string, Host>();
  readonly #derived = new Map<Derivation<unknown>, unknown>();
  #stale = false;
  #talliesMax = TALLIES_SLACK;

  constructor(strategy: Strategy = 'spread', { disks = new DiskLedger(), diskAntiAffinity = {} } = {}) {
    this.strategy = strategy;
    this.disks = disks;
    this.diskAntiAffinity = diskAntiAffinity;
    disks.onNodeChange = (name) => this.#readDisks(name);
  }

  strategyFor({ spec: { placementStrategy } }: PlacementPod): Strategy {
    return placementStrategy === 'spread' || placementStrategy === 'binpack' ? placementStrategy : this.strategy;
  }

  /** Returns whether anything changed. */
  setNode(node: PlacementNode): boolean {
    const host = this.hosts.get(node.name) ?? this.#unknown.get(node.name);
    if (host && isDeepStrictEqual(host.node, node)) return false;
    if (host) host.node = node;
    this.#unknown.delete(node.name);
    this.hosts.set(node.name, host ?? createHost(node));
    this.#readDisks(node.name);
    this.#stale = true;
    return true;
  }

  removeNode(name: string): void {
    const host = this.hosts.get(name);
    if (host === undefined) return;
    this.hosts.delete(name);
    host.node = unknownNode(name);
    host.watchers.clear();
    if (host.pods.size > 0) this.#unknown.set(name, host);
    this.#stale = true;
  }

  setNamespace(name: string, labels: Labels | undefined): void {
    if (isDeepStrictEqual(this.namespaces.get(name) ?? {}, labels ?? {})) return;
    if (labels) this.namespaces.set(name, labels);
    else this.namespaces.delete(name);
    this.#recount();
  }

  /** Charges the pod to a node, whether or not it fits, in place of any earlier version of it. */
  place(pod: PlacementPod, node: string): void {
    this.remove(pod.uid);
    const host = this.hosts.get(node) ?? getOrAdd(this.#unknown, node, () => createHost(unknownNode(node)));
    this.placed.set(pod.uid, { pod, host });
    this.#record(pod, host, 1);
    if (!usesDisks(pod.spec)) return;
    this.disks.reserve(pod, node, this.strategyFor(pod));
    this.disks.occupy(pod, node);
  }

  remove(uid: string): Placement | undefined {
    const placement = this.placed.get(uid);
    if (placement === undefined) return undefined;
    const { pod, host } = placement;
    this.placed.delete(uid);
    this.#record(pod, host, -1);
    if (usesDisks(pod.spec)) {
      this.disks.release(uid);
      this.disks.vacate(uid);
    }
    if (host.pods.size === 0) this.#unknown.delete(host.node.name);
    return placement;
  }

  derived<Value>(derive: Derivation<Value>): Value {
    if (this.#stale) {
      this.#stale = false;
      this.#derived.clear();
      this.heldTerms.tidy();
      for (const tally of this.census.tallies.values()) tally.forgetSums();
      for (const host of this.hosts.values()) host.watchers.clear();
    }
    return getOrAdd(this.#derived, derive, () => derive(this)) as Value;
  }

  /** Hosts by their value of a label. */
  domains(key: string): ReadonlyMap<string, ReadonlySet<Host>> {
    return getOrAdd(this.derived(hostsByLabel), key, () => {
      const domains = new Map<string, Set<Host>>();
      for (const host of this.hosts.values()) {
        const value = own(host.node.attributes, key);
        if (value !== undefined) addToGroup(domains, value, host);
      }
      return domains;
    });
  }

  /** Bounds the memory that counting takes. Call it between decisions. */
  tidy(): void {
    if (this.census.tallies.size + this.heldTerms.size() <= this.#talliesMax) return;
    this.#recount();
    this.heldTerms.tidy();
    this.#talliesMax = 2 * this.heldTerms.size() + TALLIES_SLACK;
  }

  /** A scratch copy, in which a pod need not wait for the claims of its ephemeral volumes to be made. */
  clone(): Fleet {
    const disks = this.disks.clone({ ...this.disks.options, readsTemplates: true });
    const copy = new Fleet(this.strategy, { disks, diskAntiAffinity: this.diskAntiAffinity });
    for (const { node } of this.hosts.values()) copy.setNode(node);
    for (const [name, labels] of this.namespaces) copy.namespaces.set(name, labels);
    for (const [key, budget] of this.budgets) copy.budgets.set(key, budget);
    for (const { pod, host } of this.placed.values()) copy.place(pod, host.node.name);
    return copy;
  }

  #readDisks(name: string): void {
    const host = this.hosts.get(name);
    if (host) setKept(host, totalOf(this.disks.keepingsOn(name)));
  }

  #recount(): void {
    this.census = createCensus(this.placed);
    this.#stale = true;
  }

  #record(pod: PlacementPod, host: Host, sign: 1 | -1): void {
    charge(host, pod, sign);
    addTo(this.priorities, pod.priority, sign);
    this.census.record(pod, host, sign);
    this.heldTerms.record(pod, host, sign);
  }
}
