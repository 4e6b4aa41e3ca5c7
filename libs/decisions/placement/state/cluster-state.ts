import { isDeepStrictEqual } from 'node:util';
import type { NetworkPolicy } from '../../../../gen/berth/v1/network_policy_pb.ts';
import type { Network } from '../../../../gen/berth/v1/pod_network_pb.ts';
import type { PodDisruptionBudget } from '../../../../gen/berth/v1/scheduling_pb.ts';
import { addTo, addToGroup, getOrAdd } from '../../../basics/collections/maps.ts';
import { confinesTenants } from '../../../model/network/needs.ts';
import { own, splitKey } from '../../../model/resources/metadata.ts';
import type { Labels } from '../../../model/resources/selectors.ts';
import { OWNER_LABEL } from '../../../model/tenants/namespaces.ts';
import { usesDisks } from '../../../model/volumes/claims.ts';
import { capacityToKeepFor, totalOf } from '../disks/kept-capacity.ts';
import { DiskLedger } from '../disks/ledger.ts';
import type { DiskAntiAffinity } from '../disks/score.ts';
import type { PlacementNode } from '../node.ts';
import type { PlacementPod, PlacementStrategy } from '../pod.ts';
import { PlacedTerms } from './affinity-terms.ts';
import type { PlacedPod } from './node-state.ts';
import { charge, createNodeState, type NodeState, setKept } from './node-state.ts';
import { createPodCounters, type PodCounters } from './pod-counters.ts';

/** The counters are rebuilt after this many have been added, which drops those of deleted workloads. */
const COUNTERS_SLACK = 10_000;

/** Computes a value from the state. `ClusterState.derived` caches it, by function, until the nodes change. */
export type Derivation<Value> = (state: ClusterState) => Value;

/** A placeholder for an unknown node that pods are bound to. It has no labels, so it is in no topology domain. */
function unknownNode(name: string): PlacementNode {
  return { name, attributes: {}, taints: [], cordoned: false, offering: false, runtimes: [], allocatable: new Map() };
}

const nodesByLabel: Derivation<Map<string, Map<string, Set<NodeState>>>> = () => new Map();

/** Nodes and the pods charged to them. Every placement decision is a function of this. */
export class ClusterState {
  /** The default for pods that name no strategy. */
  readonly strategy: PlacementStrategy;
  /** Placed pods hold reservations here for the volumes that they do not have yet. */
  readonly disks: DiskLedger;
  readonly diskAntiAffinity: DiskAntiAffinity;
  readonly nodes = new Map<string, NodeState>();
  /** By pod uid. */
  readonly placed = new Map<string, PlacedPod>();
  readonly namespaces = new Map<string, Labels>();
  /** By "namespace/name". */
  readonly budgets = new Map<string, PodDisruptionBudget>();
  /** How many placed pods have each priority. */
  readonly priorities = new Map<number, number>();
  readonly placedTerms = new PlacedTerms();
  podCounters: PodCounters = createPodCounters(this.placed);
  #network: Network | undefined;
  /** By namespace, then name. */
  readonly #policies = new Map<string, Map<string, NetworkPolicy>>();
  readonly #unknown = new Map<string, NodeState>();
  readonly #derived = new Map<Derivation<unknown>, unknown>();
  #stale = false;
  #countersMax = COUNTERS_SLACK;

  constructor(strategy: PlacementStrategy = 'spread', { disks = new DiskLedger(), diskAntiAffinity = {} } = {}) {
    this.strategy = strategy;
    this.disks = disks;
    this.diskAntiAffinity = diskAntiAffinity;
    disks.onNodeChange = (name) => this.#readDisks(name);
  }

  strategyFor({ spec: { placementStrategy } }: PlacementPod): PlacementStrategy {
    return placementStrategy === 'spread' || placementStrategy === 'binpack' ? placementStrategy : this.strategy;
  }

  /** Returns whether anything changed. */
  setNode(node: PlacementNode): boolean {
    const nodeState = this.nodes.get(node.name) ?? this.#unknown.get(node.name);
    if (nodeState && isDeepStrictEqual(nodeState.node, node)) return false;
    if (nodeState) nodeState.node = node;
    this.#unknown.delete(node.name);
    this.nodes.set(node.name, nodeState ?? createNodeState(node));
    this.#readDisks(node.name);
    this.#stale = true;
    return true;
  }

  removeNode(name: string): void {
    const nodeState = this.nodes.get(name);
    if (nodeState === undefined) return;
    this.nodes.delete(name);
    nodeState.node = unknownNode(name);
    nodeState.watchers.clear();
    if (nodeState.pods.size > 0) this.#unknown.set(name, nodeState);
    this.#stale = true;
  }

  setNamespace(name: string, labels: Labels | undefined): void {
    if (isDeepStrictEqual(this.namespaces.get(name) ?? {}, labels ?? {})) return;
    if (labels) this.namespaces.set(name, labels);
    else this.namespaces.delete(name);
    this.#recount();
  }

  isTenant(namespace: string): boolean {
    return this.namespaces.get(namespace)?.[OWNER_LABEL] !== undefined;
  }

  get network(): Network | undefined {
    return this.#network;
  }

  /** Returns whether that changes where any pod may run. */
  setNetwork(network: Network | undefined): boolean {
    const matters = confinesTenants(network) !== confinesTenants(this.#network);
    this.#network = network;
    this.#stale ||= matters;
    return matters;
  }

  policiesIn(namespace: string): Iterable<NetworkPolicy> {
    return this.#policies.get(namespace)?.values() ?? [];
  }

  setPolicy(key: string, policy: NetworkPolicy | undefined): void {
    const { namespace, name } = splitKey(key);
    const policies = getOrAdd(this.#policies, namespace, () => new Map());
    if (policy) policies.set(name, policy);
    else policies.delete(name);
    if (policies.size === 0) this.#policies.delete(namespace);
    this.#stale = true;
  }

  /** Charges the pod to a node, whether or not it fits, in place of any earlier version of it. */
  place(pod: PlacementPod, node: string): void {
    this.remove(pod.uid);
    const nodeState = this.nodes.get(node) ?? getOrAdd(this.#unknown, node, () => createNodeState(unknownNode(node)));
    this.placed.set(pod.uid, { pod, nodeState });
    this.#record(pod, nodeState, 1);
    if (!usesDisks(pod.spec)) return;
    const replicaPlan = pod.replicaNodes && { nodes: pod.replicaNodes, kept: capacityToKeepFor(pod) };
    this.disks.reserve(pod, node, this.strategyFor(pod), replicaPlan);
    this.disks.occupy(pod, node);
  }

  remove(uid: string): PlacedPod | undefined {
    const placement = this.placed.get(uid);
    if (placement === undefined) return undefined;
    const { pod, nodeState } = placement;
    this.placed.delete(uid);
    this.#record(pod, nodeState, -1);
    if (usesDisks(pod.spec)) {
      this.disks.release(uid);
      this.disks.vacate(uid);
    }
    if (nodeState.pods.size === 0) this.#unknown.delete(nodeState.node.name);
    return placement;
  }

  derived<Value>(derive: Derivation<Value>): Value {
    if (this.#stale) {
      this.#stale = false;
      this.#derived.clear();
      this.placedTerms.tidy();
      for (const counter of this.podCounters.counters.values()) counter.forgetSums();
      for (const nodeState of this.nodes.values()) nodeState.watchers.clear();
    }
    return getOrAdd(this.#derived, derive, () => derive(this)) as Value;
  }

  /** Nodes, grouped by their value of a label. */
  domains(key: string): ReadonlyMap<string, ReadonlySet<NodeState>> {
    return getOrAdd(this.derived(nodesByLabel), key, () => {
      const domains = new Map<string, Set<NodeState>>();
      for (const nodeState of this.nodes.values()) {
        const value = own(nodeState.node.attributes, key);
        if (value !== undefined) addToGroup(domains, value, nodeState);
      }
      return domains;
    });
  }

  /** Bounds the memory of the counters. Call it only between decisions. */
  tidy(): void {
    if (this.podCounters.counters.size + this.placedTerms.byId.size <= this.#countersMax) return;
    this.#recount();
    this.placedTerms.tidy();
    this.#countersMax = 2 * this.placedTerms.byId.size + COUNTERS_SLACK;
  }

  /** A scratch copy, in which a pod need not wait for the claims of its ephemeral volumes to be made. */
  clone(): ClusterState {
    const disks = this.disks.clone({ ...this.disks.options, assumesClaimsExist: true });
    const copy = new ClusterState(this.strategy, { disks, diskAntiAffinity: this.diskAntiAffinity });
    for (const { node } of this.nodes.values()) copy.setNode(node);
    for (const [name, labels] of this.namespaces) copy.namespaces.set(name, labels);
    copy.#network = this.#network;
    for (const [name, policies] of this.#policies) copy.#policies.set(name, new Map(policies));
    for (const [key, budget] of this.budgets) copy.budgets.set(key, budget);
    for (const { pod, nodeState } of this.placed.values()) copy.place(pod, nodeState.node.name);
    return copy;
  }

  #readDisks(name: string): void {
    const nodeState = this.nodes.get(name);
    if (nodeState) setKept(nodeState, totalOf(this.disks.keptCapacityOn(name)));
  }

  #recount(): void {
    this.podCounters = createPodCounters(this.placed);
    this.#stale = true;
  }

  #record(pod: PlacementPod, nodeState: NodeState, sign: 1 | -1): void {
    charge(nodeState, pod, sign);
    addTo(this.priorities, pod.priority, sign);
    this.podCounters.record(pod, nodeState, sign);
    this.placedTerms.record(pod, nodeState, sign);
  }
}
